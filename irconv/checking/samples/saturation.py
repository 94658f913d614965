"""Refuse calibration data on which a ruined model would look sound.

Data in the wrong value range give int8 the wrong scales, and the check runs on those same data.
But they show in what the float model makes of them: if they are too large its outputs saturate,
and if they are too small its outputs hardly move.
"""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from irconv.checking.measures import QuantisedMeasure
from irconv.checking.subject import Sample, Subject, is_float
from irconv.errors import InputError
from irconv.graph.dataflow import upstream
from irconv.graph.moves import MOVES
from irconv.graph.read import Array, attr, is_op, reads, required

_MAX_SAMPLES = 32
_SATURATED = 36
"""From this margin between logits on, a probability is 1 even in float64."""
_CONSTANT = 0.01
"""Outputs that vary by less than this part of their size lie within a few levels of int8."""


def require_unsaturated(model: ir.Model, samples: Sequence[Sample]) -> None:
    graph = Subject("IR", model)
    outputs = _judged_tensors(graph)
    heads = [node for name in outputs for node in _final_activations(graph.values[name])]
    logits = {node: name for node in heads if (name := required(node).name) in graph.values}
    chosen = random.Random(0).sample(samples, min(len(samples), _MAX_SAMPLES))
    results = graph.run(chosen, [*outputs, *logits.values()])
    for node, name in logits.items():
        margins = np.concatenate([_margins(node, tensors[name]).ravel() for tensors in results])
        if margins.size and np.mean(margins > _SATURATED) > 0.5:
            raise _refusal(
                samples, f"the {node.op_type} that gives {node.outputs[0].name} saturates"
            )
    if len(chosen) == 1:
        if all(x.size > 1 and (x == x.flat[0]).all() for x in chosen[0].inputs):
            raise _refusal(samples, "every input is constant")
    elif outputs and not any(_varies([tensors[name] for tensors in results]) for name in outputs):
        raise _refusal(samples, f"{', '.join(outputs)} is nearly the same for all samples")


def _judged_tensors(graph: Subject) -> list[str]:
    """The float outputs. For one that follows a choice, the floats that it is chosen by."""
    skipped = QuantisedMeasure(graph.model).skipped
    smooth = {name for name, value in graph.values.items() if is_float(value)} - set(skipped)
    chosen = [port for port in graph.model.graph.outputs if port.name not in smooth]
    ends = {*graph.outputs, *upstream(chosen, smooth).starts}
    return [name for name in graph.values if name in ends and name in smooth]


def _final_activations(value: ir.Value) -> Iterator[ir.Node]:
    if (node := value.producer()) is None:
        return
    if is_op(node, "Softmax", "LogSoftmax", "Sigmoid", "Tanh"):
        yield node
    elif is_op(node, *MOVES):
        for source in dict.fromkeys(reads(node)):
            yield from _final_activations(source)


def _margins(node: ir.Node, logits: Array) -> Array:
    """The logarithm of the odds of the likeliest outcome against the next."""
    if is_op(node, "Sigmoid", "Tanh"):
        return np.abs(logits) * (2 if is_op(node, "Tanh") else 1)
    ranked = np.sort(np.moveaxis(logits, attr(node, "axis", -1), -1))
    with np.errstate(invalid="ignore"):  # masked logits are infinite
        return np.diff(ranked[..., -2:])


def _varies(results: Sequence[Array]) -> bool:
    if len({result.shape for result in results}) > 1:
        return True
    stack = np.nan_to_num(np.stack(results), nan=0, posinf=0, neginf=0)
    variance = stack.var(0, dtype=np.float64).sum()
    return bool(variance > _CONSTANT**2 * np.square(stack, dtype=np.float64).mean(0).sum())


def _refusal(samples: Sequence[Sample], symptom: str) -> InputError:
    return InputError(
        f"On {samples[0].description}, {symptom}, so these data cannot calibrate int8.\n"
        "Give --calibrate varied, typical inputs in the model's value range; for images, see "
        "--pixels. If they are such, use --precision fp16, or --no-verify."
    )
