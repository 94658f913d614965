"""Building and reading the IR: plain ONNX, as an `onnx_ir.Model`."""

from typing import Literal

Layout = Literal["nchw", "nhwc"]
