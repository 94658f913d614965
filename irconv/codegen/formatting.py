"""Lay out generated source, with ruff."""

from __future__ import annotations

import subprocess
import sys

WIDTH = 88
"""ruff's default."""
INDENT = "    "


def formatted(source: str) -> str:
    # -P: a ruff.py in the current folder may have come with a model.
    words = [sys.executable, "-P", "-m", "ruff", "format", "--isolated", "--no-cache", "-"]
    done = subprocess.run(words, input=source, capture_output=True, encoding="utf-8", check=False)
    if done.returncode:
        raise RuntimeError(f"ruff cannot format the generated code: {done.stderr.strip()}")
    return done.stdout


def docstring(text: str) -> str:
    """A one-line docstring that stays a string, whatever the text holds."""
    printable = "".join(char if char.isprintable() else " " for char in text)
    return '"""' + printable.replace("\\", "/").replace('"', "'") + '"""'
