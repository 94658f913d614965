"""What the page holds, and its HTML."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Literal

import irconv
from irconv.checking.results import Comparison
from irconv.page.depth import Depth
from irconv.page.markup import Child, Markup, tag
from irconv.page.plot import plot
from irconv.report import Check, Coverage, LayerRow, PassRecord, Port, Report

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
    checks: Sequence[Check]
    comparisons: Sequence[Comparison]
    """Those of the checks that were made."""
    coverage: Coverage | None
    layers: Sequence[LayerRow]
    warnings: Sequence[str]
    conversion: Report | None = None
    """Tells the inputs, the outputs and the passes."""
    usage: str = ""
    filled: Sequence[Sequence[str]] = ()
    """For a transplant: each layer of the target, its source, and what was changed."""
    omitted: Sequence[Sequence[str]] = ()
    """Likewise, what was left or dropped, and why."""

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
                tag("code", "max abs(candidate - reference) / max abs(reference)"),
                ".",
            ),
        )
        return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"

    def _verdict(self) -> Markup:
        outcome, (headline, *details) = self._findings()
        words = tag("h2", _WORDS[outcome]), tag("strong", headline)
        lines = (tag("p", line) for line in details)
        return tag("section", words, lines, id="verdict", class_=outcome)

    def _findings(self) -> tuple[Outcome, list[str]]:
        if failed := next((found for found in self.comparisons if not found.agrees), None):
            return "differs", failed.describe()
        if not (errors := [check.error for check in self.checks if check.error is not None]):
            return "unchecked", ["No check was made."]
        findings = ["Every check that could be made passed."]
        findings.append(f"The largest error is {max(errors):.1e}.")
        if self.coverage:
            findings.append(f"Coverage: {self.coverage.describe()}.")
        if skipped := [check.name for check in self.checks if not check.made]:
            findings.append(f"Not checked: {'; '.join(skipped)}.")
        return "agrees", findings

    def _parts(self) -> Iterator[tuple[str, Markup | None]]:
        depth = Depth(self.comparisons, [layer.name for layer in self.layers])
        if depth.layers:
            yield "Error by depth", plot(depth.layers, depth.curves, depth.tolerance, depth.marked)
        yield "Layers", _table(_LAYERS, (_layer(x, depth) for x in self.layers), numbers=3)
        made = [_check(check) for check in self.checks if check.made]
        yield "Checks", _table(("check", "on", "error", "tolerance"), made, numbers=2)
        yield "Not checked", _list(f"{c.name}: {c.detail}" for c in self.checks if not c.made)
        for kind, tally in self.coverage.by_kind().items() if self.coverage else ():
            yield f"{kind.capitalize()} not reached", _list(tally.missed)
        yield "Warnings", _list(self.warnings)
        if report := self.conversion:
            ports = [_port("input", port) for port in report.inputs]
            ports += [_port("output", port) for port in report.outputs]
            yield "Inputs and outputs", _table(("", "name", "now", "type", "shape", "axes"), ports)
            yield "Passes", _table(("pass", "added", "removed"), map(_pass, report.passes))
        yield "Filled", _table(("layer", "source", "changes"), (_row(*x) for x in self.filled))
        yield "Left or dropped", _table(("name", "reason"), (_row(*x) for x in self.omitted))
        if self.usage:
            yield "To load it", tag("pre", self.usage)


def _layer(layer: LayerRow, depth: Depth) -> Markup:
    is_marked = depth.marked is not None and depth.layers[depth.marked] == layer.name
    cells = tag("code", layer.name), " ".join(layer.operators), _shape(layer.shape)
    return tag(
        "tr",
        (tag("td", cell) for cell in cells),
        (_count(number) for number in (layer.parameters, layer.multiply_adds)),
        _error(depth.errors.get(layer.name), depth.tolerance),
        class_="fault" if is_marked else None,
    )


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
