"""The plainest back end that lowering serves, and a check against onnxruntime."""

import numpy as np
import onnx

import irconv
from irconv.graph.metadata import Role, role
from irconv.graph.read import attr, ints
from irconv.passes.lowering import lower
from irconv.runtime.sessions import open_session
from tests.support.graphs import assert_close, op_types, random, reference

PRIMITIVES = set(
    """Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr
    BitwiseXor Cast Ceil Clip Concat ConstantOfShape Cos Cosh CumSum Det Div Einsum Equal Erf Exp
    Expand Expm1 Floor Gather GatherElements GatherND Greater GreaterOrEqual Identity If IsNaN Less
    LessOrEqual Log Log1p LogSoftmax Loop MatMul Max Min Mod Mul Neg NonMaxSuppression NonZero Not
    Or Pow Range ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu Reshape Round Scan
    ScatterElements ScatterND Shape Sigmoid Sign Sin Sinh Slice Softmax Split Sqrt Squeeze Sub Tan
    Tanh Tile TopK Transpose Trilu Unique Unsqueeze Where Xor""".split()  # noqa: SIM905
)


def is_primitive(node):
    def largest(name):
        return max(attr(node, name) or [0])

    is_unpadded = not largest("pads") and attr(node, "auto_pad", "NOTSET") == "NOTSET"
    is_plain = is_unpadded and min(largest("strides"), largest("dilations")) <= 1
    match node.op_type:
        case "Conv":
            return is_plain
        case "ConvTranspose":
            is_shaped = largest("output_padding") or largest("output_shape")
            return is_plain and attr(node, "group", 1) == 1 and not is_shaped
        case "MaxPool" | "AveragePool":
            is_float = node.inputs[0].dtype.is_floating_point()
            is_simple = largest("dilations") <= 1 and not attr(node, "ceil_mode")
            return is_unpadded and is_float and is_simple and len(node.outputs) == 1
        case "Pad":
            is_constant = attr(node, "mode", "constant") == "constant"
            return is_constant and min(ints(node.inputs[1]) or [0]) >= 0
        case "ArgMax" | "ArgMin":
            return not attr(node, "select_last_index")
    return node.op_type in PRIMITIVES


def one_node(op_type, *operands, dynamic=(), fed=(0,), outputs=1, opset=21, **attributes):
    """A model of one node, and its inputs. An operand is an array, a shape to fill, or None.

    The operands numbered in `fed` are inputs, the first with the axes in `dynamic` left free.
    """
    inputs, stored, feeds, names = [], [], [], []
    for index, operand in enumerate(operands):
        names.append("" if operand is None else f"x{index}")
        array = random(*operand, seed=index) if isinstance(operand, tuple) else np.asarray(operand)
        if index in fed:
            free = dynamic if index == 0 else ()
            shape = [f"n{axis}" if axis in free else n for axis, n in enumerate(array.shape)]
            kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            inputs.append(onnx.helper.make_tensor_value_info(names[-1], kind, shape))
            feeds.append(array)
        elif operand is not None:
            stored.append(onnx.numpy_helper.from_array(array, names[-1]))
    results = [f"y{index}" for index in range(outputs)]
    node = onnx.helper.make_node(op_type, names, results, name="layer", **attributes)
    ports = [onnx.ValueInfoProto(name=name) for name in results]
    graph = onnx.helper.make_graph([node], "net", inputs, ports, stored)
    opsets = [onnx.helper.make_opsetid("", opset)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def lowered(model, feeds, accepts=is_primitive, want=None):
    """The lowered IR, having checked that it is all accepted and computes what `model` does."""
    want = reference(model, feeds) if want is None else want
    result = irconv.load(model)
    lower(result, accepts)
    assert [node.op_type for node in result.graph.all_nodes() if not accepts(node)] == []
    assert_close(open_session(result)(feeds), want)
    return result


def check(op_type, *operands, **options):
    return lowered(*one_node(op_type, *operands, **options))


def floats(*values):
    return np.array(values, np.float32)


def integers(*values):
    return np.array(values, np.int64)


def levels(*shape, dtype=np.uint8, seed=0):
    """Seeded integers from the whole range of their type."""
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max + 1, shape).astype(dtype)


def parameters(model):
    """The learned weights' names and sizes."""
    weights = model.graph.initializers.items()
    return {name: w.const_value.size for name, w in weights if role(w) == Role.PARAMETER}


def check_sizes(op_type, *operands, free=None, **options):
    """Check with only the batch dynamic, which must need no Shape, and with these axes dynamic."""
    assert "Shape" not in op_types(check(op_type, *operands, dynamic=(0,), **options))
    free = (0, *range(2, len(operands[0]))) if free is None else free
    return check(op_type, *operands, dynamic=free, **options)
