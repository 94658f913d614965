"""A model file makes irconv read nothing outside its folder."""

import io
import json
import shutil

import h5py
import numpy as np
import onnx
import pytest

import irconv
from irconv.runtime.sessions import open_session
from tests.frontends.weights.arrays import ramp
from tests.frontends.weights.test_containers import RECORDED, arrays_of
from tests.safety.support import refusal, written, zipped
from tests.support.graphs import parse

SECRET = ramp(2, 2)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model").mkdir()
    return tmp_path / "model"


@pytest.fixture(params=["relative", "absolute", "linked file", "linked folder", "through a folder"])
def outside(request, folder):
    """A name that leads from the model's folder to the file `secret` above it."""
    secret = folder.with_name("secret")
    (folder / "link").symlink_to(secret)
    (folder / "up").symlink_to("..")
    (folder / "inner").mkdir()
    return {
        "relative": "../secret",
        "absolute": str(secret),
        "linked file": "link",
        "linked folder": "up/secret",
        "through a folder": "inner/../../secret",
    }[request.param]


def joblib_naming(folder, name):
    wrapper = f"cjoblib.numpy_pickle\nNDArrayWrapper\n(tR(dVfilename\nV{name}\nsb."
    return written(folder, wrapper.encode())


def test_a_companion_of_joblib(folder, outside):
    with folder.with_name("secret").open("wb") as file:
        np.save(file, SECRET)
    assert "outside its folder" in refusal(joblib_naming(folder, outside))


@pytest.mark.parametrize("name", ["a" * 300, "a/" * 5000, "a\0b", "loop", "."], ids=len)
def test_a_name_that_no_file_has(folder, name):
    (folder / "loop").symlink_to("loop")
    assert "not beside it" in refusal(joblib_naming(folder, name))


def test_a_download_cache_links_every_file_into_one_folder(folder, tmp_path):
    (tmp_path / "blobs").mkdir()
    for index, path in enumerate(RECORDED.glob("joblib-0.9.4-plain.jl*")):
        (folder / path.name).symlink_to(shutil.copy(path, tmp_path / "blobs" / str(index)))
    assert len(arrays_of(irconv.load(folder / "joblib-0.9.4-plain.jl"))) == 6


def test_a_shard_of_a_checkpoint(tmp_path):
    folder = shutil.copytree(RECORDED / "checkpoints" / "v2", tmp_path / "model")
    shard = folder / "model.ckpt.data-00001-of-00002"
    shard.symlink_to(shard.rename(tmp_path / "secret"))
    assert "outside its folder" in refusal(folder)


ONNX_PLACES = ["initializer", "constant", "subgraph", "function", "default", "function's subgraph"]


def onnx_naming(folder, location, place):
    """A model that adds a tensor of external data, which it keeps in that place, to its input."""
    constant = "w = Constant<value = float[2,2] {0, 0, 0, 0}>()"
    branch = "g () => (float[2,2] r) <float[2,2] k = {0, 0, 0, 0}> { r = Identity(k) }"
    choice = f"c = Constant<value = bool {{1}}>()  w = If<then_branch = {branch}, else_branch = "
    choice += "h () => (float[2,2] s) { s = Neg(x) }>(c)"
    body, attributes = {
        "function": (constant, ""),
        "default": ("w = Constant<value: tensor = @t>()", "<t: tensor = float[2,2] {0, 0, 0, 0}>"),
        "function's subgraph": (choice, ""),
    }.get(place, (None, ""))
    main = {"initializer": "", "constant": constant, "subgraph": choice}.get(place, "w = my.F(x)")
    weights = {"w": SECRET * 0} if place == "initializer" else {}
    model = parse(f"(float[2,2] x) => (float[2,2] y) {{ {main}  y = Add(x, w) }}", **weights)
    if body:
        header = '<domain: "my", opset_import: ["": 21]>'
        text = f"{header} F {attributes} (x) => (w) {{ {body} }}"
        model.functions.append(onnx.parser.parse_function(text))
        model.opset_import.add(domain="my", version=1)
    [tensor] = (t for t in tensors_in(model) if t.dims)
    keep_apart(tensor, location)
    (folder / "a.onnx").write_bytes(model.SerializeToString())
    return folder / "a.onnx"


def tensors_in(message):
    if isinstance(message, onnx.TensorProto):
        yield message
    for field, value in message.ListFields():
        if field.message_type:
            for part in value if field.is_repeated else [value]:
                yield from tensors_in(part)


def keep_apart(tensor, location):
    tensor.ClearField("float_data")
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    tensor.external_data.add(key="location", value=location)


@pytest.mark.parametrize("place", ONNX_PLACES)
def test_external_data(folder, outside, place):
    SECRET.tofile(folder.with_name("secret"))
    assert "outside its folder" in refusal(onnx_naming(folder, outside, place))


@pytest.mark.parametrize("place", ONNX_PLACES)
def test_external_data_is_not_sought_in_the_current_folder(folder, place, monkeypatch):
    monkeypatch.chdir(folder.parent)
    SECRET.tofile("data")
    path = onnx_naming(folder, "data", place)
    assert "not beside it" in refusal(path)
    (SECRET + 1).tofile(folder / "data")
    np.testing.assert_array_equal(open_session(irconv.load(path))([SECRET * 0])[0], SECRET + 1)


def test_a_sparse_tensor_has_no_external_data(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    SECRET.tofile("secret")
    model = parse("(float[4] x) => (float[4] y) { y = Add(x, w) }")
    parts = onnx.numpy_helper.from_array(ramp(4), "w"), onnx.numpy_helper.from_array(np.arange(4))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [4]))
    keep_apart(model.graph.sparse_initializer[0].values, "secret")
    (folder / "a.onnx").write_bytes(model.SerializeToString())
    assert "another file" in refusal(folder / "a.onnx")


def dense_config():
    dense = {"name": "fc", "units": 2, "use_bias": False, "activation": "linear"}
    layers = [
        {"class_name": "InputLayer", "config": {"name": "x", "batch_shape": [None, 2]}},
        {"class_name": "Dense", "config": dense},
    ]
    config = {"name": "net", "layers": [layer | {"module": "keras.layers"} for layer in layers]}
    return json.dumps({"module": "keras", "class_name": "Sequential", "config": config})


def hdf5_model(folder, kind, put):
    """The source of a model of one weight, which `put(file, name)` stores."""
    names = {"chainer": "fc/W", "caffe": "data/fc/0", "h5": "model_weights/fc/kernel"}
    with h5py.File(data := io.BytesIO(), "w") as file:
        put(file, names.get(kind, "layers/dense/vars/0"))
        if kind == "h5":
            file.attrs.update(model_config=dense_config(), keras_version="3.0.0")
            file["model_weights"].attrs["layer_names"] = ["fc"]
            if isinstance(file.get("model_weights/fc", getlink=True), h5py.HardLink):
                file["model_weights/fc"].attrs["weight_names"] = ["kernel"]
    if kind == "keras":
        members = {"config.json": dense_config(), "metadata.json": '{"keras_version": "3.0.0"}'}
        return {"path": zipped(folder / "a.keras", members | {"model.weights.h5": data.getvalue()})}
    (folder / "a.h5").write_bytes(data.getvalue())
    if kind != "caffe":
        return {"path": folder / "a.h5", "from_": "chainer" if kind == "chainer" else None}
    (folder / "a.prototxt").write_text(
        'input: "x" input_shape { dim: 1 dim: 2 } layer { name: "fc" type: "InnerProduct" '
        'bottom: "x" top: "y" inner_product_param { num_output: 2 bias_term: false } }'
    )
    return {"path": folder / "a.prototxt", "weights": folder / "a.h5"}


HDF5_KINDS = ["chainer", "caffe", "h5", "keras"]


@pytest.mark.parametrize("kind", HDF5_KINDS)
@pytest.mark.parametrize("way", ["link", "linked group", "soft link", "external data", "virtual"])
def test_hdf5(folder, kind, way):
    with h5py.File(secret := str(folder.with_name("secret.h5")), "w") as file:
        file["W"] = file["0"] = file["kernel"] = SECRET

    def put(file, name):
        if way == "external data":
            file.create_dataset(name, (2, 2), "f4", external=[(secret, 0, 16)])
        elif way == "virtual":
            layout = h5py.VirtualLayout((2, 2), "f4")
            layout[:] = h5py.VirtualSource(secret, "W", (2, 2))
            file.create_virtual_dataset(name, layout)
        elif way == "soft link":
            file["door"], file[name] = h5py.ExternalLink(secret, "W"), h5py.SoftLink("/door")
        elif way == "linked group":
            file[name.rpartition("/")[0]] = h5py.ExternalLink(secret, "/")
        else:
            file[name] = h5py.ExternalLink(secret, "W")

    words = "is a link" if "link" in way else "another file"
    assert words in refusal(**hdf5_model(folder, kind, put))


@pytest.mark.parametrize("kind", HDF5_KINDS)
def test_the_same_hdf5_files_are_read_if_they_hold_their_weight(folder, kind):
    source = hdf5_model(folder, kind, lambda file, name: file.create_dataset(name, data=SECRET))
    [weight] = irconv.load(source.pop("path"), **source).graph.initializers.values()
    assert sorted(weight.const_value.numpy().flat) == sorted(SECRET.flat)
