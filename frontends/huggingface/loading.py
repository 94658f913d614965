"""Have transformers build the model that a folder describes, with the head that is asked for."""

from __future__ import annotations

import importlib
import json
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, cast

import torch
import transformers
from transformers.models.auto.configuration_auto import CONFIG_MAPPING

from irconv import events
from irconv.errors import InputError, UnsupportedError
from irconv.files.names import temporary_folder
from irconv.graph.unread import suggestion
from irconv.options import Reading
from irconv.wording import some_of

from ..pytorch.checkpoint import NeedsTrustError
from ..pytorch.quiet import loading
from .folder import CONFIG, read_json

FEATURES = "feature-extraction"
TASKS = {
    FEATURES: ["AutoModelForTextEncoding", "AutoModel"],
    "fill-mask": ["AutoModelForMaskedLM"],
    "text-classification": ["AutoModelForSequenceClassification"],
    "token-classification": ["AutoModelForTokenClassification"],
    "question-answering": ["AutoModelForQuestionAnswering"],
    "text-generation": ["AutoModelForCausalLM"],
    "text2text-generation": ["AutoModelForSeq2SeqLM"],
    "image-classification": ["AutoModelForImageClassification"],
    "image-segmentation": [
        "AutoModelForSemanticSegmentation",
        "AutoModelForUniversalSegmentation",
        "AutoModelForImageSegmentation",
    ],
    "object-detection": ["AutoModelForObjectDetection"],
    "depth-estimation": ["AutoModelForDepthEstimation"],
    "image-to-text": ["AutoModelForImageTextToText"],
    "zero-shot-image-classification": ["AutoModelForZeroShotImageClassification"],
    "audio-classification": ["AutoModelForAudioClassification"],
    "automatic-speech-recognition": ["AutoModelForSpeechSeq2Seq", "AutoModelForCTC"],
}
"""The hub's names of tasks, with the auto classes to try."""
_SOLVERS = "scipy.optimize"
_SCALE = re.compile(r"\.(weight_scale\w*|scale_weight|scales)$")


def load_model(folder: Path, task: str | None, options: Reading) -> tuple[Any, set[str]]:
    """The model in float32, and the keys of the weights that its checkpoint lacks."""
    name, settings = str(options.source), read_json(folder / CONFIG)
    if task is not None and task not in TASKS:
        raise InputError(
            f"--task {task} is unknown.{suggestion(task, TASKS)}\nChoose from {', '.join(TASKS)}."
        )
    _require_code(name, settings, trust=options.trust)
    with loading(f"transformers cannot load {name}"), _naming_missing_packages(name):
        _import_losses_without_scipy()
        config = _config(folder, settings, trust=options.trust)
        kind = _for_task(config, task, name, options) if task else _as_saved(config, name, options)
        model, found = kind.from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            attn_implementation="eager",  # the others take shortcuts at some lengths
            trust_remote_code=options.trust,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # its own error does not name them
        )
    if mismatched := sorted(found["mismatched_keys"]):
        listed = (f"{key} is {list(got)}, not {list(wanted)}" for key, got, wanted in mismatched)
        raise InputError(f"The weights of {name} do not fit its {CONFIG}: {some_of(listed)}.")
    _check_unused(model, sorted(found["unexpected_keys"]), name)
    return model, set(found["missing_keys"])


def _check_unused(model: Any, keys: Sequence[str], name: str) -> None:
    """transformers skips the weights that it has no place for. Only another head's are harmless."""
    modules = dict(model.named_modules())

    def is_in_a_layer(key: str) -> bool:
        path = key
        while path and path not in modules:
            path = path.rpartition(".")[0]
        owner = modules[path]
        return isinstance(owner, torch.nn.ModuleList) or "weight" in owner._parameters

    prefix = f"{model.base_model_prefix}."
    lost = [x for x in keys if any(map(is_in_a_layer, (x, prefix + x, x.removeprefix(prefix))))]
    if scales := list(filter(_SCALE.search, lost)):
        raise UnsupportedError(
            f"{name} is quantised in a way that transformers does not read: it would ignore "
            f"{some_of(scales)}.\nConvert the float model, with --precision."
        )
    if lost:
        events.warn(f"The {CONFIG} of {name} has no place for the weights {some_of(lost)}.")


@contextmanager
def _naming_missing_packages(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        if not (found := re.search(r"requires the (\S+) library", str(error))):
            raise
        raise InputError(
            f"{name} needs the package {found[1]}, which is not installed.\n"
            f"Run: pip install {found[1].lower()}"
        ) from None


def _import_losses_without_scipy() -> None:
    """Every model imports the detectors' losses, and those scipy's solvers: 30 MB, and 0.3 s."""
    if _SOLVERS in sys.modules:
        return

    def solve(*args: object, **kwargs: object) -> object:
        return importlib.import_module(_SOLVERS).linear_sum_assignment(*args, **kwargs)

    sys.modules[_SOLVERS] = cast(ModuleType, SimpleNamespace(linear_sum_assignment=solve))
    try:
        with suppress(ImportError):  # another release may want more of it
            importlib.import_module("transformers.loss.loss_utils")
    finally:
        del sys.modules[_SOLVERS]


def _config(folder: Path, settings: dict[str, Any], *, trust: bool) -> Any:
    """transformers reads nothing but plain UTF-8, and editors also save with a byte-order mark."""
    if "auto_map" in settings:  # its code lies beside it
        return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust)
    with temporary_folder() as scratch:
        Path(scratch, CONFIG).write_text(json.dumps(settings), encoding="utf-8")
        return transformers.AutoConfig.from_pretrained(scratch, trust_remote_code=False)


def _require_code(name: str, settings: dict[str, Any], *, trust: bool) -> None:
    model_type = settings.get("model_type")
    is_known = isinstance(model_type, str) and model_type in CONFIG_MAPPING
    if is_known or "pretrained_cfg" in settings:
        return
    if "auto_map" not in settings:
        raise UnsupportedError(
            f"transformers {transformers.__version__} does not know the model_type of {name}, "
            f"{model_type!r}.\nA later release may."
        )
    if not trust:
        raise NeedsTrustError(f"{name} is defined by Python code of its own")


def _as_saved(config: Any, name: str, options: Reading) -> Any:
    """The class that wrote the folder. Another would leave out its head without a word."""
    own_code = getattr(config, "auto_map", None) or {}
    for architecture in config.architectures or ():
        autos = [auto for auto, path in own_code.items() if str(path).endswith(f".{architecture}")]
        if autos and options.trust:
            return getattr(transformers, autos[0])
        kind = getattr(transformers, architecture, None)
        if isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel):
            return kind
        if autos:
            raise NeedsTrustError(f"{name} is defined by Python code of its own")
    if config.architectures:
        raise InputError(
            f"{name} was saved by the class {config.architectures[0]}, which transformers lacks.\n"
            f"Choose one of its heads with --task: {', '.join(_tasks_of(config))}."
        )
    is_timm = hasattr(config, "pretrained_cfg") and config.num_labels
    return transformers.AutoModelForImageClassification if is_timm else transformers.AutoModel


def _for_task(config: Any, task: str, name: str, options: Reading) -> Any:
    own_code = (getattr(config, "auto_map", None) or {}) if options.trust else {}
    for auto in TASKS[task]:
        if auto in own_code or (_takes(auto, config) and "AutoModel" not in own_code):
            return getattr(transformers, auto)
    raise InputError(
        f"{name} has no head for --task {task}. It has {', '.join(_tasks_of(config)) or 'none'}."
    )


def _takes(auto: str, config: Any) -> bool:
    return type(config) in getattr(transformers, auto)._model_mapping


def _tasks_of(config: Any) -> list[str]:
    return [task for task, autos in TASKS.items() if any(_takes(x, config) for x in autos)]
