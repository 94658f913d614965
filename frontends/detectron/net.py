"""The layers that have blobs. Widths come from the blobs, and each is checked against its input."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from pathlib import Path

import onnx_ir as ir

from irconv.errors import InputError
from irconv.graph.build import Builder, Tensor
from irconv.graph.dims import dims, static_dims
from irconv.graph.expr import Ops

from .cfg import Cfg


class Norm(Enum):
    """What follows a convolution, with the suffix of its blobs."""

    BIAS = ""
    AFFINE = "_bn"
    """Batch norm, frozen into a scale and a shift."""
    GROUP = "_gn"


class Net:
    """Builds on a model whose initializers are the blobs."""

    def __init__(self, model: ir.Model, cfg: Cfg, path: Path) -> None:
        self.b, self.cfg = Builder(model), cfg
        self.op = Ops(self.b)
        self._blobs, self._path = dict(model.graph.initializers), path

    def has(self, name: str) -> bool:
        return name in self._blobs

    def blob(self, name: str, shape: Sequence[int | None]) -> ir.Value:
        """None stands for any size."""
        if name not in self._blobs:
            raise self.mismatch(f"the blob {name} is missing")
        value = self._blobs[name]
        sizes = static_dims(value)
        fits = all(
            size and expected in (None, size) for size, expected in zip(sizes, shape, strict=False)
        )
        if not fits or len(sizes) != len(shape):
            wanted = ", ".join("any" if size is None else str(size) for size in shape)
            raise self.mismatch(f"the blob {name} is {list(sizes)}, and should be [{wanted}]")
        if value.dtype != ir.DataType.FLOAT:
            raise InputError(f"{self._path}: the blob {name} is {value.dtype}, and not FLOAT.")
        return value

    def mismatch(self, fault: str) -> InputError:
        return InputError(
            f"{self._path} does not fit {self.cfg.origin}: {fault}.\n"
            "Is that the cfg which it was trained with?"
        )

    def conv(
        self,
        x: ir.Value,
        name: str,
        kernel: int,
        norm: Norm = Norm.BIAS,
        *,
        width: int | None = None,
        stride: int = 1,
        group: int = 1,
        relu: bool = False,
        blobs: str | None = None,
    ) -> ir.Value:
        """Padded to keep the size. `blobs` names the layer whose weights it shares."""
        b, blobs = self.b, blobs or name
        weight = self.blob(f"{blobs}_w", [width, None, kernel, kernel])
        width, inputs = static_dims(weight)[:2]
        if inputs * group != channels(x) or width % group:
            raise self.mismatch(
                f"the blob {blobs}_w is {list(static_dims(weight))}, and should read "
                f"{channels(x)} channels in {group} group{'s' * (group != 1)}"
            )
        bias = self.blob(f"{blobs}_b", [width]) if norm == Norm.BIAS else None
        with b.layer(name):
            window = {"kernel_shape": [kernel] * 2, "pads": [kernel // 2] * 4}
            x = b.Conv(x, weight, bias, strides=[stride] * 2, group=group, **window)
        # The stem's affine layer alone is not named after its convolution.
        name = "res_conv1_bn" if (name, norm) == ("conv1", Norm.AFFINE) else name + norm.value
        with b.layer(name):
            x = x if norm == Norm.BIAS else self._normalise(x, name, norm)
            return named(b.Relu(x) if relu else x, name)

    def dense(
        self, x: ir.Value, name: str, *, width: int | None = None, relu: bool = False
    ) -> ir.Value:
        with self.b.layer(name):
            x = x if len(dims(x) or ()) == 2 else self.b.Flatten(x)
            weight = self.blob(f"{name}_w", [width, channels(x)])
            x = self.b.Gemm(x, weight, self.blob(f"{name}_b", static_dims(weight)[:1]), transB=1)
            return named(self.b.Relu(x) if relu else x, name)

    def _normalise(self, x: ir.Value, name: str, norm: Norm) -> ir.Value:
        b, cfg, width = self.b, self.cfg, channels(x)
        scale, shift = self.blob(f"{name}_s", [width]), self.blob(f"{name}_b", [width])
        if norm == Norm.AFFINE:
            return b.Add(b.Mul(x, b.Unsqueeze(scale, [1, 2])), b.Unsqueeze(shift, [1, 2]))
        size = cfg.integer("GROUP_NORM.DIM_PER_GP")
        groups = width / size if size > 0 else cfg.integer("GROUP_NORM.NUM_GROUPS", least=1)
        if groups % 1 or width % groups:
            raise self.mismatch(f"the {width} channels of {name} do not make {groups:g} groups")
        epsilon = cfg.number("GROUP_NORM.EPSILON")
        return b.GroupNormalization(x, scale, shift, num_groups=int(groups), epsilon=epsilon)


def channels(x: ir.Value) -> int:
    return int((dims(x) or ())[1])


def named(x: Tensor, name: str) -> ir.Value:
    """Give a tensor the name of Detectron's blob, by which `--outputs` finds it."""
    value = x if isinstance(x, ir.Value) else x.value
    value.name = name
    return value
