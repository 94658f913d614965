"""Run a graph's segments in turn, handing on only the tensors that later ones read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeGuard

import numpy as np
import onnx_ir as ir

from irconv.files.mapped import trim_heap
from irconv.graph.edit import set_attr
from irconv.graph.read import Array, is_op
from irconv.runtime.partition import Choice, Plan, Segment, is_seeded


class Session(Protocol):
    @property
    def outputs(self) -> Sequence[Any]:
        """onnxruntime's descriptions of them, with the `type` and `shape` that it inferred."""

    def __call__(self, inputs: Sequence[Array]) -> list[Array]: ...


@dataclass(frozen=True)
class _Held:
    """A value between sessions. Numbers that numpy lacks travel as float32, which holds them."""

    data: Any
    type: ir.TypeProtocol | None
    shape: ir.Shape | None


class Relay:
    """One run. `turn` counts the earlier ones."""

    def __init__(self, open_segment: Callable[[ir.Model], Session], turn: int) -> None:
        self._open = open_segment
        self._seeds = np.random.default_rng(turn) if turn else None

    def run(self, plan: Plan, inputs: Sequence[Array]) -> list[Array]:
        held = {
            port: _Held(x.astype(np.float32) if _is_short(port.type) else x, port.type, port.shape)
            for port, x in zip(plan.graph.inputs, inputs, strict=True)
        }
        return [
            x.data.astype(x.type.dtype.numpy()) if _is_short(x.type) else x.data
            for x in self._follow(plan, held)
        ]

    def _follow(self, plan: Plan, held: dict[ir.Value, _Held]) -> list[_Held]:
        last_use = {value: step for step in plan.steps for value in step.inputs}
        for step in plan.steps:
            if isinstance(step, Choice):
                branch = step.branches[0 if _look_up(step.condition, held).data else 1]
                held.update(zip(step.outputs, self._follow(branch, dict(held)), strict=True))
            else:
                held.update(zip(step.outputs, self._compute(step, held), strict=True))
            for value in step.inputs:
                if last_use[value] is step and value not in plan.graph.outputs:
                    del held[value]
            trim_heap()
        return [_look_up(value, held) for value in plan.graph.outputs]

    def _compute(self, segment: Segment, held: dict[ir.Value, _Held]) -> list[_Held]:
        """The session, with all that it holds, ends before the next is opened."""
        inputs, ports = [held[value] for value in segment.inputs], segment.model.graph.outputs
        session = self._open(self._fitted(segment.model, inputs))
        if any(_is_short(_type(found.type)) for found in session.outputs):  # it did not say so
            for port, found in zip(ports, session.outputs, strict=True):
                port.type = port.type if _is_short(port.type) else _type(found.type)
            del session
            return self._compute(segment, held)
        results = session([x.data for x in inputs])
        return [
            _Held(x, port.type if _is_short(port.type) else _type(found.type), _shape(found, x))
            for x, port, found in zip(results, ports, session.outputs, strict=True)
        ]

    def _fitted(self, model: ir.Model, inputs: Sequence[_Held]) -> ir.Model:
        """A copy that takes these inputs. Later turns get new random numbers, as in one session."""
        model = model.clone()
        graph = model.graph
        for port, given in zip(graph.inputs, inputs, strict=True):
            port.type, port.shape = given.type, given.shape
            if _is_short(port.type):
                readers, cast = port.uses(), ir.node("Cast", [port], {"to": port.dtype})
                if port.dtype == ir.DataType.FLOAT8E5M2:
                    set_attr(cast, "saturate", 0)  # it has infinities
                graph.insert_before(graph[0], cast)
                for reader, index in readers:
                    reader.replace_input_with(index, cast.outputs[0])
                port.type = ir.TensorType(ir.DataType.FLOAT)
        for index, port in enumerate(graph.outputs):
            if _is_short(port.type):
                graph.append(cast := ir.node("Cast", [port], {"to": ir.DataType.FLOAT}))
                cast.outputs[0].shape = port.shape
                graph.outputs[index] = cast.outputs[0]
        for node in graph.all_nodes():
            if self._seeds and is_seeded(node):
                seed = int(self._seeds.integers(1 << 24))
                set_attr(node, "seed", seed if is_op(node, "Dropout") else float(seed))
        return model


def _look_up(value: ir.Value, held: dict[ir.Value, _Held]) -> _Held:
    if value in held:
        return held[value]
    tensor = value.const_value
    assert tensor is not None
    kind = ir.TensorType(tensor.dtype)
    data = np.array(tensor.numpy(), np.float32 if _is_short(kind) else None)
    return _Held(data, kind, ir.Shape(data.shape))


def _is_short(kind: ir.TypeProtocol | None) -> TypeGuard[ir.TensorType]:
    return isinstance(kind, ir.TensorType) and kind.dtype.numpy().isbuiltin == 2


def _type(text: str) -> ir.TypeProtocol | None:
    """From onnxruntime's spelling, such as `optional(seq(tensor(float)))`."""
    outer, inner = text.removesuffix(")").split("(", 1)
    if outer == "tensor":
        return ir.TensorType(ir.DataType[inner.upper()])
    element = _type(inner) if outer in ("seq", "optional") else None
    return element and (ir.SequenceType if outer == "seq" else ir.OptionalType)(element)


def _shape(found: Any, data: Any) -> ir.Shape | None:
    """What one session would know of a tensor, by which it would optimise, as far as it is true."""
    if not found.type.startswith("tensor") or len(found.shape) != data.ndim:
        return None
    pairs = zip(found.shape, data.shape, strict=True)
    return ir.Shape([size if size == real or _is_named(size) else None for size, real in pairs])


def _is_named(size: object) -> bool:
    """The names that inference makes up recur in each session."""
    return isinstance(size, str) and not size.startswith("unk__")
