"""PyTorch: live modules, code that builds one, .pt2 and TorchScript files, and irconv's folders.

Only `kinds`, `pickles`, `safetensors`, `checkpoint` and `state_dict` import without torch.
"""

from __future__ import annotations

import functools
from pathlib import Path

from irconv.concurrency.turns import take_turn
from irconv.options import Reading
from irconv.options.values import Code
from irconv.registry import Frontend, Imported, require_extra

from .kinds import Kind, kind_of
from .state_dict import read_state_dict


class TorchFrontend(Frontend):
    name = "torch"
    description = "net.py:Class with its weights, a .pt2 or TorchScript file, or irconv's folder"
    suffixes = (".pt", ".pt2", ".pth", ".py", ".torchscript")
    takes_weights_key = True

    def recognises(self, source: object) -> bool:
        return kind_of(source) is not None

    def is_model(self, path: Path) -> bool:
        return kind_of(path) in (Kind.PROGRAM, Kind.SCRIPT) or path.suffix.lower() == ".pt2"

    def read(self, options: Reading) -> Imported:
        take_turn()
        if weights_alone := read_state_dict(options):
            return weights_alone
        require_extra("Reading a PyTorch model", "torch", "torch", "onnxscript")
        from .export import export
        from .inputs import find_inputs
        from .reference import open_network
        from .sources import open_source
        from .unread import refuse_unread
        from .untrained import refuse_random_weights

        network = open_source(options)
        inputs = find_inputs(network, options)
        model, results = export(network, inputs, for_training=options.is_for_training)
        refuse_unread(network, inputs, model, options)
        if isinstance(options.source, Code) and not options.untrained:
            refuse_random_weights(model, options)
        network.unshare_constants(model)
        reference = functools.partial(open_network, network, inputs, results)
        return Imported(model, network.all_files(), reference=reference, traceable=results)
