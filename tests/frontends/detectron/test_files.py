"""Where the cfg is found, how it may be written, and what is said when it does not fit."""

import pickle

import numpy as np
import pytest

import irconv
from irconv.commands import load
from irconv.errors import ConversionWarning
from irconv.frontends.detectron.cfg import Cfg
from irconv.graph.weights_alone import is_weights_alone
from irconv.options import Reading
from tests.frontends.detectron import files

DUMPED = """\
!!python/object/new:utils.collections.AttrDict
dictitems:
  BBOX_XFORM_CLIP: !!python/object/apply:numpy.core.multiarray.scalar
  - !!python/object/apply:numpy.dtype {args: [f8, 0, 1]}
  - !!binary |
    AAAAAAAABEA=
  FPN: !!python/object/new:utils.collections.AttrDict
    dictitems: {FPN_ON: true, RPN_ASPECT_RATIOS: !!python/tuple [0.25, 4]}
    state: {}
  MODEL: !!python/object/new:utils.collections.AttrDict
    dictitems: {CONV_BODY: !!python/unicode 'body'}
  OTHER: !!python/object/apply:builtins.print [ran]
"""


def read(path, **options):
    return load.read(Reading(path, **options))


def test_a_dumped_cfg_is_read_and_not_run(capsys):
    cfg = Cfg(DUMPED, "cfg")
    assert cfg.number("BBOX_XFORM_CLIP") == 2.5
    assert cfg.numbers("FPN.RPN_ASPECT_RATIOS") == [0.25, 4]
    assert cfg.flag("FPN.FPN_ON") and cfg.text("MODEL.CONV_BODY") == "body"
    assert cfg.number("TEST.NMS") == 0.3
    assert not capsys.readouterr().out


def test_the_cfg_given_then_the_one_within_then_the_one_beside(tmp_path):
    (cfg := tmp_path / "detector.yaml").write_text(files.cfg_text())
    path = files.write(tmp_path)
    assert read(path).details["cfg"] == "the cfg in model_final.pkl"
    assert read(cfg, weights=path).details["cfg"] == read(cfg).details["cfg"] == cfg.name
    assert list(read(files.write(tmp_path, cfg=None)).files) == [path, cfg]


def test_without_a_cfg_or_a_head_the_blobs_are_weights_alone(tmp_path):
    path = files.write(tmp_path, cfg=None)
    assert is_weights_alone(irconv.load(path))
    with pytest.raises(irconv.InputError, match="put its cfg"):
        irconv.convert(path, output=tmp_path / "out.onnx")
    (backbone := tmp_path / "R-50.pkl").write_bytes(pickle.dumps({"res2_0_branch2a_w": np.ones(2)}))
    with pytest.raises(irconv.InputError, match="a backbone"):
        irconv.convert(backbone, output=tmp_path / "out.onnx")


def test_other_heads_are_named_and_their_blobs_kept(tmp_path):
    blobs = {**files.blobs("resnet"), "mask_fcn_logits_w": np.ones(2, np.float32)}
    path = files.write(tmp_path, changes={"MODEL.KEYPOINTS_ON": True}, blobs=blobs)
    with pytest.warns(ConversionWarning, match="the mask head, the keypoint head"):
        assert read(path).model.graph.initializers.keys() >= blobs.keys()


@pytest.mark.parametrize(
    ("change", "words", "last_built"),
    [
        ({"RETINANET.RETINANET_ON": True}, "RetinaNet", "res5_0_sum"),
        ({"MODEL.CONV_BODY": "ResNet.add_ResNet50_conv4_body"}, "C4", "res4_1_sum"),
        ({"MODEL.RPN_ONLY": True}, "no box head", "rois"),
        ({"FAST_RCNN.ROI_XFORM_METHOD": "RoIPoolF"}, "RoIPoolF", "rois"),
        ({"FAST_RCNN.ROI_BOX_HEAD": "my_heads.add_cascade"}, "add_cascade", "roi_feat"),
        ({"TEST.SOFT_NMS.ENABLED": True}, "soft NMS", "pred_boxes"),
        ({"TEST.BBOX_AUG.ENABLED": True}, "BBOX_AUG", "pred_boxes"),
    ],
)
def test_what_is_not_rebuilt_is_refused_and_can_be_cut_off(change, words, last_built, tmp_path):
    path = files.write(tmp_path, changes=change)
    with pytest.raises(irconv.UnsupportedError, match=words):
        read(path)
    assert read(path, outputs=(last_built,)).model.graph.outputs[0].name == last_built


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"RESNETS.NUM_GROUPS": 2}, "res2_0_branch2b_w .* in 2 groups"),
        ({"FPN.USE_GN": True}, "fpn_inner_res5_0_sum_gn_s is missing"),
        ({"FAST_RCNN.ROI_XFORM_RESOLUTION": 7}, r"fc6_w is \[16, 72\], and should be \[any, 392\]"),
        ({"FPN.RPN_ASPECT_RATIOS": [1]}, "rpn_cls_logits_fpn2_w"),
        ({"TEST.NMS": "half"}, "TEST.NMS is 'half'"),
        ({"MODEL.BBOX_REG_WEIGHTS": [1, 0, 1, 1]}, "should be 4 numbers"),
        ({"TEST": 3}, "no section"),
    ],
)
def test_a_cfg_that_does_not_fit(change, words, tmp_path):
    with pytest.raises(irconv.InputError, match=words):
        read(files.write(tmp_path, changes=change))


def test_a_cfg_that_is_no_yaml(tmp_path):
    with pytest.raises(irconv.InputError, match="not valid YAML"):
        read(files.write(tmp_path, cfg="MODEL: {"))


def test_input_shapes(tmp_path):
    path = files.write(tmp_path)
    with pytest.raises(irconv.InputError, match="multiples of 32"):
        read(path, input_shapes={"data": (1, 3, 100, 128)})
    batch = {"data": (2, 3, 64, 96)}
    with pytest.raises(irconv.UnsupportedError, match="one image at a time"):
        read(path, input_shapes=batch)
    [level] = read(path, input_shapes=batch, outputs=("P6",)).model.graph.outputs
    assert level.shape == [2, 8, 1, 2]
