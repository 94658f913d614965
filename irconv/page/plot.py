"""Error by depth, as inline SVG."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from irconv.page.markup import Markup, tag

_WIDTH, _HEIGHT = 920, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 24, 30, 68
_SMALLEST, _LARGEST = -12, 6
"""The exponents beyond which errors are drawn at the edge."""
_MAX_LABELS = 36
_LABEL_LENGTH = 14


@dataclass(frozen=True)
class Curve:
    name: str
    errors: Mapping[int, float]
    """By the layer's position."""
    is_joined: bool = True


def plot(
    layers: Sequence[str], curves: Sequence[Curve], tolerance: float, marked: int | None
) -> Markup:
    axes = _Axes(len(layers), [tolerance, *(e for c in curves for e in c.errors.values())])
    limit = axes.y(tolerance)
    drawing = tag(
        "svg",
        tag("rect", x=_LEFT, y=_TOP, width=axes.width, height=limit - _TOP, class_="beyond"),
        axes.grid(),
        axes.labels(layers, marked),
        tag("line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=limit, y2=limit, class_="tolerance"),
        _text(f"tolerance {tolerance:g}", _LEFT + 8, limit - 6, "start", "limit"),
        None if marked is None else _mark(axes, marked, layers[marked]),
        (_curve(axes, layers, curve, number) for number, curve in enumerate(curves)),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label="The error of each layer, on a logarithmic scale",
    )
    keys = (tag("span", tag("i"), c.name, class_=_style(c, i)) for i, c in enumerate(curves))
    return tag("figure", drawing, tag("figcaption", keys))


class _Axes:
    """An error of exactly 0 lies on a line of its own, below the logarithmic scale."""

    width = _WIDTH - _LEFT - _RIGHT

    def __init__(self, count: int, errors: Sequence[float]) -> None:
        exponents = [math.log10(error) for error in errors if 0 < error < math.inf] or [-7.0]
        self._count = count
        self._low = max(math.floor(min(*exponents, -7)), _SMALLEST)
        self._high = min(math.floor(max(*exponents, -4)) + 1, _LARGEST)

    def x(self, position: int) -> float:
        return _LEFT + self.width * (position + 0.5) / self._count

    def y(self, error: float) -> float:
        exponent = min(max(math.log10(error), self._low), self._high) if error else self._low - 1
        part = (exponent - self._low + 1) / (self._high - self._low + 1)
        return _HEIGHT - _BOTTOM - part * (_HEIGHT - _BOTTOM - _TOP)

    def grid(self) -> Iterator[Markup]:
        exponents = range(self._high, self._low - 1, -1 - (self._high - self._low) // 11)
        for error, label in (0.0, "0"), *((10.0**e, f"1e{e}" if e else "1") for e in exponents):
            y = self.y(error)
            yield tag("line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=y, y2=y, class_="grid")
            yield _text(label, _LEFT - 8, y + 4, "end")

    def labels(self, layers: Sequence[str], marked: int | None) -> Iterator[Markup]:
        stride = math.ceil(len(layers) / _MAX_LABELS)
        for position in range((marked or 0) % stride, len(layers), stride):
            place = f"translate({self.x(position) + 3:.1f} {_HEIGHT - _BOTTOM + 16}) rotate(-35)"
            style = "fault" if position == marked else None
            name = _shortened(layers[position], _LABEL_LENGTH)
            yield tag("text", name, transform=place, text_anchor="end", class_=style)


def _curve(axes: _Axes, layers: Sequence[str], curve: Curve, number: int) -> Markup:
    points = [(i, error, axes.x(i), axes.y(error)) for i, error in sorted(curve.errors.items())]
    radius = (3.5 if len(layers) < 80 else 1.8) * (1 if curve.is_joined else 1.5)
    line = tag("polyline", points=" ".join(f"{x:.1f},{y:.1f}" for *_, x, y in points))
    dots = (
        tag("circle", tag("title", f"{layers[i]}: {error:.1e}"), cx=x, cy=y, r=float(radius))
        for i, error, x, y in points
    )
    return tag("g", line if curve.is_joined else None, dots, class_=_style(curve, number))


def _mark(axes: _Axes, position: int, layer: str) -> Markup:
    x = axes.x(position)
    anchor = "start" if x < _WIDTH * 0.2 else "end" if x > _WIDTH * 0.8 else "middle"
    return tag(
        "g",
        tag("line", x1=x, x2=x, y1=_TOP - 6, y2=_HEIGHT - _BOTTOM),
        _text(f"first difference: {_shortened(layer, 60)}", x, _TOP - 12, anchor, "fault"),
        id="mark",
    )


def _text(words: str, x: float, y: float, anchor: str, style: str | None = None) -> Markup:
    return tag("text", words, x=x, y=y, text_anchor=anchor, class_=style)


def _style(curve: Curve, number: int) -> str:
    return f"series s{number % 4}" + " apart" * (not curve.is_joined)


def _shortened(name: str, length: int) -> str:
    return name if len(name) <= length else f"…{name[1 - length :]}"
