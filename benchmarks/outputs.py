"""Feed the zoo's samples to converted models."""

import json
from pathlib import Path

import numpy as np


def arranged_sample(source: Path, converted: Path) -> dict[str, np.ndarray]:
    """The source's sample, in the layout of irconv's folder."""
    sample = np.load(source.with_suffix(".npz"))
    ports = json.loads((converted / "report.json").read_text())["inputs"]
    return {
        port["name"]: sample[port["name"]].transpose(port["perm"] or range(len(port["shape"])))
        for port in ports
    }


def is_right(source: Path, folder: Path) -> bool:
    """Whether onnx2tf's float32 file is within 1e-3 of onnxruntime, in whichever layout it has."""
    import onnxruntime
    from ai_edge_litert.interpreter import Interpreter

    sample = dict(np.load(source.with_suffix(".npz")))
    (want,) = onnxruntime.InferenceSession(source).run(None, sample)
    try:
        model = Interpreter(str(folder / f"{source.stem}_float32.tflite"))
        feeds = {
            name: (np.moveaxis(x, 1, -1) if x.ndim > 2 else x).astype(port["dtype"])
            for (name, x), port in zip(sample.items(), model.get_input_details(), strict=True)
        }
        (got,) = model.get_signature_runner()(**feeds).values()
    except (ValueError, RuntimeError):
        return False
    return any(
        np.abs(result - want).max() <= 1e-3 * np.abs(want).max()
        for result in (got, np.moveaxis(got, -1, 1))
        if result.shape == want.shape
    )
