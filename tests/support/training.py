"""Models of PyTorch and Keras in training mode, behind one interface."""

import numpy as np
import tensorflow as tf
import torch
from keras import ops
from torch import nn

import irconv
from tests.support.artifacts import generated


class Trained:
    """A model of either framework in training mode, on inputs in the source's layout."""

    def __init__(self, model, report=None):
        self.model, self.is_torch = model, isinstance(model, nn.Module)
        self.perms = [report.inputs[0].perm, report.outputs[0].perm] if report else [None, None]

    def _run(self, x):
        x = x.transpose(self.perms[0]).copy() if self.perms[0] else x
        return (
            self.model.train()(torch.from_numpy(x))
            if self.is_torch
            else self.model(x, training=True)
        )

    def __call__(self, x):
        y = ops.convert_to_numpy(self._run(x).detach() if self.is_torch else self._run(x))
        return y.transpose(np.argsort(self.perms[1])) if self.perms[1] else y

    def gradients(self, x):
        """Each learned number with its gradient, in the order of the numbers."""
        if self.is_torch:
            weights = [each for each in self.model.parameters() if each.requires_grad]
            found = torch.autograd.grad(self._run(x).sin().sum(), weights, materialize_grads=True)
            weights = [each.detach() for each in weights]
        else:
            with tf.GradientTape() as tape:
                loss = ops.sum(ops.sin(self._run(x)))
            weights = self.model.trainable_weights
            found = tape.gradient(loss, [x.value for x in weights], unconnected_gradients="zero")
            found = map(tf.convert_to_tensor, found)
        rows = np.stack(
            [np.concatenate([np.ravel(x.numpy()) for x in each]) for each in (weights, found)], 1
        )
        return rows[np.argsort(rows[:, 0])]

    def statistics(self, kind):
        if self.is_torch:
            found = [x for key, x in self.model.state_dict().items() if f"running_{kind}" in key]
        else:
            found = [x for x in self.model.weights if x.name.startswith(f"moving_{kind}")]
        return np.sort(np.concatenate([x.numpy() for x in found]))


def regenerate(source, target, folder, shape=None):
    options = {"input_shape": f"x={shape}"} if shape else {}
    report = irconv.convert(source, target, output=folder / target, verify=False, **options)
    assert not report.warnings
    return Trained(generated(folder / target).load(), report)


def seeded(model):
    random = np.random.default_rng(0)
    if isinstance(model, nn.Module):
        for weight in model.parameters():
            weight.data = torch.from_numpy(random.uniform(-1, 1, weight.shape).astype("f"))
    else:
        for weight in model.weights:
            low = 0.5 if "variance" in weight.name else -1
            weight.assign(random.uniform(low, 1, weight.shape))
    return model


def numbers(*shape, seed=1):
    return np.random.default_rng(seed).uniform(0.5, 2, shape).astype("f")


def shared_axes(dropped):
    return [axis for axis in range(dropped.ndim) if (dropped == dropped.take([0], axis)).all()]
