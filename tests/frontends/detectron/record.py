"""Write `recorded/NAME.npz` with the real Detectron, on the CPU: python2.7 record.py NAME

Run it in this folder, with the Caffe2 of PyTorch 1.4, and Detectron built and on PYTHONPATH.
"""

import json
import sys

import mock  # noqa: UP026
import numpy as np

import models

for unneeded in "cv2", "pycocotools", "pycocotools.mask", "pycocotools.coco", "matplotlib":
    sys.modules[unneeded] = mock.MagicMock()


def build(name):
    from caffe2.proto import caffe2_pb2
    from caffe2.python import core
    from detectron.core import config
    from detectron.modeling import FPN, ResNet, detector, model_builder
    from detectron.utils import c2

    c2.CudaDevice = lambda _: core.DeviceOption(caffe2_pb2.CPU)
    ends = ["res" + str(i + 2) + "_" + str(n - 1) + "_sum" for i, n in enumerate(models.DEPTHS)]
    levels = FPN.fpn_level_info_ResNet50_conv5()._replace(blobs=ends[::-1])
    FPN.fpn_level_info_ResNet50_conv5 = lambda: levels
    ResNet.add_ResNet50_conv5_body = lambda model: ResNet.add_ResNet_convX_body(
        model, models.DEPTHS
    )
    config.merge_cfg_from_cfg(models.cfg(name, kind=config.AttrDict))
    config.assert_and_infer_cfg(cache_urls=False, make_immutable=False)
    classes = config.cfg.MODEL.NUM_CLASSES
    model = detector.DetectionModelHelper(train=False, num_classes=classes, init_params=True)
    model.only_build_forward_pass, model.target_gpu_id = False, 0
    model_builder.generalized_rcnn(model)
    for op in model.net.Proto().op:
        op.engine = ""
    return model


def record(name):
    from caffe2.python import workspace
    from detectron.core import test
    from detectron.utils import c2

    c2.import_detectron_ops()
    model, shapes = build(name), {}
    workspace.RunNetOnce(model.param_init_net)
    for param in map(str, model.params):
        shapes[c2.UnscopeName(param)] = shape = workspace.FetchBlob(param).shape
        workspace.FeedBlob(param, models.blob(c2.UnscopeName(param), shape))
    test._get_blobs = lambda *_: (models.inputs(), 2.0)
    with c2.NamedCudaScope(0):
        for key in models.inputs():
            workspace.CreateBlob("gpu_0/" + key)
        workspace.CreateNet(model.net)
        scores, pred_boxes, _ = test.im_detect_bbox(model, np.zeros((48, 64, 3)), None, None)
    kept = test.box_results_with_nms_and_limit(scores, pred_boxes)[2]
    rows = [[list(row) + [kind] for row in found] for kind, found in enumerate(kept)]  # noqa: RUF005
    np.savez_compressed(
        "recorded/" + name + ".npz",
        shapes=json.dumps(shapes, sort_keys=True).encode(),
        rois=workspace.FetchBlob("gpu_0/rois"),
        rpn_cls_logits_fpn3=workspace.FetchBlob("gpu_0/rpn_cls_logits_fpn3"),
        cls_prob=scores,
        pred_boxes=pred_boxes,
        detections=np.array([row for found in rows for row in found], np.float32),
    )


record(sys.argv[1])
