"""A damaged file ends in a model or in an `irconv.Error`, and a boundless one ends quickly."""

import contextlib
import json
import random
import sys
import zipfile

import h5py
import keras
import numpy as np
import pytest
from keras import layers as L
from keras import ops

import irconv
from tests.frontends.keras.mutations import members, mutate, write_archive
from tests.frontends.keras.support import assert_reads, saved, seeded
from tests.support.caps import capped_refusal


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    image = keras.Input((6, 8, 2))
    x = L.Conv2D(4, 3, 2, "same", activation="relu")(L.ZeroPadding2D()(L.Rescaling(2, 1)(image)))
    x = L.UpSampling2D()(L.MaxPooling2D()(L.BatchNormalization()(x)))
    x = keras.Sequential([L.Reshape((-1, 4)), L.Bidirectional(L.GRU(2, return_sequences=True))])(x)
    x = L.Add()([x, L.MultiHeadAttention(1, 2)(x, x)])
    y = (
        ops.mean(
            ops.transpose(ops.pad(x, [(0, 0), (1, 1), (0, 2)], "symmetric")[:, 1:], [0, 2, 1]), 1
        )
        * 2
    )
    return members(saved(keras.Model(image, y), tmp_path_factory.mktemp("keras") / "m.keras"))


def dense():
    return seeded(keras.Sequential([keras.Input((3,)), L.Dense(2, name="fc")]))


@pytest.fixture
def small(tmp_path):
    return saved(dense(), tmp_path / "m.keras")


@pytest.mark.filterwarnings("ignore::irconv.ConversionWarning")
@pytest.mark.parametrize("first", range(0, 200, 50))
def test_mutated_configs(varied, first, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "keras", None)  # which would get what irconv does not know
    refusals = 0
    for seed in range(first, first + 50):
        config = json.loads(varied["config.json"])
        print(seed, mutate(config, random.Random(seed)))
        try:
            irconv.load(write_archive(tmp_path / "m.keras", varied, config))
        except irconv.Error:
            refusals += 1
    assert 0 < refusals < 50


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"units": "2"}, "units='2'"),
        ({"units": 2**31 - 1}, r"kernel of fc has the shape \(3, 2\)"),
        ({"use_bias": [True]}, r"use_bias=\[True\]"),
        ({"dtype": 32}, "dtype policy 32"),
    ],
)
def test_the_error_names_the_option(small, option, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "keras", None)
    config = json.loads((contents := members(small))["config.json"])
    config["config"]["layers"][1]["config"] |= option
    with pytest.raises(irconv.Error, match=message):
        irconv.load(write_archive(small, contents, config))


def sequential(*layers, **entry):
    return {"class_name": "Sequential", "config": {"name": "s", "layers": list(layers)}, **entry}


def layer(kind, module="keras.layers", **config):
    return {"module": module, "class_name": kind, "config": {"name": kind, **config}}


def nested(depth):
    return sequential(nested(depth - 1)) if depth else layer("ReLU")


def doubled(depth):
    """Each model calls the one within it twice."""
    if not depth:
        return layer("ReLU") | {"shared_object_id": 1}
    again = sequential(shared_object_id=depth)
    return sequential(doubled(depth - 1), again, shared_object_id=depth + 1)


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (nested(36), "limit on nesting"),
        (nested(100), "limit on nesting"),
        (doubled(30), "limit on nodes"),
        (layer("LayerNormalization", center=False, scale=False), "2,000,000,000 elements"),
        (layer("Unstack", "keras.src.ops.core", axis=1), "2,000,000,000 results"),
        (layer("OneHot", "keras.src.ops.nn", num_classes=2 * 10**9), "2,000,000,000 classes"),
    ],
)
def test_a_config_that_asks_for_too_much(small, part, message, tmp_path):
    config = sequential(layer("InputLayer", batch_shape=[None, 2 * 10**9]), part)
    write_archive(small, members(small), config)
    assert message in capped_refusal("convert", small, "-o", tmp_path / "m.onnx")


def test_a_member_that_inflates_too_far(small):
    contents = members(small)
    with zipfile.ZipFile(small, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in contents.items():
            with archive.open(name, "w") as member:
                member.write(data)
                member.writelines([bytes(1 << 20)] * 257 * name.endswith(".h5"))
    with pytest.raises(irconv.InputError, match="limit on unpacked size"):
        irconv.load(small)


@contextlib.contextmanager
def replacing_kernel(model, path):
    """Yields the kernel's group, from which it is gone."""
    model.save_weights(path)
    with h5py.File(path, "r+") as file:
        del file["layers/dense/vars/0"]
        yield file["layers/dense/vars"]


def test_a_weight_that_the_file_only_declares(small, tmp_path):
    with replacing_kernel(dense(), weights := tmp_path / "w.weights.h5") as group:
        group.create_dataset("0", (10**6, 10**6), "f4", chunks=(8, 8))
    with pytest.raises(irconv.InputError, match="limit on unpacked size"):
        irconv.load(small, weights=weights)


def test_a_weight_in_a_float_type_of_its_own(small, tmp_path):
    kind = h5py.h5t.IEEE_F32LE.copy()
    kind.set_ebias(120)
    with replacing_kernel(model := dense(), weights := tmp_path / "w.weights.h5") as group:
        stored = h5py.h5d.create(group.id, b"0", kind, h5py.h5s.create_simple((3, 2)))
        h5py.Dataset(stored)[...] = np.asarray(model.weights[0])
    assert_reads(model, small, weights=weights)


def test_a_weight_that_is_a_link_to_another_file(small, tmp_path):
    dense().save_weights(other := tmp_path / "other.weights.h5")
    with replacing_kernel(dense(), weights := tmp_path / "w.weights.h5") as group:
        group["0"] = h5py.ExternalLink(other, "layers/dense/vars/0")
    with pytest.raises(irconv.InputError, match="is a link"):
        irconv.load(small, weights=weights)
