"""From a model's folder to IR."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import onnx_ir as ir

from irconv import events
from irconv.errors import Error, InputError, UnsupportedError
from irconv.files.npy import npz_names
from irconv.graph import metadata
from irconv.graph.dataflow import downstream
from irconv.graph.edit import remove_unused
from irconv.graph.generation import DECODER_IDS
from irconv.graph.read import Array, is_used, reads
from irconv.options import Reading
from irconv.registry import Imported
from irconv.wording import some_of

from ..pytorch.code import place
from ..pytorch.export import export
from ..pytorch.inputs import find_inputs
from ..pytorch.network import Input, to_array
from ..pytorch.quiet import reason
from ..pytorch.reference import open_network
from .folder import side_files
from .generation import CrossAttendingStep, DecoderStep, Step
from .loading import FEATURES, load_model
from .network import Feeds, Pretrained
from .pooling import read_sentence_head
from .samples import KNOWN, draw
from .signature import IMAGE_AXES, Signature, signatures
from .weights import remap_weights


def read(
    folder: Path, files: Sequence[Path], stored: Callable[[], Sequence[Array]], options: Reading
) -> Imported:
    """`stored` gives the checkpoint's arrays, as irconv maps them."""
    is_embedder = options.task in (None, FEATURES) and not options.kv_cache
    head = read_sentence_head(folder) if is_embedder else None
    pretrained, missing = load_model(folder, FEATURES if head else options.task, options)
    name = folder.resolve().name if isinstance(options.source, Path) else str(options.source)
    network = Pretrained(pretrained, f"{name} (Hugging Face)", head)
    if _has_other_inputs(network, options):
        if options.is_for_generation and pretrained.can_generate():
            raise UnsupportedError(
                "optimum generates with a cache, which irconv cannot give a decoder that takes "
                "other inputs than text.\nDrop --sample and --input-shape, or use --to onnx."
            )
        inputs = find_inputs(network, options)
        model, results = export(network, inputs, for_training=options.is_for_training)
        mapped = remap_weights(network, stored())
    else:
        signature = _first_that_runs(network, folder, options)
        mapped = remap_weights(network, stored())
        if options.kv_cache or (options.is_for_generation and _generates(network, signature)):
            network, signature = _stepping(network, signature, options)
        inputs, model, results = _export(network, signature.given(options.input_shapes), options)
    _refuse_missing(model, missing, str(options.source))
    network.unshare_constants(model)
    for key in mapped.keys() & model.graph.initializers.keys():
        model.graph.initializers[key].const_value = ir.Tensor(mapped[key])
    metadata.set_side_files(model, side_files(folder))
    for port in [port for port in model.graph.inputs if not is_used(port)]:
        model.graph.inputs.remove(port)
        inputs = [each for each in inputs if each.name != port.name]
    details = {"model": str(name), "architecture": type(pretrained).__name__}
    reference = functools.partial(open_network, network, inputs, results)
    return Imported(model, files, details, reference, traceable=results)


def _has_other_inputs(network: Pretrained, options: Reading) -> bool:
    """Whether the user names inputs that irconv cannot make up. It then takes just theirs."""
    named = {*options.input_shapes, *(npz_names(options.sample) if options.sample else ())}
    has_images = "pixel_values" in named and network.model.can_generate()
    is_multimodal = has_images and "input_ids" in named
    return not options.kv_cache and (is_multimodal or bool(named & {*network.parameters} - KNOWN))


def _first_that_runs(network: Pretrained, folder: Path, options: Reading) -> Signature:
    failure = ""
    for signature in signatures(network, folder, options):
        if unknown := [name for name in signature.shapes if name not in KNOWN]:
            failure = failure or f": it takes {some_of(unknown)}"
            continue
        given = signature.given(options.input_shapes)
        if not (why := _failure(network, given)):
            return signature
        if given.has(*IMAGE_AXES) and not _failure(
            network, given.with_fixed_images(network.config)
        ):
            return signature.with_fixed_images(network.config)
        failure = failure or why
    if options.input_shapes.keys() & KNOWN:
        raise InputError(f"{network.description} does not take this --input-shape{failure}")
    advice = "Save what its processor gives as FILE.npz, and pass that with --sample."
    if network.model.can_generate() and "input_ids" in network.parameters:
        advice += " For text alone, give --task text-generation."
    raise UnsupportedError(
        f"irconv cannot generate inputs for {network.description}{failure}\n{advice}"
    )


def _failure(network: Pretrained, signature: Signature) -> str:
    for turn in (0, 1) if signature.has(*IMAGE_AXES) else (0,):
        try:
            with network.borrowed():
                network.whole(
                    draw(signature.shapes, signature.sizes_of(turn), network.config, turn)
                )
        except Exception as error:  # the model's code may raise anything
            shapes = (f"{k}={','.join(map(str, x))}" for k, x in signature.shapes.items())
            return f". It fails on {' '.join(shapes)}{place(error)}: {reason(error)}"
    return ""


def _generates(network: Pretrained, signature: Signature) -> bool:
    has_text = not {"input_ids", DECODER_IDS}.isdisjoint(signature.shapes)
    return bool(network.model.can_generate() and has_text)


def _stepping(network: Pretrained, plain: Signature, options: Reading) -> tuple[Step, Signature]:
    if not _generates(network, plain):
        raise InputError(
            f"--kv-cache is for models that generate text, and {type(network.model).__name__} "
            "does not.\nDrop it, or choose such a head with --task."
        )
    step: Step
    if DECODER_IDS in plain.shapes:
        step = CrossAttendingStep(network, plain, with_encoder=options.is_for_generation)
    elif others := [name for name in plain.shapes if name.endswith(("values", "features"))]:
        raise UnsupportedError(f"A decoder that takes {others[0]} cannot have a cache.")
    else:
        step = DecoderStep(network, plain)
    try:
        return step, step.signature()
    except Exception as error:  # the model's code may raise anything
        raise _no_cache(step, error) from None


def _no_cache(network: Pretrained, error: Exception) -> UnsupportedError:
    why = f": {error}" if isinstance(error, Error) else f"{place(error)}: {reason(error)}"
    return UnsupportedError(
        f"irconv cannot make inputs of the cache of {network.description}{why}.\n"
        "Convert it without a cache."
    )


def _export(
    network: Pretrained, signature: Signature, options: Reading
) -> tuple[list[Input], ir.Model, set[str]]:
    samples = _samples(network, signature)
    inputs = [
        Input(name, x.dtype, signature.shapes[name], name, tuple(x.shape), to_array(x))
        for name, x in samples[0].items()
    ]
    try:
        model, results = export(network, inputs, for_training=options.is_for_training)
    except UnsupportedError as error:
        if not signature.has(*IMAGE_AXES) or "pixel_values" in options.input_shapes:
            raise
        fixed = signature.with_fixed_images(network.config)
        exported = _export(network, fixed, options)
        *_, height, width = fixed.shapes["pixel_values"]
        events.warn(
            f"Images are fixed at {height} by {width} pixels; choose another "
            f"size with --input-shape. {str(error).splitlines()[0]}"
        )
        return exported
    metadata.set_samples(model, [{k: to_array(x) for k, x in each.items()} for each in samples])
    return inputs, model, results


def _samples(network: Pretrained, signature: Signature) -> Sequence[Feeds]:
    if not isinstance(network, Step):
        return [draw(signature.shapes, signature.sizes_of(n), network.config, n) for n in (0, 1)]
    try:
        return network.samples(signature)
    except Exception as error:  # the model's code may raise anything
        raise _no_cache(network, error) from None


def _refuse_missing(model: ir.Model, missing: Collection[str], name: str) -> None:
    """transformers has drawn them at random. A side output, such as an untrained pooler's, goes."""
    stored = model.graph.initializers
    random = {stored[key] for key in missing if key in stored and is_used(stored[key])}
    tainted = downstream(model, lambda node: not random.isdisjoint(reads(node)))
    lost = [port for port in model.graph.outputs if port.name in tainted or port in random]
    if not lost:
        return
    keys = some_of(sorted(value.name or "" for value in random))
    if [port.name for port in lost] != ["pooler_output"] or len(model.graph.outputs) == 1:
        raise InputError(
            f"The checkpoint of {name} lacks {keys}, which would be random.\n"
            "Fine-tune this head and save it, or choose the checkpoint's own with --task."
        )
    model.graph.outputs.remove(lost[0])
    remove_unused(model)
