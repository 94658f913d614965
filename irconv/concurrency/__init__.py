"""Signals, work in the background, and calls from several threads."""
