import numpy as np
import pytest

import irconv
from irconv.graph.metadata import layer_name
from irconv.graph.read import attr, is_stored
from irconv.passes.lowering import lower, lowered_operators
from tests.passes.lowering.support import floats, integers, is_primitive, lowered, one_node
from tests.support.graphs import feeds, op_types, parse


def same_lower_pool():
    return one_node("MaxPool", (1, 2, 5, 5), kernel_shape=[2, 2], auto_pad="SAME_LOWER")


def test_an_accepted_node_is_untouched():
    (node,) = lowered(*same_lower_pool(), accepts=lambda node: True).graph
    assert attr(node, "auto_pad") == "SAME_LOWER"


def test_lowering_stops_at_the_first_form_that_is_accepted():
    (node,) = lowered(*same_lower_pool(), accepts=lambda node: not attr(node, "auto_pad")).graph
    assert attr(node, "pads") == [1, 1, 0, 0]


def test_new_nodes_keep_the_layer_and_the_output_name():
    model = lowered(*same_lower_pool())
    assert op_types(model) == ["Pad", "MaxPool"]
    assert {layer_name(node) for node in model.graph} == {"layer"}
    assert model.graph.outputs[0].name == "y0"


@pytest.mark.parametrize(
    "case",
    [
        same_lower_pool(),
        one_node("ConvTranspose", (1, 6, 4), (6, 1, 3), group=6, strides=[2], pads=[0, 1]),
        one_node("AveragePool", (1, 1, 6), kernel_shape=[3], pads=[1, 1], dilations=[2]),
        one_node("LSTM", (3, 1, 2), (2, 8, 2), (2, 8, 2), hidden_size=2, direction="bidirectional"),
        one_node("Attention", (1, 2, 3, 4), (1, 2, 3, 4), (1, 2, 3, 4), opset=23),
    ],
)
def test_it_ends_though_nothing_is_accepted(case):
    model = irconv.load(case[0])
    lower(model, lambda node: False)
    assert all(map(is_primitive, model.graph.all_nodes()))


def test_a_node_without_an_exact_rule_is_left_with_nothing_around_it():
    image = np.zeros((1, 1, 2, 2), np.uint8)
    source, _ = one_node("Resize", image, None, floats(1, 1, 2, 2), mode="linear", dynamic=(2,))
    lower(model := irconv.load(source), is_primitive)
    assert op_types(model) == ["Resize"]


def test_a_rule_that_needs_a_run_time_value_leaves_no_nodes_behind():
    source, _ = one_node("Col2Im", (1, 4, 4), integers(3, 3), integers(2, 2), fed=(0, 2))
    lower(model := irconv.load(source), is_primitive)
    assert op_types(model) == ["Col2Im"]


def test_subgraphs_are_lowered():
    model = parse(
        """(float[2, 3] x, bool c) => (float[2, 3] y) {
            y = If(c) <then_branch = a () => (float[2, 3] p) { p = Selu(x) },
                       else_branch = b () => (float[2, 3] q) { q = Hardmax(x) }>
        }"""
    )
    for condition in True, False:
        lowered(model, [feeds(model)[0], np.array(condition)])


def test_a_back_end_sees_split_weights_as_stored():
    def accepts(node):
        if node.op_type == "LSTM":
            return attr(node, "direction", "forward") == "forward" and is_stored(node.inputs[1])
        return is_primitive(node)

    case = one_node(
        "LSTM", (3, 1, 2), (2, 8, 2), (2, 8, 2), hidden_size=2, direction="bidirectional"
    )
    assert op_types(lowered(*case, accepts=accepts)).count("LSTM") == 2


def test_the_list_of_operators_has_rules_and_bodies():
    assert {"Resize", "LSTM", "Attention"} <= lowered_operators()
    assert not {"Add", "Bernoulli"} & lowered_operators()
