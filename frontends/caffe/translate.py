"""Build the graph, a layer at a time."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from irconv import events
from irconv.errors import Error, InputError, UnsupportedError
from irconv.graph import refusals
from irconv.graph.build import Builder, new_model
from irconv.graph.dims import Dims, dims, set_dims
from irconv.graph.edit import remove_unused
from irconv.graph.read import is_used
from irconv.limits import check_nodes
from irconv.options import Reading
from irconv.wording import some_of

from .builder import LayerBuilder
from .files import naming
from .inputs import Input, find_inputs, free_batch, unapplied_transform
from .layers.sizes import require, require_blob
from .net import CaffeLayer, Net
from .outputs import for_inference
from .registry import find_translator, unknown_fields_error
from .scope import Scope
from .weights import Weights

_VIEWS = ("split", "flatten", "reshape")


def translate(
    net: Net, layers: Sequence[CaffeLayer], weights: Weights, options: Reading
) -> ir.Model:
    """The graph with a dynamic batch axis, unless some layer works only with the declared size."""
    with naming(net.path):
        inputs, layers = find_inputs(net, layers, weights, options.input_shapes)
        attempt = _Translation(net, weights, options, free_batch(inputs, layers), layers)
        if any(node.domain == refusals.DOMAIN for node in attempt.model.graph):
            fixed = _Translation(net, weights, options, inputs, layers)
            # Only a cut can save a graph with refusals; else the declared sizes tell the fault.
            if fixed.translated > attempt.translated or not (options.inputs or options.outputs):
                attempt = fixed
    for warning, names in attempt.warnings.items():
        events.warn(f"{some_of(names)}: {warning}")
    return attempt.model


class _Translation:
    def __init__(
        self,
        net: Net,
        weights: Weights,
        options: Reading,
        inputs: Sequence[Input],
        layers: Sequence[CaffeLayer],
    ) -> None:
        self._net, self._weights, self._options = net, weights, options
        self.model = new_model(net.message.name or net.path.stem, f"{net.path.name} (Caffe)")
        self.warnings: dict[str, dict[str, None]] = {}
        self.translated = 0
        self._has_loss = any(layer.kind.endswith("loss") for layer in net.layers)
        self._b, self._scope = Builder(self.model), Scope()

        inference = for_inference(layers, weights)
        if not inference.outputs:
            raise InputError("no layer computes anything in the TEST phase.")
        for layer in inference.dropped:
            self._warn(layer.name, "Left out, as a part of training.")
        self._starts = self._find_starts(inputs, inference.layers)
        ports = {self._add_input(port): port for port in inputs}
        self._refuse_unknown_fields(inputs)
        for layer in inference.layers:
            with self._b.layer(layer.name):
                self._add_layer(layer)
            check_nodes(len(self.model.graph))
        self._scope.finish(self._b, inference.outputs)

        if not options.outputs and not options.inputs:  # else the cut says what is needed
            remove_unused(self.model)
        scored = {name for layer in inference.dropped for name in layer.bottoms}
        for value, port in ports.items():
            if not is_used(value) and (
                port.data_layer or port.name in scored or port.shape is None
            ):
                self.model.graph.inputs.remove(value)
            elif port.data_layer and (steps := unapplied_transform(port.data_layer)):
                advice = "Do the same to the input, or build it in with --mean and --std."
                self._warn(port.data_layer.name, f"Its {steps} is not applied. {advice}")

    def _warn(self, layer: str, warning: str) -> None:
        self.warnings.setdefault(warning, {})[layer] = None

    def _find_starts(
        self, inputs: Sequence[Input], layers: Sequence[CaffeLayer]
    ) -> dict[tuple[CaffeLayer, str], Dims]:
        """The tops at which --inputs starts the network with a shape of the user's."""
        tops = {layer.name: (layer, layer.tops[0]) for layer in layers if layer.tops}
        tops |= {name: (layer, name) for layer in layers for name in layer.tops}
        names = set(self._options.inputs) - {port.name for port in inputs}
        shapes = self._options.input_shapes
        return {tops[name]: shapes[name] for name in names if name in tops and name in shapes}

    def _add_input(self, port: Input) -> ir.Value:
        require(port.name, "an input has no name.")
        value = start = self._b.input(port.name, port.shape)
        if port.shape is None:
            error = InputError(
                f"{self._net.path.name} does not give the shape of the input {port.name}.\n"
                f"Give it, in the form --input-shape {port.name}=batch,3,224,224"
                + ", or convert the deploy prototxt."
                * self._net.is_snapshot
            )
            if port.name in self._options.outputs:  # a cut there would leave the stand-in out
                raise error
            start = self._b.refuse(error, [value])[0]
        else:
            require_blob(port.shape)
        self._scope.write(port.name, start, port.name)
        return value

    def _refuse_unknown_fields(self, inputs: Sequence[Input]) -> None:
        """Those of the net and of its Input layers, which no translator sees."""
        net, names = self._net, [port.name for port in inputs]
        places = [(x.name, x.unknown_fields, x.tops) for x in net.layers if x.kind == "input"]
        if not net.is_snapshot:  # whose layers are stored as they ran, whatever set them up
            places.append((net.path.name, [*net.message.unknown()], names))
        for place, fields, tops in places:
            for name in (name for name in tops if fields and name in names):
                error = unknown_fields_error(fields, is_binary=net.is_snapshot)
                value = self._scope.read(self._b, name)
                with self._b.layer(place):
                    [refused] = self._b.refuse(error, [value])
                refused.type, refused.shape = value.type, value.shape
                self._scope.write(name, refused, place)

    def _add_layer(self, layer: CaffeLayer) -> None:
        b, scope = self._b, self._scope
        require(all(layer.tops), f"a top of {layer.name} has no name.")
        bottoms = [scope.read(b, name) for name in layer.bottoms if name in scope]
        tops, failure = None, None
        try:
            with events.on_warning(lambda warning: self._warn(layer.name, warning)):
                tops = self._translate(layer, bottoms)
        except Error as error:
            is_listed = isinstance(error, UnsupportedError)
            failure = error if is_listed else InputError(f"{self._net.locate(layer)}: {error}")
        self.translated += tops is not None
        if tops is None:
            tops = b.refuse(failure, bottoms, max(len(layer.tops), 1))

        is_view = layer.kind in _VIEWS or (layer.kind in ("concat", "slice") and len(tops) == 1)
        given = set(bottoms)
        for name, value in zip(layer.tops, tops, strict=False):
            if (shape := self._starts.get((layer, name))) is not None:
                value = b.refuse(None, [value])[0]
                value.type = ir.TensorType(ir.DataType.FLOAT)
                set_dims(value, shape)
                scope.write(name, value, layer.name)
                continue
            if value.producer() is None or value in given or scope.is_taken(value):
                value = b.Identity(value)
            if is_view and len(bottoms) == len(layer.bottoms) == 1:
                scope.view(name, value, layer.name, of=layer.bottoms[0])
            else:
                scope.write(name, value, layer.name)

    def _translate(
        self, layer: CaffeLayer, bottoms: Sequence[ir.Value]
    ) -> Sequence[ir.Value] | None:
        """The layer's tops; None if it comes after a layer that was refused."""
        if (translator := find_translator(layer)) is None:
            raise _unsupported(layer)
        for name in layer.bottoms:
            require(name in self._scope, f"it reads {name}, which no earlier layer produces.")
        param = translator.param(layer)
        if any(value.shape is None for value in bottoms):
            return None
        b = LayerBuilder(self.model, layer, param, self._weights, has_loss=self._has_loss)
        with b.layer(layer.name):
            tops = translator(b, bottoms)
        if b.blob_count:
            self._weights.check_count(layer, b.blob_count)
        for value in tops:
            require_blob(dims(value) or ())
        return tops


def _unsupported(layer: CaffeLayer) -> UnsupportedError:
    advice = "describe it with irconv.frontends.caffe.register_layer"
    if layer.kind == "python":
        param = layer.message.python_param
        return UnsupportedError(f"a Python layer, {param.module}.{param.layer}; {advice}")
    return UnsupportedError(f"the type {layer.type or '(none)'} is unknown; {advice}")
