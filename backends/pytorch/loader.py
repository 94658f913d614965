"""Write the `load()` of a generated model.py."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from irconv.codegen.expr import Name
from irconv.codegen.lines import wrap
from irconv.graph.metadata import Role, role

from .words import nn

NAMES = ("load_model", "load_file")
LARGE_BYTES = 256 << 20
"""Below this, a second copy of the weights costs less than the meta device, which starts slowly."""

_COPYING = '''\
def load() -> Model:
    """The model with its trained weights, in eval mode."""
    model = Model()
    load_model(model, Path(__file__).with_name("model.safetensors"))
    return model.eval()
'''
_ASSIGNING = '''\
def load() -> Model:
    """The model with its trained weights, in eval mode."""
    with torch.device("meta"):  # so that the weights are in memory only once
        model = Model()
    state = load_file(Path(__file__).with_name("model.safetensors"), backend="pread")
{ties}    model.load_state_dict(state, assign=True)
    return model.eval()
'''


def write_load(
    state: dict[str, ir.TensorProtocol], ties: Mapping[ir.Value, Sequence[str]]
) -> tuple[str, str]:
    """Its import, and its text. `ties` has the names of each shared weight, first that in `state`.

    A large model has such a weight renamed in `state`, to the name that `save_model` would keep.
    """
    if sum(tensor.nbytes for tensor in state.values()) <= LARGE_BYTES:
        return "from safetensors.torch import load_model", _COPYING
    lines, entries = [], Name("state")
    for value, names in ties.items():
        kept, *others = sorted(names)
        state[kept] = state.pop(names[0])
        if role(value) == Role.PARAMETER:
            lines += wrap(f"{entries[kept]} = ", nn.Parameter(entries[kept]), 1)
        for name in others:
            lines += wrap(f"{entries[name]} = ", entries[kept], 1)
    text = _ASSIGNING.format(ties="".join(f"{line}\n" for line in lines))
    return "from safetensors.torch import load_file", text
