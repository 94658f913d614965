"""From a file or a live model to the IR."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path

import onnx_ir as ir

from irconv.errors import Error, InputError
from irconv.graph.edit import remove_unused
from irconv.graph.unread import unread_inputs
from irconv.options import Reading
from irconv.options.values import Shape
from irconv.passes.scopes import scopes_from_layers
from irconv.registry import Imported
from irconv.report import FILE_NAME, read_report

from . import files
from .custom import replaced_built_in
from .files import Saved
from .live import ADAPTED, package_of
from .network import Description, LayerSpec, Network, Port
from .reference import open_in_keras
from .rehearsal import Rehearsal
from .session import Session
from .translate import Translation


def read(options: Reading) -> Imported:
    source = options.source
    if isinstance(source, Path):
        saved = files.read(source, options.weights)
        session = Session(saved, trust=options.trust)
        description, paths = _describe(saved, session), saved.files
        name, label = source.stem, f"{source.name} (Keras)"
    else:
        if package_of(source) is None:
            raise InputError(f"A {type(source).__name__} is no Keras model.")
        if options.weights:
            raise InputError("A live Keras model brings its weights. Leave out --weights.")
        session = Session(source, trust=options.trust)
        description, paths = session.description, []
        name, label = session.model.name, "a Keras model"
    rehearsal = Rehearsal() if options.is_for_training else None
    translation = Translation(description, name, label, session, rehearsal)
    model = translation.build(options.input_shapes)
    if not description.inputs and not options.are_shapes_borrowed:  # the user has named them
        start = functools.partial(Translation, description, name, label, session)
        for unread in unread_inputs(model):
            if unread not in options.inputs:
                _refuse_unless_measured(unread, start(), options.input_shapes)
    if not options.inputs and not options.outputs:
        remove_unused(model)
    scopes_from_layers(model)
    states = translation.states
    inputs, outputs = (
        [value.name or "" for value in ports[: len(ports) - len(states)]]
        for ports in (model.graph.inputs, model.graph.outputs)
    )

    def translate_as(version: str) -> ir.Model:
        relabelled = dataclasses.replace(description, version=version)
        return Translation(relabelled, name, label, session).build(options.input_shapes)

    reference = functools.partial(
        open_in_keras,
        session,
        description,
        inputs,
        outputs,
        states,
        translate_as if translation.has_masks else None,
    )
    traceable = {*translation.traceable, *outputs, *(state.output_name for state in states)}
    paths = list(dict.fromkeys([*paths, *session.code_files]))
    return Imported(model, paths, {"keras": description.version}, reference, traceable=traceable)


def _refuse_unless_measured(name: str, again: Translation, shapes: Mapping[str, Shape]) -> None:
    """A graph does not show that `call` read a fixed size, so try with dynamic ones."""
    try:
        model = again.build({**shapes, name: ("size",) * len(shapes[name])})
    except Error:
        return
    if name in unread_inputs(model):
        raise InputError(f"The model never reads the input {name}.\nLeave it out of --input-shape.")


def _describe(saved: Saved, session: Session) -> Description:
    """From the file alone where that is enough, else from the model that Keras makes of it."""
    description = saved.describe()
    root = description.model
    models = [layer for layer in root.walk() if layer.inner is not None]
    if not root.is_plain_model:
        why = f"{saved.path} holds a subclassed model, which only its own code describes"
    elif stray := next((model for model in models if model.variables), None):
        why = f"{saved.path} does not say which layer of {stray.name} each weight belongs to"
    elif adapted := next(filter(_is_adapted, root.walk()), None):
        why = f"{saved.path} keeps what {adapted.name} has adapted to apart from its config"
    elif name := replaced_built_in(saved):
        why = f"{saved.path} uses {name}, under which name other code is registered"
    else:
        return description
    try:
        description = session.description
    except InputError as error:
        raise InputError(f"{why}, and {error}.{_without_its_class(root, saved)}") from None
    ports = _reported_inputs(saved) or description.inputs
    return dataclasses.replace(description, inputs=ports, version=saved.version)


def _is_adapted(layer: LayerSpec) -> bool:
    return layer.kind in ADAPTED and not isinstance(layer.config.get(ADAPTED[layer.kind]), list)


def _without_its_class(root: LayerSpec, saved: Saved) -> str:
    if root.is_plain_model or not isinstance(root.inner, Network):
        return ""
    name = saved.root.get("registered_name") or saved.root["class_name"]
    return (
        "\nIf the class has no `call` of its own, load the model in Python with "
        f"custom_objects={{{name!r}: keras.Model}}, and give it to irconv.convert."
    )


def _reported_inputs(saved: Saved) -> list[Port]:
    """A subclass does not declare its inputs, but the report in a folder that irconv wrote does."""
    if saved.source_code and (report := read_report(saved.source_code.with_name(FILE_NAME))):
        return [Port(port.target_name, port.shape, port.dtype) for port in report.inputs]
    return []
