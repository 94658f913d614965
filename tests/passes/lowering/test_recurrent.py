import numpy as np
import pytest

from tests.passes.lowering.support import check, lowered, one_node, parameters
from tests.support.graphs import op_types, random, reference

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FORMS = [
    ("RNN", {}),
    ("GRU", {}),
    ("GRU", {"linear_before_reset": 1}),
    ("LSTM", {}),
    ("LSTM", {"input_forget": 1}),
]


def weights(op_type, directions):
    rows = 3 * GATES[op_type]
    return [(directions, rows, 5), (directions, rows, 3), (directions, 2 * rows)]


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("op_type", "options"), FORMS)
def test_every_input(op_type, options, direction):
    count = 1 + (direction == "bidirectional")
    learned = weights(op_type, count)
    operands = [(4, 3, 5), *learned, np.array([4, 0, 2], np.int32), (count, 3, 3)]
    if op_type == "LSTM":
        operands += [(count, 3, 3), (count, 9)]
        learned.append(operands[-1])
    options = {**options, "direction": direction, "clip": 0.8, "outputs": 2 + (op_type == "LSTM")}
    model = check(op_type, *operands, hidden_size=3, dynamic=(0,), fed=(0, 4), **options)
    if "input_forget" not in options:  # which leaves the forget gate's peephole unused
        assert sum(parameters(model).values()) == sum(map(np.prod, learned))


@pytest.mark.parametrize(("op_type", "options"), FORMS)
def test_no_optional_input(op_type, options):
    operands = (4, 2, 5), *weights(op_type, 1)[:2]
    check(op_type, *operands, hidden_size=3, direction="reverse", dynamic=(0, 1), **options)


def test_each_activation_takes_its_own_parameters():
    check(
        "LSTM",
        (4, 2, 5),
        *weights("LSTM", 2),
        hidden_size=3,
        direction="bidirectional",
        activations=["HardSigmoid", "Softsign", "ScaledTanh", "Sigmoid", "LeakyRelu", "Affine"],
        activation_alpha=[0.3, 0.4, 0.5, 0.6],
        activation_beta=[0.7, 0.8, 0.9],
    )


def test_batch_first_keeps_the_native_layer():
    """onnxruntime lacks `layout=1`, so the answer comes from the same layer with time first."""
    x, state = random(4, 2, 5), random(1, 2, 3)
    options = {"hidden_size": 3, "outputs": 2}
    y, last = reference(*one_node("GRU", x, *weights("GRU", 1), None, state, **options))
    operands = x.swapaxes(0, 1), *weights("GRU", 1), None, state.swapaxes(0, 1)
    model = lowered(
        *one_node("GRU", *operands, layout=1, **options),
        accepts=lambda node: "layout" not in node.attributes,
        want=[y.transpose(2, 0, 1, 3), last.swapaxes(0, 1)],
    )
    assert op_types(model) == ["Transpose", "GRU", "Transpose", "Transpose"]
