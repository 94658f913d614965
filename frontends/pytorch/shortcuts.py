"""Work of torch's exporter whose results nothing reads."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from unittest import mock

import onnxscript
import torch
from torch.fx.experimental import proxy_tensor
from torch.onnx._internal.exporter import _registration
from torch.onnx._internal.fx.passes import type_promotion

_list_translations = _registration.onnxscript_apis.get_torchlib_ops  # type: ignore[attr-defined]


@contextmanager
def with_shortcuts() -> Iterator[None]:
    with (
        mock.patch.object(torch.fx.config, "do_not_emit_stack_traces", True),
        mock.patch.object(proxy_tensor, "_extract_tensor_metadata", lambda _: None),
        mock.patch.object(_registration.onnxscript_apis, "get_torchlib_ops", _translations),  # type: ignore[attr-defined]
        mock.patch.object(type_promotion, "_TypePromotionInterpreter", _Promoter),
    ):
        yield


@functools.cache
def _translations() -> Any:
    """onnxscript parses the source of each, only to learn its domain."""
    domain = property(lambda function: SimpleNamespace(domain=function.opset.domain))
    with mock.patch.object(onnxscript.TracedOnnxFunction, "function_ir", domain):
        return _list_translations()


class _Promoter(type_promotion._TypePromotionInterpreter):
    def run_node(self, n: torch.fx.Node) -> Any:
        """The trace has left each call's type and shape on it, so none need run again."""
        if n.op != "call_function" or "val" not in n.meta:
            return super().run_node(n)
        with self._set_current_node(n):
            if rule := type_promotion.get_type_promotion_rule(n, self.type_promotion_table):
                self._maybe_promote_node(n, rule)
        return n.meta["val"]
