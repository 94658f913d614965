"""One step of generation, with the cache as inputs and outputs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from irconv.checking.measures import difference
from irconv.errors import UnsupportedError
from irconv.graph.dims import evaluate, total
from irconv.graph.generation import (
    DECODER_IDS,
    ENCODED,
    ENCODER_MASK,
    ENCODER_STATES,
    PAST,
    PRESENT,
    is_cross_attention,
)

from . import cache
from .network import Feeds, Pretrained
from .samples import draw, tokens
from .signature import DECODER_TEXT, TEXT, Shape, Shapes, Signature, renamed

_GROWING = ".key", ".value"
_TOLERANCE = 1e-3
"""Between steps and one whole run, which round differently. A lost state differs far more."""


class Step(Pretrained, ABC):
    """`plain` is the signature of the model without a cache."""

    ids: str

    def __init__(self, network: Pretrained, plain: Signature) -> None:
        super().__init__(network.model, network.description)
        self.plain = plain

    @abstractmethod
    def shapes(self) -> Shapes:
        """Those of the inputs beside the past."""

    @abstractmethod
    def context(self, signature: Signature, turn: int, end: int) -> dict[str, Tensor]:
        """What the model takes without a cache, with a text of `end` tokens, and its encoding."""

    @abstractmethod
    def window(self, context: Feeds, start: int, end: int) -> dict[str, Tensor]:
        """The inputs, beside the past, of the step that reads these tokens."""

    @abstractmethod
    def arguments(self, feeds: Feeds) -> dict[str, object]:
        """Those of the model's `forward`, beside the cache."""

    def forward(self, args: Sequence[object], keywords: Mapping[str, Any]) -> dict[str, Tensor]:
        return self.step(keywords)

    def step(self, keywords: Feeds) -> dict[str, Tensor]:
        past = {k.removeprefix(PAST): x for k, x in keywords.items() if k.startswith(PAST)}
        filled = cache.restore(self.config, past, has_encoder=self.ids == DECODER_IDS)
        keyword = "cache_params" if "cache_params" in self.parameters else "past_key_values"
        arguments = self.arguments({k: x for k, x in keywords.items() if not k.startswith(PAST)})
        output = self.invoke({**arguments, keyword: filled}, use_cache=True)
        present = {PRESENT + name: x for name, x in cache.flatten(output.get(keyword))}
        return {"logits": output.logits, **present}

    def signature(self) -> Signature:
        """A run without a past shows what the cache holds."""
        signature = Signature(self.shapes())
        context = self.context(signature, 0, 2)
        with self.borrowed():
            results = self.step(self.window(context, 0, 2))
        shapes = dict(signature.shapes)
        for name, x in _as_past(results).items():
            shape: Shape = "batch", *x.shape[1:]
            shapes[name] = (*shape[:-2], "past", shape[-1]) if name.endswith(_GROWING) else shape
        if shapes == signature.shapes:
            raise UnsupportedError("the model leaves its cache empty")
        if not any("past" in shapes[name] for name in shapes if name.startswith(PAST)):
            shapes.pop("attention_mask", None)
        return Signature(shapes)

    def samples(self, signature: Signature) -> list[dict[str, Tensor]]:
        """Some tokens on a filled cache, a prompt on an empty one, and a single token."""
        found = []
        for turn in 0, 1:
            sizes = signature.sizes_of(turn)
            length = signature.shapes[self.ids][1]
            pasts = [x[-2] for k, x in signature.shapes.items() if k.endswith(".key")]
            past, count = (evaluate(x, sizes) for x in ((pasts or ["past"])[0], length))
            ends = [past, past + count, past + count + 1]
            steps = self._generate(signature, self.context(signature, turn, ends[-1]), ends)
            found += [steps[0], steps[2]] if turn else [steps[1]]
        return found

    def _generate(
        self, signature: Signature, context: Feeds, ends: Sequence[int]
    ) -> list[dict[str, Tensor]]:
        """The inputs of each step. Refuses a cache with which the steps differ from a whole run."""
        past = {
            name: _empty(name, shape, len(context[self.ids]))
            for name, shape in signature.shapes.items()
            if name.startswith(PAST)
        }
        steps, logits = [], []
        with self.borrowed():
            for start, end in zip([0, *ends], ends, strict=False):
                feeds = self.window(context, start, end) | past
                steps.append({name: feeds[name] for name in signature.shapes})
                results = self.step(steps[-1])
                past = _as_past(results)
                logits.append(results["logits"])
            whole = self.whole({k: x for k, x in context.items() if k != ENCODER_STATES})["logits"]
        stepwise = torch.cat(logits, 1)
        if not difference(stepwise.numpy(), whole.numpy()).error <= _TOLERANCE:
            raise UnsupportedError("its steps give other logits than one run over the whole text")
        return steps

    def _text(self, signature: Signature, turn: int, end: int, part: str) -> Tensor:
        batch = evaluate(signature.shapes[self.ids][0], signature.sizes_of(turn))
        random = np.random.default_rng(turn)
        return torch.from_numpy(tokens((batch, end), self.config, part, random))


class DecoderStep(Step):
    ids = "input_ids"

    def shapes(self) -> Shapes:
        shapes = {
            "input_ids": TEXT,
            "attention_mask": ("batch", total(["past", "length"]) or ""),
            "position_ids": TEXT,
        }
        return {name: shape for name, shape in shapes.items() if name in self.parameters}

    def context(self, signature: Signature, turn: int, end: int) -> dict[str, Tensor]:
        return {self.ids: self._text(signature, turn, end, "text_config")}

    def window(self, context: Feeds, start: int, end: int) -> dict[str, Tensor]:
        ids = context[self.ids]
        feeds = {
            "input_ids": ids[:, start:end].clone(),
            "attention_mask": torch.ones_like(ids[:, :end]),
            "position_ids": torch.arange(start, end).repeat(len(ids), 1),
        }
        return {name: x for name, x in feeds.items() if name in self.parameters}

    def arguments(self, feeds: Feeds) -> dict[str, object]:
        return dict(feeds)


class CrossAttendingStep(Step):
    """The decoder of an encoder-decoder. `with_encoder` puts the encoder beside it, apart."""

    ids = DECODER_IDS

    def __init__(self, network: Pretrained, plain: Signature, *, with_encoder: bool) -> None:
        super().__init__(network, plain)
        self._source = {name: shape for name, shape in plain.shapes.items() if name != self.ids}
        self._with_encoder = with_encoder

    def shapes(self) -> Shapes:
        with self.borrowed():
            first, second = (
                self._encode(draw(self._source, self.plain.sizes_of(turn), self.config, turn)).shape
                for turn in (0, 1)
            )
        length = first[1] if first[1] == second[1] else "encoder_length"
        shapes = {self.ids: DECODER_TEXT, ENCODER_STATES: ("batch", length, first[2])}
        if "attention_mask" in self._source:
            shapes[ENCODER_MASK] = (
                "batch",
                "encoder_length" if "input_ids" in self._source else "source_length",
            )
        own = {k: renamed(x, {"batch": "encoder_batch"}) for k, x in self._source.items()}
        return (own if self._with_encoder else {}) | shapes

    def context(self, signature: Signature, turn: int, end: int) -> dict[str, Tensor]:
        text = self._text(signature, turn, end, "decoder")
        sizes = signature.sizes_of(turn) | {"batch": len(text)}
        source = draw(self._source, sizes, self.config, turn)
        with self.borrowed():
            return source | {self.ids: text, ENCODER_STATES: self._encode(source)}

    def window(self, context: Feeds, start: int, end: int) -> dict[str, Tensor]:
        source = {name: context[name] for name in self._source}
        feeds = {
            self.ids: context[self.ids][:, start:end].clone(),
            ENCODER_STATES: context[ENCODER_STATES],
        }
        if "attention_mask" in source:
            feeds[ENCODER_MASK] = source["attention_mask"].clone()
        return feeds | (source if self._with_encoder else {})

    def arguments(self, feeds: Feeds) -> dict[str, object]:
        encoded = BaseModelOutput(feeds[ENCODER_STATES])
        mask = {"attention_mask": feeds[ENCODER_MASK]} if ENCODER_MASK in feeds else {}
        return {self.ids: feeds[self.ids], "encoder_outputs": encoded, **mask}

    def forward(self, args: Sequence[object], keywords: Mapping[str, Any]) -> dict[str, Tensor]:
        results = super().forward(args, keywords)
        if not self._with_encoder:
            return {name: x for name, x in results.items() if not is_cross_attention(name)}
        return {ENCODED: self._encode({name: keywords[name] for name in self._source})} | results

    def _encode(self, source: Feeds) -> Tensor:
        states: Tensor = self.model.get_encoder()(**source, return_dict=True).last_hidden_state
        return states


def _empty(name: str, shape: Shape, batch: int) -> Tensor:
    sizes = [*shape[1:-2], 0, shape[-1]] if name.endswith(_GROWING) else shape[1:]
    return torch.zeros(batch, *map(int, sizes))


def _as_past(results: Feeds) -> dict[str, Tensor]:
    return {
        PAST + name.removeprefix(PRESENT): x
        for name, x in results.items()
        if name.startswith(PRESENT) and not is_cross_attention(name)
    }
