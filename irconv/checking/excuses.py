"""The one list of differences that are no fault. Each excuse covers only what it explains."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from irconv.checking import decisions, noise
from irconv.checking.measures import Difference, Measure, difference, gaps_by_exponent, magnitude
from irconv.checking.pair import Trial
from irconv.checking.subject import in_own_layout, is_float
from irconv.graph.dataflow import downstream
from irconv.graph.moves import origin
from irconv.graph.read import Array, array, is_op, operand, scalar

TIES = "near ties fell differently"
_NOISE_MARGIN, _SMALL_NOISE_MARGIN = 8, 64
"""How many times the measured noise an error may be. That of a few small values is less certain."""
_SWAMPED = 0.1
"""An excuse for an error as large as this would excuse any fault."""
_AS_GOOD_AS_ZERO = 1e-5
_JUDGED_BY_INPUTS = ("NonMaxSuppression", "TopK", "QuantizeLinear")
_DRAWS = 24
_MANY_OUTCOMES = 4
_SOME_LEVELS, _BIASED_LEVELS = 0.1, 0.01
"""The part of a tensor that may be one level off, and that may be so in one direction."""

Faults = dict[str, Difference]


@dataclasses.dataclass(frozen=True)
class Excused:
    name: str
    remark: str = ""
    error: float = 0
    """What is left of the tensor's error."""
    allowed: float | None = None
    """What the excuse allows, if that is more than the tolerance."""
    is_unsure: bool = False
    """Whether it would have excused a fault too."""

    @property
    def is_exact(self) -> bool:
        return self.allowed is None


Excuse = Callable[[Trial, Faults, Measure], Iterator[Excused]]


def open_choice(trial: Trial, faults: Faults, measure: Measure) -> Iterator[Excused]:
    """The order of equal scores, and a quantiser's rounding at a midpoint."""
    graph, values = trial.graph.model.graph, trial.graph.values
    nodes = {
        name: node
        for name in faults.keys() & values.keys()
        if (node := values[name].producer()) and values[name] in decisions.open_choices(node)
        if not decisions.is_random(node)
    }
    picking = [node for node in nodes.values() if is_op(node, *_JUDGED_BY_INPUTS)]
    operands = [value.name or "" for node in picking for value in node.inputs if value]
    [known] = trial.graph.run([trial.sample], values.keys() & operands)
    given = zip(graph.inputs, trial.graph.prepare(trial.sample.inputs), strict=True)
    known = known | {port.name or "": x for port, x in given}

    def elements(value: ir.Value | None) -> Array | None:
        is_known = value is not None and value.name in known
        return in_own_layout(value, known[value.name or ""]) if value and is_known else array(value)

    for name, node in nodes.items():
        results = (in_own_layout(values[name], x[name]) for x in (trial.computed, trial.observed))
        inputs = list(map(elements, node.inputs)) if node in picking else []
        if decisions.is_fair_choice(node, next(results), next(results), inputs):
            yield Excused(name, TIES)


def random_values(trial: Trial, faults: Faults, measure: Measure) -> Iterator[Excused]:
    """Random numbers, and what follows those that the graph could not be given.

    They must lie among the values that further runs of the graph give.
    """
    if not (names := faults.keys() & downstream(trial.graph.model, decisions.is_random)):
        return
    run = trial.graph.open(names)
    runs = [run(trial.sample) for _ in range(_DRAWS)]
    for name in names:
        if _is_likely(np.asarray(trial.observed[name]), [np.asarray(x[name]) for x in runs]):
            node = trial.graph.values[name].producer() if name in trial.graph.values else None
            if node and decisions.is_random(node):
                yield Excused(name)
            else:
                remark = f"{name} is random, and only its spread was compared"
                yield Excused(name, remark, allowed=measure.tolerance(name))


def _is_likely(observed: Array, draws: Sequence[Array]) -> bool:
    if (observed.dtype, observed.ndim) != (draws[0].dtype, draws[0].ndim):
        return False
    if len({draw.shape for draw in draws}) > 1 or observed.dtype.kind not in "biuf":
        return True
    if observed.shape != draws[0].shape:
        return False
    values = np.nan_to_num(np.array([observed, *draws], float), posinf=0, neginf=0)
    gaps = np.abs(values - values[1:].mean(0)).reshape(len(values), -1)
    if not gaps[1:].any():  # the other outcomes are rare
        return True
    is_spread = observed.size < 32 or gaps[0].mean() >= gaps[1:].mean(1).min() / 3
    return bool(is_spread and gaps[0].max() <= 4 * gaps[1:].max())


def rounding(trial: Trial, faults: Faults, measure: Measure) -> Iterator[Excused]:
    """An error no larger than what rounding alone does to the graph on this sample.

    Under the user's own tolerance, only the precision of saturating functions excuses one. A jump
    excuses none, but a comparison that rounding never changes makes no jump.
    """
    graph, operands = trial.graph, not measure.is_strict
    tests = {x: x.outputs[0].name or "" for x in graph.model.graph if _is_test(x)}
    stepped = downstream(graph.model, lambda node: _decides(node) and node not in tests)
    if not (names := [name for name, x in faults.items() if not x.reason and name not in stepped]):
        return
    runs = noise.with_rounding(graph, trial.sample, {*names, *tests.values()}, operands=operands)
    [truths] = graph.run([trial.sample], tests.values())
    flipped = {x for x in tests.values() for run in runs if not np.array_equal(run[x], truths[x])}
    stepped = downstream(graph.model, lambda node: tests.get(node) in flipped)
    for name in (name for name in names if name not in stepped):
        exact = trial.computed[name]
        errors = (difference(run[name], exact).error for run in runs)
        moved = max(filter(math.isfinite, errors), default=0)
        if (error := difference(trial.observed[name], exact).error) <= _NOISE_MARGIN * moved:
            remark = f"on {trial.sample.description}, rounding alone moves {name} by {moved:.0e}"
            parts = exact if isinstance(exact, list) else [exact]
            is_zero = all(np.abs(part).max(initial=0) < _AS_GOOD_AS_ZERO for part in parts)
            is_unsure = error > _SWAMPED and not is_zero
            yield Excused(name, remark, error, _NOISE_MARGIN * moved, is_unsure)


def rounding_of_small_values(trial: Trial, faults: Faults, measure: Measure) -> Iterator[Excused]:
    """Small values that come from large ones, as a difference does, have the rounding of those."""
    if not (names := [name for name, fault in faults.items() if fault.small]):
        return
    runs = noise.with_rounding(trial.graph, trial.sample, names, operands=True)
    for name in names:
        exact = trial.computed[name]
        alike = (run[name] for run in runs if run[name].shape == exact.shape)
        moves = [move for each in alike for move in gaps_by_exponent(each, exact).items()]
        if all(
            any(size <= exponent + 1 and gap <= _SMALL_NOISE_MARGIN * move for size, move in moves)
            for exponent, gap in faults[name].small.items()
        ):
            yield Excused(name, error=faults[name].error)


def one_level_off(trial: Trial, faults: Faults, measure: Measure) -> Iterator[Excused]:
    """Integer kernels round twice, so some elements of a quantised result are on the next level."""
    for name in faults.keys() & trial.graph.values.keys():
        computed, observed = trial.computed[name], trial.observed[name]
        level = _level(trial.graph.values[name])
        if level is None or (computed.shape, computed.dtype) != (observed.shape, observed.dtype):
            continue
        gaps = (computed.astype(float) - observed) / level
        gaps = gaps[np.abs(gaps) > 1e-3]
        free = np.count_nonzero(computed != computed.min())  # a ReLU's zeros cannot be off
        is_few = gaps.size <= max(_SOME_LEVELS * free, 2)
        is_biased = gaps.size > max(_BIASED_LEVELS * free, 1) and len(set(np.sign(gaps))) == 1
        if np.allclose(np.abs(gaps), 1, 1e-3) and is_few and not is_biased:
            yield Excused(name, f"{name} is quantised, and a few elements are one level off")


def _level(value: ir.Value) -> float | None:
    """The distance between the values that a quantised tensor can have."""
    node = origin(value)
    if node and is_op(node, "DequantizeLinear"):
        return scalar(operand(node, 1))
    if node and is_op(node, "QuantizeLinear") and not _decides(node):
        return None  # both sides quantised the same floats, and no integer kernel ran
    return 1 if is_op(node, *decisions.QUANTISERS) else None


def near_tie(trial: Trial, faults: Faults, measure: Measure) -> Iterator[Excused]:
    """Where the graph has to decide by itself: an outcome that noise within the tolerance gives."""
    model = trial.graph.model
    if not (names := faults.keys() & downstream(model, _decides)):
        return
    tolerance = max(map(measure.tolerance, [*names, *decisions.deciding_tensors(model)]))
    runs = noise.with_shaken_steps(trial.graph, trial.sample, names, tolerance)
    quantised = downstream(model, lambda node: is_op(node, *decisions.QUANTISERS))
    for name in names:
        exact, observed = trial.computed[name], trial.observed[name]
        outcomes = [run[name] for run in runs]
        differences = (measure.difference(name, observed, outcome) for outcome in outcomes)
        if not all(measure.is_fault(name, each) for each in differences) or (
            not faults[name].small
            and _is_within_reach(observed, exact, outcomes, tolerance, name in quantised)
        ):
            yield Excused(name, TIES)


def _is_within_reach(
    observed: Array, exact: Array, outcomes: Sequence[Array], tolerance: float, is_quantised: bool
) -> bool:
    """Whether each element is one of its outcomes or, if it has many, about as far off as they.

    After a quantiser any element may be off, but on average no more than in those outcomes.
    """
    if not isinstance(exact, np.ndarray) or exact.dtype.kind not in "biuf":
        return False
    if (observed.shape, observed.dtype) != (exact.shape, exact.dtype):
        return False
    slack = tolerance * magnitude(exact) if exact.dtype.kind == "f" else 0
    seen = np.array([exact, *(each for each in outcomes if each.shape == exact.shape)], float)
    is_seen = np.isclose(seen, observed, rtol=0, atol=slack, equal_nan=True).any(0)
    with np.errstate(invalid="ignore"):
        gaps, moves = np.abs(observed - seen[0]), np.nan_to_num(np.abs(seen - seen[0]), posinf=0)
        is_near = gaps <= 2 * moves.max()
        has_many = (np.diff(np.sort(seen, 0), axis=0) > slack).sum(0) >= _MANY_OUTCOMES
    if is_quantised:
        is_few = np.nansum(gaps) <= 2 * moves.reshape(len(seen), -1).sum(1).max()
        return bool(is_few and (is_seen | is_near).all())
    return bool((is_seen | (is_near & has_many)).all())


def _decides(node: ir.Node) -> bool:
    """Whether a step function reads a tensor that the two sides each compute for themselves."""
    computed = (value for value in node.inputs if value and value.producer())
    return decisions.is_step(node) and any(map(is_float, computed))


def _is_test(node: ir.Node) -> bool:
    return _decides(node) and node.outputs[0].dtype == ir.DataType.BOOL


EXCUSES: Sequence[Excuse] = (
    open_choice,
    random_values,
    rounding,
    rounding_of_small_values,
    one_level_off,
    near_tie,
)
