"""From any of the kinds of source to a module with its weights, in eval mode."""

from __future__ import annotations

import functools
import itertools
import json
from pathlib import Path

import torch
from torch import nn

from irconv import events
from irconv.codegen.loading import import_generated
from irconv.errors import InputError
from irconv.files.diagnose import file_beside
from irconv.options import Code, Reading
from irconv.report import FILE_NAME

from .checkpoint import USUAL_PLACES, NeedsTrustError, read_checkpoint, unpickle
from .code import Factory
from .generated import first_stranger
from .kinds import Kind, kind_of
from .network import Input, Network
from .program import open_program
from .quiet import loading
from .script import open_script
from .weights import could_fill, load_weights


def open_source(options: Reading) -> Network:
    source, kind = options.source, kind_of(options.source)
    if isinstance(source, Code):
        network = _open_code(source, has_weights=options.weights is not None)
    elif isinstance(source, nn.Module):
        network = Network(source, f"{type(source).__name__} (PyTorch)", is_ours=False)
    elif isinstance(source, Path | torch.export.ExportedProgram) and kind == Kind.PROGRAM:
        network = open_program(source, trust=options.trust)
    elif not isinstance(source, Path):
        raise InputError(f"A {type(source).__name__} is no PyTorch module.")
    elif kind == Kind.FOLDER:
        network = _open_folder(source, trust=options.trust)
    elif kind == Kind.SCRIPT:
        network = open_script(source, trust=options.trust)
    elif source.suffix == ".py":
        raise InputError(f"Name the class or function that gives the model: {source}:Net.")
    else:
        network = _open_pickle(source, trust=options.trust)
    with network.borrowed() as module:
        if any(tensor.is_meta for tensor in itertools.chain(module.parameters(), module.buffers())):
            raise InputError(
                "The module is on the meta device, and has no values. Build it on CPU."
            )
    if options.weights:
        load_weights(network, options.weights, trust=options.trust)
    network.eval()
    return network


def build_network(code: Code) -> Network:
    """The module that the user's code gives, with the weights and in the mode that it is given."""
    return _built(Factory(code))


def _built(factory: Factory, seed: int = 0) -> Network:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        module = factory()
    is_new = isinstance(factory.target, type)  # a function may give out a module that it keeps
    return _network_of(module, factory.code, is_ours=is_new)


def _network_of(module: object, code: Code, *, is_ours: bool) -> Network:
    if not isinstance(module, nn.Module):
        raise InputError(f"{code} gives a {type(module).__name__}, not a torch.nn.Module.")
    home = code.module.name if isinstance(code.module, Path) else code.module
    network = Network(module, f"{home}:{code.name} (PyTorch)", is_ours=is_ours)
    if isinstance(code.module, Path):
        network.files = [code.module]
        if code.module.name == "model.py" and kind_of(code.module.parent) == Kind.FOLDER:
            _read_report(network, code.module.parent)
    return network


def _open_code(code: Code, *, has_weights: bool) -> Network:
    """Without --weights, take the file beside the code, unless the code loads weights itself."""
    factory = Factory(code)
    network = _built(factory)
    if has_weights or not _is_random(network, factory):
        return network
    fits = functools.partial(could_fill, network)
    if isinstance(code.module, Path) and (beside := file_beside(code.module, fits, "weights")):
        load_weights(network, beside)
    else:
        events.warn(f"The weights of {code} are random ones. Give trained ones with --weights.")
    return network


def _is_random(network: Network, factory: Factory) -> bool:
    """Whether another seed gives other weights."""
    pairs = zip(
        network.module.parameters(), _built(factory, seed=1).module.parameters(), strict=False
    )
    return any(first.is_meta or not torch.equal(first, second) for first, second in pairs)


def _open_folder(folder: Path, *, trust: bool) -> Network:
    """Anyone can write such a folder, so its model.py runs untrusted only if it is like ours."""
    code = Code(file := folder / "model.py", "load")
    if trust:
        return build_network(code)
    if stranger := first_stranger(file.read_bytes()):
        what = f"{file} has {stranger}, which irconv does not write"
        raise NeedsTrustError(what, f"Or name the code itself: {code}")
    with loading(f"{code} fails"), torch.random.fork_rng(devices=[]):  # it may have been edited
        module = import_generated(file).load()  # with nothing beside it on the import path
    return _network_of(module, code, is_ours=True)


def _read_report(network: Network, folder: Path) -> None:
    path = folder / FILE_NAME
    try:
        report = json.loads(path.read_bytes())
        network.recorded_outputs = [str(port["name"]) for port in report["outputs"]]
        network.recorded_inputs = [
            Input(str(port["name"]), getattr(torch, port["dtype"]), tuple(port["shape"]))
            for port in report["inputs"]
            if port["shape"] is not None
        ]
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{path} is not as irconv wrote it: {error!r}.") from None
    if len(network.recorded_inputs) < len(report["inputs"]):
        network.recorded_inputs = []
    network.files += [folder / "model.safetensors", path]


def _open_pickle(path: Path, *, trust: bool) -> Network:
    try:
        read_checkpoint(path)
    except NeedsTrustError:
        if not trust:
            raise
        saved = unpickle(path)
        found = map(saved.get, USUAL_PLACES) if isinstance(saved, dict) else [saved]
        if (module := next((x for x in found if isinstance(x, nn.Module)), None)) is not None:
            network = Network(module, f"{path.name} (PyTorch)")
            network.files = [path]
            return network
    raise InputError(
        f"{path} holds weights, but not the network that they belong to.\n"
        f"Name its class as the source: irconv convert net.py:Net --weights {path.name}"
    )
