"""From a module to IR, by torch's ONNX exporter."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext, suppress

import onnx_ir as ir
import torch
from torch import nn

from irconv import events
from irconv.errors import InputError, UnsupportedError
from irconv.files.names import as_text
from irconv.graph.dims import set_dims
from irconv.graph.metadata import SOURCE
from irconv.graph.read import all_values
from irconv.graph.training import note_lost

from ..onnx.normalise import normalise
from .assertions import Assertions
from .bounds import check_untraced, untraced_sizes
from .code import place
from .complex_numbers import complex_as_pairs
from .fourier import tabulate_transforms
from .frozen import Probe, check_constant
from .inputs import examples
from .intercept import Interceptor
from .keepdim import keepdim_table
from .labels import ROOT, Labels, note_scopes
from .network import Input, Network, to_array
from .quiet import reason, root_cause
from .reference import run
from .rehearsal import rehearse
from .script import export_script, note_script_scopes, trace
from .settings import Settings, small_buffers
from .shortcuts import with_shortcuts
from .stand_ins import expand_stand_ins, translation_table
from .sums import readings
from .traceable import traceable
from .training import Marker, lost_in_script

_OPSET = 18  # the one that the exporter's translations are written in


def export(
    network: Network, inputs: Sequence[Input], *, for_training: bool = False
) -> tuple[ir.Model, set[str]]:
    """The IR, and the names of its tensors that are results of the module or of a submodule.

    Each parameter and buffer is an initializer under its state-dict key, as PyTorch arranges it.
    A tied weight is one initializer, under the first of its keys.
    """
    related, tensors, outputs, submodules = _first_run(network, inputs)
    is_scripted = any(isinstance(x, torch.jit.ScriptModule) for x in network.module.modules())
    rehearsal = rehearse(network, inputs, tensors) if for_training and not is_scripted else None
    with (
        network.borrowed() as module,
        traceable(module),
        network.tracing(module),
        torch.set_grad_enabled(bool(rehearsal and rehearsal.has_run)),
        complex_as_pairs(),
        with_shortcuts(),
    ):
        marker = Marker(module, rehearsal) if rehearsal else None
        flat = _Flat(network, inputs, outputs, marker)
        labels = Labels(module)
        try:
            if is_scripted:
                if not isinstance(module, torch.jit.ScriptModule):
                    _check_tracing(flat, inputs, tensors, network.description)
                model, program = export_script(trace(flat, tensors), inputs, tensors), None
                note_script_scopes(model, module)
                note_lost(model, *lost_in_script(module))
            else:
                model, program = _export_past_assertions(flat, inputs, tensors)
        except UnsupportedError:
            raise
        except Exception as error:  # torch's errors have no common base
            raise _refusal(network, error) from None
        untraced = list(untraced_sizes(program)) if program else []
    model.metadata_props[SOURCE] = as_text(network.description)
    model.graph.name = re.sub(r"\W+", "_", type(network.module).__name__)
    _declare_inputs(model, inputs, tensors)
    labels.mark_weights(model)
    labels.mark_layers(model)
    results = labels.name_tensors(model, [port.name for port in inputs], outputs, submodules)
    normalise(model)
    labels.finish(model)
    expand_stand_ins(model)
    tabulate_transforms(model)
    labels.note_state(model)
    if marker:
        marker.finish(model)
    check_untraced(network, related, tensors, model, untraced)
    return model, results


def _declare_inputs(
    model: ir.Model, inputs: Sequence[Input], tensors: Sequence[torch.Tensor]
) -> None:
    for value in all_values(model.graph):
        if not value.is_graph_input() or value.graph is model.graph:
            value.shape = None  # its sizes go by the exporter's symbols
    for value, port, tensor in zip(model.graph.inputs, inputs, tensors, strict=True):
        value.dtype = ir.DataType.from_numpy(to_array(tensor).dtype)
        set_dims(value, port.shape)


def _check_tracing(
    module: nn.Module, inputs: Sequence[Input], tensors: Sequence[torch.Tensor], description: str
) -> None:
    probe = Probe(module)
    traced = trace(probe, tensors)
    if probe.places:
        model = export_script(traced, inputs, tensors)
        _declare_inputs(model, inputs, tensors)
        normalise(model)
        expand_stand_ins(model)
        check_constant(model, probe.places, description)


def _first_run(
    network: Network, inputs: Sequence[Input]
) -> tuple[Sequence[Input], list[torch.Tensor], list[str], Collection[str]]:
    """How the sizes were related, inputs that the module runs on, its outputs' names, and the
    submodules with one result."""
    failures = []
    paths = {path for path, _ in network.module.named_modules()}
    for related, tensors in _attempts(inputs):
        try:
            results, inner = run(network, inputs, tensors, paths)
        except Exception as error:  # the user's code may raise anything
            if related is inputs:
                failures.append((tensors, f"{place(error)}: {reason(error)}"))
            continue
        outputs = [name for name, value in results.items() if isinstance(value, torch.Tensor)]
        if not outputs:
            raise UnsupportedError(f"{network.description} returns no tensor.")
        if others := [name for name in results if name not in outputs]:
            events.warn(f"Results that are no tensors were left out: {', '.join(others)}.")
        return related, tensors, outputs, list(inner)
    tensors, why = failures[0]
    tried = ", ".join(
        f"{port.name}={','.join(map(str, x.shape))}:{str(x.dtype).removeprefix('torch.')}"
        for port, x in zip(inputs, tensors, strict=True)
    )
    raise InputError(
        f"{network.description} fails on {tried}{why}\n"
        "Check --input-shape (a type follows the axes: ids=1,128:int64), or give --sample FILE.npz."
    )


def _attempts(inputs: Sequence[Input]) -> Iterator[tuple[Sequence[Input], list[torch.Tensor]]]:
    for related in readings(inputs):
        for tensors in itertools.islice(examples(related), None if related is inputs else 2):
            yield related, tensors


class _Flat(nn.Module):
    """Takes and gives nothing but tensors."""

    def __init__(
        self,
        network: Network,
        inputs: Sequence[Input],
        outputs: Sequence[str],
        marker: Marker | None,
    ) -> None:
        super().__init__()
        self.add_module(ROOT, network.module)
        self.training = False
        self._call = functools.partial(network.call, inputs)
        self._outputs, self._marker = outputs, marker
        self.assertions: Assertions | None = None
        self._buffer_values = dict(small_buffers(self))

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        is_traced = torch.compiler.is_exporting()
        marker = self._marker if is_traced else None
        calls = (
            Interceptor(Settings(self, self._buffer_values), marker) if is_traced else nullcontext()
        )
        with marker.one_run() if marker else nullcontext(), calls, self.assertions or nullcontext():
            results = self._call(tensors)
        return tuple(marker.released(results[x]) if marker else results[x] for x in self._outputs)


def _export_past_assertions(
    module: _Flat, inputs: Sequence[Input], tensors: Sequence[torch.Tensor]
) -> tuple[ir.Model, torch.export.ExportedProgram]:
    try:
        return _export_eager(module, inputs, tensors)
    except torch.onnx.OnnxExporterError:
        module.assertions = Assertions()
        with suppress(Exception):  # the user's code may raise anything
            module(*(tensor.clone() for tensor in tensors))
        if not module.assertions.outcomes:
            raise
    return _export_eager(module, inputs, tensors)


def _export_eager(
    module: nn.Module, inputs: Sequence[Input], tensors: Sequence[torch.Tensor]
) -> tuple[ir.Model, torch.export.ExportedProgram]:
    axes = tuple(
        {i: torch.export.Dim.AUTO for i, size in enumerate(port.shape) if not isinstance(size, int)}
        for port in inputs
    )
    exported = torch.onnx.export(
        module,
        tuple(tensors),
        dynamic_shapes=(axes,) if any(axes) else None,
        opset_version=_OPSET,
        custom_translation_table=translation_table() | keepdim_table(),
        optimize=False,  # it would fuse batch norm, drop zero biases and tie equal weights
        verbose=False,
    )
    assert exported is not None
    assert exported.exported_program is not None
    signature = exported.exported_program.graph_signature
    if changed := [*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()]:
        raise UnsupportedError(
            f"The module changes {changed[0].removeprefix(ROOT + '.')} as it runs, and a graph has "
            "no state.\nIf it was exported for training, export it again after calling eval()."
        )
    model: ir.Model = exported.model
    note_scopes(model)
    return model, exported.exported_program


def _refusal(network: Network, error: BaseException) -> UnsupportedError:
    cause = root_cause(error)
    why, advice = reason(cause), "Export a part of the module, or write this step in another way."
    if isinstance(cause, UnsupportedError):
        why = f"{cause}."
    elif "DataDependent" in type(cause).__name__:
        why = "Python branches on the values of a tensor."
        advice = (
            "Write the branch with torch.where or torch.cond, or give torch.jit.script(module)."
        )
    elif found := re.search(r"No ONNX function found for <OpOverload\(op='([\w.]+)'", str(cause)):
        why = f"the exporter has no translation of {found[1]}."
    return UnsupportedError(
        f"torch cannot export {network.description}{place(cause)}: {why}\n{advice}"
    )
