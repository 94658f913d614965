"""Back ends that are made to write something other than what they are given."""

import numpy as np
import onnx_ir as ir

import irconv
from irconv import registry


def tamper(monkeypatch, change, target="onnx"):
    """Make a back end write a copy of each model that `change` has been at."""
    backend = type(registry.backends()[target])
    write = backend.write

    def tampered(self, model, path):
        change(model := model.clone())
        return write(self, model, path)

    monkeypatch.setattr(backend, "write", tampered)


def alter_weight(name, change):
    """`change` works on a copy of the elements, in place."""

    def apply(model):
        value = model.graph.initializers[name]
        change(elements := np.array(value.const_value.numpy()))
        value.const_value = ir.Tensor(elements)

    return apply


def bump(name, amount, index=0):
    def change(elements):
        elements.flat[index] += amount

    return alter_weight(name, change)


def convert(model, folder, target="onnx", **options):
    return irconv.convert(model, target, output=folder / "out", **options)


def saved(folder, name, **arrays):
    np.savez(folder / name, **arrays)
    return folder / f"{name}.npz"
