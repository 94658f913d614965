"""What TFLite's built-in kernels take: their options, types and ranks, and how they quantise."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto

import onnx_ir as ir

_T = ir.DataType
_FLOAT = (_T.FLOAT,)
_SHORT = (_T.FLOAT, _T.INT32)
_NUMBERS = (_T.FLOAT, _T.INT32, _T.INT64)
_COMMON = (*_NUMBERS, _T.INT8, _T.UINT8, _T.INT16)
ANY_TYPE = (*_COMMON, _T.BOOL, _T.FLOAT16, _T.BFLOAT16, _T.DOUBLE, _T.UINT16, _T.UINT32, _T.UINT64)


class Integer(Enum):
    """What a kernel does with quantised tensors."""

    NONE = auto()
    SELECTS = auto()
    """It only picks elements, so its result has the scale of its input, and is exact."""
    KEEPS = auto()
    """It rounds its result to the scale of its input."""
    RESCALES = auto()
    """It rounds its result to any scale."""
    LAYER = auto()
    """Likewise, with stored weights, and a bias in int32."""


@dataclass(frozen=True)
class Kernel:
    options: str = ""
    """The schema's table, without the word Options."""
    types: tuple[ir.DataType, ...] = _FLOAT
    data: slice = field(default_factory=lambda: slice(1))
    """The inputs that have one of `types`. The others are sizes, indices or weights."""
    rank: int = 8
    integer: Integer = Integer.NONE
    int8_version: int = 2
    """The version of the operator from which it takes int8."""


_SECOND, _BOTH, _ALL = slice(1, 2), slice(2), slice(None)
_SELECTS, _KEEPS, _RESCALES = Integer.SELECTS, Integer.KEEPS, Integer.RESCALES


def _each(names: str, kernel: Kernel) -> dict[str, Kernel]:
    return dict.fromkeys(names.split(), kernel)


def _moving(
    options: str = "", types: tuple[ir.DataType, ...] = ANY_TYPE, version: int = 2
) -> Kernel:
    return Kernel(options, types, integer=_SELECTS, int8_version=version)


KERNELS = {
    "CONV_2D": Kernel("Conv2D", integer=Integer.LAYER, int8_version=3),
    "DEPTHWISE_CONV_2D": Kernel("DepthwiseConv2D", integer=Integer.LAYER, int8_version=3),
    "FULLY_CONNECTED": Kernel("FullyConnected", integer=Integer.LAYER, int8_version=4),
    "TRANSPOSE_CONV": Kernel("TransposeConv", data=slice(2, 3), integer=Integer.LAYER),
    "CONV_3D": Kernel("Conv3D"),
    "CONV_3D_TRANSPOSE": Kernel("Conv3D", data=slice(2, 3)),
    "BATCH_MATMUL": Kernel("BatchMatMul", data=_BOTH, rank=5, integer=_RESCALES),
    "MAX_POOL_2D": _moving("Pool2D", _FLOAT),
    "AVERAGE_POOL_2D": Kernel("Pool2D", integer=_KEEPS),
    "RESIZE_BILINEAR": Kernel("ResizeBilinear", integer=_KEEPS),
    "RESIZE_NEAREST_NEIGHBOR": _moving("ResizeNearestNeighbor", _FLOAT),
    "DEPTH_TO_SPACE": _moving("DepthToSpace", _NUMBERS),
    "SPACE_TO_DEPTH": _moving("SpaceToDepth", _NUMBERS),
    "LOCAL_RESPONSE_NORMALIZATION": Kernel("LocalResponseNormalization"),
    # Elementwise
    **_each("CEIL COS FLOOR LOG ROUND SIN SQRT LOG_SOFTMAX", Kernel()),
    **_each("RELU RELU6 EXP LOGISTIC TANH", Kernel(integer=_RESCALES)),
    **_each("RELU_N1_TO_1 HARD_SWISH ELU", Kernel(integer=_RESCALES, int8_version=1)),
    "LEAKY_RELU": Kernel("LeakyRelu", integer=_RESCALES, int8_version=1),
    "PRELU": Kernel(data=_BOTH, integer=_RESCALES, int8_version=1),
    "GELU": Kernel("Gelu", integer=_RESCALES),
    "SOFTMAX": Kernel("Softmax", integer=_RESCALES),
    **_each("ABS SIGN", Kernel(types=_SHORT)),
    "NEG": Kernel(types=_NUMBERS),
    "ADD": Kernel("Add", _NUMBERS, _BOTH, integer=_RESCALES),
    "SUB": Kernel("Sub", _NUMBERS, _BOTH, integer=_RESCALES),
    "MUL": Kernel("Mul", _NUMBERS, _BOTH, integer=_RESCALES),
    "DIV": Kernel("Div", _SHORT, _BOTH),
    "POW": Kernel(data=_BOTH),
    "FLOOR_MOD": Kernel(types=_NUMBERS, data=_BOTH),
    **_each("MAXIMUM MINIMUM", Kernel(types=_NUMBERS, data=_BOTH, integer=_KEEPS)),
    **_each("EQUAL NOT_EQUAL", Kernel(types=(*_NUMBERS, _T.BOOL), data=_BOTH)),
    **_each("LESS LESS_EQUAL GREATER GREATER_EQUAL", Kernel(types=_NUMBERS, data=_BOTH)),
    **_each("LOGICAL_AND LOGICAL_OR LOGICAL_NOT", Kernel(types=(_T.BOOL,), data=_BOTH)),
    **_each("BITWISE_XOR RIGHT_SHIFT", Kernel(types=(_T.INT32, _T.UINT32), data=_BOTH)),
    "SELECT_V2": Kernel(types=ANY_TYPE, data=slice(1, 3)),
    "CAST": Kernel(types=ANY_TYPE[:-1], int8_version=3),
    **_each("QUANTIZE DEQUANTIZE", Kernel(types=ANY_TYPE)),
    "BITCAST": Kernel(types=ANY_TYPE, int8_version=1),
    # Along axes
    **_each("SUM MEAN", Kernel("Reducer", _NUMBERS, integer=_RESCALES)),
    **_each("REDUCE_MAX REDUCE_MIN", _moving("Reducer", _NUMBERS)),
    "REDUCE_PROD": Kernel("Reducer", _NUMBERS),
    "ARG_MAX": Kernel("ArgMax", _SHORT),
    "ARG_MIN": Kernel("ArgMin", _SHORT),
    "CUMSUM": Kernel("Cumsum", _NUMBERS),
    "TOPK_V2": Kernel(types=_NUMBERS),
    # Sizes and indices
    **_each("RESHAPE EXPAND_DIMS", _moving(version=1)),
    "SQUEEZE": _moving("Squeeze", version=1),
    **_each("TRANSPOSE SLICE", _moving()),
    **_each("TILE BROADCAST_TO", _moving(version=3)),
    "STRIDED_SLICE": _moving("StridedSlice"),
    "MIRROR_PAD": _moving("MirrorPad"),
    **_each("PAD PADV2", Kernel(types=_COMMON, data=slice(0, 3, 2), rank=5, integer=_SELECTS)),
    "CONCATENATION": Kernel("Concatenation", (*_COMMON, _T.BOOL), _ALL, integer=_SELECTS),
    "PACK": Kernel("Pack", _COMMON, _ALL),
    "SPLIT": Kernel("Split", _COMMON, _SECOND, integer=_SELECTS),
    "SPLIT_V": _moving("SplitV", _COMMON),
    "GATHER": _moving("Gather", (*_COMMON, _T.BOOL)),
    "GATHER_ND": _moving("", _COMMON, 1),
    "SCATTER_ND": Kernel(types=_NUMBERS, data=_SECOND),
    **_each(
        "UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD", Kernel(types=_SHORT)
    ),
    "DYNAMIC_UPDATE_SLICE": Kernel(types=ANY_TYPE, data=_BOTH),
    "SHAPE": Kernel("Shape", ANY_TYPE, int8_version=1),
    "FILL": Kernel(types=ANY_TYPE, data=_SECOND, int8_version=3),
    **_each("RANGE BROADCAST_ARGS", Kernel(types=(_T.INT32,))),
    "WHERE": Kernel(types=(_T.BOOL,)),
    **_each("RANDOM_UNIFORM RANDOM_STANDARD_NORMAL", Kernel("Random", (_T.INT32,))),
    "NON_MAX_SUPPRESSION_V4": Kernel(),
    "IF": Kernel("If", ANY_TYPE, int8_version=1),
    "WHILE": Kernel("While", ANY_TYPE, int8_version=1),
}

OUTPUT_AXES = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 0}
"""The axis of a layer's weight that runs over its output channels."""


def wider_type(dtype: ir.DataType, kernel: Kernel) -> ir.DataType | None:
    """The first type that the kernel takes, and that holds every value of `dtype`."""
    if dtype.is_floating_point():
        wider = [_T.FLOAT] * (dtype.bitwidth <= 32)
    elif dtype.bitwidth <= 16:
        wider = [_T.INT32, _T.FLOAT]
    else:
        wider = [_T.INT64] * (dtype.bitwidth == 32)
    return next((each for each in (dtype, *wider) if each in kernel.types), None)
