"""Files that ask for much time or memory are refused, under a cap on both."""

import struct

import numpy as np
import pytest

from tests.frontends.darknet import cases
from tests.support.caps import capped_command, capped_refusal

SMALL = "net channels=1 height=1 width=1\n"
DEEP = "net channels=1000000000 height=1 width=1\n"
WIDE = "net channels=1 height=40000 width=40000\n"
CONSTANTS = "limit on computed constants"
NETWORKS = {
    "text": (SMALL + "empty #" + "a" * (4 << 20), "is over 4 MB"),
    "list items": (SMALL + "empty\nroute layers=0" + ",0" * 500_000, "lines and list items"),
    "layers": (SMALL + "empty\n" * 50_001, "limit on layers"),
    "declared weights": (DEEP + "conv filters=2", "the cfg needs 8,000,000,024 bytes"),
    "anchors": (DEEP + "yolo classes=0 num=200000000", "must be at most 256"),
    "lrn": (DEEP + "lrn", CONSTANTS),
    "depth pool": (DEEP + "max maxpool_depth=1 out_channels=2", CONSTANTS),
    "blur": (DEEP + "max size=1 antialiasing=1", CONSTANTS),
    "batch norm": (DEEP + "batchnorm #pjreddie", CONSTANTS),
    "weighted shortcut": (DEEP + "dropout\nshortcut from=0 alpha=2 #pjreddie", CONSTANTS),
    "spread shortcut": (
        WIDE + "dropout\nmax stride=2\nroute layers=0\nshortcut from=1 #pjreddie",
        CONSTANTS,
    ),
}


def convert(folder, network, numbers=()):
    weights = struct.pack("<4i", 0, 1, 0, 0) + np.array(numbers, "<f4").tobytes()
    dialect = "pjreddie" if "#pjreddie" in network else "alexeyab"
    source = cases.write(folder, network, weights)
    return "convert", source, "--dialect", dialect, "--no-verify", "-o", folder / "net.onnx"


@pytest.mark.parametrize("case", NETWORKS)
def test_a_cfg_past_a_limit(case, tmp_path):
    network, words = NETWORKS[case]
    assert words in capped_refusal(*convert(tmp_path, network), megabytes=1000)


def test_a_local_layer_needs_memory_only_for_the_pixels_that_it_reads(tmp_path):
    done = capped_command(*convert(tmp_path, WIDE + "local stride=40000", [0, 1]), megabytes=1000)
    assert done.returncode == 0, done.stderr
