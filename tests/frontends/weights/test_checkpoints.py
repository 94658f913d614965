"""TensorFlow's checkpoints, as TensorFlow wrote them."""

import shutil

import pytest

import irconv
from irconv.graph.weights_alone import ALIAS
from tests.frontends.weights.record_checkpoints import BRAIN_FLOATS, FOLDER, VARIABLES
from tests.frontends.weights.test_containers import assert_holds


@pytest.mark.parametrize(
    "name",
    [
        *("v1", "v1/model.ckpt", "v1-sharded", "v1-sharded/model.ckpt-00001-of-00002"),
        *("v2", "v2/checkpoint", "v2/model.ckpt", "v2/model.ckpt.index"),
        "v2/model.ckpt.data-00001-of-00002",
    ],
)
def test_however_it_is_named(name):
    assert_holds(irconv.load(FOLDER / name), VARIABLES)


def test_an_object_based_one_keeps_its_keys_and_tells_its_names():
    model, key = irconv.load(FOLDER / "objects/model"), "w/.ATTRIBUTES/VARIABLE_VALUE"
    assert_holds(model, {key: BRAIN_FLOATS})
    assert model.graph.initializers[key].metadata_props[ALIAS] == "dense/kernel"


def test_the_path_of_the_machine_that_trained_it_is_ignored(tmp_path):
    folder = shutil.copytree(FOLDER / "v2", tmp_path / "v2")
    (folder / "checkpoint").write_text('model_checkpoint_path: "/home/user/runs/model.ckpt"\n')
    assert_holds(irconv.load(folder / "checkpoint"), VARIABLES)


def test_a_shard_that_is_cut_off_or_missing(tmp_path):
    folder = shutil.copytree(FOLDER / "v2", tmp_path / "v2")
    shard = folder / "model.ckpt.data-00001-of-00002"
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(irconv.InputError, match=f"{shard.name} is cut off"):
        irconv.load(folder)
    shard.unlink()
    with pytest.raises(irconv.InputError, match=f"needs {shard.name}, which is not beside it"):
        irconv.load(folder)


def test_converting_points_to_the_graph_beside_it(tmp_path):
    folder = shutil.copytree(FOLDER / "v2", tmp_path / "v2")
    (folder / "model.ckpt.meta").touch()
    with pytest.raises(irconv.InputError, match=r"convert model\.ckpt\.meta"):
        irconv.convert(folder / "model.ckpt", output=tmp_path / "out.onnx")
