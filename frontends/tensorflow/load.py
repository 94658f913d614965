"""Load each of TensorFlow's formats as a frozen graph, cut at the chosen ports."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf import message, text_format

from irconv.errors import InputError
from irconv.files.diagnose import head
from irconv.files.names import utf8_path
from irconv.options import Reading

from . import ports, runtime, screening, signatures
from .forms import SAVED_MODEL_FILES, is_text
from .graph import (
    Frozen,
    Weight,
    all_nodes,
    freeze_function,
    imported,
    node_of,
    pruned,
    reachable_nodes,
    readers,
)
from .signatures import Signature

_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_BRANCHING = ("If", "StatelessIf")  # they read variables within their branches
_READ = re.compile(r"/(read|ReadVariableOp.*|Read/ReadVariableOp)$")


@dataclass
class Loaded:
    frozen: Frozen
    files: list[Path]
    signature: Any = None
    """The function of a TF2 SavedModel, unless the graph was cut or resized."""


def load_graph(path: Path, options: Reading) -> Loaded:
    graph = _parsed(runtime.load("tensorflow").compat.v1.GraphDef(), path, is_text(head(path)))
    if options.weights:
        raise InputError("A frozen graph holds its weights. For a checkpoint, name its .meta file.")
    frozen = _cut(Frozen(graph, {}, {}), options)
    if variables := [node.name for node in frozen.graph.node if node.op in _VARIABLES]:
        raise InputError(
            f"{path} is not frozen: it lacks the values of variables such as {variables[0]}.\n"
            "Name the checkpoint's .meta file, or a SavedModel, instead."
        )
    read = readers(frozen.graph)
    for node in frozen.graph.node:  # freezing leaves a variable's reader, and its name, in place
        is_read = any(_READ.search(r.name) or r.op in _BRANCHING for r in read[node.name])
        if node.op == "Const" and is_read and node.attr["value"].tensor.tensor_shape.dim:
            frozen.weights[node.name] = Weight(re.sub(r"/ReadVariableOp.*", "", node.name))
    return Loaded(frozen, [path])


def load_checkpoint(path: Path, options: Reading) -> Loaded:
    meta = _parsed(runtime.load("tensorflow").compat.v1.MetaGraphDef(), path, False)
    given = options.weights or path
    prefix = given.with_name(re.sub(r"\.(meta|index|data-\d+-of-\d+)$", "", given.name))
    files = _checkpoint_files(prefix)
    frozen = _restored(meta, prefix, Frozen(meta.graph_def, {}, {}), options)
    return Loaded(frozen, [path, *files])


def load_saved_model(path: Path, options: Reading) -> Loaded:
    folder = path if path.is_dir() else path.parent
    file = next(filter(Path.is_file, (folder / name for name in SAVED_MODEL_FILES)), path)
    if options.weights:
        raise InputError("A SavedModel holds its weights. Leave out --weights.")
    proto = runtime.load("tensorflow.core.protobuf.saved_model_pb2").SavedModel()
    metas = _parsed(proto, file, file.suffix == ".pbtxt").meta_graphs
    if not metas:
        raise InputError(f"{file} holds no graph.\nIs the download complete?")
    meta, prefix = _serving_graph(metas, file), folder / "variables" / "variables"
    files = [folder, file, *sorted(prefix.parent.glob("variables.*"))]
    listed = _signatures(meta)
    if not meta.HasField("object_graph_def"):
        whole = _with_tf1_signature(meta.graph_def, listed, options)
        return Loaded(_restored(meta, prefix, whole, options), files)

    if not listed:
        raise InputError(f"{folder} has no signature. Save it again with `signatures=`.")
    signature = signatures.choose(listed, options)
    screening.screen(all_nodes(meta.graph_def), trust=options.trust, may_save=True)
    tf = runtime.load("tensorflow")
    with utf8_path(folder) as alias:
        owner = tf.saved_model.load(str(alias), tags=list(meta.meta_info_def.tags))
    function = owner.signatures[signature.name]
    function.owner = owner  # which holds the variables
    keys = [spec.name for spec in tf.nest.flatten(function.structured_input_signature)]
    whole = freeze_function(function, keys, sorted(function.structured_outputs))
    whole = _with_aliases(whole, signature, options)
    is_changed = options.inputs or options.outputs or options.input_shapes
    return Loaded(_cut(whole, options), files, None if is_changed else function)


def _parsed(proto: Any, path: Path, is_text: bool) -> Any:
    try:
        if is_text:
            return text_format.Parse(path.read_bytes(), proto)
        proto.ParseFromString(path.read_bytes())
    except (message.DecodeError, text_format.ParseError, UnicodeDecodeError):
        raise InputError(
            f"{path} is a damaged or cut-off {type(proto).__name__}.\nIs the download complete?"
        ) from None
    return proto


def _serving_graph(metas: Sequence[Any], file: Path) -> Any:
    """Graphs that share the tag `serve` compute the same, each for its own device."""
    by_tags = {frozenset(meta.meta_info_def.tags): meta for meta in metas}
    if serving := [tags for tags in by_tags if "serve" in tags]:
        return by_tags[min(serving, key=len)]
    if len(found := [tags for tags in by_tags if "train" not in tags] or list(by_tags)) > 1:
        listed = "; ".join(", ".join(sorted(tags)) for tags in by_tags)
        raise InputError(
            f"{file} holds several graphs, and none has the tag serve: {listed}.\n"
            "Save the one to convert with that tag."
        )
    return by_tags[found[0]]


def _signatures(meta: Any) -> list[Signature]:
    def tensors(infos: Any) -> dict[str, str]:
        return {key: infos[key].name for key in sorted(infos)}

    return [
        Signature(name, tensors(definition.inputs), tensors(definition.outputs))
        for name, definition in meta.signature_def.items()
        if not name.startswith("__")
    ]


def _with_tf1_signature(graph: Any, listed: list[Signature], options: Reading) -> Frozen:
    """The signatures share one graph. Where the user names its tensors, any of them serves."""
    if not listed:
        return Frozen(graph, {}, {})
    found = signatures.fitting(listed, options)
    has_keys = any(s.key_of(name) in s.outputs for s in listed for name in options.outputs)
    if options.outputs and not has_keys:
        signature = (found or listed)[0]
    else:
        signature = signatures.choose(listed, options)
    whole = Frozen(graph, dict(signature.inputs), dict(signature.outputs))
    return _with_aliases(whole, signature, options)


def _with_aliases(whole: Frozen, signature: Signature, options: Reading) -> Frozen:
    """Let `--inputs` and `--outputs` spell a key as `NAME/KEY`."""
    for known, names in (whole.inputs, options.inputs), (whole.outputs, options.outputs):
        keys = {name: signature.key_of(name) for name in names}
        known.update({name: known[key] for name, key in keys.items() if key in known})
    return whole


def _checkpoint_files(prefix: Path) -> list[Path]:
    own = re.compile(re.escape(prefix.name) + r"(\.index|\.data-\d+-of-\d+)?")
    files = sorted(f for f in prefix.parent.iterdir() if own.fullmatch(f.name) and f.is_file())
    if not files:
        raise InputError(
            f"The checkpoint {prefix}.index does not exist.\n"
            "Put it and its .data files beside the .meta file, or name it with --weights."
        )
    return files


def _cut(whole: Frozen, options: Reading) -> Frozen:
    graph = whole.graph
    outputs = ports.named(graph, options.outputs, whole.outputs, "--outputs")
    outputs = outputs or whole.outputs or ports.default_outputs(graph)
    inputs = ports.named(graph, options.inputs, whole.inputs, "--inputs")
    graph, inputs = ports.cut(graph, inputs, outputs, whole.inputs, options.input_shapes)
    screening.screen(reachable_nodes(graph), trust=options.trust)
    return Frozen(graph, inputs, outputs, whole.weights)


def _restored(meta: Any, prefix: Path, whole: Frozen, options: Reading) -> Frozen:
    """Restore a TF1 graph's variables with its own saver. Its training nodes are never imported."""
    v1, frozen, saver = runtime.load("tensorflow").compat.v1, _cut(whole, options), meta.saver_def
    names = [node.name for node in frozen.graph.node if node.op in _VARIABLES]
    if not names:
        return frozen
    if not saver.restore_op_name:
        raise InputError(f"The graph has variables, such as {names[0]}, but no saver for them.")
    reads = [node.name for node in whole.graph.node if node.name.endswith("/Read/ReadVariableOp")]
    restoring = pruned(whole.graph, [saver.restore_op_name, *names, *reads])
    screening.screen(reachable_nodes(restoring), trust=options.trust)
    with v1.Session(graph=imported(restoring)) as session, utf8_path(prefix) as alias:
        session.run(saver.restore_op_name, {saver.filename_tensor_name: str(alias)})
        ends = list(map(node_of, [*frozen.outputs.values(), *frozen.inputs.values()]))
        frozen.graph = v1.graph_util.convert_variables_to_constants(session, frozen.graph, ends)
    learned = _trainable(meta)
    frozen.weights = {name: Weight(name, name in learned) for name in names}
    return frozen


def _trainable(meta: Any) -> set[str]:
    proto = runtime.load("tensorflow.core.framework.variable_pb2").VariableDef
    listed = meta.collection_def["trainable_variables"].bytes_list.value
    return {proto.FromString(item).variable_name.partition(":")[0] for item in listed}
