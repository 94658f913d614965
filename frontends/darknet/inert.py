"""The options that leave a network's outputs alone: those of training, tracking and the GPU."""

from __future__ import annotations

_ANY_LAYER = """
    burnin_update clip dont_update dontload dontloadscales dontsave learning_rate onlyforward
    smooth stopbackward stream train_only_bn truth wait_stream
"""
_ANY_HEAD = """
    absolute beta1 beta_nms bias_match class_scale classfix cls_normalizer coord_scale
    counters_per_class delta_normalizer dets_for_show dets_for_track embedding_layer focal_loss
    forced ignore_thresh iou_loss iou_normalizer iou_thresh iou_thresh_kind jitter
    label_smooth_eps log map mask_scale max max_delta noobject_scale obj_normalizer object_scale
    objectness_smooth random reorg rescore resize show_details sim_thresh sqrt thresh
    track_ciou_norm track_history_size truth_thresh uc_normalizer
"""
_BY_SECTION = {
    "net": """
        B1 B2 adam adversarial_lr angle aspect attention augment_speed
        badlabels_rejection_percentage batch blur burn_in center conf_thresh contrastive
        contrastive_color contrastive_jit_flip cutmix decay dynamic_minibatch ema_alpha eps
        equidistant_point exposure flip gamma gaussian_noise hue inputs label_smooth_eps
        learning_rate_min letter_box loss_scale max_batches max_chart_loss max_crop max_epochs
        max_ratio min_crop min_ratio mixup momentum mosaic mosaic_bound notruth num_keypoints
        num_sigmas_reject_badlabels optimized_memory policy power random resize_step saturation
        scale scales seen seq_scales sequential_subdivisions sgdr_cycle sgdr_mult
        show_receptive_field step steps subdivisions test_height test_width time_steps track
        try_fix_nan unsupervised use_cuda_graph weights_reject_freq workspace_size_limit_MB
    """,
    "convolutional": """
        angle assisted_excitation dot grad_centr reverse rotate stretch stretch_sway sway
    """,
    "contrastive": "classes cls_normalizer contrastive_neg_max max_delta temperature yolo_layer",
    "cost": "noobj ratio scale thresh type",
    "crop": "angle exposure flip saturation shift",
    "dropout": "dropblock_size_abs dropblock_size_rel",
    "softmax": "noloss",
    **dict.fromkeys(["Gaussian_yolo", "detection", "region", "yolo"], _ANY_HEAD),
}


def is_inert(kind: str, key: str) -> bool:
    return key in _ANY_LAYER.split() or key in _BY_SECTION.get(kind, "").split()
