"""What a layer's translation works with."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.dims import static_dims
from irconv.graph.expr import Ops
from irconv.graph.metadata import Role
from irconv.graph.read import Array
from irconv.graph.training import freeze

from .blobs import Blob
from .message import Message
from .net import CaffeLayer
from .weights import Weights, shared_name

BLOB = "irconv.caffe.blob"
"""On an initializer: the layer and the index of its blob, as `conv1/0`."""


class LayerBuilder(Builder):
    """Adds the nodes of one Caffe layer: `b.LeakyRelu(x, alpha=b.param.negative_slope)`."""

    def __init__(
        self,
        model: ir.Model,
        source: CaffeLayer,
        param: Message,
        weights: Weights,
        *,
        has_loss: bool = False,
    ) -> None:
        super().__init__(model)
        self.has_loss = has_loss
        """Whether the net is one to train, so that its settings hold in training too."""
        self.op = Ops(self)
        self.source = source
        self.param = param
        """The layer's own message, such as its `relu_param`."""
        self.blob_count = 0
        self._weights = weights

    def weight(
        self, index: int, name: str, shape: Sequence[int], view: Sequence[int] | None = None
    ) -> ir.Value:
        """Blob `index`, which must have `shape`, as a parameter of the shape `view`."""
        view = tuple(shape if view is None else view)
        value = self.shared(index, name, self.blob(index, shape).tensor(view), Role.PARAMETER)
        return value if static_dims(value) == view else self.Reshape(value, list(view))

    def blob(self, index: int, shape: Sequence[int]) -> Blob:
        self.blob_count = max(self.blob_count, index + 1)
        return self._weights.blob(self.source, index, shape)

    def shared(
        self, index: int, name: str, data: ir.TensorProtocol | Array, role: Role
    ) -> ir.Value:
        """An initializer for blob `index`; the same one for all layers that share the blob."""
        known: dict[str, ir.Value] = self.graph.meta.setdefault("caffe_shared_blobs", {})
        key = shared_name(self.source, index)
        value = known[key] if key in known else self.stored(f"{self._layer}.{name}", data, role)
        value.metadata_props.setdefault(BLOB, f"{self.source.name}/{index}")
        freeze(value, 0 in self.source.learning_rates[index : index + 1])
        if key:
            known[key] = value
        return value
