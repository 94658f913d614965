"""Readers: each lowers one source format to the IR."""
