"""A small colour network, and faults to plant in what irconv writes for it."""

import json
import shutil
import zipfile

import numpy as np
import onnx
from onnx import numpy_helper

NETWORK = """
<ir_version: 10, opset_import: ["": 21]>
net (float[batch, 3, 8, 8] image) => (float[batch, 5] scores) {
    [stem] a = Conv<pads = [1, 1, 1, 1]>(image, w1, b1)
    [norm1] b = BatchNormalization<epsilon = 0.00001>(a, scale1, shift1, mean1, var1)
    [relu1] c = Relu(b)
    ["block/conv-2"] d = Conv<pads = [1, 1, 1, 1]>(c, w2, b2)
    [norm2] e = BatchNormalization<epsilon = 0.00001>(d, scale2, shift2, mean2, var2)
    [sum] f = Add(c, e)
    [relu2] g = Relu(f)
    [pool] h = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(g)
    [last] i = Conv(h, w3, b3)
    [flat] j = Flatten(i)
    [head] scores = Gemm<transB = 1>(j, w4, b4)
}
"""
SHAPES = {"w1": (6, 3, 3, 3), "w2": (6, 6, 3, 3), "w3": (4, 6, 1, 1), "w4": (5, 64)}
SHAPES |= {"b1": 6, "b2": 6, "b3": 4, "b4": 5}
SHAPES |= {f"{name}{n}": 6 for name in ("scale", "shift", "mean", "var") for n in (1, 2)}


def network(*replacements, **changes):
    """`replacements` are pairs of texts, and `changes` functions of the weights that they name."""
    text = NETWORK
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    model, random = onnx.parser.parse_model(text), np.random.default_rng(0)
    for name, shape in SHAPES.items():
        is_positive = name.startswith(("var", "scale"))
        weight = random.uniform(0.1, 0.5, shape) if is_positive else random.normal(0, 0.3, shape)
        weight = changes.get(name, np.asarray)(weight).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weight, name))
    return model


def copied(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / folder.name)


def edit_code(folder, old, new):
    text = (folder / "model.py").read_text()
    assert text.count(old) == 1, text
    (folder / "model.py").write_text(text.replace(old, new))


def edit_safetensors(folder, name, change):
    from safetensors.numpy import load_file, save_file

    tensors = {key: x.copy() for key, x in load_file(folder / "model.safetensors").items()}
    tensors[name] = np.ascontiguousarray(change(tensors[name]))
    save_file(tensors, folder / "model.safetensors")


def edit_keras_config(folder, layer, **settings):
    with zipfile.ZipFile(folder / "model.keras") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    config = json.loads(members["config.json"])
    [entry] = [entry for entry in config["config"]["layers"] if entry["name"] == layer]
    entry["config"] |= settings
    with zipfile.ZipFile(folder / "model.keras", "w") as archive:
        for name, content in (members | {"config.json": json.dumps(config)}).items():
            archive.writestr(name, content)


def save_keras_again(folder, change=lambda model: None):
    """Make model.keras what model.py now describes, with the weights that it had."""
    import runpy

    import keras

    old = keras.models.load_model(folder / "model.keras")
    new = runpy.run_path(str(folder / "model.py"))["build"]()
    new.set_weights(old.get_weights())
    change(new)
    new.save(folder / "model.keras")


def bumped(weight):
    weight = weight.copy()
    weight.flat[7] += 0.5
    return weight
