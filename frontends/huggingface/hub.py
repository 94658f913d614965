"""Download the files that a conversion needs into the hub's usual cache."""

from __future__ import annotations

from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from irconv import events
from irconv.errors import InputError
from irconv.options.values import Hub

from ..pytorch.quiet import quietly, reason
from .folder import MODULES, PICKLED_WEIGHTS, SAFE_WEIGHTS, SETTINGS, weight_files

_OTHER_RUNTIMES = ("onnx/*", "openvino/*", "coreml/*", "original/*")
_VARIANTS = ("model.*.safetensors", "pytorch_model.*.bin")  # such as model.fp16.safetensors


def download(source: Hub, *, with_code: bool) -> Path:
    """Many repositories hold the weights in several formats. One of them is fetched."""
    events.step(f"Downloading {source.repository}")
    wanted = [*SETTINGS, SAFE_WEIGHTS, f"{MODULES}*", *["*.py"] * with_code]
    folder = _snapshot(source, wanted)
    return folder if weight_files(folder) else _snapshot(source, [PICKLED_WEIGHTS])


def _snapshot(source: Hub, patterns: list[str]) -> Path:
    try:
        with quietly():
            folder = huggingface_hub.snapshot_download(
                source.repository,
                revision=source.revision,
                allow_patterns=patterns,
                ignore_patterns=[*_OTHER_RUNTIMES, *_VARIANTS],
            )
    except Exception as error:  # those of the HTTP client come through too
        raise InputError(_explained(source, error)) from None
    return Path(folder)


def _explained(source: Hub, error: Exception) -> str:
    name = source.repository
    if isinstance(error, errors.HFValidationError):
        return f"{source} is no name of a model. Write hf:ORG/NAME, or hf:ORG/NAME@REVISION."
    if isinstance(error, errors.GatedRepoError):
        return f"{name} is gated.\nAccept its terms on its page, and log in with `hf auth login`."
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{name} has no branch, tag or commit {source.revision}."
    if isinstance(error, errors.RepositoryNotFoundError):
        return (
            f"The hub has no model {name}.\n"
            "Check the spelling. If it is private, log in with `hf auth login`."
        )
    if huggingface_hub.is_offline_mode():
        return f"{name} is not in the cache, or not whole, and HF_HUB_OFFLINE forbids a download."
    return (
        f"{name} cannot be downloaded, and is not in the cache: {reason(error)}\n"
        "Check the connection, or give a folder that holds the model."
    )
