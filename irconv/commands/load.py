"""Load, edit, write, check: the one way through."""

from __future__ import annotations

import onnx_ir as ir

from irconv import events, passes, registry
from irconv.errors import InputError
from irconv.files.names import as_text
from irconv.files.npy import npz_names
from irconv.files.snapshot import snapshot
from irconv.graph import refusals
from irconv.graph.metadata import SOURCE
from irconv.graph.unread import suggestion, unknown_tensors
from irconv.graph.weights_alone import is_weights_alone
from irconv.options import Reading
from irconv.registry import Imported
from irconv.wording import some_of


def load(options: Reading) -> ir.Model:
    """The source as IR, after the passes that every model goes through."""
    model = read(options).model
    for apply in () if is_weights_alone(model) else passes.TIDYING:
        apply(model)
    return model


def read(options: Reading) -> Imported:
    """The source as IR, cut where the options ask, and otherwise as the frontend made it."""
    imported = read_with_refusals(options)
    refusals.raise_remaining(imported.model)
    return imported


def read_with_refusals(options: Reading) -> Imported:
    """As `read`, but a layer that cannot be translated stays in the graph as a stand-in."""
    frontend = registry.find_frontend(options)
    if options.dialect and options.dialect not in frontend.dialects:
        known = ", ".join(frontend.dialects) or "none"
        raise InputError(f"--dialect {options.dialect} is unknown; {frontend.name} has {known}.")
    if options.weights_key is not None and not frontend.takes_weights_key:
        raise InputError(f"--weights-key has no meaning for {frontend.name}.")
    if not frontend.takes_task and (options.task or options.kv_cache or options.is_for_generation):
        flag = "--task" if options.task else "--kv-cache" if options.kv_cache else "This target"
        raise InputError(
            f"{flag} is for Hugging Face models, and the source is {frontend.name}.\n"
            "Give the folder that save_pretrained writes, or hf:ORG/NAME."
        )
    with snapshot() as sources:
        sources.watch(options.source)
        imported = frontend.read(options)
        sources.watch(*imported.files)
        sources.check()
    imported.details = {"format": frontend.name, **imported.details}
    model = imported.model
    model.graph.name = model.graph.name and as_text(model.graph.name)  # both are from a file's name
    if SOURCE in model.metadata_props:
        model.metadata_props[SOURCE] = as_text(model.metadata_props[SOURCE])
    if options.input_shapes or options.inputs or options.outputs:
        require_graph(imported)
    names = [*(port.name or "" for port in model.graph.inputs), *options.inputs]
    if unknown_names := [name for name in options.input_shapes if name not in names]:
        raise InputError(
            f"--input-shape names {unknown_names[0]}, and the inputs are {', '.join(names)}."
            + suggestion(unknown_names[0], names)
        )
    _warn_of_surplus_arrays(model, options)
    if options.inputs or options.outputs:
        passes.cut(model, options.inputs, options.outputs, options.input_shapes)
    for port in model.graph.inputs:
        asked = options.input_types.get(port.name or "")
        if asked and port.dtype and asked != (actual := port.dtype.numpy().name):
            raise InputError(f"--input-shape makes {port.name} {asked}, and it is {actual}.")
    return imported


def _warn_of_surplus_arrays(model: ir.Model, options: Reading) -> None:
    """Beside an array for each input, they change nothing. Results may be there for `--expect`."""
    held = npz_names(options.sample) if options.sample else []
    names = {port.name for port in model.graph.inputs}
    if (
        options.sample
        and names
        and names <= set(held)
        and (surplus := unknown_tensors(model, held))
    ):
        events.warn(
            f"{options.sample.name} holds {some_of(surplus)}, which the model does not read."
        )


def require_graph(imported: Imported) -> None:
    """Refuse a file of weights alone, where a whole model is needed."""
    if is_weights_alone(imported.model):
        path = imported.files[0]
        raise InputError(
            f"{path} holds weights, but no graph: not the network that they belong to.\n"
            f"Put them into your own model: irconv transplant {path.name} --into MODEL -o OUT\n"
            f"{imported.advice}".rstrip()
        )


def describe_source(imported: Imported) -> dict[str, object]:
    return {"files": [file.name for file in imported.files], **imported.details}
