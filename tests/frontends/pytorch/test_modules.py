"""Live modules. Each conversion's first check is against PyTorch itself."""

import threading

import numpy as np
import pytest
import torch
from torch import nn

import irconv
from irconv.graph.metadata import Role, role
from tests.frontends.pytorch.nets import Classifier, Tied, Tiny, trained
from tests.support.artifacts import generated

IMAGE = "image=batch,3,6,7"


def convert(source, folder, to="torch", **options):
    report = irconv.convert(source, to, output=folder / to, **options)
    assert all(check.made for check in report.checks)
    return report


def assert_same_weights(got, want):
    assert got.keys() == want.keys()
    assert all(torch.equal(got[key], want[key]) for key in want)


def test_layers_survive_and_train_alike(tmp_path, capfd):
    source = trained(Classifier())
    report = convert(source, tmp_path, input_shape=IMAGE)
    assert capfd.readouterr() == ("", "")
    assert [(port.name, port.shape) for port in report.outputs] == [
        ("logits", ["batch", 5]),
        ("features", ["batch", 80]),
    ]
    result = generated(tmp_path / "torch").load().train()
    assert_same_weights(result.state_dict(), source.state_dict())
    assert result.drop.p == 0.25
    x, outputs = torch.rand(3, 3, 6, 7), []
    for module in source, result:
        torch.manual_seed(0)
        outputs.append(module(x))
    torch.testing.assert_close(outputs[1], tuple(outputs[0].values()))


def test_through_keras_and_back_bit_for_bit(tmp_path):
    pytest.importorskip("keras")
    source = trained(Classifier())
    source.forward = lambda image: Classifier.forward(source, image)["logits"]
    convert(source, tmp_path, "keras", input_shape=IMAGE)
    convert(tmp_path / "keras" / "model.keras", tmp_path)
    flat = {k.replace(".", "_", k.count(".") - 1): v for k, v in source.state_dict().items()}
    assert_same_weights(generated(tmp_path / "torch").load().state_dict(), flat)


def test_the_callers_module_is_left_as_it_was(tmp_path):
    class Untidy(Tiny):
        def __init__(self):
            super().__init__()
            self.lock, self.calls, self.cache = threading.Lock(), [], None
            self.normalise = lambda x: self.bn(x)

        def forward(self, x):
            self.calls.append(1)
            self.cache = self.fc(x)
            return self.normalise(self.cache)

    module = Untidy()
    module.fc.eval()
    module.fc.register_forward_hook(lambda _module, _args, y: y * 2)
    torch.save(trained(Tiny()).state_dict(), tmp_path / "w.pth")

    def snapshot():
        tensors = module.state_dict(keep_vars=True).values()
        return (
            [repr(vars(part)) for part in module.modules()],
            [(id(tensor), tensor._version, tensor.tolist()) for tensor in tensors],
            torch.get_rng_state().tolist(),
        )

    before = snapshot()
    wrapped = nn.DataParallel(module)
    convert(wrapped, tmp_path, "onnx", input_shape="x=2,3", weights=tmp_path / "w.pth")
    assert snapshot() == before


def test_roles_ties_and_keywords():
    shapes = ["mask=batch,length:bool", "ids=batch,length:int64"]
    model = irconv.load(trained(Tied()), input_shape=shapes)
    assert [(port.name, port.dtype.name) for port in model.graph.inputs] == [
        ("ids", "INT64"),
        ("mask", "BOOL"),
    ]
    roles = {name: role(value) for name, value in model.graph.initializers.items()}
    assert {name: kind for name, kind in roles.items() if kind != Role.CONSTANT} == {
        "embed.weight": Role.PARAMETER,
        "gain": Role.PARAMETER,
        "offset_weight": Role.BUFFER,
    }


def test_a_sample_tells_the_inputs(tmp_path):
    np.save(tmp_path / "ids.npy", np.array([[1, 6, 2]]))
    report = convert(trained(Tied()), tmp_path, sample=tmp_path / "ids.npy")
    assert [(p.name, p.dtype, p.shape) for p in report.inputs] == [("ids", "int64", [1, 3])]
    result = generated(tmp_path / "torch").load()
    assert result.head.weight is result.embed.weight


def test_a_cut_at_a_submodule_is_checked_against_it(tmp_path):
    source = trained(Classifier())
    report = convert(source, tmp_path, "onnx", input_shape="in=1,3,6,7", outputs="body,body.0.bn")
    assert [port.shape for port in report.outputs] == [[1, 4, 4, 5]] * 2


def test_recurrent_layers_take_any_length(tmp_path):
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(3, 2, bidirectional=True, batch_first=True)
            self.gru = nn.GRU(4, 3, bias=False)
            self.rnn = nn.RNN(3, 2, num_layers=2, nonlinearity="relu")

        def forward(self, x):
            x, state = self.lstm(x)
            return self.rnn(self.gru(x.transpose(0, 1))[0]), state, None

    source = trained(Recurrent())
    report = convert(source, tmp_path, input_shape="x=2,length,3")
    names = [port.name for port in report.outputs]
    assert names == ["output_0_0", "output_0_1", "output_1_0", "output_1_1"]
    result = generated(tmp_path / "torch").load()
    torch.testing.assert_close(result.lstm.state_dict(), source.lstm.state_dict(), rtol=0, atol=0)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x):
        return self.function(self, x)


@pytest.mark.parametrize("first_kept", [0, 1])
def test_only_a_mask_that_masks_stays(tmp_path, first_kept):
    def attend(_, x):
        mask = (torch.arange(3) >= first_kept).expand(x.shape[0], 1, 3, 3)
        return nn.functional.scaled_dot_product_attention(x, x, x, mask)

    convert(Function(attend), tmp_path, input_shape="x=batch,2,3,4")
    code = (tmp_path / "torch" / "model.py").read_text()
    assert "where" not in code and ("attn_mask" in code) == bool(first_kept)


@pytest.mark.slow
def test_causal_attention_of_any_length_is_one_call(tmp_path):
    def attend(_, x):
        return nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)

    convert(Function(attend), tmp_path, input_shape="x=batch,2,length,4")
    assert "F.scaled_dot_product_attention(" in (tmp_path / "torch" / "model.py").read_text()


class Attending(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.attention_dropout, self.output_dropout = dropout, nn.Dropout(0.5)

    def forward(self, x):
        rate = getattr(self.attention_dropout, "p", self.attention_dropout) if self.training else 0
        y = nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=rate)
        return self.output_dropout(y)


def test_dropout_within_attention_is_kept(tmp_path):
    def forward(self, x):
        x = self.idle(x, x, x)[0] + self.built_in(x, x, x)[0]
        return self.without(self.layer(self.number(x[None])))

    module = Function(forward)
    module.idle, module.built_in = (nn.MultiheadAttention(4, 2, rate) for rate in (0.0, 0.1))
    module.number, module.layer, module.without = map(Attending, [0.1, nn.Dropout(0.1), 0.0])
    assert not convert(module, tmp_path, input_shape="x=3,2,4").warnings
    result = generated(tmp_path / "torch").load().train()
    x = torch.rand(3, 2, 4)
    for part in result.modules():
        if isinstance(part, nn.Dropout) and part.p == 0.5:
            part.eval()
    assert not torch.equal(result.number(x[None]), result.number(x[None]))
    assert torch.equal(result.without(x[None]), result.without(x[None]))


def test_torch_cond_and_weight_norm(tmp_path):
    module = Function(
        lambda self, x: torch.cond(x.sum() > 0, self.fc, lambda x: -x, (self.first(x),))
    )
    module.first = nn.utils.parametrizations.weight_norm(nn.Linear(3, 3))
    module.fc = nn.Linear(3, 3)
    convert(module, tmp_path, input_shape="x=2,3")
    result = generated(tmp_path / "torch").load()
    assert sorted(p.numel() for p in result.parameters()) == [3, 3, 3, 9, 9]


@pytest.mark.parametrize(
    ("module", "message"),
    [(nn.LSTM(3, 4, proj_size=2), "has a projection"), (nn.LazyLinear(2), "lazy layer")],
)
def test_layers_that_are_refused(module, message):
    with pytest.raises(irconv.Error, match=message):
        irconv.load(module, input_shape="x=5,2,3")


def test_shapes_are_known_behind_a_split(tmp_path):
    def pieces(self, x):
        first, last = x.split(3, 1)
        return self.fc(last.split([1, 2], 2)[1].unbind(1)[1] + first.chunk(2, 2)[0][:, 0])

    module = Function(pieces)
    module.fc = nn.Linear(2, 2)
    report = convert(module, tmp_path, input_shape="x=batch,5,3")
    assert report.outputs[0].shape == ["batch", 2]
    assert isinstance(generated(tmp_path / "torch").load().fc, nn.Linear)


def test_the_check_is_against_pytorch(tmp_path):
    module = Function(lambda _, x: x * (2 if torch.compiler.is_exporting() else 3))
    with pytest.raises(irconv.MismatchError):
        convert(module, tmp_path, "onnx", input_shape="x=2")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda _, x: x if x.sum() > 0 else -x, r"test_modules.py:\d+: Python branches"),
        (lambda self, x: x + self.total.add_(1), "changes total as it runs"),
        (lambda _, x: sum(list(x)), "Axis 0 of x cannot be dynamic"),
        (lambda _, x: x if x.shape[0] > 4 else -x, "other things at size 5 than at 2"),
        (lambda _, x: x if x.shape[0] % 17 else -x, "other things at size 17 than at 2"),
        (
            lambda _, x: nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.1),
            "attention drops values at random",
        ),
        (lambda _, x: torch.digamma(x), "no translation of .*digamma"),
    ],
)
def test_what_cannot_be_exported(function, message):
    with pytest.raises(irconv.UnsupportedError, match=message):
        irconv.load(Function(function), input_shape="x=batch,2")


def test_a_branch_that_only_varied_tokens_show_is_found(tmp_path):
    def attend(self, ids):
        x = self.table(ids)
        seen = x[:, -100:] if ids.shape[1] > 100 else x
        return nn.functional.scaled_dot_product_attention(x, seen, seen)

    module = Function(attend)
    module.table = nn.Embedding(50, 4)
    with pytest.raises(irconv.UnsupportedError, match="other things at size 101"):
        convert(module, tmp_path, "onnx", input_shape="x=batch,length:int64")


@pytest.mark.parametrize(
    "function",
    [
        lambda _, x: sum(x[:, i : i + 500].amax(1) for i in range(0, x.shape[1], 500)),
        lambda _, x: x if x.shape[1] <= 100 else x * (1 if x.shape[1] <= 900 else 2),
        lambda _, x: -x if x.shape[1] > 300 and x.shape[2] > 300 else x,
    ],
    ids=["blocks", "nested", "both sides"],
)
def test_a_branch_far_from_the_traced_size_is_found(function):
    with pytest.raises(irconv.UnsupportedError, match="Axis 1 of x cannot be dynamic"):
        irconv.load(Function(function), input_shape="x=batch,height,width")


def test_an_axis_that_is_a_sum_is_no_reason_to_try_far_sizes():
    lengths = set()

    class Step(nn.Module):
        def forward(self, x, past, mask):
            if not torch.compiler.is_exporting():
                lengths.add(x.shape[1])
            return torch.cat([past, x], 1) * mask

    irconv.load(Step(), input_shape=["x=2,length", "past=2,past", "mask=2,past+length"])
    assert max(lengths) < 256


def test_a_branch_that_a_full_mask_hides_is_found(tmp_path):
    class Pooled(nn.Module):
        def forward(self, x, is_padding):
            total = x.masked_fill(is_padding, 0).sum(1)
            return total / 2 if x.shape[1] > 100 else total

    shapes = ["x=batch,length", "is_padding=batch,length:bool"]
    with pytest.raises(irconv.UnsupportedError, match="other things at size 101"):
        convert(Pooled(), tmp_path, "onnx", input_shape=shapes)


def test_a_check_of_a_tensor_is_left_out(tmp_path):
    def checked(_, x):
        torch._check_tensor_all(x.isfinite())
        return -x

    convert(Function(checked), tmp_path, "onnx", input_shape="x=batch,2")
    assert [node.op_type for node in irconv.load(tmp_path / "onnx").graph] == ["Neg"]


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (None, "Give --input-shape ids="),
        ("mask=1,3", "Give --input-shape ids="),
        ("ids=1,3", r"(?s)fails on ids=1,3:float32 at nets.py:\d+.*int64"),
        ("ids=100000,100000:int64", "Past the limit"),
        ("ids=1,3:long", "Use one of .*int64"),
    ],
)
def test_inputs_that_are_unknown_or_wrong(shape, message):
    with pytest.raises(irconv.InputError, match=message):
        irconv.load(Tied(), input_shape=shape)
