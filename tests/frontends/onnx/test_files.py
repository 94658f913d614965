import mmap
import os

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import irconv
from irconv.runtime.sessions import open_session
from tests.support.graphs import after, assert_close, feeds, op_types, parse, reference


def dense():
    return parse("(float[N,64] x) => (float[N,64] y) { h = MatMul(x, w)  y = Relu(h) }", w=(64, 64))


def save_apart(path, location="weights.bin"):
    onnx.save(dense(), path, save_as_external_data=True, location=location)


@pytest.mark.parametrize("save", [lambda path: onnx.save(dense(), path), save_apart])
def test_weights_stay_mapped_from_disk(tmp_path, save):
    save(path := tmp_path / "Modèle 1.ONNX")
    model = irconv.load(path)
    owner = model.graph.initializers["w"].const_value.numpy()
    while isinstance(owner, np.ndarray):
        owner = owner.base
    assert isinstance(owner.obj, mmap.mmap)
    assert_close(open_session(model)(feeds(dense())), reference(dense(), feeds(dense())))


def test_a_model_is_told_by_its_content(tmp_path):
    onnx.save(dense(), tmp_path / "model.bin", format="protobuf")
    assert op_types(irconv.load(tmp_path / "model.bin")) == ["MatMul", "Relu"]


def test_every_cut_off_file_is_refused(tmp_path):
    whole = dense().SerializeToString()
    for length in [*range(1, 120, 7), 5000, *range(len(whole) - 60, len(whole))]:
        (tmp_path / "a.onnx").write_bytes(whole[:length])
        with pytest.raises(irconv.InputError, match="download complete"):
            irconv.load(tmp_path / "a.onnx")


def test_missing_or_short_external_data(tmp_path):
    save_apart(tmp_path / "a.onnx")
    (tmp_path / "weights.bin").write_bytes(b"\1" * 100)
    with pytest.raises(irconv.InputError, match=r"weights\.bin has 100 bytes for w"):
        irconv.load(tmp_path / "a.onnx")
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(irconv.InputError, match=r"weights\.bin, which is not beside it"):
        irconv.load(tmp_path / "a.onnx")


@pytest.mark.parametrize("location", ["../secret.bin", "{root}/secret.bin", "link.bin"])
def test_external_data_cannot_lie_outside_the_folder(tmp_path, location):
    (folder := tmp_path / "model").mkdir()
    save_apart(folder / "a.onnx")
    (folder / "weights.bin").rename(tmp_path / "secret.bin")
    (folder / "link.bin").symlink_to(tmp_path / "secret.bin")
    proto = onnx.load(folder / "a.onnx", load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location.format(root=tmp_path)
    (folder / "a.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(irconv.InputError, match="outside its folder"):
        irconv.load(folder / "a.onnx")


def test_external_data_is_never_overwritten(tmp_path):
    save_apart(tmp_path / "a.onnx", "b.onnx")
    with pytest.raises(irconv.InputError, match="would destroy"):
        irconv.convert(tmp_path / "a.onnx", output=tmp_path / "b.onnx", force=True)


def test_a_live_model_is_left_as_it_was(tmp_path):
    live = ir.from_proto(parse("(float[2,3,4] x) => (float[2,3,4] y) { y = Softmax(x) }", opset=11))
    before = ir.to_proto(live)
    irconv.convert(live, output=tmp_path / "a.onnx", input_shape={"x": ["n", 3, 4]})
    assert ir.to_proto(live) == before


def test_a_live_protos_weights_keep_their_names():
    live = parse("(float[1] x) => (y, z) { y = Mul(x, w)  z = Neg(k) }", w=(1,), k=np.int64([1]))
    before = live.SerializeToString()
    irconv.load(live)
    assert live.SerializeToString() == before


def test_local_functions_are_inlined():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 13, "mine": 1]>
        net (float[2,3] x) => (float[2] y) { y = mine.Leak<slope=0.3>(x) }
        <domain: "mine", opset_import: ["": 13]>
        Leak <slope> (a) => (c) {
            b = LeakyRelu<alpha: float = @slope>(a)
            c = ReduceMax<axes=[1], keepdims=0>(b)
        }""")
    assert op_types(after(model)) == ["LeakyRelu", "ReduceMax"]


def test_foreign_operators_come_in_one_list_and_can_be_cut_off(tmp_path):
    model = parse("(float[2] x) => (float[2] y) { a = Relu(x)  b = my.First(a)  y = my.Second(b) }")
    model.opset_import.add(domain="my", version=1)
    with pytest.raises(irconv.UnsupportedError, match=r"(?s)my\.First.*my\.Second.*--outputs"):
        irconv.load(model)
    report = irconv.convert(model, output=tmp_path / "a.onnx", outputs="a")
    assert [port.name for port in report.outputs] == ["a"]
    assert all(check.made for check in report.checks)


def test_a_cut_at_both_ends(tmp_path):
    model = parse(
        "(float[N,4] x) => (float[N,4] y) { a = Relu(x)  b = MatMul(a, w)  y = Tanh(b) }", w=(4, 4)
    )
    report = irconv.convert(model, output=tmp_path / "a.onnx", inputs=["a"], outputs=["b"])
    assert [(port.name, port.shape) for port in report.inputs] == [("a", ["N", 4])]
    assert [node.op_type for node in onnx.load(tmp_path / "a.onnx").graph.node] == ["MatMul"]
    assert all(check.made for check in report.checks)


def test_input_shape_frees_an_axis(tmp_path):
    model = parse("(float[1,2,4,4] x) => (float[1,2,2,2] y) { y = Conv(x, w) }", w=(2, 2, 3, 3))
    report = irconv.convert(model, output=tmp_path / "a.onnx", input_shape="x=n,2,h,w")
    assert report.outputs[0].shape == ["n", 2, None, None]


def cached(cache, name, *, is_shared):
    """The model as huggingface_hub keeps it. A shared file is linked twice."""
    repository = cache / "models--org--net"
    (path := repository / "snapshots/0123abc" / name).parent.mkdir(parents=True)
    save_apart(path)
    for file, digest in (path, "aa11"), (path.with_name("weights.bin"), "bb22"):
        places = [repository / "blobs" / digest]
        places += [cache / "blobs" / digest[:2] / digest] * is_shared
        for place in places:
            place.parent.mkdir(parents=True, exist_ok=True)
            file.rename(place)
            file.symlink_to(os.path.relpath(place, file.parent))
            file = place
    return path


@pytest.mark.parametrize("name", ["model.onnx", "onnx/model.onnx"])
@pytest.mark.parametrize("is_shared", [False, True])
def test_external_data_in_a_download_cache(tmp_path, name, is_shared):
    path = cached(tmp_path / "hub", name, is_shared=is_shared)
    report = irconv.convert(path, output=tmp_path / "a.onnx")
    assert all(check.made for check in report.checks)
    given = feeds(dense())
    assert_close(open_session(tmp_path / "a.onnx")(given), reference(dense(), given))
    irconv.verify(path, tmp_path / "a.onnx")


@pytest.mark.parametrize("place", ["token", "hub/token", "hub/models--org--other/blobs/cc33"])
def test_a_link_in_a_cache_leads_only_to_its_blobs(tmp_path, place):
    data = cached(tmp_path / "hub", "model.onnx", is_shared=True).with_name("weights.bin")
    (secret := tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
    secret.write_bytes(data.read_bytes())
    data.unlink()
    data.symlink_to(secret)
    with pytest.raises(irconv.InputError, match="outside its folder"):
        irconv.load(data.with_name("model.onnx"))
