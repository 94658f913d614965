"""Tell the format of a file that nobody has named."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from irconv.errors import InputError
from irconv.registry import Frontend


def frontend_of(path: Path, frontends: Sequence[Frontend]) -> Frontend | None:
    """A damaged model is known by its suffix, so that it fails and is not passed over."""
    with suppress(InputError):
        if path.is_file() or path.is_dir():
            for frontend in frontends:
                if frontend.recognises(path):
                    return frontend
    suffix = None if path.is_dir() else path.suffix.lower()
    return next((frontend for frontend in frontends if suffix in frontend.suffixes), None)
