"""What the page holds, and its HTML."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Literal

import onnx_ir as ir

import irconv
from irconv import pipeline
from irconv.inspection import Layer, layer_table
from irconv.page.markup import Child, Markup, tag
from irconv.page.plot import Curve, plot
from irconv.report import Check, PassRecord, Port

Outcome = Literal["agrees", "differs", "unchecked"]

_WORDS = {"agrees": "Verified", "differs": "Mismatch", "unchecked": "Not checked"}
_LAYERS = "layer", "operators", "shape", "parameters", "multiply-adds", "error"
_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


@dataclass
class Page:
    title: str
    subtitle: str
    outcome: Outcome
    findings: Sequence[str]
    """A headline, then the details."""
    checks: Sequence[Check]
    layers: Sequence[Layer]
    warnings: Sequence[str]
    tolerance: float = 0
    depth: Sequence[str] = ()
    """The layers that the curves count."""
    curves: Sequence[Curve] = ()
    marked: int | None = None
    """The position in `depth` of the first layer that differs."""
    errors: Mapping[str, float] = field(default_factory=dict)
    """By layer, for the table."""
    ports: Sequence[tuple[str, Port]] = ()
    passes: Sequence[PassRecord] = ()
    usage: str = ""

    def to_html(self) -> str:
        style = Markup(resources.files(__package__).joinpath("style.css").read_text("utf-8"))
        head = tag("head", _HEAD, tag("title", self.title), tag("style", style))
        body = tag(
            "body",
            tag("header", tag("h1", self.title), tag("p", self.subtitle)),
            self._verdict(),
            (tag("section", tag("h2", title), part) for title, part in self._parts() if part),
            tag(
                "footer",
                f"irconv {irconv.__version__}. An error is ",
                tag("code", "max abs(got - want) / max abs(want)"),
                ".",
            ),
        )
        return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"

    def _verdict(self) -> Markup:
        headline, *details = self.findings
        words = tag("h2", _WORDS[self.outcome]), tag("strong", headline)
        lines = (tag("p", line) for line in details)
        return tag("section", words, lines, id="verdict", class_=self.outcome)

    def _parts(self) -> Iterator[tuple[str, Markup | None]]:
        if any(curve.errors for curve in self.curves):
            yield "Error by depth", plot(self.depth, self.curves, self.tolerance, self.marked)
        yield "Layers", _table(_LAYERS, map(self._layer, self.layers), numbers=3)
        made = [_check(check) for check in self.checks if check.made]
        yield "Checks", _table(("check", "on", "error", "tolerance"), made, numbers=2)
        yield "Not checked", _list(f"{c.name}: {c.detail}" for c in self.checks if not c.made)
        yield "Warnings", _list(self.warnings)
        ports = (_port(*entry) for entry in self.ports)
        yield "Inputs and outputs", _table(("", "name", "now", "type", "shape", "axes"), ports)
        yield "Passes", _table(("pass", "added", "removed"), map(_pass, self.passes))
        if self.usage:
            yield "To load it", tag("pre", self.usage)

    def _layer(self, layer: Layer) -> Markup:
        is_marked = self.marked is not None and self.depth[self.marked] == layer.name
        cells = tag("code", layer.name), " ".join(layer.operators), _shape(layer.shape)
        return tag(
            "tr",
            (tag("td", cell) for cell in cells),
            (_count(number) for number in (layer.parameters, layer.multiply_adds)),
            _error(self.errors.get(layer.name), self.tolerance),
            class_="fault" if is_marked else None,
        )


def layers_of(source: ir.Model) -> list[Layer]:
    """As `irconv inspect` lists them."""
    model = source.clone()
    for apply in pipeline.tidying():
        apply(model)
    return layer_table(model)


def _table(head: Sequence[str], rows: Iterable[Markup], numbers: int = 0) -> Markup | None:
    titles = (
        tag("th", title, class_="number" if index >= len(head) - numbers else None)
        for index, title in enumerate(head)
    )
    body = list(rows)
    return tag("table", tag("thead", tag("tr", titles)), tag("tbody", body)) if body else None


def _list(lines: Iterable[str]) -> Markup | None:
    items = [tag("li", line) for line in lines]
    return tag("ul", items) if items else None


def _row(*cells: Child, style: str | None = None) -> Markup:
    return tag("tr", (tag("td", cell) for cell in cells), class_=style)


def _check(check: Check) -> Markup:
    limit = tag("td", "" if check.tolerance is None else f"{check.tolerance:g}", class_="number")
    error = _error(check.error, check.tolerance)
    return tag("tr", tag("td", check.name), tag("td", check.detail), error, limit)


def _port(kind: str, port: Port) -> Markup:
    names = tag("code", port.name), tag("code", port.target_name)
    axes = f"transposed by {port.perm}" if port.perm else "as in the source"
    return _row(kind, *names, port.dtype, _shape(port.shape), axes)


def _pass(record: PassRecord) -> Markup:
    added, removed = (
        ", ".join(f"{count} {operator}" for operator, count in counts.items())
        for counts in (record.added, record.removed)
    )
    if not added and not removed:
        added = "changed weights or attributes" if record.changed else "changed nothing"
    return _row(tag("code", record.name), added, removed, style=None if record.changed else "idle")


def _shape(shape: Sequence[int | str | None] | None) -> str:
    sizes = ["?"] if shape is None else ["?" if size is None else str(size) for size in shape]
    return " \N{MULTIPLICATION SIGN} ".join(sizes) or "scalar"


def _count(number: int | None) -> Markup:
    return tag("td", "?" if number is None else f"{number:,}" if number else "", class_="number")


def _error(error: float | None, tolerance: float | None) -> Markup:
    if error is None:
        return tag("td")
    text = "\N{INFINITY}" if math.isinf(error) else f"{error:.1e}" if error else "0"
    return tag("td", text, class_="number over" if error > (tolerance or 0) else "number")
