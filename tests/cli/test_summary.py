"""The lines that `convert` prints."""

from irconv.cli.terminal import print_summary
from irconv.report import Port, Report


def test_the_layers_of_a_cache_share_a_line(capsys, tmp_path):
    def port(name, heads=3):
        return Port(name=name, target_name=name, dtype="float32", shape=["batch", heads], perm=None)

    inputs = [port(f"past.{layer}.{part}") for layer in range(12) for part in ("key", "value")]
    outputs = [port(f"present.{layer}.key", 1 + layer) for layer in range(3)]
    source = {"format": "huggingface"}
    print_summary(
        Report(irconv="", source=source, target="onnx", inputs=inputs, outputs=outputs), tmp_path
    )
    lines = [line.split(maxsplit=1)[1] for line in capsys.readouterr().out.splitlines()[1:]]
    assert lines == [
        "past.{0..11}.key: float32[batch, 3]",
        "past.{0..11}.value: float32[batch, 3]",
        *(f"present.{layer}.key: float32[batch, {1 + layer}]" for layer in range(3)),
    ]
