"""A name in a model becomes neither code in model.py nor markup in a report."""

import ast

import onnx
import pytest

import irconv
from tests.page.browser import parse as parse_page
from tests.support.artifacts import assert_converts
from tests.support.graphs import parse

CODE = [
    '"""\nplanted()\n"""',
    "'''\nplanted()\n'''",
    '"+planted()+"',
    "'+planted()+'",
    "x); planted() #",
    "\\",
    "#\rplanted()\x0c\u2028planted()",
    "{planted()}",
]
MARKUP = "\"'></code></title></svg></style></pre><planted onload=x>&lt;<!--"


def named(name):
    """A model whose every name, and free text, holds this one."""
    graph = """(float[N,2,4,4] x) => (float[N,3] y) {
        c = Conv(x, w)  m = Mul(c, g)  r = Relu(m)  f = Flatten(r)  y = MatMul(f, v) }"""
    model = parse(graph, w=(2, 2, 3, 3), g=(2, 1, 1), v=(8, 3))
    graph = model.graph
    new = {old: name + " " * index for index, old in enumerate("xwgvcmrfy")}
    for item in (*graph.input, *graph.output, *graph.initializer):
        item.name = new[item.name]
    for index, node in enumerate(graph.node):
        node.name = node.doc_string = name + "!" * index
        node.input[:], node.output[:] = map(new.get, node.input), map(new.get, node.output)
    graph.name = graph.doc_string = model.producer_name = name
    for port in (*graph.input, *graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = name
    return model


@pytest.mark.parametrize("target", ["torch", "keras"])
@pytest.mark.parametrize("name", CODE)
def test_in_code(target, name, tmp_path):
    onnx.save(model := named(name), source := tmp_path / f"{name}.onnx")
    assert_converts(model, target, tmp_path)
    irconv.convert(source, target, output=tmp_path / "from a file", verify=False)
    for folder in target, "from a file":
        tree = ast.parse((tmp_path / folder / "model.py").read_bytes())
        assert "planted" not in {ast.unparse(n.func) for n in ast.walk(tree) if hasattr(n, "func")}


def assert_shown_as_text(path):
    page = parse_page(path.read_text())
    assert "<planted" not in path.read_text()
    assert MARKUP in "".join(page.itertext())


def test_in_the_page_of_a_conversion(tmp_path):
    onnx.save(named(MARKUP), source := tmp_path / "<planted>.onnx")
    irconv.convert(source, "onnx", output=tmp_path / "<planted>", report=tmp_path / "r.html")
    assert_shown_as_text(tmp_path / "r.html")


def test_in_the_page_of_a_mismatch(tmp_path):
    first, second = named(MARKUP), named(MARKUP)
    second.graph.node[2].op_type = "Tanh"
    with pytest.raises(irconv.MismatchError):
        irconv.verify(first, second, report=tmp_path / "r.html")
    assert_shown_as_text(tmp_path / "r.html")
