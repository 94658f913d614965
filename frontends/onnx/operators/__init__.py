"""Write the operators of onnxruntime and of ai.onnx.ml in standard ones."""

from __future__ import annotations

import onnx_ir as ir

from irconv.errors import UnsupportedError
from irconv.graph import refusals
from irconv.graph.build import Builder
from irconv.graph.dims import rank
from irconv.graph.edit import replace_node
from irconv.graph.metadata import ROLE, Role, set_role
from irconv.graph.read import is_op, required
from irconv.graph.standard_inference import is_standard
from irconv.passes.lowering.rules import NodeOps

from . import attention, blocks, experimental, fused, ml, quantised  # noqa: F401  (their rules)
from .table import OPERATORS

_OPERATOR = "onnx.operator"
_ADVICE = {
    "com.microsoft.nchwc": ". It suits one processor only: save the model at ORT_ENABLE_EXTENDED"
}


def refuse_foreign_nodes(model: ir.Model) -> None:
    """Make a stand-in of each. Those that have a rule remain so only until `translate`."""
    opset = model.opset_imports[""]
    for node in model.graph.all_nodes():
        if node.domain or not is_standard(node.op_type, opset):
            reason = f"{_name(node.domain, node.op_type)} is no standard ONNX operator"
            refusals.attach(node, UnsupportedError(reason + _ADVICE.get(node.domain, "")))
            node.meta[_OPERATOR], node.domain = (node.domain, node.op_type), refusals.DOMAIN
    for domain in model.opset_imports.keys() - {""}:
        del model.opset_imports[domain]


def translate(model: ir.Model, node: ir.Node) -> None:
    """Replace a node, whose inputs have been inferred, if it has a rule.

    Its weights are left without roles, since those follow from the operators that now read them.
    """
    if is_op(node, "STFT") and rank(required(node)) == 2:  # onnxruntime takes it as a real signal
        node.replace_input_with(0, Builder(model, node).Unsqueeze(required(node), [2]))
    if (key := node.meta.get(_OPERATOR)) not in OPERATORS:
        return
    if any(value is not None and value.type is None for value in node.inputs):
        refusals.attach(node, None)  # it follows a layer that is refused
        return
    weights = [
        x for x in node.inputs if x and x.const_value and x.const_value.dtype.is_floating_point()
    ]
    for weight in weights:
        set_role(weight, Role.PARAMETER)  # or the rule's arithmetic on it would be done at once
    try:
        replace_node(model, node, OPERATORS[key].apply(NodeOps(model, node)))
    except UnsupportedError as error:
        refusals.attach(node, UnsupportedError(f"{_name(*key)}: {error}"))
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        # onnx has no schema by which the node could have been checked beforehand.
        refusals.attach(node, UnsupportedError(f"{_name(*key)} is not well-formed: {error}"))
    for weight in weights:
        weight.metadata_props.pop(ROLE, None)


def _name(domain: str, op_type: str) -> str:
    return f"{domain}.{op_type}".lstrip(".")
