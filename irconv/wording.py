"""Phrases that many messages share."""

from __future__ import annotations

from collections.abc import Iterable


def some_of(names: Iterable[str], most: int = 3) -> str:
    """`a, b, c and 4 more`"""
    listed = list(names)
    return ", ".join(listed[:most]) + f" and {len(listed) - most} more" * (len(listed) > most)


def counted(number: int, noun: str) -> str:
    """`1 sample`, `2 samples`"""
    return f"{number:,} {noun}{'s' * (number != 1)}"
