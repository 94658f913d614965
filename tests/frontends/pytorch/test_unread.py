"""An input that the user names must be one that the module reads."""

import numpy as np
import pytest
import torch
from torch import nn

import irconv
from irconv.errors import InputError


class Masked(nn.Module):
    def forward(self, x, attention_mask=None, hint=None, like=None, **others):
        if hint is not None:
            hint = hint.to(x.device).double() + 1
        if like is not None:
            x = x * like.float().shape[1]
        return x * others.get("scale", 2) * (1 if attention_mask is None else attention_mask)


class Ignoring(nn.Module):
    def forward(self, x, lengths):
        return x + 1


class Branched(nn.Module):
    def __init__(self):
        super().__init__()
        self.act = nn.ReLU()

    def forward(self, x, y):
        return self.act(x) + torch.zeros_like(y)


def shapes(*names):
    return dict.fromkeys(names, "2,3")


def saved(folder, *names):
    np.savez(folder / "s.npz", **dict.fromkeys(names, np.ones((2, 3), np.float32)))
    return folder / "s.npz"


def input_names(model):
    return [port.name for port in model.graph.inputs]


@pytest.mark.parametrize(
    ("module", "names", "message"),
    [
        (Masked, ["x", "attention_masks"], "input attention_masks. Did you mean attention_mask?"),
        pytest.param(Masked, ["x", "hint"], "never reads the input hint", marks=pytest.mark.slow),
        (Ignoring, ["a", "b"], "never reads the input b.\nGive lengths a default"),
        (Ignoring, ["x", "length"], "has no input length. Did you mean lengths?"),
    ],
)
def test_an_unread_input_is_refused(module, names, message):
    with pytest.raises(InputError, match=message):
        irconv.load(module(), input_shape=shapes(*names))


def test_a_shape_or_a_further_keyword_may_be_all_that_is_read():
    names = ["x", "like", "scale"]
    assert input_names(irconv.load(Masked(), input_shape=shapes(*names))) == names
    assert input_names(irconv.load(Branched(), input_shape=shapes("x", "y"))) == ["x", "y"]


@pytest.mark.slow
def test_a_cut_may_leave_an_input_unread():
    assert input_names(irconv.load(Branched(), input_shape=shapes("x", "y"), outputs="act")) == [
        "x"
    ]


@pytest.mark.slow
def test_a_file_may_declare_an_unread_input():
    program = torch.export.export(Ignoring(), (torch.ones(2, 3), torch.ones(2, 3)))
    assert input_names(irconv.load(program, input_shape="lengths=2,3")) == ["x", "lengths"]


def test_a_misspelt_array_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"holds attention_masks, .* Did you mean attention_mask"):
        irconv.load(Masked(), sample=saved(tmp_path, "x", "output", "attention_masks"))


def test_unnamed_arrays_go_by_their_order(tmp_path):
    assert input_names(irconv.load(Masked(), sample=saved(tmp_path, "arr_0"))) == ["x"]


@pytest.mark.slow
def test_an_array_that_nothing_could_take_gets_a_warning(tmp_path):
    with pytest.warns(match="s.npz holds labels, which the model does not read"):
        irconv.load(Branched(), sample=saved(tmp_path, "x", "y", "output", "labels"))


@pytest.mark.slow
@pytest.mark.parametrize("verb", ["convert", "inspect", "verify", "transplant", "transplant into"])
def test_in_every_verb(tmp_path, verb):
    given, output = shapes("x", "attention_masks"), tmp_path / "w.pth"
    calls = {
        "convert": lambda: irconv.convert(Masked(), output=tmp_path / "m.onnx", input_shape=given),
        "inspect": lambda: irconv.inspect(Masked(), input_shape=given),
        "verify": lambda: irconv.verify(Masked(), Masked(), input_shape=given),
        "transplant": lambda: irconv.transplant(
            Masked(), into=Masked(), output=output, input_shape=given
        ),
        "transplant into": lambda: irconv.transplant(
            Masked(), into=Masked(), output=output, input_shape=shapes("x"), into_shape=given
        ),
    }
    with pytest.raises(InputError, match="never reads the input attention_masks"):
        calls[verb]()
