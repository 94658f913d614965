"""Faults planted on disk, in a PyTorch and in a Keras artifact."""

import numpy as np
import onnx
import pytest

import irconv
from tests.commands.verify.planting import (
    bumped,
    copied,
    edit_code,
    edit_keras_config,
    edit_safetensors,
    network,
    save_keras_again,
)
from tests.support.graphs import reference


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    onnx.save(network(), path := tmp_path_factory.mktemp("planted") / "net.onnx")
    return path


@pytest.fixture(scope="module")
def written(source):
    for target in "torch", "keras":
        irconv.convert(source, target, output=source.with_name(target), verify=False)
    return source.parent


@pytest.fixture
def in_torch(written, tmp_path):
    return copied(written / "torch", tmp_path)


@pytest.fixture
def in_keras(written, tmp_path):
    return copied(written / "keras", tmp_path)


def assert_found(source, folder, layer, kind, words, **options):
    with pytest.raises(irconv.MismatchError) as caught:
        irconv.verify(source, folder, **options)
    fault = caught.value.verdict.mismatch.fault
    assert caught.value.layer == layer
    assert [cause.kind for cause in fault.causes][:1] == [kind], str(caught.value)
    assert words in str(caught.value)
    assert fault.step.isolated > 1e-4 and fault.step.accumulated > 1e-4
    others = [step for step in caught.value.verdict.mismatch.depth if step is not fault.step]
    assert len(others) >= 8 and max(step.isolated for step in others) < 1e-5
    return caught.value


def test_sound_artifacts_agree_with_their_source_and_with_each_other(source, written):
    verdict = irconv.verify(source, written / "keras")
    assert [check.name for check in verdict.not_checked] == [str(written / "keras" / "model.py")]
    verdict = irconv.verify(written / "keras", written / "torch", trust=True)
    assert [found.got for found in verdict.comparisons] == ["A's model.py", "B"]
    assert max(found.outputs[0].error for found in verdict.comparisons) < 1e-5


def test_a_folder_of_code_needs_trust(source, in_torch):
    (in_torch / "model.py").write_text(f"open({str(in_torch / 'ran')!r}, 'w').close()")
    with pytest.raises(irconv.InputError, match="--trust"):
        irconv.verify(source, in_torch)
    assert not (in_torch / "ran").exists()


def test_torch_weight(source, in_torch):
    edit_safetensors(in_torch, "block_conv_2.weight", bumped)
    words = "(block_conv_2.weight in B) differs in 1 of 324 elements"
    assert_found(source, in_torch, "block/conv-2", "weight", words)


def test_torch_epsilon(source, in_torch):
    edit_code(in_torch, "norm2 = nn.BatchNorm2d(6", "norm2 = nn.BatchNorm2d(6, eps=1e-3")
    words = "another epsilon: 0.001 in B, 1e-05 in A"
    assert_found(source, f"{in_torch}/model.py:load", "norm2", "epsilon", words)


def test_torch_padding(source, in_torch):
    edit_code(in_torch, "nn.Conv2d(6, 6, 3, padding=1)", "nn.Conv2d(6, 6, 3)")
    edit_code(
        in_torch, "self.block_conv_2(", "(lambda t: self.block_conv_2(F.pad(t, (0, 2, 0, 2))))("
    )
    words = "shifted by one: [0, 0, 2, 2] in B, [1, 1, 1, 1] in A"
    assert_found(source, in_torch, "block/conv-2", "padding", words)


def test_torch_channels(source, in_torch):
    edit_code(in_torch, "self.stem(image)", "self.stem(image.flip(1))")
    assert_found(source, in_torch, "stem", "reversed", "channels reversed")


def test_keras_weight(source, in_keras):
    def change(model):
        kernel = model.get_layer("last").kernel
        kernel.assign(bumped(kernel.numpy()))

    save_keras_again(in_keras, change)
    assert_found(source, in_keras, "last", "weight", "last.kernel in B) differs in 1 of 24")


def test_keras_epsilon(source, in_keras):
    edit_keras_config(in_keras, "norm1", epsilon=1e-3)
    assert_found(source, in_keras, "norm1", "epsilon", "another epsilon: 0.001 in B, 1e-05 in A")


def test_keras_padding(source, in_keras):
    old = 'layers.Conv2D(6, 3, padding="same", name="stem")(image)'
    new = 'layers.Conv2D(6, 3, name="stem")(layers.ZeroPadding2D(((2, 0), (1, 1)))(image))'
    edit_code(in_keras, old, new)
    save_keras_again(in_keras)
    assert_found(source, in_keras, "stem", "padding", "shifted by one: [2, 1, 0, 1] in B")


def test_keras_channels(source, in_keras):
    edit_code(in_keras, 'name="stem")(image)', 'name="stem")(keras.ops.flip(image, -1))')
    save_keras_again(in_keras)
    assert_found(source, in_keras, "stem", "reversed", "channels reversed")


def test_keras_code_is_checked_as_well_as_the_archive(source, in_keras):
    edit_code(in_keras, "layers.MaxPooling2D(", "layers.AveragePooling2D(")
    with pytest.raises(irconv.MismatchError, match=r"B's model\.py differs") as caught:
        irconv.verify(source, in_keras, trust=True)
    assert caught.value.verdict.comparisons[0].agrees


def test_a_sample_and_a_recording_may_be_in_the_layout_of_the_source(source, written, tmp_path):
    model = network()
    model.graph.output.append(onnx.helper.make_tensor_value_info("d", onnx.TensorProto.FLOAT, None))
    image = np.random.default_rng(0).normal(size=(2, 3, 8, 8)).astype(np.float32)
    scores, inner = reference(model, [image])
    np.savez(sample := tmp_path / "x.npz", image=image)
    np.savez(expect := tmp_path / "y.npz", **{"scores": scores, "block/conv-2": inner})
    [found] = irconv.verify(written / "keras", sample=sample, expect=expect).comparisons
    assert len(found.outputs) == 2 and max(x.error for x in found.outputs) < 1e-5
