"""Convert one architecture, and hold the file to transformers."""

import gc
import inspect
import os
import resource
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers

import irconv

from . import small

TOLERANCE, SECONDS = 1e-3, 60


def trial(model_type):
    """Its task, its verdict and the reason for that."""
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))
    gc.freeze()
    gc.set_threshold(200_000)  # as the command line has it
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    if not (built := small.build(model_type)):
        return "", "not tried", ""
    task, model = built
    with tempfile.TemporaryDirectory() as scratch:
        source, output = Path(scratch, model_type), Path(scratch, "model.onnx")
        model.save_pretrained(source)
        takes = inspect.signature(model.forward).parameters
        is_text_alone = task == "text generation" and "pixel_values" in takes
        try:
            irconv.convert(source, output=output, task="text-generation" if is_text_alone else None)
        except Exception as error:
            why = str(error).replace(scratch + os.sep, "").replace(" (Hugging Face)", "")
            kind = type(error).__name__
            return task, "fails", f"{kind}: {' '.join(why.split(chr(10))[:2])}"
        try:
            error = max(_error(model, output, *sizes) for sizes in ((3, 20), (1, 9)))
        except Exception as problem:
            return task, "fails", f"does not run on other inputs: {problem}"
    return (task, "passes", "") if error <= TOLERANCE else (task, "wrong", f"error {error:.1e}")


def _error(model, path, batch, length):
    """Against the model as it was built, with its default attention and experts."""
    feeds = small.feeds(model, batch, length)
    name, expected = small.run(model, feeds)
    arrays = {key: x.numpy() for key, x in feeds.items()}
    session = onnxruntime.InferenceSession(path)
    defaults = {}
    if (ids := arrays.get("input_ids")) is not None:
        defaults = {"token_type_ids": 0 * ids, "bbox": np.zeros((*ids.shape, 4), np.int64)}
    if (pixels := arrays.get("pixel_values")) is not None:
        defaults["pixel_mask"] = np.ones_like(pixels[:, 0], np.int64)
    [got] = session.run([name], {x.name: (defaults | arrays)[x.name] for x in session.get_inputs()})
    if got.shape != expected.shape:
        return np.inf
    if (
        ids is not None
        and got.ndim == 3
        and got.shape[:2] == ids.shape
        and "attention_mask" in arrays
    ):
        got, expected = (x[arrays["attention_mask"] == 1] for x in (got, expected))
    return np.nan_to_num(np.abs(got - expected).max() / np.abs(expected).max(), nan=np.inf)
