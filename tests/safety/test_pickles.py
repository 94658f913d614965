"""A pickle runs no code, wherever irconv meets one, and no trick of the format gets past it."""

import contextlib
import gzip
import pickle
import shutil
import zipfile

import numpy as np
import onnx
import pytest

import irconv
from irconv.graph import weights_alone
from tests.frontends.detectron import files as detectron
from tests.frontends.weights.arrays import ramp
from tests.frontends.weights.test_containers import RECORDED, arrays_of, pickled
from tests.safety.support import checkpoint, refusal, tensor, written, zipped
from tests.support.caps import capped_command
from tests.support.graphs import parse


class Touch:
    """Unpickling it in the ordinary way creates a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.fixture
def trap(tmp_path):
    touch = Touch(tmp_path / "ran")
    yield touch
    assert not touch.path.exists()
    pickle.loads(pickle.dumps(touch)).close()
    assert touch.path.exists()


@pytest.mark.parametrize("protocol", [0, 2, 5])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_in_a_file_of_weights_even_with_trust(protocol, pack, trap, tmp_path):
    path = written(tmp_path, pack(pickle.dumps([ramp(2), trap], protocol)))
    assert "io.open'" in refusal(path, trust=True)


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
@pytest.mark.parametrize("flag", [None, "sample", "expect", "mean", "calibrate"])
def test_in_an_array_of_objects(save, flag, trap, tmp_path):
    with (path := tmp_path / "saved").open("wb") as file:
        save(file, np.array([trap]))
    np.save(tmp_path / "x.npy", ramp(1, 3, 2, 2))
    model = parse("(float[1,3,2,2] x) => (y) { y = Conv(x, w) }", w=(2, 3, 1, 1))
    options = {"sample": tmp_path / "x.npy", flag: path} if flag else {}
    options |= {"precision": "int8"} if flag == "calibrate" else {}
    with pytest.raises(irconv.InputError, match=r"io\.open'"):
        irconv.convert(model if flag else path, output=tmp_path / "out.onnx", **options)


def test_in_a_companion_of_joblib(trap, tmp_path):
    for path in RECORDED.glob("joblib-0.9.4-plain.jl*"):
        shutil.copy(path, tmp_path)
    np.save(tmp_path / "joblib-0.9.4-plain.jl_02.npy", np.array([trap]))
    assert "io.open'" in refusal(tmp_path / "joblib-0.9.4-plain.jl")


def test_in_a_detector_or_beside_its_cfg(trap, tmp_path):
    (tmp_path / "cfg.yaml").write_text(detectron.cfg_text())
    path = pickled(tmp_path, {"blobs": {"conv1_w": ramp(2)}, "cfg": trap})
    assert "io.open'" in refusal(path, from_="detectron")
    assert "no pickle of Detectron's" in refusal(tmp_path / "cfg.yaml")


@pytest.mark.parametrize("is_zip", [True, False])
def test_in_a_checkpoint(is_zip, trap, tmp_path):
    import torch

    path, options = tmp_path / "saved.pth", {"_use_new_zipfile_serialization": is_zip}
    torch.save({"w": torch.ones(2), "extra": trap}, path, **options)
    assert list(arrays_of(irconv.load(path))) == ["w"]
    torch.save(trap, path, **options)
    assert "--trust" in refusal(path)


@pytest.mark.parametrize("member", ["data.pkl", "constants.pkl", "traced_inputs.pkl"])
@pytest.mark.filterwarnings("ignore")
def test_in_torchscript(member, trap, tmp_path):
    import torch

    torch.jit.trace(torch.nn.Linear(2, 2), torch.ones(1, 2)).save(tmp_path / "a.pt")
    with zipfile.ZipFile(tmp_path / "a.pt") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    path = zipped(tmp_path / "b.pt", members | {f"a/{member}": pickle.dumps(trap, 2)})
    with pytest.raises(irconv.InputError):
        irconv.load(path)


def test_in_a_folder_that_a_batch_searches(trap, tmp_path):
    (zoo := tmp_path / "zoo").mkdir()
    pickled(zoo, {"blobs": trap})
    onnx.save(parse("(float[2] x) => (y) { y = Neg(x) }"), zoo / "a.onnx")
    with contextlib.suppress(irconv.Error):
        irconv.batch(zoo, to="onnx", output=tmp_path / "out", verify=False)
    assert (tmp_path / "out" / "a.onnx").exists()


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"\x80\x02(ibuiltins\nprint\n.", "'builtins.print'"),
        (b"\x80\x02]\x82\x01.", "EXT1"),
        (b"\x80\x02]K\x01Q.", "BINPERSID"),
        (b"\x80\x02cnumpy\nndarray\nK\x09\x85R.", "should only be named"),
        (b"\x80\x02cnumpy\ndtype\n}b.", "gives a state"),
        (b"\x80\x04]\x8e" + (2**60).to_bytes(8, "little"), "cut off"),
        (b"\x80\x02]r\xff\xff\xff\xff.", "no arrays"),
        (b"\x80\x02})" + b"\x85" * 5000 + b"Ns.", "no arrays"),
        (pickle.dumps([2**20000]), "thousands of digits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pickle_that_no_library_writes(data, words, tmp_path):
    assert words in refusal(written(tmp_path, data))


@pytest.mark.parametrize(
    ("shape", "strides", "offset", "storage"),
    [([5], [1], 0, 16), ([4], [1], 1, 16), ([1000], [1], 0, 0), ([2**15 + 1], [2**47], 0, 16)],
)
def test_a_tensor_stays_within_its_storage(shape, strides, offset, storage, tmp_path):
    path = checkpoint(tmp_path, b"}Vw\n" + tensor(shape, strides, offset) + b"s.", bytes(storage))
    assert "outside its storage" in refusal(path)


def test_keys_that_read_alike_lose_no_array(tmp_path):
    saved = {1: ramp(1), "1": ramp(2), None: ramp(3), frozenset(): ramp(4), ("a", 2): ramp(5)}
    got = arrays_of(irconv.load(pickled(tmp_path, saved)))
    assert [len(array) for array in got.values()] == [1, 2, 3, 4, 5] and "a/2" in got


def test_odd_arrays_beside_the_weights_are_no_facts(tmp_path):
    saved = {"params": [ramp(2)], "long": np.longdouble(1), "hollow": np.empty((2**40, 0)), "n": 3}
    with pytest.warns(irconv.ConversionWarning):
        assert weights_alone.facts(irconv.load(pickled(tmp_path, saved))) == {"n": 3}


def colliding_keys():
    keys = (b"L%dL\nN" % (index * (2**61 - 1)) for index in range(200_000))
    return b"(" + b"".join(keys) + b"d"


def colliding_memo():
    return b"N" + b"".join(b"p%d\n" % (index * (2**61 - 1)) for index in range(200_000))


def doubling_scalar():
    """A list that holds another twice, 40 deep, which numpy must not be asked to measure."""
    dtype = b"cnumpy\ndtype\nVO8\n\x85RK\x03V|\n\x86b"
    nest = b"(N" + b"q\x00" + b"0(h\x00h\x00lq\x00" * 40 + b"l"
    return b"}(Vignored\ncnumpy.core.multiarray\nscalar\n" + dtype + nest + b"\x86R0Nu"


@pytest.mark.parametrize("trick", [colliding_keys, colliding_memo, doubling_scalar])
def test_a_trick_costs_no_more_than_its_bytes(trick, tmp_path):
    path = written(tmp_path, b"\x80\x02]0" + trick() + b"0" + pickle.dumps([ramp(2)], 2))
    assert capped_command("inspect", path).returncode == 0


@pytest.mark.parametrize("protocol", range(6))
def test_too_many_arrays_are_refused_before_any_is_made(protocol, tmp_path, monkeypatch):
    def saved(count):
        return written(
            tmp_path, pickle.dumps([np.ones(n % 99, "f") for n in range(count)], protocol)
        )

    monkeypatch.setattr("irconv.limits.MAX_ARRAYS", 1100)
    assert len(irconv.load(saved(1100)).graph.initializers) == 1100
    monkeypatch.setattr("irconv.files.pickles.MAX_STEPS", 0)
    assert "limit on arrays" in refusal(saved(1101))
