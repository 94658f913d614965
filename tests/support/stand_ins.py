"""Small models under the names that the manual's examples use, written into the current folder."""

import pickle
import runpy
import shutil
from pathlib import Path

import numpy as np
import onnx

from tests.frontends.caffe import wire
from tests.frontends.detectron import files as detectron
from tests.support.graphs import parse, random
from tests.support.pages import blocks

DIGITS = Path("models/digits")
DIGITS_MODULE = """
import torch.nn.functional as F
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(16, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32), nn.ReLU(),
            nn.MaxPool2d(2),
        )
        self.classifier = nn.Linear(128, 10)

    def forward(self, x):
        return F.softmax(self.classifier(self.features(x).flatten(1)), dim=1)
"""
COLOUR_MODULE = """
from torch import nn

class Net(nn.Module):
    def __init__(self, width=4, classes=2):
        super().__init__()
        self.conv, self.fc = nn.Conv2d(3, width, 8, stride=8), nn.Linear(width, classes)

    def forward(self, x):
        return self.fc(self.conv(x).relu().mean((2, 3)))

def build(width, classes):
    return Net(width, classes)
"""


def batch():
    Path("export.toml").write_text(blocks("docs/batch.md", "toml")[0])


def darknet():
    def write(name, weights, depth, head=""):
        sections = ["[net]\nwidth=32\nheight=32\nchannels=3", "[maxpool]\nsize=32\nstride=32"]
        sections += ["[convolutional]\nfilters=6\nsize=1\nactivation=linear"] * depth
        Path(name).write_text("\n".join([*sections, head]))
        layers = [random(6 + 6 * 3)] + [np.r_[np.zeros(6), np.eye(6).ravel()]] * (depth - 1)
        header = np.int32([0, 2, 0, 0, 0]).tobytes()
        Path(weights).write_bytes(header + np.concatenate(layers).astype(np.float32).tobytes())

    head = "[yolo]\nmask=0\nanchors=8,8\nclasses=1\nnum=1"
    write("yolov4-tiny.cfg", "yolov4-tiny.weights", 1, head)
    write("yolov4.cfg", "yolov4.conv.137", 104, "[convolutional]\nfilters=6\nsize=1\n" + head)


def detectron_model():
    detectron.write(Path())
    Path("e2e_faster_rcnn_R-50-FPN_1x.yaml").write_text(detectron.cfg_text())


def edits():
    layers = """
        layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
                convolution_param { num_output: 4 kernel_size: 3 } }
        layer { name: "pool5" type: "Pooling" bottom: "conv" top: "pool5"
                pooling_param { kernel_size: 2 } }
        layer { name: "prob" type: "Softmax" bottom: "pool5" top: "prob" }"""
    _caffe("deploy", [1, 3, 8, 8], layers, conv=[random(4, 3, 3, 3), random(4)])
    text = "(float[1,3,7,7] x) => (y) { features = Conv(x, stem)  y = Conv(features, head) }"
    onnx.save(parse(text, stem=(256, 3, 1, 1), head=(2, 256, 1, 1)), "whole.onnx")


def pytorch_sources():
    import torch
    from safetensors.torch import save_file

    Path("zoo").mkdir()
    for path in "net.py", "zoo/resnet.py":
        Path(path).write_text(COLOUR_MODULE)
    code = runpy.run_path("net.py")
    module = code["Net"]().eval()
    torch.save(module.state_dict(), "best.pth")
    save_file(code["build"](50, 10).state_dict(), "r50.safetensors")
    np.save("x.npy", x := random(1, 3, 32, 32))
    torch.export.save(torch.export.export(module, (torch.from_numpy(x),)), "model.pt2")
    return {"module": module}


def tensorflow_sources():
    import keras

    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
    model.save("model.keras")
    model.save("trained.h5")
    Path("model.json").write_text(model.to_json())
    model.export("saved_model", verbose=False)
    _checkpoint("model.ckpt")


def tflite():
    from tests.frontends.tflite.nets import Net

    net = Net()
    net.giving(net.add("PRELU", net.input(random(1, 4)), random(4))).save(Path()).rename(
        "model.tflite"
    )


def transplant():
    Path("net.py").write_text(DIGITS_MODULE)
    for file in "deploy.prototxt", "digits.caffemodel":
        shutil.copy(DIGITS / file, file)


def weight_files():
    """Lasagne's `get_all_param_values` of the module's two layers."""
    Path("net.py").write_text(COLOUR_MODULE)
    arrays = [random(4, 3, 8, 8), random(4), random(4, 2), random(2)]
    Path("params.pkl").write_bytes(pickle.dumps(arrays))
    Path("lasagne.toml").write_text(blocks("docs/weight-files.md", "toml")[0])
    _checkpoint("model.ckpt-1234")


def _caffe(stem, shape, layers, **blobs):
    Path(f"{stem}.prototxt").write_text(f'input: "data" input_shape {{ dim: {shape} }} {layers}')
    stored = (wire.layer(name, *arrays) for name, arrays in blobs.items())
    Path(f"{stem}.caffemodel").write_bytes(b"".join(stored))


def _checkpoint(prefix):
    import tensorflow.compat.v1 as tf

    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.placeholder(tf.float32, [None, 4], name="x")
        tf.matmul(x, tf.Variable(random(4, 2), name="w"), name="logits")
        session.run(tf.global_variables_initializer())
        tf.train.Saver().save(session, f"./{prefix}")


def from_the_hub(source, with_code):
    from tests.frontends.huggingface import models

    kinds = {"MiniLM": models.embedder, "SmolLM": models.llama, "whisper": models.whisper}
    [save] = (save for word, save in kinds.items() if word in source.repository)
    return save(Path("hub", source.repository).absolute())[1]


FOR_PAGE = {
    "batch.md": batch,
    "darknet.md": darknet,
    "deployment.md": lambda: {"images": random(2, 8, 8, 1)},
    "detectron.md": detectron_model,
    "edits.md": edits,
    "pytorch-sources.md": pytorch_sources,
    "tensorflow-sources.md": tensorflow_sources,
    "tflite.md": tflite,
    "transplant.md": transplant,
    "weight-files.md": weight_files,
}
"""Each may return the names that its page's Python examples take as given."""
