"""The files of a model's folder."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from irconv.errors import InputError
from irconv.files.diagnose import require_model_file
from irconv.files.safetensors import read_safetensors
from irconv.files.stored import companion
from irconv.files.text import read_text
from irconv.graph.read import Array

from ..pytorch.shards import files_of

CONFIG, _ADAPTER = "config.json", "adapter_config.json"
SETTINGS = ("*.json", "*.txt", "*.model", "*.spm", "*.jinja", "*.tiktoken", "*.codes")
"""The configuration, and the files of tokenizers and processors."""
SAFE_WEIGHTS, PICKLED_WEIGHTS = "model*.safetensors", "pytorch_model*.bin"
_INDICES = "model.safetensors.index.json", "pytorch_model.bin.index.json"
_TELLING = "model_type", "architectures", "pretrained_cfg"
MODULES = "[0-9]*_*/"
"""The subfolders of a sentence-transformers model, such as 1_Pooling."""


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None


def is_model_folder(path: Path) -> bool:
    """Beside the weights, a damaged config counts too, so that the error can name it."""
    if (path / _ADAPTER).is_file():
        return True
    if not (path / CONFIG).is_file() or (path / "saved_model.pb").exists():
        return False
    with suppress(InputError):
        config = read_json(path / CONFIG)
        return isinstance(config, dict) and not config.keys().isdisjoint(_TELLING)
    return bool(weight_files(path))


def require_config(folder: Path, name: str) -> None:
    """Refuse what is no whole model, before transformers takes seconds to import."""
    if (folder / _ADAPTER).is_file():
        raise InputError(
            f"{name} holds a PEFT adapter, and irconv takes whole models.\n"
            "Merge it with peft's merge_and_unload(), and save that in a new folder. If the "
            f"folder has the merged weights already, remove {_ADAPTER}."
        )
    if not (folder / CONFIG).is_file():
        raise InputError(f"{name} has no {CONFIG}, so it is no model that transformers loads.")
    if not isinstance(read_json(folder / CONFIG), dict):
        raise InputError(f"{folder / CONFIG} holds no settings.")
    if not (weights := weight_files(folder)):
        raise InputError(
            f"{name} has no weights in model.safetensors or pytorch_model.bin.\n"
            "If it holds a model in another format, such as ONNX, convert that file."
        )
    for path in weights:
        require_model_file(path)


def weight_files(folder: Path) -> list[Path]:
    return sorted(folder.glob(SAFE_WEIGHTS)) or sorted(folder.glob(PICKLED_WEIGHTS))


def float32_arrays(folder: Path) -> list[Array]:
    """None of a checkpoint in another type, which is converted as it loads."""
    config = read_json(folder / CONFIG)
    is_float32 = config.get("dtype", config.get("torch_dtype")) in (None, "float32")
    paths = folder.glob(SAFE_WEIGHTS) if is_float32 else ()
    return [array for path in paths for array in read_safetensors(path).values()]


def side_files(folder: Path) -> list[Path]:
    """Those that a runtime needs beside the graph, with the config first."""
    found = {path for pattern in SETTINGS for path in folder.glob(pattern) if path.is_file()}
    own = [path for path in found if not path.name.endswith(".index.json")]
    return sorted(own, key=lambda path: (path.name != CONFIG, path))


def all_files(folder: Path) -> list[Path]:
    """Refuses any that leads out of the folder: transformers would follow it."""
    modules = [path for path in sorted(folder.glob(f"{MODULES}*")) if path.is_file()]
    indices = [folder / name for name in _INDICES if (folder / name).is_file()][:1]
    shards = [path for index in indices for path in files_of(index)]
    found = [*weight_files(folder), *shards, *side_files(folder), *modules]
    names = [path.relative_to(folder).as_posix() for path in found]
    if other := read_json(folder / CONFIG).get("transformers_weights"):
        names.append(str(other))
    return [companion(folder / CONFIG, name) for name in dict.fromkeys(names)]
