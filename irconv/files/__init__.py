"""Bytes on disk: mapping, protobuf, text, and writes that are streamed and atomic."""
