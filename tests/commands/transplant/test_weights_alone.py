"""A side has no graph: layers are matched by name, by order, or by a recipe."""

import pickle

import numpy as np
import pytest
import torch

import irconv
from irconv.runtime.sessions import open_session

from .support import assert_close, blobs, image, prototxt, run_torch, small_net, write_recipe

X = image(2, 3, 4, 6)
RENAME = '[rename]\nconv1 = "c"\nbn1 = "b"\nfc = "ip"\n'


def run_caffe(path, weights):
    return open_session(irconv.load(path, weights=weights))([X])[0]


def saved(folder, name="weights.npz", **arrays):
    np.savez(folder / name, **arrays)
    return folder / name


def listed(folder, arrays):
    (path := folder / "list.pkl").write_bytes(pickle.dumps(arrays))
    return path


def test_names_match_whole_whatever_their_prefixes_and_words(net, state_dict, tmp_path):
    keys = [
        "conv1/W",
        "bn1/gamma",
        "bn1/beta",
        "bn1/avg_mean",
        "bn1/avg_var",
        "bn1/N",
        "fc/W",
        "fc/b",
    ]
    arrays = dict(zip(keys, (x.numpy() for x in net.state_dict().values()), strict=True))
    blank = {f"predictor/{key}": np.zeros_like(array) for key, array in arrays.items()}
    into = saved(tmp_path, **blank, **{"predictor/conv1_1/W": blank["predictor/conv1/W"]})
    report = irconv.transplant(state_dict, into, output=tmp_path / "out.npz", partial=True)
    got = np.load(tmp_path / "out.npz")
    assert all(np.array_equal(got[f"predictor/{key}"], arrays[key]) for key in keys)
    assert [gap.tensors for gap in report.gaps] == [["predictor/conv1_1/W"]]
    assert "could not be checked" in report.checks[0].detail


def test_an_ambiguous_name_shows_the_candidates(tmp_path):
    filters = np.ones((4, 3, 3, 3), "f")
    source = saved(tmp_path, **{"left/c/W": filters, "right/c/W": filters})
    with pytest.raises(irconv.InputError, match=r"ambiguous.*left/c .*right/c "):
        irconv.transplant(source, prototxt(tmp_path), dry_run=True)


def test_a_state_dict_fills_its_own_class_without_a_shape(net, state_dict, tmp_path):
    irconv.transplant(state_dict, small_net(), output=tmp_path / "out.pth")
    state = torch.load(tmp_path / "out.pth")
    assert all(torch.equal(state[key], value) for key, value in net.state_dict().items())


def test_a_checkpoint_keeps_its_wrapper_and_prefix(net, state_dict, tmp_path):
    blank = {f"module.{key}": value for key, value in small_net().state_dict().items()}
    torch.save({"epoch": 3, "state_dict": blank}, tmp_path / "into.pth")
    irconv.transplant(state_dict, tmp_path / "into.pth", output=tmp_path / "out.pth")
    got = torch.load(tmp_path / "out.pth")
    assert got["epoch"] == 3
    assert torch.equal(got["state_dict"]["module.fc.weight"], net.fc.weight)


def test_the_target_graph_tells_which_layers_read_the_image(net, state_dict, tmp_path):
    path, out = prototxt(tmp_path), tmp_path / "out.caffemodel"
    np.savez(tmp_path / "x.npz", data=X)
    np.savez(tmp_path / "y.npz", ip=run_torch(net, X[:, ::-1]))
    given = {"sample": tmp_path / "x.npz", "expect": tmp_path / "y.npz", "output": out}
    recipe = write_recipe(tmp_path, RENAME)
    with pytest.raises(irconv.MismatchError):
        irconv.transplant(state_dict, path, recipe=recipe, **given)
    irconv.transplant(state_dict, path, recipe=recipe, swap_rb=True, **given)
    assert_close(run_caffe(path, out), run_torch(net, X[:, ::-1]))


def test_a_norm_with_no_place_is_folded_only_when_asked(net, state_dict, tmp_path):
    path, out = prototxt(tmp_path, norm=False), tmp_path / "out.caffemodel"
    recipe = write_recipe(tmp_path, RENAME.replace('bn1 = "b"', ""))
    with pytest.raises(irconv.InputError, match=r"partial:\nbn1"):
        irconv.transplant(state_dict, path, recipe=recipe, output=out)
    with pytest.raises(irconv.InputError, match=r"(?s)conv1 needs its epsilon.*`epsilon`.*1e-05"):
        irconv.transplant(state_dict, path, recipe=recipe, output=out, fuse_bn=True)
    recipe.write_text("epsilon = 1e-5\n" + recipe.read_text())
    irconv.transplant(state_dict, path, recipe=recipe, output=out, fuse_bn=True)
    assert_close(run_caffe(path, out), run_torch(net, X))


def test_a_caffemodel_alone_has_batch_norm_and_scale_as_one_layer(net, caffe_net, tmp_path):
    recipe = write_recipe(
        tmp_path, '[rename]\nc = "a"\nb = "n"\n[wrapper]\nkey = "model"\nbeside = { epoch = 0 }'
    )
    irconv.transplant(
        caffe_net.with_suffix(".caffemodel"),
        recipe=recipe,
        output=tmp_path / "o.pth",
        weights=caffe_net,
    )
    got = torch.load(tmp_path / "o.pth")
    assert got["epoch"] == 0
    assert torch.equal(got["model"]["n.weight"], net.bn1.weight)
    assert torch.equal(got["model"]["n.running_var"], net.bn1.running_var)

    recipe.write_text("weights_alone = true\n" + recipe.read_text())
    irconv.transplant(
        caffe_net.with_suffix(".caffemodel"), recipe=recipe, output=tmp_path / "p.pth"
    )
    alone = torch.load(tmp_path / "p.pth")["model"]
    assert alone.keys() == got["model"].keys()
    assert all(torch.equal(alone[key], got["model"][key]) for key in alone)


def test_a_tensorflow_checkpoint_flattens_channels_last(net, state_dict, tmp_path):
    tf = pytest.importorskip("tensorflow")
    out = tmp_path / "out.ckpt"
    with pytest.raises(irconv.InputError, match="`flattens`"):
        irconv.transplant(state_dict, output=out)
    recipe = write_recipe(tmp_path, "[[edit]]\nlayers = 'fc'\nflattens = 4")
    irconv.transplant(state_dict, output=out, recipe=recipe)
    reader = tf.train.load_checkpoint(tf.train.latest_checkpoint(str(tmp_path)))
    want = net.fc.weight.detach().reshape(5, 4, 2, 3).permute(2, 3, 1, 0).reshape(24, 5)
    assert np.array_equal(reader.get_tensor("fc/kernel"), want)
    assert reader.get_tensor("conv1/kernel").shape == (3, 3, 3, 4)

    path, back = prototxt(tmp_path), tmp_path / "back.caffemodel"
    irconv.transplant(out, path, recipe=write_recipe(tmp_path, RENAME), output=back)
    assert_close(run_caffe(path, back), run_torch(net, X))


def test_a_list_is_matched_by_order_and_shape(tmp_path):
    arrays = [image(3, 3, 3, 4), image(4), image(24, 5), image(5)]
    out = tmp_path / "out.caffemodel"
    irconv.transplant(listed(tmp_path, arrays), prototxt(tmp_path, norm=False), output=out)
    got = blobs(out)
    assert np.array_equal(got["c/0"], arrays[0].transpose(3, 2, 0, 1))
    assert np.array_equal(
        got["ip/0"], arrays[2].reshape(2, 3, 4, 5).transpose(3, 2, 0, 1).reshape(5, 24)
    )


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ([(4, 3, 3, 3), (4,), (24, 24), (24,)], 'dense = "io"` and `dense = "oi"'),
        ([(4, 3, 3, 3), (4,), (4,), (4,), (4,), (24, 24)], "roles of these 5 arrays"),
    ],
)
def test_an_ambiguous_list_is_refused(tmp_path, shapes, words):
    source = listed(tmp_path, [image(*shape) for shape in shapes])
    with pytest.raises(irconv.InputError, match=words):
        irconv.transplant(source, prototxt(tmp_path, norm=False, classes=24), dry_run=True)


def bigan_list(net, count):
    state = {key: value.numpy() for key, value in net.state_dict().items()}
    variance = state["bn1.running_var"] + 1e-5 - 1e-8
    return [
        state["conv1.weight"][..., ::-1, ::-1],
        *(np.array(count), state["bn1.running_mean"] * count, variance * count),
        *(state["bn1.weight"], state["bn1.bias"], state["fc.weight"].T, state["fc.bias"]),
    ]


def test_the_bigan_recipe_divides_flips_folds_and_swaps(net, tmp_path):
    path, out = prototxt(tmp_path, norm=False), tmp_path / "out.caffemodel"
    irconv.transplant(listed(tmp_path, bigan_list(net, 7)), path, recipe="bigan", output=out)
    assert_close(run_caffe(path, out), run_torch(net, X[:, ::-1]))
    with pytest.raises(irconv.InputError, match="count of arr_0 is 0"):
        irconv.transplant(listed(tmp_path, bigan_list(net, 0)), path, recipe="bigan", dry_run=True)


def test_an_inverse_deviation_fills_a_batch_norm(net, tmp_path):
    state = {key: value.numpy() for key, value in net.state_dict().items()}
    arrays = [state[key] for key in ("conv1.weight", "bn1.bias", "bn1.weight", "bn1.running_mean")]
    arrays += [(state["bn1.running_var"] + 1e-5) ** -0.5, state["fc.weight"].T, state["fc.bias"]]
    recipe = write_recipe(
        tmp_path,
        '[groups]\n2 = ["weight", "bias"]\n'
        '5 = ["weight", "shift", "scale", "mean", "inverse_deviation"]\n[[edit]]\nflip = false',
    )
    path, out = prototxt(tmp_path, eps=0.1), tmp_path / "out.caffemodel"
    irconv.transplant(listed(tmp_path, arrays), path, recipe=recipe, output=out)
    assert_close(run_caffe(path, out), run_torch(net, X))


def test_statistics_become_a_scale_only_with_a_known_epsilon(tmp_path):
    gamma, beta, mean, variance = abs(image(4, 3))
    source = listed(tmp_path, [image(3, 3, 1, 1), gamma, beta, mean, variance])
    rules = 'groups.5 = ["weight", "scale", "shift", "mean", "variance"]\nfilters = "oihw"\n'
    given = {"output": tmp_path / "out.caffemodel"}
    into = tmp_path / "net.prototxt"
    into.write_text("""
        input: "data" input_shape { dim: 1 dim: 3 dim: 2 dim: 2 }
        layer { name: "c" type: "Convolution" bottom: "data" top: "x"
                convolution_param { num_output: 3 kernel_size: 1 bias_term: false } }
        layer { name: "s" type: "Scale" bottom: "x" top: "x" scale_param { bias_term: true } }
    """)
    with pytest.raises(irconv.InputError, match="needs its epsilon"):
        irconv.transplant(source, into, recipe=write_recipe(tmp_path, rules), **given)
    irconv.transplant(source, into, recipe=write_recipe(tmp_path, f"{rules}epsilon = 0.1"), **given)
    assert_close(blobs(given["output"])["s/0"], gamma / np.sqrt(variance + 0.1))


def test_edits_additions_and_idle_rules(tmp_path):
    weight, bias = image(2, 8), image(8)
    source = saved(tmp_path, **{"box/W": weight, "box/b": bias, "junk/W": weight})
    recipe = write_recipe(
        tmp_path,
        r"""
        drop = ['junk', 'absent']
        rename_pattern = { '(b)ox' = 'head/\1' }
        edit = [{ layers = 'box', transpose = [1, 0], reorder_rows = [1, 0, 3, 2] }]
        add = [{ name = 'step', value = 7 }, { beside = '(.*)/b', name = '\1/v', value = 1 }]
        """,
    )
    report = irconv.transplant(source, recipe=recipe, output=tmp_path / "out.npz")
    got, rows = np.load(tmp_path / "out.npz"), [1, 0, 3, 2, 5, 4, 7, 6]
    assert sorted(got) == ["head/b/W", "head/b/b", "head/b/v", "step"]
    assert np.array_equal(got["head/b/W"], weight.T[rows])
    assert np.array_equal(got["head/b/b"], bias[rows])
    assert got["head/b/v"].tolist() == [1.0] * 8 and got["step"] == 7
    assert report.warnings == ["A rule of the recipe matches nothing: drop absent"]


def test_input_shape_goes_to_the_target_if_the_source_has_no_inputs(state_dict, tmp_path):
    path, recipe = prototxt(tmp_path), write_recipe(tmp_path, RENAME)
    path.write_text('input: "data"' + path.read_text().split("}", 1)[1])
    given = {"recipe": recipe, "output": tmp_path / "out.caffemodel"}
    with pytest.raises(irconv.InputError, match="--into-shape data="):
        irconv.transplant(state_dict, path, **given)
    assert not irconv.transplant(state_dict, path, input_shape="data=1,3,4,6", **given).left
