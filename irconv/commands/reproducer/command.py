"""A command on the files of a piece. What is printed for the user is what was run."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import irconv
from irconv.commands.reproducer.piece import Files, Piece
from irconv.options import Checking, Editing, Writing
from irconv.registry import Backend
from irconv.weight_formats import WeightFormat

_FLAGS = {"output": "-o", "verify": "--no-verify"}
_PORT_EDITS = ("swap_rb", "mean", "std", "decode_boxes", "score_threshold", "iou_threshold", "nms")


@dataclass(frozen=True)
class Command:
    verb: str
    options: Mapping[str, object]
    """Keyword arguments, apart from those that name the piece's files. None is the default."""
    suffix: str = ""
    """Of the output."""

    def run(self, piece: Piece, files: Files) -> None:
        getattr(irconv, self.verb)(*self._sources(piece, files), **self._keywords(piece, files))

    def line(self, piece: Piece, files: Files) -> str:
        words = ["irconv", self.verb, *map(_word, self._sources(piece, files))]
        for keyword, value in self._keywords(piece, files).items():
            flag = _FLAGS.get(keyword, "--" + keyword.replace("_", "-"))
            words += [flag] if isinstance(value, bool) else [flag, _word(value)]
        return shlex.join(words)

    def _sources(self, piece: Piece, files: Files) -> list[Path]:
        """With no results to be held to, `verify` compares the piece with itself."""
        return [files.model] * (2 if self.verb == "verify" and not piece.expected else 1)

    def _keywords(self, piece: Piece, files: Files) -> dict[str, object]:
        output = files.model.with_suffix(f".out{self.suffix}")
        given = {
            "output": None if self.verb == "verify" else output,
            "sample": files.inputs if piece.inputs else None,
            "expect": files.expected if piece.expected else None,
            "calibrate": files.inputs if self.options.get("precision") == "int8" else None,
        }
        return {
            keyword: _as_typed(value)
            for keyword, value in {**self.options, **given}.items()
            if value is not None and value is not (keyword == "verify")  # a switch's default
        }


def converting(
    backend: Backend, editing: Editing, checking: Checking, writing: Writing
) -> list[Command]:
    """First without the edits of the model's own inputs and outputs, which a piece may lack."""
    options = {"to": backend.name, "engine": writing.engine, **vars(editing)}
    options |= {"verify": checking.verify, "tolerance": checking.tolerance}
    plain = {keyword: value for keyword, value in options.items() if keyword not in _PORT_EDITS}
    has_port_edits = any(options[x] is not None and options[x] is not False for x in _PORT_EDITS)
    suffix = next(iter(backend.suffixes), "")
    return [Command("convert", each, suffix) for each in [plain, *[options] * has_port_edits]]


def transplanting(to: WeightFormat, editing: Editing, checking: Checking) -> list[Command]:
    """No piece fits the user's model or recipe, and not every format can do without those."""
    options = {"fuse_bn": editing.fuse_bn, "swap_rb": editing.swap_rb, "verify": checking.verify}
    return [
        Command("transplant", {"to": x} | options) for x in dict.fromkeys([to.name, "safetensors"])
    ]


def _as_typed(value: object) -> object:
    """Numbers for each channel are one word on the command line."""
    if isinstance(value, str | int | float | os.PathLike):
        return value
    return ",".join(map(str, np.ravel(np.asarray(value))))


def _word(value: object) -> str:
    """A file's name must not pass for a flag."""
    return f"./{value}" if isinstance(value, Path) and str(value).startswith("-") else str(value)
