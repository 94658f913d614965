"""Reshapes between shapes with dynamic axes."""

from __future__ import annotations

from irconv.graph.dims import Dims, product, quotient


def constant_shape(source: Dims, target: Dims) -> list[int] | None:
    """Reshape's operand, if 0 (copy this axis) and one -1 can express every dynamic axis."""
    if 0 in target:
        return None
    shape = [
        size if isinstance(size, int) else 0 if source[axis : axis + 1] == (size,) else -1
        for axis, size in enumerate(target)
    ]
    return shape if shape.count(-1) <= 1 else None


def axis_groups(source: Dims, target: Dims) -> list[tuple[list[int], list[int]]] | None:
    """Pair the shortest runs of source and target axes that hold the same elements.

    Axes of size 1 belong to no run. None if the sizes do not tell.
    """
    left = [axis for axis, size in enumerate(source) if size != 1]
    right = [axis for axis, size in enumerate(target) if size != 1]
    groups = []
    while left and right:
        old, new = [left.pop(0)], [right.pop(0)]
        while (old_size := product(source[a] for a in old)) != (
            new_size := product(target[a] for a in new)
        ):
            if isinstance(old_size, int) and isinstance(new_size, int):
                is_short = old_size < new_size
            else:
                is_short = quotient(new_size, old_size) is not None
            run, rest = (old, left) if is_short else (new, right)
            if not rest:
                return None
            run.append(rest.pop(0))
        if old_size is None:
            return None
        groups.append((old, new))
    return None if left or right else groups
