"""What irconv raises. A message says where, what, and what to do next."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from irconv.transplanting.report import TransplantReport


class Error(Exception):
    """The base of every error that is not a bug in irconv."""

    exit_code = 2
    report: TransplantReport | None = None
    """From a transplant that had matched the layers before it failed."""


class InputError(Error):
    """A file or an option is wrong, or an extra is not installed."""


class NoShapesError(InputError):
    """A model does not record the shapes of its inputs, and none were given."""


class UnsupportedError(Error):
    """The model is sound, but irconv cannot convert it exactly."""

    @classmethod
    def listing(cls, headline: str, layers: Iterable[tuple[str, str]]) -> UnsupportedError:
        """One error for many (layer, reason) pairs, with a line for each reason."""
        by_reason: dict[str, dict[str, None]] = {}
        for layer, reason in layers:
            by_reason.setdefault(reason, {})[layer] = None
        lines = [f"{', '.join(names)}: {reason}" for reason, names in by_reason.items()]
        advice = "To convert the part before them, cut the network with --outputs."
        return cls("\n".join([headline, *lines, advice]))


class MismatchError(Error):
    """The converted model computes other numbers than its source."""

    exit_code = 1

    def __init__(self, message: str, layer: str | None = None) -> None:
        super().__init__(message)
        self.layer = layer


class ConversionWarning(UserWarning):
    """Something the user should know, raised where there is no report to hold it."""
