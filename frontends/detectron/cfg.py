"""Detectron's cfg: YAML as people write it, or as Detectron dumps it, with Python's tags.

The YAML is parsed to its nodes and no further, so its tags construct nothing.
"""

from __future__ import annotations

import base64
import math
import struct
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import yaml

from irconv.errors import InputError, UnsupportedError
from irconv.limits import LimitError

MAX_CHARACTERS = 1 << 20

T = TypeVar("T")

# What Detectron assumes where a cfg is silent.
_DEFAULTS = {
    "BBOX_XFORM_CLIP": str(math.log(1000 / 16)),
    "FAST_RCNN.NUM_STACKED_CONVS": "4",
    "FAST_RCNN.ROI_BOX_HEAD": "",
    "FAST_RCNN.ROI_XFORM_METHOD": "RoIPoolF",
    "FAST_RCNN.ROI_XFORM_RESOLUTION": "14",
    "FAST_RCNN.ROI_XFORM_SAMPLING_RATIO": "0",
    "FPN.EXTRA_CONV_LEVELS": "false",
    "FPN.FPN_ON": "false",
    "FPN.MULTILEVEL_ROIS": "false",
    "FPN.MULTILEVEL_RPN": "false",
    "FPN.ROI_CANONICAL_LEVEL": "4",
    "FPN.ROI_CANONICAL_SCALE": "224",
    "FPN.ROI_MAX_LEVEL": "5",
    "FPN.ROI_MIN_LEVEL": "2",
    "FPN.RPN_ANCHOR_START_SIZE": "32",
    "FPN.RPN_ASPECT_RATIOS": "0.5, 1, 2",
    "FPN.RPN_MAX_LEVEL": "6",
    "FPN.RPN_MIN_LEVEL": "2",
    "FPN.USE_GN": "false",
    "GROUP_NORM.DIM_PER_GP": "-1",
    "GROUP_NORM.EPSILON": "1e-5",
    "GROUP_NORM.NUM_GROUPS": "32",
    "MODEL.BBOX_REG_WEIGHTS": "10, 10, 5, 5",
    "MODEL.CLS_AGNOSTIC_BBOX_REG": "false",
    "MODEL.CONV_BODY": "",
    "MODEL.FASTER_RCNN": "false",
    "MODEL.KEYPOINTS_ON": "false",
    "MODEL.MASK_ON": "false",
    "MODEL.RPN_ONLY": "false",
    "RESNETS.NUM_GROUPS": "1",
    "RESNETS.RES5_DILATION": "1",
    "RESNETS.SHORTCUT_FUNC": "basic_bn_shortcut",
    "RESNETS.STEM_FUNC": "basic_bn_stem",
    "RESNETS.STRIDE_1X1": "true",
    "RESNETS.TRANS_FUNC": "bottleneck_transformation",
    "RETINANET.RETINANET_ON": "false",
    "TEST.BBOX_AUG.ENABLED": "false",
    "TEST.BBOX_REG": "true",
    "TEST.BBOX_VOTE.ENABLED": "false",
    "TEST.BBOX_VOTE.SCORING_METHOD": "ID",
    "TEST.BBOX_VOTE.VOTE_TH": "0.8",
    "TEST.DETECTIONS_PER_IM": "100",
    "TEST.NMS": "0.3",
    "TEST.RPN_MIN_SIZE": "0",
    "TEST.RPN_NMS_THRESH": "0.7",
    "TEST.RPN_POST_NMS_TOP_N": "2000",
    "TEST.RPN_PRE_NMS_TOP_N": "12000",
    "TEST.SCORE_THRESH": "0.05",
    "TEST.SOFT_NMS.ENABLED": "false",
}
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Cfg:
    def __init__(self, text: str, origin: str) -> None:
        self.origin = origin
        self._texts: dict[str, str] = {}  # every block asks again, and a section may be long
        if len(text) > MAX_CHARACTERS:
            raise LimitError.past("text", f"{origin} has over {MAX_CHARACTERS:,} characters")
        try:
            self._root = yaml.compose(text, yaml.SafeLoader)
        except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
            raise InputError(f"{origin} is not valid YAML: {error}") from None

    def text(self, key: str) -> str:
        if key not in self._texts:
            self._texts[key] = self._look_up(key)
        return self._texts[key]

    def flag(self, key: str) -> bool:
        return self._parsed(key, self.text(key), "True or False", lambda s: _FLAGS[s.lower()])

    def integer(self, key: str, least: int = -1, most: int = 1_000_000) -> int:
        allowed, wanted = range(least, most + 1), f"a whole number from {least} to {most:,}"
        return self._parsed(key, self.text(key), wanted, lambda s: allowed[allowed.index(int(s))])

    def number(self, key: str, least: float = 0, most: float = 1e6) -> float:
        return self.numbers(key, 1, least, most)[0]

    def numbers(
        self, key: str, count: int | None = None, least: float = 1e-6, most: float = 1e6
    ) -> list[float]:
        """A tuple may be written as Python's, `(0.5, 1, 2)`, which to YAML is a string."""

        def parse(text: str) -> list[float]:
            found = [float(word) for word in text.strip("()[], ").split(",")]
            if count not in (None, len(found)) or not all(least <= x <= most for x in found):
                raise ValueError
            return found

        what = "a number" if count == 1 else f"{count or 'some'} numbers"
        return self._parsed(key, self.text(key), f"{what} from {least:g} to {most:g}", parse)

    def choice(self, key: str, known: Collection[str]) -> str:
        """The name of one of Detectron's functions or methods, without its module."""
        if (name := self.text(key).rpartition(".")[2]) not in known:
            raise UnsupportedError(
                f"{key} is {name[:100] or 'not set'}, and irconv rebuilds only {', '.join(known)}"
            )
        return name

    def _look_up(self, key: str) -> str:
        node: Any = self._root
        for part in key.split("."):
            if (node := self._section(node, key).get(part)) is None:
                return _DEFAULTS[key]
        if isinstance(node, yaml.ScalarNode):
            return str(node.value)
        items = [item.value for item in node.value if isinstance(item, yaml.ScalarNode)]
        if node.tag.endswith("multiarray.scalar") and items:  # numpy's: a type, and the bytes
            return self._parsed(key, items[-1], "a float64", _float64)
        if not isinstance(node, yaml.SequenceNode) or len(items) != len(node.value):
            raise InputError(f"{self.origin}: {key} should be a value or a list of values.")
        return ", ".join(item[:100] for item in items)

    def _section(self, node: yaml.Node | None, key: str) -> dict[str, yaml.Node]:
        if not isinstance(node, yaml.MappingNode):
            raise InputError(f"{self.origin} has no section where {key} should be.")
        entries = {k.value: value for k, value in node.value if isinstance(k, yaml.ScalarNode)}
        if "<<" in entries:
            raise InputError(f"{self.origin} merges sections with `<<`. Write their keys out.")
        inner = entries.get("dictitems")  # of a dumped AttrDict
        if isinstance(inner, yaml.MappingNode):
            return {k.value: value for k, value in inner.value if isinstance(k, yaml.ScalarNode)}
        return entries

    def _parsed(self, key: str, text: str, wanted: str, parse: Callable[[str], T]) -> T:
        try:
            return parse(text)
        except (ValueError, KeyError, struct.error):
            raise InputError(
                f"{self.origin}: {key} is {text[:100]!r}, and should be {wanted}."
            ) from None


def _float64(encoded: str) -> str:
    return str(struct.unpack("<d", base64.b64decode(encoded))[0])
