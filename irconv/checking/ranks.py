"""Learn from runs the ranks that inference cannot tell."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress

import numpy as np
import onnx_ir as ir

from irconv import events
from irconv.checking.samples.search import find_samples
from irconv.checking.subject import Subject, named_values
from irconv.errors import Error
from irconv.graph.dims import set_dims
from irconv.graph.inference import has_settled_rank, infer
from irconv.graph.metadata import output_ranks, set_output_ranks
from irconv.graph.read import subgraphs
from irconv.passes import fold_constants
from irconv.runtime.sessions import CannotRunError


def lacks_ranks(model: ir.Model) -> bool:
    """Whether `observe_ranks` has anything to find."""
    declared = output_ranks(model)
    return any(
        _is_settled(value) or (value.is_graph_output() and name not in declared)
        for name, value in _unknown(model).items()
    )


def observe_ranks(model: ir.Model) -> None:
    """Run the model, and keep each rank that no input can change. No size is kept.

    Before: x [n, 4] -> SplitToSequence -> ConcatFromSequence -> y of unknown rank
    After:  x [n, 4] -> SplitToSequence -> ConcatFromSequence -> y [?, ?]

    An output's rank that may change is only noted, for a format in which one must be declared.
    """
    unknown = _unknown(model)
    seen = _ranks_seen(model, unknown)
    for node in model.graph:
        infer(node, model)
        for value in node.outputs:
            ranks = seen.get(value.name or "", set())
            if len(ranks) == 1 and value.shape is None and _is_settled(value):
                set_dims(value, [None] * max(ranks))
    ends = {name: max(ranks) for name, ranks in seen.items() if unknown[name].is_graph_output()}
    set_output_ranks(model, output_ranks(model) | ends)
    fold_constants(model)


def _unknown(model: ir.Model) -> dict[str, ir.Value]:
    return {name: value for name, value in named_values(model).items() if value.shape is None}


def _is_settled(value: ir.Value) -> bool:
    node = value.producer()
    return node is not None and not subgraphs(node) and has_settled_rank(node)


def _ranks_seen(model: ir.Model, names: Collection[str]) -> dict[str, set[int]]:
    subject = Subject("the IR", model)
    with suppress(CannotRunError, Error), events.on_warning(lambda warning: None):
        results = subject.run(find_samples(subject), names)
        return {name: {np.ndim(tensors[name]) for tensors in results} for name in names}
    return {}  # the checks will say why it does not run
