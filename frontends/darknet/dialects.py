"""The three programs that read a cfg, each in its own way, and what each of them lacks."""

from __future__ import annotations

from enum import StrEnum


class Dialect(StrEnum):
    ALEXEYAB = "alexeyab"
    PJREDDIE = "pjreddie"
    SINGLESHOTPOSE = "singleshotpose"

    def has_section(self, kind: str) -> bool:
        if self is Dialect.SINGLESHOTPOSE:
            return kind in _SINGLESHOTPOSE_SECTIONS
        return kind not in (_PJREDDIE_SECTIONS if self is Dialect.ALEXEYAB else _ALEXEYAB_SECTIONS)

    def ignored_options(self, kind: str) -> list[str]:
        """The options of a section that only another dialect reads."""
        tables = {
            Dialect.ALEXEYAB: [_PJREDDIE_OPTIONS],
            Dialect.PJREDDIE: [_ALEXEYAB_OPTIONS],
            Dialect.SINGLESHOTPOSE: [_PJREDDIE_OPTIONS, _ALEXEYAB_OPTIONS, _OPTIONS_IN_C],
        }
        return [key for table in tables[self] for key in table.get(kind, "").split()]


_ALEXEYAB_SECTIONS = {
    *("Gaussian_yolo", "contrastive", "empty", "local_avgpool"),
    *("reorg3d", "sam", "scale_channels"),
}
_PJREDDIE_SECTIONS = {"deconvolutional", "l2norm", "logistic"}
_SINGLESHOTPOSE_SECTIONS = {
    *("avgpool", "connected", "convolutional", "cost", "maxpool"),
    *("region", "reorg", "route", "shortcut", "softmax"),
}

_ALEXEYAB_OPTIONS = {
    "convolutional": """
        antialiasing bin_output cbn coordconv dilation share_index stride_x stride_y
    """,
    "maxpool": "antialiasing maxpool_depth maxpool_zero_nonmax out_channels stride_x stride_y",
    "route": "group_id groups",
    "shortcut": "weights_normalization weights_type",
    "yolo": "new_coords nms_kind scale_x_y",
}
_PJREDDIE_OPTIONS = {
    "convolutional": "numload",
    "region": "background",
    "reorg": "extra flatten",
    "shortcut": "alpha beta",
}
_OPTIONS_IN_C = {
    "connected": "batch_normalize",
    "convolutional": "binary flipped groups padding xnor",
    "maxpool": "padding",
    "reorg": "reverse",
    "softmax": "groups spatial temperature tree",
}
