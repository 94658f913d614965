"""Run TensorFlow's converter and quantiser, and say what they cannot take."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import onnx_ir as ir

from irconv.codegen.names import identifier
from irconv.errors import UnsupportedError
from irconv.frontends.tensorflow.runtime import quiet
from irconv.graph.metadata import layer_name
from irconv.registry import Reduction, Written

from ..savedmodel.signature import KEY, import_tensorflow

_REJECTION = re.compile(
    r"error: loc\((?P<place>.*)\): '(?:tfl?\.)?(?P<operator>[\w.]+)' op (?P<why>.*)"
)
_SCOPE = re.compile(r'"([^"@]+)@')


def convert(saved: Path, model: ir.Model, ports: Written, reduction: Reduction | None) -> bytes:
    """An operator without an int8 kernel stays in float32, as do the ports."""
    tf, is_int8 = import_tensorflow(), reduction is not None and reduction.precision == "int8"
    with quiet():
        converter = tf.lite.TFLiteConverter.from_saved_model(str(saved), signature_keys=[KEY])
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        # Infinity stays what it is, except for the quantiser, which aborts the process on it.
        converter.canonicalizing_inf_as_min_max_float = is_int8
        if reduction:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            if is_int8:
                feeds = [dict(zip(ports.input_names, x, strict=True)) for x in reduction.feeds()]
                converter.representative_dataset = lambda: iter(feeds)
            else:
                converter.target_spec.supported_types = [tf.float16]
        try:
            return bytes(converter.convert())
        except Exception as error:  # its errors have no common base
            raise _refusal(str(error), model) from error


def _refusal(log: str, model: ir.Model) -> UnsupportedError:
    if rejected := list(_rejected(log, model)):
        headline = "TFLite's built-in operators cannot express these; --to savedmodel can:"
        return UnsupportedError.listing(headline, rejected)
    reason = re.sub(r"loc\(.*\): ", "", next(filter(None, log.splitlines()), ""))
    return UnsupportedError(
        f"TensorFlow's converter fails on this model: {reason[:400]}\n"
        "Fixed sizes, given with --input-shape, often help. Or use --to savedmodel."
    )


def _rejected(log: str, model: ir.Model) -> Iterator[tuple[str, str]]:
    """TensorFlow's scopes are Keras's layer names, each perhaps with a number after it."""
    layers = {identifier(name): name for name in map(layer_name, model.graph.all_nodes())}
    for found in _REJECTION.finditer(log):
        path = next(iter(_SCOPE.findall(found["place"])), found["operator"]).split("/")
        scopes = [form for scope in path for form in (scope, re.sub(r"_\d+$", "", scope))]
        place = next((layers[scope] for scope in scopes if scope in layers), path[-1])
        if found["operator"].startswith("TensorList"):
            yield place, "a loop over a tensor of unknown size; fix it with --input-shape"
        elif "flex op" in found["why"]:
            yield place, f"no built-in form of {found['operator']} takes these types and sizes"
        else:
            yield place, f"{found['operator']} {found['why'][:200]}"
