"""`--blocks` finds the repeats in a graph without a module tree."""

import json

import pytest

import irconv
from tests.support.artifacts import assert_converts, generated
from tests.support.graphs import parse, random


def network(kind, depths):
    """Stages of residual or dense blocks, with a convolution before each stage."""
    lines, weights, x, width = [], {}, "x", 3

    def conv(name, source, inputs, outputs):
        weights[f"{name}_w"] = random(outputs, inputs, 1, 1) * (len(weights) % 7 + 1) / 20
        lines.append(f"[{name}] {name} = Conv({source}, {name}_w)")
        return name

    for stage, depth in enumerate(depths):
        x, width = conv(f"down{stage}", x, width, 4 + stage), 4 + stage
        for name in (f"s{stage}b{index}" for index in range(depth)):
            lines.append(f"{name}_r = Relu({conv(f'{name}_a', x, width, 6)})")
            y = conv(f"{name}_b", f"{name}_r", 6, 2 if kind == "dense" else width)
            join = "Concat<axis=1>" if kind == "dense" else "Add"
            lines.append(f"{name} = {join}({x}, {y})")
            x, width = name, width + 2 * (kind == "dense")
    body = "\n".join([*lines, f"y = Tanh({x})"])
    return parse(f"(float[N,3,5,5] x) => (float[N,{width},5,5] y) {{ {body} }}", **weights)


@pytest.mark.parametrize("target", ["torch", "keras"])
@pytest.mark.parametrize("kind", ["residual", "dense"])
def test_the_code_is_as_long_at_any_depth(kind, target, tmp_path):
    lengths = set()
    for depths in (3, 4), (6, 9):
        (folder := tmp_path / str(depths[0])).mkdir()
        assert_converts(network(kind, depths), target, folder, blocks=True)
        code = (folder / target / "model.py").read_text()
        assert (f"class {kind.title()}Block" if target == "torch" else f"def {kind}_block") in code
        lengths.add(code.count("\n"))
    assert len(lengths) == 1


def test_the_report_gives_each_layers_place(tmp_path):
    model = network("residual", (3, 4))
    report = assert_converts(model, "torch", tmp_path, blocks=True)
    assert report.layers["s1b2_b"] == "stage2.2.conv2"
    assert json.loads((tmp_path / "torch/report.json").read_text())["layers"] == report.layers
    module = generated(tmp_path / "torch").load()
    for weight in model.graph.initializer:
        layer = module.get_submodule(report.layers[weight.name.removesuffix("_w")])
        assert layer.weight.detach().numpy().tobytes() == weight.raw_data


def test_keras_layers_keep_their_names(tmp_path):
    model = network("dense", (3, 4))
    assert not assert_converts(model, "keras", tmp_path, blocks=True).needs_source
    names = {layer.name for layer in generated(tmp_path / "keras").build().layers}
    assert names >= {node.name for node in model.graph.node if node.op_type == "Conv"}


def test_without_the_flag_the_names_are_the_sources(tmp_path):
    assert_converts(network("residual", (3, 4)), "torch", tmp_path)
    assert "s1b2_b.weight" in generated(tmp_path / "torch").load().state_dict()


def test_a_target_without_code_refuses_the_flag(tmp_path):
    with pytest.raises(irconv.Error, match="--blocks"):
        irconv.convert(network("dense", (3,)), output=tmp_path / "net.onnx", blocks=True)
