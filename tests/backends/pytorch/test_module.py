"""The generated module behaves as any other: it trains, moves, exports and reads well."""

import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import save_model

import irconv
from irconv.backends.pytorch import loader
from tests.support.artifacts import assert_converts, generated
from tests.support.graphs import assert_close, feeds, parse, random, reference

RICH = parse(
    """(float[batch,3,height,width] image, int64[batch,length] ids) => (logits, pooled) {
        c = Conv<pads=[1,1,1,1]>(image, "stem.weight")
        [norm] n = BatchNormalization(c, scale, shift, mean, variance)
        [drop] d = Dropout(n, rate)
        s = Shape<start=2>(image)
        z = ConstantOfShape<value=float[1] {0.5}>(s)
        m = Mul(d, z)
        pooled = ReduceMean<keepdims=0>(m, spatial)
        [embed] e = Gather(table, ids)
        is_word = Cast<to=1>(ids)
        w = Unsqueeze(is_word, last)
        u = Unsqueeze(pooled, second)
        h = Sum(e, w, u)
        total = ReduceSum<keepdims=0>(h)
        positive = Greater(total, rate)
        g = If(positive) <then_branch = a () => (float[?,?,4] p) { p = Tanh(h) },
                          else_branch = b () => (float[?,?,4] q) { q = Sigmoid(h) }>
        t = Transpose(table)
        [head] logits = MatMul(g, t)
    }""",
    **{"stem.weight": (4, 3, 3, 3)},
    scale=(4,),
    shift=(4,),
    mean=(4,),
    variance=random(4, low=1, high=2),
    spatial=np.int64([2, 3]),
    last=np.int64([-1]),
    second=np.int64([1]),
    table=(7, 4),
    rate=np.float32(0.25),
)
INPUTS = feeds(RICH, batch=3, height=5, width=6, length=4)


@pytest.fixture(scope="module", params=[loader.LARGE_BYTES, 0], ids=["small", "large"])
def folder(tmp_path_factory, request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loader, "LARGE_BYTES", request.param)
        assert_converts(RICH, "torch", scratch := tmp_path_factory.mktemp("rich"), INPUTS)
    return scratch / "torch"


@pytest.fixture
def module(folder):
    return generated(folder).load()


def tensors():
    return [torch.from_numpy(array) for array in INPUTS]


def test_learned_weights_are_parameters_and_ties_hold(module):
    names = [name for name, weight in module.named_parameters() if weight.requires_grad]
    assert names == ["stem.weight", "norm.weight", "norm.bias", "embed.weight"]
    assert module.head.weight is module.embed.weight
    assert "norm.running_mean" in dict(module.named_buffers())


def test_trained_weights_can_be_saved_over_the_file(folder, tmp_path):
    code = generated(copy := shutil.copytree(folder, tmp_path / "copy"))
    trained, untouched = code.load(), code.load()
    trained(*tensors())[0].square().sum().backward()
    torch.optim.SGD(trained.parameters(), lr=0.1).step()
    (copy / "model.safetensors").write_bytes(b"")
    save_model(trained, copy / "model.safetensors")
    with torch.no_grad():
        assert_close([x.numpy() for x in untouched(*tensors())], reference(RICH, INPUTS))
    assert not torch.equal(trained.embed.weight, untouched.embed.weight)
    torch.testing.assert_close(code.load().state_dict(), trained.state_dict(), rtol=0, atol=0)


def test_a_large_model_s_layer_has_one_type_whatever_the_source_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "LARGE_BYTES", 0)
    text = "(float[2,3,4] x) => (y) { y = BatchNormalization(x, scale, shift, mean, variance) }"
    statistics = {"mean": np.float16([1, 0, -1]), "variance": np.float16([1, 2, 3])}
    model = parse(text, scale=(3,), shift=(3,), **statistics)
    irconv.convert(model, "torch", output=tmp_path / "out", verify=False)
    assert generated(tmp_path / "out").load()(torch.ones(2, 3, 4)).dtype == torch.float32


def test_train_switches_batch_norm_and_dropout(module):
    assert not module.training
    before = module.norm.running_mean.clone()
    module.train()
    assert not torch.equal(module(*tensors())[1], module(*tensors())[1])
    assert not torch.equal(module.norm.running_mean, before)


@pytest.mark.parametrize(
    ("body", "is_in_place"),
    [
        ("s = Add(x, w)  y = Relu(s)", True),
        ("s = Add(x, w)  r = Relu(s)  y = Sub(r, s)", False),
        ("r = Relu(x)  y = Add(r, w)", False),
    ],
)
def test_relu_overwrites_only_a_sum_that_nothing_else_reads(tmp_path, body, is_in_place):
    model = parse(f"(float[2,3] x) => (y) {{ {body} }}", w=(3,))
    assert_converts(model, "torch", tmp_path, feeds(model))
    assert ("inplace=True" in (tmp_path / "torch" / "model.py").read_text()) == is_in_place
    module = generated(tmp_path / "torch").load().double()
    x = torch.linspace(-2, 2, 6, dtype=torch.float64).reshape(2, 3).requires_grad_()
    assert torch.autograd.gradcheck(module, x)


def test_it_follows_double(module):
    image, ids = tensors()
    with torch.no_grad():
        results = module.double()(image.double(), ids)
    assert {result.dtype for result in results} == {torch.float64}
    assert_close([result.float().numpy() for result in results], reference(RICH, INPUTS))


def test_it_follows_its_device(tmp_path):
    text = (
        "(float[n] x) => (y) { s = Shape(x)  z = ConstantOfShape(s)  a = Add(x, z)  y = Mul(a, w) }"
    )
    irconv.convert(parse(text, w=(3,)), "torch", output=tmp_path / "out", verify=False)
    module = generated(tmp_path / "out").load().to("meta")
    assert module(torch.zeros(3, device="meta")).device.type == "meta"


@pytest.mark.parametrize("folder", [loader.LARGE_BYTES], indirect=True)
def test_it_passes_torch_export_with_its_dynamic_axes(module):
    free = torch.export.Dim.AUTO
    axes = ({0: free, 2: free, 3: free}, {0: free, 1: free})
    program = torch.export.export(module, tuple(tensors()), dynamic_shapes=axes)
    other = feeds(RICH, batch=2, height=7, width=3, length=9)
    results = program.module()(*map(torch.from_numpy, other))
    assert_close([result.detach().numpy() for result in results], reference(RICH, other))


def test_the_source_is_clean_under_ruff(folder):
    for words in ["check", "--select", "E,F,I,W"], ["format", "--diff"]:
        ruff = [sys.executable, "-m", "ruff", *words, "--isolated", "--no-cache", folder]
        done = subprocess.run(ruff, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    "name",
    [
        '"""\nraise SystemExit\n"""',
        "x); raise SystemExit #",
        "class",
        "self",
        "F",
        "forward",
        "训练",
        "0",
    ],
)
def test_a_name_cannot_become_code(tmp_path, name):
    model = parse("(float[2,3] x) => (y) { h = MatMul(x, w)  y = Mul(h, g) }", w=(3, 3), g=(3,))
    model.graph.name = model.graph.node[0].name = name
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    model.graph.initializer[1].name = model.graph.node[1].input[1] = f"{name} "
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    assert_converts(model, "torch", tmp_path)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_float_types_are_kept(tmp_path, dtype):
    name = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    text = f"({name.lower()}[2,3] x) => (y) {{ h = MatMul(x, w)  y = Mul(h, g) }}"
    model = parse(text, w=random(3, 3).astype(dtype), g=random(3).astype(dtype))
    assert_converts(model, "torch", tmp_path, tolerance=1e-2 if dtype == np.float16 else 1e-12)
