"""Files that protobuf parses, and that hold no well-formed graph."""

import onnx
import pytest

import irconv
from tests.support.graphs import op_types, parse


def branching():
    return parse(
        """(float[2,2] x, bool c) => (float[2,2] y) {
        k = Constant<value_float = 2.0>()  a = Gemm<transB = 1>(x, w)  p = Mul(a, k)
        y = If(c) <then_branch = t () => (float[2,2] b) { b = Neg(p) },
                   else_branch = e () => (float[2,2] d) { d = Abs(p) }> }""",
        w=(2, 2),
    )


def saved(model, folder):
    (folder / "a.onnx").write_bytes(model.SerializeToString().replace(b"@@", b"\xff\xfe"))
    return folder / "a.onnx"


DAMAGE = {
    "is not UTF-8": lambda g: setattr(g.input[0].type.tensor_type.shape.dim[0], "dim_param", "@@"),
    "has no name": lambda g: g.initializer[0].ClearField("name"),
    "the same name": lambda g: g.input.append(g.input[0]),
    "unknown type 99": lambda g: setattr(g.output[0].type.tensor_type, "elem_type", 99),
    "'x', which nothing computes": lambda g: setattr(g.input[0], "name", "z"),
    "no name or no type": lambda g: g.node[1].attribute.add(),
    "from a function": lambda g: setattr(g.node[1].attribute[0], "ref_attr_name", "t"),
    "transB that is no INT": lambda g: setattr(g.node[1].attribute[0], "type", 1),
    "cannot take 1 inputs": lambda g: g.node[2].input.pop(),
    "lacks its input A": lambda g: g.node[2].input.__setitem__(0, ""),
    "has no outputs": lambda g: g.node.add(op_type="Relu", input=["x"]),
    "lacks its attribute else_branch": lambda g: g.node[3].attribute.pop(),
    "exactly one value": lambda g: g.node[0].attribute.pop(),
    "0 inputs and 1 outputs": lambda g: g.node[3].attribute[0].g.output.pop(),
    "cycle": lambda g: g.node[1].input.__setitem__(0, "p"),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_the_error_names_the_cause(cause, tmp_path):
    DAMAGE[cause]((model := branching()).graph)
    with pytest.raises(irconv.InputError, match=cause):
        irconv.inspect(saved(model, tmp_path))


def test_a_live_model_is_checked_too():
    (model := branching()).graph.initializer[0].dims.append(3)
    with pytest.raises(irconv.InputError, match="does not fill its shape"):
        irconv.load(model)


def test_what_runtimes_take_is_converted(tmp_path):
    """Nodes in any order, and remarks in another encoding."""
    model = branching()
    model.graph.node.reverse()
    model.doc_string = model.graph.node[0].doc_string = "caf@@"
    report = irconv.convert(saved(model, tmp_path), output=tmp_path / "b.onnx")
    assert all(check.made for check in report.checks)
    assert op_types(irconv.load(tmp_path / "b.onnx"))[:3] == ["Gemm", "Mul", "If"]


@pytest.mark.parametrize(("offset", "length"), [(-32, 16), (0, 12)])
def test_external_data_in_an_impossible_place(offset, length, tmp_path):
    weight = (model := branching()).graph.initializer[0]
    (tmp_path / "data").write_bytes(weight.raw_data * 4)
    onnx.external_data_helper.set_external_data(weight, "data", offset, length)
    weight.ClearField("raw_data")
    with pytest.raises(irconv.InputError, match="damaged"):
        irconv.load(saved(model, tmp_path))
