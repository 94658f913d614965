"""Operators, grouped by how they treat the axes of their input."""

from irconv.graph.window import WINDOWED


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


ELEMENTWISE = _names("""
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr
    BitwiseXor Cast Ceil Celu Clip Cos Cosh Div Dropout Elu Equal Erf Exp Floor Gelu Greater
    GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max
    Mean Min Mish Mod Mul Neg Not Or Pow PRelu Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin
    Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where Xor
""")
"""Their inputs broadcast against each other, and no axis is special."""

REDUCTIONS = _names("""
    ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare
""")

ALONG_AXES = REDUCTIONS | _names("""
    ArgMax ArgMin CumSum DequantizeLinear Expand Hardmax LogSoftmax LpNormalization Pad
    QuantizeLinear Slice Softmax Split Tile TopK
""")
"""They work along axes that they name, and leave each axis its meaning."""

SPATIAL = WINDOWED | _names("""
    ConvInteger ConvTranspose DeformConv GlobalAveragePool GlobalLpPool GlobalMaxPool MaxUnpool
    QLinearConv Resize
""")
"""Convolutions, pools and resizing."""

NORMS = _names("BatchNormalization GroupNormalization InstanceNormalization LRN")
"""They take axis 1 for the channels."""
