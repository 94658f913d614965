"""Compare a model with tensors that were recorded elsewhere."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx_ir as ir

from irconv import events
from irconv.diffing.excuses import excuse
from irconv.diffing.given import sample_for
from irconv.diffing.locating import Examination
from irconv.diffing.ports import transposed
from irconv.diffing.sides import Side
from irconv.diffing.traces import Trace, gap
from irconv.diffing.verdict import Comparison, Output
from irconv.errors import InputError
from irconv.graph.functions import to_first, to_last
from irconv.graph.read import Array
from irconv.graph.runtime import CannotRunError
from irconv.options import Checking
from irconv.verification.given import read_expected
from irconv.verification.measure import default_tolerance, exceeds
from irconv.verification.subject import Recording, Subject


def compare_recorded(side: Side, path: Path, options: Checking) -> Comparison:
    """The outputs come from the model as it is on disk, and inner tensors from its graph."""
    assert options.sample is not None
    events.step(f"Checking {side.label} against {path.name}")
    model, ports = side.model, {port.name or "": port for port in side.model.graph.outputs}
    tolerance = default_tolerance(model) if options.tolerance is None else options.tolerance
    sample = sample_for(side, model, options.sample, options)
    aliases = {side.source_name(port): port for port in ports.values()}
    recording = read_expected(path, model, aliases)
    [recorded] = recording.run([sample])
    try:
        outputs = dict(zip(ports, side.run(sample.inputs), strict=True))
        trace = Trace(model, sample.inputs, recorded) if side.has_graph else None
    except CannotRunError as error:
        raise InputError(f"{side.label} does not run on {sample.description}: {error}") from None
    got = (trace.tensors if trace else {}) | outputs
    expected = {
        name: _laid_out(want, got[name], side, ports.get(name)) for name, want in recorded.items()
    }
    errors = [Output(name, name, *gap(got[name], want)) for name, want in expected.items()]
    found = Comparison(side.label, path.name, tolerance, [sample.description], errors)
    if any(exceeds(output.error, tolerance) for output in errors):
        graph = Subject(side.label, model)
        graph.remember(sample, got)
        laid_out = Recording("recording", model, expected)
        why = excuse(graph, laid_out, sample, options.tolerance) if trace else None
        found.agrees, found.remarks = bool(why), [why] if why else []
    if trace:
        examination = Examination(trace, expected, tolerance)
        if not found.agrees:
            found.fault = examination.fault(expected, (side.label, "the recording"))
        found.depth = list(examination.steps.values())
    return found


def _laid_out(want: Array, got: Array, side: Side, port: ir.Value | None) -> Array:
    """A recorded image may be channels-first or channels-last."""
    if not isinstance(got, np.ndarray) or not got.ndim == want.ndim >= 3:
        return want
    perms = [None, to_last(want.ndim), to_first(want.ndim)]
    if port and (entry := side.reported(port)) and not entry.perm:
        return want
    views = [x for x in (transposed(want, perm) for perm in perms) if x.shape == got.shape]
    return min(views, key=lambda view: gap(got, view).error, default=want)
