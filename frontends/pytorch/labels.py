"""Put on an exported graph what the module knows: its weights' roles and its layers' names."""

from __future__ import annotations

import ast
import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence

import onnx_ir as ir
import torch
from torch import nn

from irconv.graph.build import Builder
from irconv.graph.edit import remove_unused, rewrite
from irconv.graph.metadata import LAYER, Role, set_layer_name, set_role
from irconv.graph.modules import (
    Entry,
    Scope,
    is_within,
    set_classes,
    set_scope,
    set_state_dict,
    to_scope,
)
from irconv.graph.read import all_values, is_op, is_stored
from irconv.graph.training import freeze

from .network import identity, to_array

ROOT = "irconv_root"
"""The attribute under which the exporter sees the module."""
SCOPES = "irconv.scopes"
"""In a node's `meta`: the paths of the modules that it ran in, from the outermost."""


class Labels:
    def __init__(self, module: nn.Module) -> None:
        """Takes what it needs now, while the module is borrowed."""
        saved = module.state_dict().keys()
        self._saved = list(saved)
        self._classes = {
            to_scope(path): getattr(part, "original_name", "") or _class_name(part)
            for path, part in module.named_modules(remove_duplicate=False)
        }
        self._weights: dict[str, tuple[str, Role, torch.Tensor]] = {}
        firsts: dict[object, tuple[str, Role, torch.Tensor]] = {}
        for key, weight in module.named_parameters(remove_duplicate=False):
            self._weights[key] = firsts.setdefault(identity(weight), (key, Role.PARAMETER, weight))
        for key, buffer in module.named_buffers(remove_duplicate=False):
            is_state = key in saved and buffer.is_floating_point()  # not an index, nor a cache
            entry = key, Role.BUFFER if is_state else Role.CONSTANT, buffer
            self._weights[key] = firsts.setdefault(identity(buffer), entry)
        self._blocks = {
            path
            for path, part in module.named_modules()
            if any(name != "parametrizations" for name, _ in part.named_children())
        }
        self._scopes: dict[ir.Node, list[str]] = {}

    def mark_weights(self, model: ir.Model) -> None:
        """Give each weight its key and its role. Tied ones become one."""
        rewrite(model, _skip_copy_of_weight)
        stored = list(model.graph.initializers.values())
        model.graph.initializers.clear()
        for value in stored:
            assert value.const_value is not None
            name = (value.name or "").removeprefix(f"{ROOT}.")
            key, role, tensor = self._weights.get(name, (name, Role.CONSTANT, None))
            if key in model.graph.initializers:
                value.replace_all_uses_with(
                    model.graph.initializers[key], replace_graph_outputs=True
                )
                continue
            is_plain = tensor is not None and not tensor.is_complex()
            array = (
                to_array(tensor) if tensor is not None and is_plain else value.const_value.numpy()
            )
            value.const_value = ir.Tensor(array, value.const_value.dtype)
            value.name = key
            value.metadata_props.clear()
            set_role(value, role)
            freeze(
                value, role == Role.PARAMETER and tensor is not None and not tensor.requires_grad
            )
            model.graph.initializers.add(value)
        remove_unused(model)

    def mark_layers(self, model: ir.Model) -> None:
        """A module without submodules is a layer. The exporter's notes name files, and go."""
        self._scopes = {node: node.meta.get(SCOPES, []) for node in model.graph.all_nodes()}
        blocks = self._blocks.union(
            outer
            for scopes in self._scopes.values()
            for outer, inner in itertools.pairwise(scopes)
            if ".parametrizations." not in inner
        )
        for node, scopes in self._scopes.items():
            node.metadata_props.clear()
            node.name, node.doc_string = "", None
            set_scope(node, functools.reduce(_descend, map(to_scope, ["", *scopes])))
            if scopes and scopes[-1] not in blocks:
                set_layer_name(node, scopes[-1])
        for value in all_values(model.graph):
            value.metadata_props.clear()
        model.graph.metadata_props.clear()

    def name_tensors(
        self,
        model: ir.Model,
        inputs: Sequence[str],
        outputs: Sequence[str],
        submodules: Collection[str],
    ) -> set[str]:
        """Name the ports, and each submodule's result by its path. Return the results' names."""
        graph, ports = model.graph, {*inputs, *outputs}
        inner = self._results(graph, set(submodules) - ports)
        for value in *all_values(graph), *list(graph.initializers.values()):
            while value.name in ports or value.name in submodules:
                value.name = f"{value.name}__"
        for value, name in zip(graph.inputs, inputs, strict=True):
            value.name = name
        latest: dict[ir.Value, ir.Value] = {}
        for path, value in inner.items():  # a block gives what its last layer gives
            latest[value] = _alias(graph, latest[value]) if value in latest else value
            latest[value].name = path
        b, results = Builder(model), list(graph.outputs)
        graph.outputs.clear()
        for value, name in zip(results, outputs, strict=True):
            b.output(b.Identity(value) if value.name in inner else value, name)
        return {*outputs, *inner}

    def finish(self, model: ir.Model) -> None:
        """What is no weight is a constant, and what is in no layer is named within its module."""
        if self._weights:  # a frozen TorchScript module has only constants, and needs the guess
            for name, value in model.graph.initializers.items():
                if name not in self._weights:
                    set_role(value, Role.CONSTANT)
        for node in model.graph.all_nodes():
            if LAYER not in node.metadata_props:
                scope = self._scopes.get(node, [])[-1:]
                set_layer_name(node, ".".join([*scope, node.op_type.lower()]))

    def note_state(self, model: ir.Model) -> None:
        """The module's tree and its state dict, for a target that rebuilds them."""
        set_classes(model, self._classes)
        entries = {}
        for key in filter(self._weights.__contains__, self._saved):
            first, role, tensor = self._weights[key]
            if not (tensor.is_complex() or tensor.is_quantized or tensor.layout != torch.strided):
                is_frozen = role == Role.PARAMETER and not tensor.requires_grad
                is_unused = first not in model.graph.initializers
                entries[key] = Entry(ir.Tensor(to_array(tensor)), role, first, is_frozen, is_unused)
        set_state_dict(model, entries if self._weights else None)

    def _results(self, graph: ir.Graph, paths: Collection[str]) -> dict[str, ir.Value]:
        """For each submodule, the one tensor that leaves it. Inner modules come first."""
        leaving: dict[str, set[ir.Value]] = defaultdict(set)
        for node in graph:
            for path in reversed(self._scopes[node]):
                for value in node.outputs if path in paths else ():
                    readers = (self._scopes[reader] for reader in value.consumers())
                    if value.is_graph_output() or any(path not in scopes for scopes in readers):
                        leaving[path].add(value)
        return {path: values.pop() for path, values in leaving.items() if len(values) == 1}


def _class_name(part: nn.Module) -> str:
    """Nothing for the placeholders of an exported program."""
    return "" if type(part) is nn.Module else type(part).__name__


def _descend(outer: Scope, inner: Scope) -> Scope:
    """What a module does with another's child is its own code."""
    return inner if is_within(inner, outer) else outer


def _alias(graph: ir.Graph, value: ir.Value) -> ir.Value:
    """A second name for a tensor, which its readers now read."""
    producer = value.producer()
    assert producer is not None
    readers = list(value.uses())
    graph.insert_after(producer, node := ir.node("Identity", [value]))
    node.metadata_props.update(producer.metadata_props)
    for reader, index in readers:
        reader.replace_input_with(index, node.outputs[0])
    for index, output in enumerate(graph.outputs):
        if output is value:
            graph.outputs[index] = node.outputs[0]
    return node.outputs[0]


def _skip_copy_of_weight(b: Builder, node: ir.Node) -> ir.Value | None:
    is_copy = is_op(node, "Identity") and not node.outputs[0].is_graph_output()
    return node.inputs[0] if is_copy and is_stored(node.inputs[0]) else None


def note_scopes(model: ir.Model) -> None:
    """The exporter notes each node's modules, and last the name of the call that it stands for."""
    for node in model.graph.all_nodes():
        paths = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))[:-1]
        node.meta[SCOPES] = [p.removeprefix(f"{ROOT}.") for p in paths if p not in ("", ROOT)]
