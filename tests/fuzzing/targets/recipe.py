"""A recipe, applied to small weights. Its `description` chooses the source and the target."""

import json
import math
import pickle
from dataclasses import asdict
from pathlib import Path
from unittest import mock

import numpy as np

import irconv
from irconv.commands.transplant.recipe_file import read_recipe, shipped, write_recipe
from tests.fuzzing.settings import Mutator, quick_registry

DIGITS = Path(irconv.__file__).parents[1] / "models" / "digits" / "deploy.prototxt"
LONG_NAME = "features_of_the_second_branch_of_the_block"
SHAPES = {
    "conv1/W": (4, 3, 3, 3),
    "conv1/b": (4,),
    **{f"conv1/bn/{word}": (4,) for word in ("gamma", "beta", "avg_mean", "avg_var")},
    "fc6/W": (8, 16),
    "fc6/b": (8,),
    f"{LONG_NAME}/W": (8, 8),
}
LISTED_SHAPES = [(4, 3, 3, 3), (), (4,), (4,), (4,), (4,), (16, 8), (8,)]
PROTOTXT = """
input: "data" input_shape { dim: 1 dim: 3 dim: 4 dim: 4 }
layer { name: "conv1" type: "Convolution" bottom: "data" top: "x"
        convolution_param { num_output: 4 kernel_size: 3 } }
layer { name: "fc6" type: "InnerProduct" bottom: "x" top: "y"
        inner_product_param { num_output: 8 } }
"""
JOBS = {
    "names": ("named.npz", None, "out.npz"),
    "names to safetensors": ("named.npz", None, "out.safetensors"),
    "names to caffe": ("named.npz", None, "out.caffemodel"),
    "names into names": ("named.npz", "named.npz", "out.npz"),
    "names into a graph": ("named.npz", "net.prototxt", "out.caffemodel"),
    "list": ("list.pkl", None, "out.npz"),
    "list into names": ("list.pkl", "named.npz", "out.npz"),
    "list into a graph": ("list.pkl", "net.prototxt", "out.caffemodel"),
    "graph": (DIGITS, None, "out.npz"),
    "graph into a graph": (DIGITS, DIGITS, "out.caffemodel"),
}
RULES = r"""
partial = true
fuse_bn = true
epsilon = 1e-5
filters = "oihw"
drop = ['features.*']
rename_pattern = { '(conv|fc)(\d)' = '\1\2', '(?P<n>bn.*)' = 'norm_\g<n>' }
edit = [
    { axes = 4, flip = true },
    { layers = ['conv1', 'arr_0'], reorder_rows = [1, 0] },
    { layers = 'fc.*', axes = 2, flattens = 4 },
]
"""
FOR_NAMES = r"""
swap_rb = true
image_layers = ['conv1']
words = { weight = "0", bias = "1" }
wrapper = { key = "model", beside = { epoch = 1 } }
"""
FOR_LISTS = """
dense = "io"
rename = { arr_0 = "conv1", arr_6 = "fc6" }
groups.2 = ["weight", "bias"]
groups.6 = ["weight", "count", "mean", "variance", "scale", "shift"]
"""
ADDITIONS = r"""
edit = [{ layers = 'features.*', transpose = [1, 0] }]
add = [
    { name = "step/0", value = 7, dtype = "int64" },
    { name = "table/0", value = [[0.5], [2.0]], shape = [2, 3], dtype = "float16" },
    { beside = '(.*)[./](W|weight|0)', name = '\1_slot/0', value = 0.0 },
]
"""
PIECES = [
    *JOBS,
    *("conv1", "conv1/bn", "bn1", "fc6", "fc", "arr_0", "arr_6", LONG_NAME, "conv1/W", "fc6/0"),
    *("weight", "bias", "scale", "shift", "mean", "variance", "inverse_deviation", "count", "skip"),
    *("oihw", "hwio", "oi", "io", "bool", "int8", "uint8", "float64", "chainer", "caffe"),
    *("/", ".", "../", "0", "00", "²", "__metadata__", "\\", r"\1", r"\9", r"\0", r"\g<0>" * 200),
    *(".*", "(.*)", "(", "|", "?", "[[a]", "(?i)", "(?!fc)", "(?a)(?u)", "{3}", "(x)?", "(" * 600),
    *("(.*)*x", r"(\w+)+\d", ".*" * 30 + "x", "(){4000000000}", "(" * 40 + ")+" * 40),
]


def seeds():
    texts = []
    for job in JOBS:
        head = f'version = 1\ndescription = "{job}"\n'
        own = FOR_NAMES if job.startswith("names") else FOR_LISTS * job.startswith("list")
        texts.append(head + RULES + own)
        if job.startswith("names") and "graph" not in job:
            texts.append(head + "partial = true\nfuse_bn = true\n" + ADDITIONS)
    return [*map(str.encode, texts), *(path.read_bytes() for path in shipped().values())]


mutate = Mutator(seeds(), PIECES)


def positive(shape):
    return np.arange(1, 1 + math.prod(shape), dtype="f").reshape(shape) / 16


@quick_registry
@mock.patch("irconv.commands.transplant.patterns.MAX_SECONDS", 0.05)
def run(data, folder):
    (path := folder / "recipe.toml").write_bytes(data)
    recipe = read_recipe(path)
    write_recipe(recipe, copy := folder / "copy.toml")
    assert json.dumps(asdict(read_recipe(copy))) == json.dumps(asdict(recipe))

    np.savez(folder / "named.npz", **{key: positive(shape) for key, shape in SHAPES.items()})
    (folder / "list.pkl").write_bytes(pickle.dumps(list(map(positive, LISTED_SHAPES))))
    (folder / "net.prototxt").write_text(PROTOTXT)
    job = JOBS.get(recipe.description, JOBS["names"])
    source, into, output = (name and folder / name for name in job)
    try:
        report = irconv.transplant(source, into, recipe=path, output=output)
    except irconv.MismatchError as error:
        assert "written" not in str(error).splitlines()[0], error
        return "valid recipes that spoil the network"
    except irconv.Error:
        return "valid recipes that do not fit the weights"
    if output.suffix == ".npz":
        with np.load(output) as written:
            assert {key for entry in report.filled for key in entry.tensors} <= set(written)
    return "valid recipes, applied"
