"""Write operators.md from the back ends' tables and the lowering rules: `make docs`."""

from pathlib import Path

import onnx

from irconv.backends.keras.writer import KerasWriter
from irconv.backends.pytorch.writer import TorchWriter
from irconv.backends.tflite import writer as tflite
from irconv.passes.lowering import lowered_operators

PAGE = Path(__file__).with_name("operators.md")
GONE_ON_READING = {"CastLike", "Constant", "Scatter", "Upsample"}
INTRODUCTION = """\
# Operators

What the `torch`, `keras` and `tflite` targets do with each standard ONNX operator. `savedmodel`
starts from the Keras model, and `onnx` takes every operator. `make docs` writes this page.

| word | meaning |
| --- | --- |
| native | written as the framework's own layer, call or operator, or as a few of them |
| lowered | rewritten, exactly, into simpler operators |
| native, lowered | native where the framework's call means the same, else lowered |
| read | replaced by other operators when the model is read |

A form that is neither is refused, in one message that lists every such node: nothing is
approximated. That goes for strings, complex numbers and types of under 8 bits, for sequences whose
length is not fixed, and for linear or cubic Resize of integers. TFLite has
[further gaps](deployment.md#tflite). `irconv inspect` tells whether a given model has any.
"""


def page() -> str:
    lowered, rows, refused = lowered_operators(), [], []
    for name in sorted(
        {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    ):
        cells = []
        for table in TorchWriter.operators, KerasWriter.operators, tflite.op:
            ways = {
                "native": name in table.functions,
                "lowered": name in lowered and name not in GONE_ON_READING,
                "read": name in GONE_ON_READING,
            }
            cells.append(", ".join(way for way, holds in ways.items() if holds))
        if any(cells):
            rows.append(f"| {name} | {' | '.join(cell or 'refused' for cell in cells)} |")
        else:
            refused.append(name)
    table = "\n".join(
        ["| operator | PyTorch | Keras | TFLite |", "| --- | --- | --- | --- |", *rows]
    )
    return f"{INTRODUCTION}\n{table}\n\nRefused by all: {', '.join(refused)}.\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
