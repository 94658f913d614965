"""A generated module stops and changes gradients as its source does, or a warning says so."""

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

import irconv
from tests.support.artifacts import generated

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


class Net(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.first, self.second, self.step = nn.Linear(4, 4), nn.Linear(4, 4), step

    def forward(self, x):
        x = self.first(x)
        return x * self.step(self, x)


def within(mode):
    def step(net, x):
        with mode(net):
            y = net.second(x)
        return y.clone()

    return step


def enabled_again(net, x):
    with torch.no_grad(), torch.enable_grad():
        return net.second(x)


def in_a_branch(net, x):
    def taken(x):
        with torch.no_grad():
            y = x.sin()
        return x.exp() * x.detach() + y

    return torch.cond(x.abs().sum() > 0, taken, torch.cos, (x,))


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.sign()

    @staticmethod
    def backward(context, gradient):
        return gradient


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(x, limit=0.5):
        return x.round()

    @staticmethod
    def setup_context(context, inputs, output):
        context.save_for_backward(inputs[0])
        context.limit = inputs[1]

    @staticmethod
    def backward(context, gradient):
        gradient = gradient.clone()
        gradient[context.saved_tensors[0].abs() > context.limit] = 0
        return gradient, None


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x, factor):
        context.factor = factor
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return gradient.neg() * context.factor, None


class Product(torch.autograd.Function):
    @staticmethod
    def forward(context, x, y):
        context.save_for_backward(x, y)
        return x * y

    @staticmethod
    def backward(context, gradient):
        x, y = context.saved_tensors
        return gradient * y, gradient * x


KEPT = {
    "set_grad_enabled": within(lambda _: torch.set_grad_enabled(False)),
    "enabled in training": within(lambda net: torch.set_grad_enabled(net.training)),
    "inference_mode": within(lambda _: torch.inference_mode()),
    "enable_grad": enabled_again,
    "detach_": lambda net, x: net.second(x).detach_(),
    "detached in training": lambda net, x: x.detach() if net.training else x,
    "detached in eval mode": lambda net, x: x if net.training else x.detach(),
    "cond": in_a_branch,
    "checkpoint": lambda net, x: checkpoint(net.second, x, use_reentrant=True),
    "straight through": lambda _, x: StraightThrough.apply(x),
    "clipped": lambda _, x: Clipped.apply(x),
    "reversed": lambda _, x: Reversed.apply(x, 0.5),
    "batch statistics": lambda _, x: nn.functional.batch_norm(x, None, None, training=True),
    "distances": lambda net, x: (
        torch.cdist(x, net.second.weight) + torch.cdist(x, net.first.weight, 1)
    ),
    "the gradient of forward": lambda net, x: Product.apply(x, net.second(x)),
}


def assert_same_gradients(source, folder):
    report = irconv.convert(source, "torch", output=folder / "out", input_shape="x=batch,4")
    assert not report.warnings
    x, found = torch.randn(8, 4), []
    for model in source, generated(folder / "out").load():
        model.train()(x).sum().backward()
        found.append({key: y.grad for key, y in model.named_parameters() if y.grad is not None})
    torch.testing.assert_close(found[1], found[0])


@pytest.mark.parametrize("name", KEPT)
def test_gradients_are_those_of_the_source(name, tmp_path):
    torch.manual_seed(0)
    assert_same_gradients(Net(KEPT[name]), tmp_path)


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        return self.first(x) * self.second(x).detach()


def test_a_scripted_module_stays_trainable_and_keeps_detach(tmp_path):
    torch.manual_seed(0)
    source = torch.jit.script(Scripted())
    assert_same_gradients(source, tmp_path)
    assert "aten::detach(" in str(source.graph)


def hooked(net, x):
    if x.requires_grad:
        x.register_hook(torch.neg)
    return x


def overwritten(net, x):
    y = net.second(x)
    y.data.clamp_(-0.1, 0.1)
    return y


def unscaled(net, x):
    return x * (torch.rand_like(x) > 0.5) * 3 if net.training else x


class ScriptedWithoutGradient(Scripted):
    def forward(self, x):
        with torch.no_grad():
            y = self.second(x)
        return self.first(x) * y


class Wrapped(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, _, x):
        return self.layer(x)


LOST = {
    "random steps of step.layer": lambda: Net(Wrapped(nn.RReLU())),
    "gradient hooks of the model": lambda: Net(hooked),
    "writes to `.data`": lambda: Net(overwritten),
    "random steps of the model": lambda: Net(unscaled),
    "does only in training mode": lambda: Net(lambda net, x: x * (2 if net.training else 1)),
    "updates of buffers": lambda: Net(Wrapped(parametrizations.spectral_norm(nn.Linear(4, 4)))),
    "`no_grad` in the model": lambda: torch.jit.script(ScriptedWithoutGradient()),
}


@pytest.mark.parametrize("phrase", LOST)
def test_what_a_graph_cannot_hold_is_named(phrase, tmp_path):
    report = irconv.convert(
        LOST[phrase](), "torch", output=tmp_path / "out", input_shape="x=batch,4"
    )
    [warning] = report.warnings
    assert phrase in warning
