"""The messages of Caffe 1.0 and of its common forks, as far as inference needs them.

A field is written `number name type default`. Forks disagree about the numbers of their own
fields, so those have none and are read from text only. `type[]` repeats, and `A|B` is an enum
that counts from 0. A field with no type has no bearing on inference; one of the type `refused`
changes the result in the fork that has it, unless it has its default. Any other field is refused
too, if `is_inert` does not know it.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple


class Field(NamedTuple):
    name: str
    number: int | None
    type: str | None
    is_repeated: bool
    default: str | None


Schema = Mapping[str, Field]


class Param(NamedTuple):
    """A layer's own message, such as `relu_param`."""

    number: int | None
    v1_number: int | None
    fields: str | None = None


_CROPPING = "2 scale float 1, 3 mean_file string, 5 crop_size uint, 6 mirror, 1 source"
_EXPONENTIAL = "1 base float -1, 2 scale float 1, 3 shift float"
_POOL = "MAX|AVE|STOCHASTIC"

PARAMS = {
    "accuracy_param": Param(102, 27),
    "argmax_param": Param(103, 23, "1 out_max_val bool, 2 top_k uint 1, 3 axis int"),
    "batch_norm_param": Param(
        139,
        None,
        """1 use_global_stats bool, 2 moving_average_fraction float 0.999, 3 eps float 1e-5,
        scale_bias refused, scale_filler refused, use_weight_bias, bias_term, relu refused""",
    ),
    "bias_param": Param(141, None, "1 axis int 1, 2 num_axes int 1, 3 filler"),
    "concat_param": Param(104, 9, "1 concat_dim uint 1, 2 axis int 1"),
    "contrastive_loss_param": Param(105, 40),
    "convolution_param": Param(
        106,
        10,
        """1 num_output uint, 2 bias_term bool true, 3 pad uint[], 4 kernel_size uint[],
        5 group uint 1, 6 stride uint[], 7 weight_filler, 8 bias_filler, 9 pad_h uint,
        10 pad_w uint, 11 kernel_h uint, 12 kernel_w uint, 13 stride_h uint, 14 stride_w uint,
        15 engine, 16 axis int 1, 17 force_nd_im2col, 18 dilation uint[],
        hole refused 1, hole_h refused 1, hole_w refused 1, pad_type refused, relu refused,
        negative_slope refused, fusion_type refused NONE_FUSION""",
    ),
    "crop_param": Param(144, None, "1 axis int 2, 2 offset uint[]"),
    "data_param": Param(107, 11, f"{_CROPPING}, 4 batch_size uint"),
    "dropout_param": Param(
        108, 12, "1 dropout_ratio float 0.5, scale_train bool true, sample_weights_test refused"
    ),
    "dummy_data_param": Param(
        109,
        26,
        """1 data_filler Filler[], 2 num uint[], 3 channels uint[], 4 height uint[],
        5 width uint[], 6 shape Shape[]""",
    ),
    "eltwise_param": Param(
        110, 24, "1 operation PROD|SUM|MAX SUM, 2 coeff float[], 3 stable_prod_grad"
    ),
    "elu_param": Param(140, None, "1 alpha float 1, lambda refused 1"),
    "embed_param": Param(
        137,
        None,
        """1 num_output uint, 2 input_dim uint, 3 bias_term bool true, 4 weight_filler,
        5 bias_filler""",
    ),
    "exp_param": Param(111, 41, _EXPONENTIAL),
    "flatten_param": Param(135, None, "1 axis int 1, 2 end_axis int -1"),
    "hdf5_data_param": Param(112, 13),
    "hdf5_output_param": Param(113, 14),
    "hinge_loss_param": Param(114, 29),
    "image_data_param": Param(
        115,
        15,
        f"""{_CROPPING}, 4 batch_size uint 1, 9 new_height uint, 10 new_width uint,
        11 is_color bool true""",
    ),
    "infogain_loss_param": Param(116, 16),
    "inner_product_param": Param(
        117,
        17,
        """1 num_output uint, 2 bias_term bool true, 3 weight_filler, 4 bias_filler,
        5 axis int 1, 6 transpose bool, normalize refused, relu refused, negative_slope refused""",
    ),
    "input_param": Param(143, None, "1 shape Shape[]"),
    "log_param": Param(134, None, _EXPONENTIAL),
    "loss_param": Param(101, 42),
    "lrn_param": Param(
        118,
        18,
        """1 local_size uint 5, 2 alpha float 1, 3 beta float 0.75,
        4 norm_region ACROSS_CHANNELS|WITHIN_CHANNEL, 5 k float 1, 6 engine""",
    ),
    "memory_data_param": Param(
        119, 22, "1 batch_size uint, 2 channels uint, 3 height uint, 4 width uint"
    ),
    "mvn_param": Param(
        120, 34, "1 normalize_variance bool true, 2 across_channels bool, 3 eps float 1e-9"
    ),
    "parameter_param": Param(145, None, "1 shape Shape"),
    "pooling_param": Param(
        121,
        19,
        f"""1 pool {_POOL}, 2 kernel_size uint, 3 stride uint 1, 4 pad uint, 5 kernel_h uint,
        6 kernel_w uint, 7 stride_h uint, 8 stride_w uint, 9 pad_h uint, 10 pad_w uint, 11 engine,
        12 global_pooling bool, round_mode CEIL|FLOOR, ceil_mode bool true,
        torch_pooling refused, dilation refused 1, pad_type refused,
        avg_include_pad refused true""",
    ),
    "power_param": Param(122, 21, "1 power float 1, 2 scale float 1, 3 shift float"),
    "prelu_param": Param(131, None, "1 filler, 2 channel_shared bool"),
    "python_param": Param(
        130, None, "1 module string, 2 layer string, 3 param_str string, 4 share_in_parallel"
    ),
    "recurrent_param": Param(
        146,
        None,
        "1 num_output uint, 2 weight_filler, 3 bias_filler, 4 debug_info, 5 expose_hidden bool",
    ),
    "reduction_param": Param(
        136, None, "1 operation |SUM|ASUM|SUMSQ|MEAN SUM, 2 axis int, 3 coeff float 1"
    ),
    "relu_param": Param(123, 30, "1 negative_slope float, 2 engine, fuse refused"),
    "reshape_param": Param(
        133, None, "1 shape Shape, 2 axis int, 3 num_axes int -1, pixelshuffler refused 1"
    ),
    "scale_param": Param(
        142, None, "1 axis int 1, 2 num_axes int 1, 3 filler, 4 bias_term bool, 5 bias_filler"
    ),
    "sigmoid_param": Param(124, 38, "1 engine"),
    "slice_param": Param(126, 31, "1 slice_dim uint 1, 2 slice_point uint[], 3 axis int 1"),
    "softmax_param": Param(125, 39, "1 engine, 2 axis int 1"),
    "spp_param": Param(132, None, f"1 pyramid_height uint, 2 pool {_POOL}, 6 engine"),
    "tanh_param": Param(127, 37, "1 engine"),
    "threshold_param": Param(128, 25, "1 threshold float"),
    "tile_param": Param(138, None, "1 axis int 1, 2 tiles int"),
    "transform_param": Param(
        100, 36, "1 scale float 1, 3 crop_size uint, 4 mean_file string, 5 mean_value float[]"
    ),
    "window_data_param": Param(129, 20, f"{_CROPPING}, 4 batch_size uint"),
    # After Caffe 1.0, or from its forks.
    "bn_param": Param(None, None, "scale_filler, shift_filler, bn_mode LEARN|INFERENCE"),
    "clip_param": Param(None, None, "1 min float, 2 max float"),
    "detection_output_param": Param(
        None,
        None,
        """1 num_classes uint, 2 share_location bool true, 3 background_label_id int,
        4 nms_param Suppression, 5 save_output_param,
        6 code_type |CORNER|CENTER_SIZE|CORNER_SIZE CORNER, 7 keep_top_k int -1,
        8 variance_encoded_in_target bool, 9 confidence_threshold float -inf, 10 visualize,
        11 visualize_threshold, 12 save_file, normalized_bbox bool true, clip refused""",
    ),
    "interp_param": Param(
        None,
        None,
        """1 height int, 2 width int, 3 zoom_factor int 1, 4 shrink_factor int 1, 5 pad_beg int,
        6 pad_end int""",
    ),
    "norm_param": Param(
        None,
        None,
        """1 across_spatial bool true, 2 scale_filler, 3 channel_shared bool true,
        4 eps float 1e-10""",
    ),
    "permute_param": Param(None, None, "1 order uint[]"),
    "prior_box_param": Param(
        None,
        None,
        """1 min_size float[], 2 max_size float[], 3 aspect_ratio float[], 4 flip bool true,
        5 clip bool, 6 variance float[], 7 img_size uint, 8 img_h uint, 9 img_w uint,
        10 step float, 11 step_h float, 12 step_w float, 13 offset float 0.5, width refused,
        height refused, fixed_size refused, density refused, offset_h refused, offset_w refused""",
    ),
    "relu6_param": Param(None, None, "negative_slope refused, engine"),
    "roi_pooling_param": Param(
        None, None, "1 pooled_h uint, 2 pooled_w uint, 3 spatial_scale float 1"
    ),
    "shuffle_channel_param": Param(None, None, "1 group uint 1"),
    "swish_param": Param(None, None, "1 beta float 1"),
    "upsample_param": Param(
        None,
        None,
        """1 scale uint 2, 2 scale_h uint, 3 scale_w uint, 4 pad_out_h bool, 5 pad_out_w bool,
        6 upsample_h uint, 7 upsample_w uint""",
    ),
}

_MESSAGES = {
    "Net": """1 name string, 2 layers V1Layer[], 3 input string[], 4 input_dim int[],
        5 force_backward, 6 state State, 7 debug_info, 8 input_shape Shape[], 100 layer Layer[]""",
    "State": "1 phase, 2 level, 3 stage string[]",
    "Rule": """1 phase TRAIN|TEST, 2 min_level int, 3 max_level int, 4 stage string[],
        5 not_stage string[]""",
    "Layer": """1 name string, 2 type string, 3 bottom string[], 4 top string[],
        5 loss_weight float[], 6 param ParamSpec[], 7 blobs Blob[], 8 include Rule[],
        9 exclude Rule[], 10 phase TRAIN|TEST TEST, 11 propagate_down""",
    "V1Layer": """1 layer V0Layer, 2 bottom string[], 3 top string[], 4 name string, 5 type symbol,
        6 blobs Blob[], 7 blobs_lr float[], 8 weight_decay, 32 include Rule[], 33 exclude Rule[],
        35 loss_weight float[], 1001 param string[], 1002 blob_share_mode""",
    "V0Layer": """1 name string, 2 type string, 3 num_output, 4 biasterm, 5 weight_filler,
        6 bias_filler, 7 pad, 8 kernelsize, 9 group, 10 stride, 11 pool, 12 dropout_ratio,
        13 local_size, 14 alpha, 15 beta, 16 source, 17 scale, 18 meanfile, 19 batchsize,
        20 cropsize, 21 mirror, 22 k, 50 blobs Blob[], 51 blobs_lr float[], 52 weight_decay,
        53 rand_skip, 54 det_fg_threshold, 55 det_bg_threshold, 56 det_fg_fraction,
        58 det_context_pad, 59 det_crop_mode, 60 new_num, 61 new_channels, 62 new_height,
        63 new_width, 64 shuffle_images, 65 concat_dim, 1001 hdf5_output_param""",
    "ParamSpec": "1 name string, 2 share_mode, 3 lr_mult float 1, 4 decay_mult",
    "Blob": """1 num int, 2 channels int, 3 height int, 4 width int, 5 data float[], 6 diff,
        7 shape Shape, 8 double_data float[], 9 double_diff""",
    "Shape": "1 dim int[]",
    "Filler": """1 type string constant, 2 value float, 3 min, 4 max, 5 mean, 6 std, 7 sparse,
        8 variance_norm""",
    "Suppression": "1 nms_threshold float 0.3, 2 top_k int -1, 3 eta float 1",
}

V1_TYPES = """NONE ACCURACY BNLL CONCAT CONVOLUTION DATA DROPOUT EUCLIDEAN_LOSS FLATTEN HDF5_DATA
    HDF5_OUTPUT IM2COL IMAGE_DATA INFOGAIN_LOSS INNER_PRODUCT LRN MULTINOMIAL_LOGISTIC_LOSS POOLING
    RELU SIGMOID SOFTMAX SOFTMAX_LOSS SPLIT TANH WINDOW_DATA ELTWISE POWER
    SIGMOID_CROSS_ENTROPY_LOSS HINGE_LOSS MEMORY_DATA ARGMAX THRESHOLD DUMMY_DATA SLICE MVN ABSVAL
    SILENCE CONTRASTIVE_LOSS EXP DECONVOLUTION""".split()  # noqa: SIM905
"""By number."""

# Most are NVIDIA's and Intel's.
_INERT = """
    engine device conv_algorithm conv_mode cudnn_convolution_algo_seeker conv_algos_override
    cudnn_math_override default_conv_algos_override default_cudnn_math_override

    forward_type forward_math backward_type backward_math default_forward_type default_forward_math
    default_backward_type default_backward_math quantization_param net_quantization_param
    bottom_data_type compute_data_type top_data_type

    compile_net_state eltwise_mem_sharing mem_param debug debug_info debug_tag

    blobs_lr weight_decay random_seed richness stats_batch_size bn_stats_batch_size
    global_grad_scale global_grad_scale_adaptive reduce_buckets multinode mn_activation_param
    mn_grad_compress_param
""".split()  # noqa: SIM905
"""The forks' settings for kernels, precision, memory and logging, and training."""
_INERT_BLOCKS = ("param", "loss_param", "transform_param")


def is_inert(path: str) -> bool:
    """Whether a field that the schema lacks, such as `relu_param.engine`, leaves a result alone."""
    parts = path.split(".")
    is_in_block = len(parts) > 1 and parts[0] in _INERT_BLOCKS
    return is_in_block or parts[-1] in _INERT or parts[-1].endswith("filler")


def is_message(type_name: str | None) -> bool:
    return type_name in _MESSAGES or type_name in PARAMS


@functools.cache
def message(name: str) -> Schema:
    if name in PARAMS:
        return parse_fields(PARAMS[name].fields or "")
    fields = parse_fields(_MESSAGES[name])
    if name in ("Layer", "V1Layer"):
        for key, param in PARAMS.items():
            number = param.number if name == "Layer" else param.v1_number
            fields[key] = Field(key, number, key, False, None)
    return fields


@functools.cache
def types_by_number(name: str) -> Mapping[int | None, str]:
    return {field.number: field.type or "" for field in message(name).values()}


def parse_fields(text: str) -> dict[str, Field]:
    fields = {}
    for entry in filter(str.strip, text.split(",")):
        words = entry.split()
        number = int(words.pop(0)) if words[0].isdecimal() else None
        name, kind, default = [*words, "", ""][:3]
        element = kind.removesuffix("[]")
        fields[name] = Field(name, number, element or None, element != kind, default or None)
    return fields
