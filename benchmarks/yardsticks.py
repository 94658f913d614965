"""What irconv is timed against: `python yardsticks.py NAME PATH ...`, writing into this folder."""

import runpy
import shutil
import sys
import types


def copy(weights):
    import onnxruntime  # noqa: F401
    import onnxscript  # noqa: F401

    shutil.copyfile(weights, "copy")


def onnx2pytorch(source, installed):
    # It imports torchvision for operators that the zoo lacks. A stand-in spares it that time.
    unused = ["decode_image", "ImageReadMode", "deform_conv2d", "roi_pool", "roi_align"]
    stand_in = types.SimpleNamespace(**dict.fromkeys(unused))
    sys.modules |= dict.fromkeys(["torchvision", "torchvision.io", "torchvision.ops"], stand_in)
    sys.path.append(installed)

    import onnx
    import torch
    from onnx2pytorch import ConvertModel

    torch.save(ConvertModel(onnx.load(source)).state_dict(), "model.pt")


def torch_export(name):
    import torch
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained(name)
    inputs = {key: torch.ones(2, 16, dtype=torch.int64) for key in ("input_ids", "attention_mask")}
    axes = dict.fromkeys(inputs, dict.fromkeys([0, 1], torch.export.Dim.AUTO))
    torch.onnx.export(model, (), "model.onnx", kwargs=inputs, dynamic_shapes=axes)


def keras_alone(code, sample):
    """Start, build, save, load and run once: the least that a verified conversion must do."""
    import keras
    import numpy as np

    runpy.run_path(code)["build"]().save("model.keras")
    inputs = list(np.load(sample).values())
    keras.models.load_model("model.keras")(inputs if len(inputs) > 1 else inputs[0])


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
