"""Files as people have them, and files that are not what they should be."""

import codecs
import mmap
import struct

import h5py
import numpy as np
import pytest

import irconv
from irconv.frontends.caffe.alone import read_alone
from tests.frontends.caffe import wire
from tests.frontends.caffe.nets import (
    BIAS,
    CONV,
    CONVOLVED,
    IMAGES,
    INPUT,
    NET,
    WEIGHT,
    WEIGHTS,
    layer,
    load,
    refusal,
    run,
    write,
)
from tests.support.graphs import assert_close

SPELLINGS = {
    "crlf": NET.replace("\n", "\r\n").encode(),
    "bom": codecs.BOM_UTF8 + NET.encode(),
    "utf-16": NET.encode("utf-16"),
    "windows comment": ("# café {\n" + NET.replace("  ", "\t")).encode("cp1252"),
    "every syntax": INPUT
    + r"""layer: [{name:'c' "\157\x6e\u0076"; type: "Convolution", bottom: ["data"] top: "conv"
          convolution_param < num_output: 0x2 kernel_size: 01 bias_term: t axis: - 3 pad: [] >}]""",
    "inline blobs": NET.replace('name: "conv"', 'name: "own"').replace(
        "convolution_param",
        f"""blobs {{ shape {{ dim: [2, 3, 1, 1] }} data: {WEIGHT.ravel().tolist()} }}
        blobs {{ shape {{ dim: 2 }} data: {BIAS.tolist()} }} convolution_param""",
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_prototxt_spellings(spelling, tmp_path):
    assert_close(run(write(tmp_path, SPELLINGS[spelling])), [CONVOLVED])


def with_shape(array, numbers):
    return wire.field(7, wire.shape(array.shape)) + numbers


def packed(number, array, dtype="<f4"):
    return wire.field(number, array.astype(dtype).tobytes())


BLOB_FORMS = {
    "legacy dims": lambda a: wire.legacy_dims(a) + packed(5, a),
    "doubles": lambda a: with_shape(a, packed(8, a, "<f8")),
    "with diff": lambda a: with_shape(a, packed(5, a) + packed(6, -a)),
    "in pieces": lambda a: with_shape(a, packed(5, a.ravel()[:1]) + packed(5, a.ravel()[1:])),
    "unpacked": lambda a: (
        b"".join(b"\x2d" + struct.pack("<f", x) for x in a.flat) + wire.legacy_dims(a)
    ),
}


@pytest.mark.parametrize("count", [15, 16, 17, 48, 1000])
def test_unpacked_runs_of_any_length(count, tmp_path):
    array = np.arange(count, dtype="f")
    write(tmp_path, NET, wire.layer("fc", BLOB_FORMS["unpacked"](array) + packed(6, array)))
    [stored] = read_alone(tmp_path / "net.caffemodel").model.graph.initializers.values()
    assert stored.const_value.numpy().ravel().tolist() == array.tolist()


@pytest.mark.parametrize("form", BLOB_FORMS)
def test_blob_forms(form, tmp_path):
    weights = wire.layer("conv", *map(BLOB_FORMS[form], [WEIGHT, BIAS]))
    assert_close(run(write(tmp_path, NET, weights)), [CONVOLVED])


def old_caffemodel(version):
    blobs = [BLOB_FORMS["legacy dims"](array) for array in (WEIGHT, BIAS)]
    ends = wire.field(2, "data") + wire.field(3, "conv")
    if version == 1:
        param = wire.field(10, wire.field(1, 2), wire.field(4, 1))
        stored = (wire.field(6, blob) for blob in blobs)
        return wire.field(2, ends, wire.field(4, "conv"), wire.field(5, 4), *stored, param)
    head = wire.field(1, "conv") + wire.field(2, "conv") + wire.field(3, 2) + wire.field(8, 1)
    return wire.field(2, wire.field(1, head, *(wire.field(50, blob) for blob in blobs)), ends)


@pytest.mark.parametrize("version", [0, 1])
def test_old_caffemodels_with_and_without_a_prototxt(version, tmp_path):
    assert_close(run(write(tmp_path, NET, old_caffemodel(version))), [CONVOLVED])
    assert_close(run(tmp_path / "net.caffemodel", input_shape="data=2,3,4,4"), [CONVOLVED])
    assert "--input-shape data=" in refusal(tmp_path / "net.caffemodel")


def test_weights_are_views_of_the_mapped_file(tmp_path):
    data = load(write(tmp_path))[0].graph.initializers["conv.weight"].const_value.numpy()
    while isinstance(data, np.ndarray | memoryview):
        data = data.base if isinstance(data, np.ndarray) else data.obj
    assert isinstance(data, mmap.mmap)


def test_files_are_told_by_content_in_either_order(tmp_path):
    text, weights = tmp_path / "mon réseau.TXT", tmp_path / "poids (1).BIN"
    text.write_text(NET)
    weights.write_bytes(WEIGHTS)
    for source, other in (text, weights), (weights, text), (text, None):
        assert_close(run(source, weights=other), [CONVOLVED])


def test_several_weight_files_matter_only_to_a_net_with_weights(tmp_path):
    for name in "a", "b":
        (tmp_path / f"{name}.caffemodel").write_bytes(WEIGHTS)
    assert "a.caffemodel, b.caffemodel" in refusal(write(tmp_path, NET, None))
    assert run(write(tmp_path, INPUT + layer("relu", "ReLU", "data"), None))[0].min() == 0


def hdf5(folder, name="conv", **options):
    with h5py.File(folder / "net.caffemodel.h5", "w") as file:
        for index, array in enumerate([WEIGHT, BIAS]):
            file.create_dataset(f"data/{name}/{index}", data=array, **options)
    return folder / "net.caffemodel.h5"


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}, {"dtype": ">f8"}])
def test_hdf5_weights(options, tmp_path):
    source = write(tmp_path, NET.replace('name: "conv"', 'name: "a/b"'), None)
    weights = hdf5(tmp_path, "a/b", **options)
    assert_close(run(source), [CONVOLVED])
    assert_close(run(weights), [CONVOLVED])


@pytest.mark.parametrize("way", ["link", "storage"])
def test_hdf5_reaches_no_other_file(way, tmp_path):
    weights = hdf5(tmp_path)
    with h5py.File(weights, "a") as file:
        del file["data/conv/1"]
        if way == "link":
            file["data/conv/1"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "/x")
        else:
            file.create_dataset("data/conv/1", (2,), "f4", external=[(tmp_path / "raw", 0, 8)])
    message = refusal(write(tmp_path, NET, None), weights=weights)
    assert "out of the file" in message or "another file" in message


def test_a_cut_off_hdf5_file(tmp_path):
    weights = hdf5(tmp_path)
    weights.write_bytes(weights.read_bytes()[:1500])
    assert "cut-off" in refusal(write(tmp_path, NET, None))


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        (None, "There is no caffemodel beside"),
        (b"", "is empty"),
        (WEIGHTS[:-5], "cut off inside conv"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"PK\x03\x04" + bytes(40), "no caffemodel"),
        (wire.field(1, 5000) + wire.field(2, "snapshot"), "net.caffemodel"),
        (wire.layer("stem", WEIGHT, BIAS), "another network"),
        (wire.layer("conv", WEIGHT.reshape(3, 2, 1, 1), BIAS), "[2, 3, 1, 1]"),
        (wire.layer("conv", wire.field(5, b"abc")), "inside a number"),
        (wire.layer("conv", WEIGHT), "needs blob 1"),
        (wire.layer("conv", WEIGHT, BIAS, BIAS), "holds 3"),
        (wire.layer("conv", with_shape(WEIGHT, packed(5, BIAS)), BIAS), "damaged"),
    ],
)
def test_bad_weights_name_the_cause(weights, words, tmp_path):
    assert words in refusal(write(tmp_path, NET, weights))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (NET[:-3], "line 2: the text ends before this `layer` is closed"),
        (NET.replace('"Convolution"', "\u201cConvolution\u201d"), "line 3"),
        (NET.replace('"conv"\n', '"conv\n'), "does not close"),
        (NET.replace("num_output: 2", "num_output: two"), "line 4 gives `num_output` as 'two'"),
        (NET.replace("num_output: 2", "num_output: 2 num_output: 3"), "a second time"),
        (NET.replace("num_output: 2", "num_output: 2 group: 2"), "2 groups"),
        (NET.replace("kernel_size: 1", "kernel_size: 1 pad: 99999999"), "more than a blob"),
        (NET.replace('bottom: "data"', 'bottom: "date"'), "reads date"),
        (NET + CONV.replace('top: "conv"', 'top: "again"'), "same name"),
        (NET + "layers { }", "mixes"),
        ('net: "train_val.prototxt"\nbase_lr: 0.01', "solver"),
    ],
)
def test_bad_prototxts_name_the_cause(text, words, tmp_path):
    assert words in refusal(write(tmp_path, text))


def test_fields_known_to_leave_the_result_alone_are_ignored(tmp_path):
    text = NET.replace(
        "kernel_size: 1", "kernel_size: 1 cudnn_math_override: 1 hole: 1 relu: false"
    )
    extras = "forward_type: FLOAT param { frozen: true } eltwise_param { engine: MKL }"
    source = write(
        tmp_path, "engine: 'MKL'\n" + text + layer("sum", "Eltwise", "conv conv", extras)
    )
    assert_close(run(source), [2 * CONVOLVED])
    assert not load(source)[1]


def test_unknown_fields_are_refused_in_one_list(tmp_path):
    faults = {
        "`relu_param.ceiling`": ("ReLU", "relu_param { ceiling: 6 }"),
        "`negative_slope`": ("ReLU", "negative_slope: 0.1"),
        "`fused_param`": ("BNLL", "fused_param { a: 1 }"),
        "`vendor.note`": ("TanH", "[vendor.note]: 1"),
        "`reshape_param.shape.order`": ("Reshape", "reshape_param { shape { dim: -1 order: F } }"),
        "'MEDIAN'": ("Pooling", "pooling_param { kernel_size: 2 pool: MEDIAN }"),
        "`avg_include_pad`": ("Pooling", "pooling_param { kernel_size: 2 avg_include_pad: false }"),
    }
    layers = [layer(f"l{n}", kind, "conv", more) for n, (kind, more) in enumerate(faults.values())]
    source = write(tmp_path, NET + "".join(layers))
    lines = refusal(source, irconv.UnsupportedError).splitlines()[1:-1]
    for number, (words, line) in enumerate(zip(faults, lines, strict=True)):
        assert line.startswith(f"l{number}: ") and words in line
    assert_close(run(source, outputs="conv"), [CONVOLVED])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (NET + layer("relu", "ReLU", "conv").replace("layer", "Layer"), "net.prototxt: .*`Layer`"),
        (
            layer("in", "Input", "", "input_param { shape { dim: [2,3,4,4] } nhwc: 1 }", "data")
            + CONV,
            "in: .*`input_param.nhwc`",
        ),
    ],
)
def test_unknown_fields_of_the_net_and_its_inputs_are_refused(text, words, tmp_path):
    with pytest.raises(irconv.UnsupportedError, match=words):
        load(write(tmp_path, text))


def test_a_forks_field_that_changes_the_result_is_refused(tmp_path):
    source = write(tmp_path, NET.replace("kernel_size: 1", "kernel_size: 1 hole: 2"))
    assert "`hole`" in refusal(source, irconv.UnsupportedError)


def test_a_forks_other_name_for_a_message_is_refused(tmp_path):
    text = INPUT + layer("mix", "ShuffleChannel", "data", "shuffle_param { group: 3 }")
    assert "`shuffle_param`" in refusal(write(tmp_path, text), irconv.UnsupportedError)


def bare(folder, kind, more):
    path = folder / "net.caffemodel"
    path.write_bytes(wire.layer("only", kind=kind, bottoms=["data"], tops=["out"], more=more))
    return path


@pytest.mark.parametrize("number", [143, 164, 8266711])
def test_a_forks_message_is_found_under_any_number(number, tmp_path):
    source = bare(tmp_path, "ShuffleChannel", wire.field(number, wire.field(1, 2)))
    [shuffled] = run(source, np.arange(4, dtype="f")[None], input_shape="data=1,4")
    assert shuffled.tolist() == [[0, 2, 1, 3]]


def test_a_number_that_forks_disagree_about_is_not_guessed(tmp_path):
    # In one fork, field 13 set to 1 rounds down; in another, up.
    source = bare(tmp_path, "Pooling", wire.field(121, wire.field(2, 2), wire.field(13, 1)))
    assert "number 13" in refusal(source, irconv.UnsupportedError, input_shape="data=1,1,5,5")


@pytest.mark.parametrize(
    ("kind", "more", "words"),
    [
        ("ReLU", wire.field(123, b"") + wire.field(170, wire.field(1, 1)), "number 170"),
        ("BNLL", wire.field(170, wire.field(1, 1)), "number 170"),
        ("TanH", wire.field(170, 1), "number 170"),
        ("Pooling", wire.field(121, wire.field(1, 3), wire.field(2, 2)), "`pool`"),
        ("BatchNorm", wire.field(10, 0) + wire.field(139, wire.field(1, 0)), "use_global_stats"),
    ],
)
def test_what_a_caffemodel_alone_leaves_open_is_refused(kind, more, words, tmp_path):
    source = bare(tmp_path, kind, more)
    assert words in refusal(source, irconv.UnsupportedError, input_shape="data=1,1,4,4")


@pytest.mark.parametrize("blob", [wire.field(7, wire.shape([0])), wire.field(1, 2**64 - 1)])
def test_weights_alone_with_an_empty_or_negative_size(blob, tmp_path):
    write(tmp_path, NET, wire.layer("conv", blob))
    with pytest.raises(irconv.InputError, match="conv/0 has 0 numbers"):
        read_alone(tmp_path / "net.caffemodel")


def test_numbers_are_read_as_float32(tmp_path):
    """To Caffe this `alpha` is 0, which onnxruntime's LRN would refuse."""
    text = INPUT + layer("lrn", "LRN", "data", "lrn_param { alpha: 1e-50 k: 16 }")
    assert_close(run(write(tmp_path, text)), [IMAGES / 8])
