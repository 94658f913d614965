"""Load a .pt2 file as data.

torch's loader unpickles freely, evaluates sizes and guards as Python, imports the classes of the
results, and loads compiled libraries. So it is given a copy of the archive that holds only the
graph and raw tensors, with flat inputs and outputs, on the CPU.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import re
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from irconv.errors import InputError
from irconv.files.archives import Archive
from irconv.files.names import temporary_folder
from irconv.files.stored import reading
from irconv.graph.dims import substitute

from .checkpoint import NeedsTrustError
from .kinds import members
from .network import Input, Network, child_name
from .quiet import loading

_GRAPH, _SAMPLES = "models/model.json", "data/sample_inputs/model.pt"
_DATA = re.compile(
    r"archive_format|archive_version|byteorder|\.data/version"
    r"|data/(weights/weight|constants/tensor)_\d+"
)
_INDEX = re.compile(r"data/(weights/model_weights|constants/model_constants)_config\.json")
_OPERATOR = re.compile(
    r"torch\.ops\.(aten|prims|quantized_decomposed|torchvision)\.(?!from_file|save|_print)\w+\.\w+"
    r"|torch\.ops\.higher_order\.(cond|while_loop|scan|map_impl|wrap_with_(autocast|set_grad_enabled))"
    r"|_operator\.(getitem|add|sub|mul|(true|floor)div|mod|pow|neg|pos|eq|ne|[lg][te]|and_|or_)"
    r"|torch\._?sym_[a-z]+|math\.(trunc|ceil|floor)"
)
# sympy's own spelling: nothing but calls of its classes, on numbers and symbols.
_SIZE = re.compile(
    r"(Symbol\('[a-z]+\d+'|'-?[\d.]+(e[+-]?\d+)?'"
    r"|\b[a-z]+=|\b[A-Z]\w*|\b(true|false|oo|int_oo)\b|[-\d(), ])*+"
)
_WORDS = re.compile(r"[\w./-]*")
_LEAF: dict[str, object] = {"type": None, "context": None, "children_spec": []}


def open_program(source: Path | torch.export.ExportedProgram, *, trust: bool) -> Network:
    is_file = isinstance(source, Path)
    label = str(source) if is_file else "The exported program"
    with (
        temporary_folder() as scratch,
        loading(f"{label} does not load in torch {torch.__version__}"),
    ):
        file, copy = Path(scratch, "live.pt2"), Path(scratch, "model.pt2")
        if isinstance(source, Path):
            file = source
        else:
            torch.export.save(source, file)
        outputs = _copy_data(file, copy, label, trust=trust or not is_file)
        program = torch.export.load(copy)
        module = program.module(check_guards=False)
        inputs, fixed_arguments = _arguments(program)
    module.forward = functools.partial(_replay, module)
    network = Network(module, f"{file.name} (PyTorch)" if is_file else "a PyTorch program")
    network.files = [file] if is_file else []
    network.recorded_inputs, network.recorded_outputs = inputs, outputs
    network.fixed_arguments = fixed_arguments
    return network


def _replay(module: torch.fx.GraphModule, *args: object) -> Any:
    """Run a program so that, traced again, its nodes still tell the modules they came from."""
    interpreter = torch.fx.Interpreter(module)
    interpreter.extra_traceback = False
    with torch.fx.traceback.preserve_node_meta():
        return interpreter.run(*args)


def _copy_data(source: Path, target: Path, label: str, *, trust: bool) -> list[str]:
    """Write the plain copy, and return the names of the results."""
    with (
        reading(source, ".pt2 file"),
        Archive(source) as archive,
        zipfile.ZipFile(target, "w") as copy,
    ):
        files = members(archive)
        if _GRAPH not in files:
            raise InputError(f"{label} holds no exported graph.\nSave one with torch.export.save.")
        documents = {
            name: json.loads(bytes(archive.content(info)), object_hook=_portable)
            for name, info in files.items()
            if name == _GRAPH or _INDEX.fullmatch(name)
        }
        outputs = _flatten_ports(documents[_GRAPH])
        if not trust and (code := next(_code_in(documents), None)):
            raise NeedsTrustError(f"{label} holds {code}")
        copy.writestr(f"model/{_SAMPLES}", b"")
        for name, info in files.items():
            if name in documents:
                copy.writestr(f"model/{name}", json.dumps(documents[name]))
            elif _DATA.fullmatch(name) or (trust and name.startswith(("data/weig", "data/const"))):
                with (
                    archive.open(info) as old,
                    copy.open(f"model/{name}", "w", force_zip64=True) as new,
                ):
                    shutil.copyfileobj(old, new)
    return outputs


def _portable(entry: dict[str, Any]) -> dict[str, Any]:
    if entry.keys() == {"type", "index"}:
        return {"type": "cpu", "index": None}
    if "guards_code" in entry:
        entry["guards_code"] = []
    if isinstance(notes := entry.get("metadata"), dict):
        entry["metadata"] = {key: notes[key] for key in notes.keys() & {"nn_module_stack"}}
    return entry


def _flatten_ports(program: dict[str, Any]) -> list[str]:
    """Make the program take and give plain tuples. Return the names that its results had."""

    def names(tree: dict[str, Any], name: str) -> Iterator[str]:
        if tree["type"] is None:
            yield name or "output"
            return
        children, keys = tree["children_spec"], tree["context"]
        if tree["type"] == "collections.namedtuple":
            keys = fields.get(keys, {}).get("field_names")
        elif isinstance(keys, dict):
            keys = keys.get("dict_context")
        elif isinstance(keys, str) and keys.startswith("["):
            keys = json.loads(keys)
            keys = keys[0] if keys and isinstance(keys[0], list) else keys  # a dataclass's
        if not isinstance(keys, list) or len(keys) != len(children):
            keys = range(len(children))
        for key, child in zip(keys, children, strict=True):
            yield from names(child, child_name(name, key))

    def branch(children: list[Any], kind: str = "tuple", context: str = "null") -> dict[str, Any]:
        return {"type": f"builtins.{kind}", "context": context, "children_spec": children}

    module = program["graph_module"]
    fields, module["treespec_namedtuple_fields"] = module.get("treespec_namedtuple_fields", {}), {}
    root, *inner = module["module_call_graph"]
    for entry in inner:
        entry["signature"] = None
    ports = root["signature"]
    inputs, outputs = (list(names(json.loads(ports[k])[1], "")) for k in ("in_spec", "out_spec"))
    arguments = branch([branch([_LEAF] * len(inputs)), branch([], "dict", "[]")])
    ports["in_spec"] = json.dumps([1, arguments])
    ports["out_spec"] = json.dumps([1, branch([_LEAF] * len(outputs))])
    ports["forward_arg_names"] = [f"arg{index}" for index in range(len(inputs))]
    return outputs


def _code_in(value: object, key: str = "") -> Iterator[str]:
    """Whatever torch would unpickle, evaluate, call, or paste unquoted into Python source."""
    if key == "use_pickle" and value:
        yield "a pickled object"
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _code_in(name)
            is_ours = key == "signature" and name in ("in_spec", "out_spec")
            if not is_ours:
                yield from _code_in(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _code_in(item, key)
    elif isinstance(value, str) and key not in ("nn_module_stack", "torch_version"):
        patterns = {"target": _OPERATOR, "as_operator": _OPERATOR, "expr_str": _SIZE}
        is_literal = key in ("as_string", "as_strings")  # these are pasted by `repr`
        if not is_literal and not patterns.get(key, _WORDS).fullmatch(value):
            yield f"{value[:60]!r}, which is more than tensor arithmetic"


def _arguments(program: torch.export.ExportedProgram) -> tuple[list[Input], dict[int, object]]:
    """The tensors, and by position the others."""
    inputs, fixed = [], dict[int, object]()
    values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    words: dict[str, str] = {}

    def size(axis: int, value: int | torch.SymInt) -> int | str:
        if isinstance(value, int):
            return value
        word = "batch" if axis == 0 and "batch" not in words.values() else f"size{len(words)}"
        return words.setdefault(str(value), word)

    specs = program.graph_signature.input_specs
    for position, spec in enumerate(spec for spec in specs if spec.kind.name == "USER_INPUT"):
        if not isinstance(tensor := values[spec.arg.name], torch.Tensor):
            fixed[position] = getattr(spec.arg, "value", None)
            continue
        shape = tuple(size(axis, value) for axis, value in enumerate(tensor.shape))
        hints = [value if isinstance(value, int) else value.node.hint for value in tensor.shape]
        inputs.append(Input(spec.arg.name, tensor.dtype, shape, hints=tuple(map(int, hints))))
    sums = {w: substitute(x.replace(" ", ""), words) for x, w in words.items() if "+" in x}
    shapes = [tuple(sums.get(str(size)) or size for size in port.shape) for port in inputs]
    return [dataclasses.replace(x, shape=s) for x, s in zip(inputs, shapes, strict=True)], fixed
