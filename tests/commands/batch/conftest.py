import onnx
import pytest

from tests.support.graphs import parse


def save_model(path, width=4):
    text = f"(float[N,{width}] x) => (float[N,3] y) {{ y = MatMul(x, w) }}"
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(parse(text, w=(width, 3)), path)


@pytest.fixture
def save():
    return save_model


@pytest.fixture
def zoo(tmp_path):
    """A folder of small models."""

    def fill(count):
        for number in range(count):
            save_model(tmp_path / "zoo" / f"m{number:02}.onnx", width=number + 1)
        return tmp_path / "zoo"

    return fill
