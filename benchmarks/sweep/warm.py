"""Imported once, before the workers are forked: a first conversion loads all that they need."""

import tempfile
from pathlib import Path

import torch

import irconv

from . import small

torch.set_num_threads(1)  # threads do not survive a fork
with tempfile.TemporaryDirectory() as scratch:
    small.build("gpt2")[1].save_pretrained(source := Path(scratch, "source"))
    irconv.convert(source, output=Path(scratch, "model.onnx"), verify=False)
