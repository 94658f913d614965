"""Write the `load()` of a generated model.py."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import onnx_ir as ir

from irconv.codegen.expr import Name

from .words import nn

if TYPE_CHECKING:
    from .members import Members

CONSTANTS, CONSTANTS_FILE = "CONSTANTS", "constants.safetensors"
LARGE_BYTES = 256 << 20
"""Below this, a second copy of the weights costs less than the meta device, which starts slowly."""

_OPENING = f'\n{CONSTANTS} = load_file(Path(__file__).with_name("{CONSTANTS_FILE}"))'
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


class Loading(NamedTuple):
    imports: list[str]
    opening: str
    """What stands before the classes."""
    load: str


def is_large(tensors: Iterable[ir.TensorProtocol | None]) -> bool:
    return sum(tensor.nbytes for tensor in tensors if tensor is not None) > LARGE_BYTES


def write_load(members: Members) -> Loading:
    """A large model has each tied weight renamed in its state, to what `save_model` would keep."""
    imports = ["from safetensors.torch import load_file"] * bool(members.constants)
    opening, state = _OPENING * bool(members.constants), members.state
    if not members.is_large:
        return Loading([*imports, "from safetensors.torch import load_model"], opening, _COPYING)
    lines, entries = [], Name("state")
    for first, tied in members.ties.items():
        kept, *others = sorted(".".join(path) for path in (first, *tied))
        state[kept] = state.pop(".".join(first))
        if first in members.parameters:
            lines.append(f"{entries[kept]} = {nn.Parameter(entries[kept])}")
        lines += (f"{entries[name]} = {entries[kept]}" for name in others)
    text = _ASSIGNING.format(ties="".join(f"    {line}\n" for line in lines))
    return Loading(["import torch", "from safetensors.torch import load_file"], opening, text)
