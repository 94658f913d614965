"""From any of the kinds of source to a module with its weights, in eval mode."""

from __future__ import annotations

import itertools
from pathlib import Path

import torch
from torch import nn

from irconv.codegen.loading import import_generated
from irconv.errors import InputError
from irconv.files.names import utf8_path
from irconv.options import Reading
from irconv.options.values import Code
from irconv.report import FILE_NAME, read_report

from .checkpoint import USUAL_PLACES, NeedsTrustError, choose_module, read_checkpoint, unpickle
from .code import Environment, Factory
from .generated import first_unknown_code
from .kinds import Kind, kind_of
from .network import Input, Network
from .program import open_program
from .quiet import loading
from .randomness import following_randomness
from .script import open_script
from .untrained import weights_beside
from .weights import load_weights


def open_source(options: Reading) -> Network:
    source, kind = options.source, kind_of(options.source)
    if isinstance(source, Code):
        return _open_code(source, options)
    if isinstance(source, nn.Module):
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
        network = _open_pickle(source, options)
    _require_values(network)
    if options.weights:
        load_weights(network, options.weights, trust=options.trust, key=options.weights_key)
    elif kind not in (Kind.PICKLE, Kind.PRE_ZIP, Kind.TAR):
        _refuse_key(options)
    network.eval()
    return network


def build_network(code: Code) -> Network:
    """The module that the user's code gives, with the weights and in the mode that it is given."""
    with following_randomness():
        return _built(Factory(code))


def _open_code(code: Code, options: Reading) -> Network:
    with following_randomness():
        network = _built(factory := Factory(code))
        _require_values(network)
        weights = options.weights
        if not weights and not options.untrained:
            weights = weights_beside(network, factory, options.weights_key)
        if weights:
            load_weights(network, weights, trust=options.trust, key=options.weights_key)
        else:
            _refuse_key(options)
        network.eval()
    return network


def _built(factory: Factory) -> Network:
    module, code = factory(), factory.code
    network = _network_of(module, code, factory.environment, is_ours=factory.makes_own_tensors)
    network.files = network.files or ([factory.file] if factory.file else [])
    return network


def _network_of(
    module: object, code: Code, environment: Environment | None, *, is_ours: bool
) -> Network:
    if not isinstance(module, nn.Module):
        raise InputError(f"{code} gives a {type(module).__name__}, not a torch.nn.Module.")
    home = code.module.name if isinstance(code.module, Path) else code.module
    description = f"{home}:{code.name} (PyTorch)"
    network = Network(module, description, is_ours=is_ours, environment=environment)
    if isinstance(code.module, Path):
        network.files = [code.module]
        if code.module.name == "model.py" and kind_of(code.module.parent) == Kind.FOLDER:
            _read_report(network, code.module.parent)
    return network


def _refuse_key(options: Reading) -> None:
    if options.weights_key is not None:
        raise InputError("--weights-key names a part of a checkpoint. Give that with --weights.")


def _require_values(network: Network) -> None:
    with network.borrowed() as module:
        if any(tensor.is_meta for tensor in itertools.chain(module.parameters(), module.buffers())):
            raise InputError(
                "The module is on the meta device, and has no values. Build it on CPU."
            )


def _open_folder(folder: Path, *, trust: bool) -> Network:
    """Anyone can write such a folder, so its model.py runs untrusted only if it is like ours."""
    code = Code(file := folder / "model.py", "load")
    if trust:
        return build_network(code)
    if unknown := first_unknown_code(file.read_bytes()):
        what = f"{file} has {unknown}, which irconv does not write"
        raise NeedsTrustError(what, f"Or name the code itself: {code}")
    # It may have been edited, and so may fail.
    with loading(f"{code} fails"), torch.random.fork_rng(devices=[]), utf8_path(file) as alias:
        module = import_generated(alias).load()  # with nothing beside it on the import path
    return _network_of(module, code, None, is_ours=True)


def _read_report(network: Network, folder: Path) -> None:
    path = folder / FILE_NAME
    report = read_report(path)
    types = [getattr(torch, port.dtype, None) for port in report.inputs] if report else []
    if report is None or not all(isinstance(dtype, torch.dtype) for dtype in types):
        raise InputError(f"{path} is not as irconv wrote it.")
    network.recorded_outputs = [port.name for port in report.outputs]
    if all(port.shape is not None for port in report.inputs):
        network.recorded_inputs = [
            Input(port.name, getattr(torch, port.dtype), tuple(port.shape or ()))
            for port in report.inputs
        ]
    network.files += [folder / "model.safetensors", path]


def _open_pickle(path: Path, options: Reading) -> Network:
    key = None if options.weights else options.weights_key
    try:
        read_checkpoint(path, key=key)
    except NeedsTrustError:
        if not options.trust:
            raise
        saved = unpickle(path, environment := Environment(path.parent))
        entries = saved.items() if isinstance(saved, dict) else [("", saved)]
        if modules := {str(name): x for name, x in entries if isinstance(x, nn.Module)}:
            if options.weights:  # they replace those of whichever is taken
                modules = {
                    name: modules[name] for name in USUAL_PLACES if name in modules
                } or modules
            with environment.active():
                module = modules[choose_module(modules, path, key)]
            network = Network(module, f"{path.name} (PyTorch)", environment=environment)
            network.files = [path]
            return network
    raise InputError(
        f"{path} holds weights, but not the network that they belong to.\n"
        f"Name its class as the source: irconv convert net.py:Net --weights {path.name}"
    )
