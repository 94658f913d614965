"""What the user sees when a command ends: a summary, warnings and errors."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from irconv.report import Check, Coverage, Port, Report

_LAYER_NUMBER = re.compile(r"(?<=\w[._])\d+(?=[._][a-z])")


def restore_cursor() -> None:
    """After a process died while it showed its progress."""
    if sys.stderr.isatty():
        from rich.console import Console

        Console(stderr=True).show_cursor()
        print(file=sys.stderr)


def print_summary(report: Report, output: Path) -> None:
    print_warnings(report.warnings)
    dialect = f", {report.source['dialect']} dialect" if "dialect" in report.source else ""
    lines = [("input", text) for text in _by_layer(report.inputs)]
    lines += [("output", text) for text in _by_layer(report.outputs)]
    if report.size is not None:
        reduced = f" in {report.precision}" if report.precision else ""
        before = f", from {_bytes(report.float_size)}" if report.float_size else ""
        lines.append(("size", f"{_bytes(report.size)}{reduced}{before}"))
    lines += [*map(describe_check, report.checks), *describe_coverage(report.coverage)]
    lines += [("agreement", each.describe()) for each in report.agreement]
    if report.needs_source:
        lines.append(("to load", "import its model.py first, or call model.load()"))
    print(f"Wrote {printable(str(output))} ({report.source['format']}{dialect} to {report.target})")
    print_labelled(lines)


def _by_layer(ports: Iterable[Port]) -> Iterator[str]:
    """A cache has the same tensors for each layer: `present.{0..29}.key` stands for them all."""
    groups: dict[str, list[Port]] = {}
    for port in ports:
        groups.setdefault(_LAYER_NUMBER.sub("#", describe_port(port)), []).append(port)
    for group in groups.values():
        numbers = [_LAYER_NUMBER.findall(port.name) for port in group]
        if len(group) > 2 and numbers == [[str(index)] for index in range(len(group))]:
            yield _LAYER_NUMBER.sub(f"{{0..{len(group) - 1}}}", describe_port(group[0]))
        else:
            yield from map(describe_port, group)


def describe_check(check: Check) -> tuple[str, str]:
    if check.made:
        return "checked", f"{check.name}: error {check.error:.1e} ({check.detail})"
    return "not checked", f"{check.name}: {check.detail}"


def describe_coverage(coverage: Coverage | None) -> list[tuple[str, str]]:
    return [("coverage", one_line(coverage.describe()))] if coverage else []


def print_labelled(lines: Iterable[tuple[str, str]]) -> None:
    for label, text in lines:
        print(f"  {label:<13}{printable(text)}")


def _bytes(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def describe_port(port: Port) -> str:
    name = port.name if port.name == port.target_name else f"{port.name} (as {port.target_name})"
    layout = ""
    if port.perm:
        layout = ", now channels-last" if port.perm[-1] == 1 else ", now channels-first"
    levels = f", scale {port.scale:.6g}, zero point {port.zero_point}" if port.scale else ""
    return f"{name}: {port.dtype}{format_shape(port.shape)}{layout}{levels}"


def format_shape(shape: Sequence[int | str | None] | None) -> str:
    sizes = ["..."] if shape is None else ["?" if size is None else str(size) for size in shape]
    return f"[{', '.join(sizes)}]"


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)


def print_error(message: str) -> None:
    print("error:", printable(message).replace("\n", "\n  "), file=sys.stderr)


def printable(text: str) -> str:
    """Names come from the model, and a terminal would obey the control characters in them."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", r"\n")


def print_table(rows: Sequence[Sequence[str]], numbers: int = 0) -> None:
    """Align the columns, the last `numbers` of them to the right. Control characters are shown."""
    cells = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        aligned = [
            cell.rjust(width) if index >= len(row) - numbers else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        print("  ".join(aligned).rstrip())
