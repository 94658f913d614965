"""The same input gives the same bytes, whatever the process, its hash seed and the folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import onnx

from tests.frontends.detectron import files as detectron
from tests.support.graphs import parse

DIGITS = Path(__file__).parents[2] / "models" / "digits"
GRAPH = """(float[N,3,H,W] x) => (y, z) {
    c = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, w)  t = Transpose(g)  m = Mul(c, t)
    y = MaxPool<kernel_shape=[2,2], dilations=[2,2], pads=[0,1,1,0]>(m)  z = Shape(y)
}"""
SCRIPT = """
import irconv
for source in "a.onnx", "deploy.prototxt", "model_final.pkl":
    for target in "onnx", "torch", "keras":
        if (source, target) != ("model_final.pkl", "keras"):
            irconv.convert(source, target, output=f"out/{source}-{target}", verify=False)
irconv.convert("deploy.prototxt", output="out/edited.onnx", fuse_bn=True, layout="nhwc", mean=1)
"""


def outputs(folder, seed):
    shutil.copytree(DIGITS, folder)
    onnx.save(parse(GRAPH, w=(4, 3, 3, 3), g=(1, 1, 4)), folder / "a.onnx")
    detectron.write(folder, "coarse-unrefined")
    environment = os.environ | {"PYTHONHASHSEED": seed}
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=folder, env=environment, check=True)
    # Keras puts the time into its archive, and a report holds measured errors.
    files = (p for p in (folder / "out").rglob("*") if p.suffix not in (".keras", ".json", ".pyc"))
    return {str(p.relative_to(folder)): p.read_bytes() for p in files if p.is_file()}


def test_onnx_code_and_safetensors(tmp_path):
    first, second = outputs(tmp_path / "a", "1"), outputs(tmp_path / "another" / "folder", "2")
    assert len(first) == 12
    assert [name for name in first if first[name] != second[name]] == []
