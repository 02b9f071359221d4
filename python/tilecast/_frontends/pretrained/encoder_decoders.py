"""An encoder-decoder as two entries, whose shared state is its caches: one starts a job, and one takes a token."""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
import transformers

from tilecast._errors import UnsupportedError
from tilecast._frontends.pretrained.building import building
from tilecast._frontends.pretrained.sizing import Example, Sizes, Unsized
from tilecast._frontends.shapes import BATCH
from tilecast._frontends.source import Source

START_IDS = "decoder_input_ids"
_CACHE = "(cache)"
_USUAL_MAX_LEN = 256


def has_static_caches(model: Any) -> bool:
    return bool(model.config.is_encoder_decoder and model.can_generate() and model._can_compile_fullgraph)


class _Caches(torch.nn.Module):  # type: ignore[misc]
    """Everything that the decoder keeps between tokens."""

    def __init__(self, model: Any, inputs: Mapping[str, torch.Tensor], max_len: int) -> None:
        super().__init__()
        source = {name: each for name, each in inputs.items() if not name.startswith("decoder_")}
        encoded = model.get_encoder()(**source)
        if len(encoded) > 1:
            raise UnsupportedError(
                f"the decoder would need {list(encoded)} of the encoder; give it only its main input"
            )
        self.encoded_type, self.encoded_shape = type(encoded), encoded[0].shape
        self.mask = torch.ones_like(source["attention_mask"]) if "attention_mask" in source else None
        own, cross = (transformers.StaticCache(model.config, rows) for rows in (max_len, self.encoded_shape[1]))
        self.both = transformers.EncoderDecoderCache(own, cross)
        self.decode(model, inputs[START_IDS][:, :1], {})  # which allocates them
        self.both.reset()

    def decode(self, model: Any, ids: torch.Tensor, is_updated: dict[int, bool], **source: Any) -> Any:
        cache = copy.copy(self.both)
        cache.is_updated = is_updated
        if not source:  # the cross-attention's cache stands for the encoder's result
            source = {"encoder_outputs": self.encoded_type(torch.zeros(self.encoded_shape))}
            source |= {} if self.mask is None else {"attention_mask": self.mask}
        return {"logits": model(**source, decoder_input_ids=ids, past_key_values=cache, use_cache=True).logits}


class _Entry(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, caches: _Caches) -> None:
        super().__init__()
        self.model, self.caches = model, caches


class _Start(_Entry):
    def forward(self, **inputs: torch.Tensor) -> Any:
        self.caches.both.reset()
        if self.caches.mask is not None:
            self.caches.mask.copy_(inputs["attention_mask"])
        return self.caches.decode(self.model, inputs.pop(START_IDS), {}, **inputs)


class _Step(_Entry):
    def forward(self, decoder_input_ids: torch.Tensor) -> Any:
        return self.caches.decode(self.model, decoder_input_ids, dict.fromkeys(range(len(self.caches.both)), True))


def cached_entries(
    model: Any, title: str, examples: Mapping[str, Example], tensors: Callable[[Sizes], dict[str, torch.Tensor]]
) -> dict[str, Unsized]:
    config = model.config.get_text_config(decoder=True)
    limit = getattr(config, "max_position_embeddings", _USUAL_MAX_LEN)
    max_len = getattr(model.config, "max_target_positions", None) or min(limit, _USUAL_MAX_LEN)
    examples = {**examples, _CACHE: Example.of(np.float32, ("max_len", max_len))}

    @functools.cache
    def caches_of(sizes: tuple[tuple[int, ...], ...]) -> _Caches:
        named = dict(zip(examples, map(list, sizes), strict=True))
        with building(model.config.model_type):
            return _Caches(model, tensors(named), named[_CACHE][1])

    def caches(sizes: Sizes) -> _Caches:
        return caches_of(tuple(tuple(sizes[name]) for name in examples))

    def step(sizes: Sizes) -> Source:
        return Source(_Step(model, caches(sizes)), None, (torch.ones(sizes[START_IDS][0], 1, dtype=torch.int64),))

    def start(sizes: Sizes) -> Source:
        return Source(_Start(model, caches(sizes)), None, tensors(sizes))

    return {
        "start": Unsized(f"Entry 'start' of {title}", examples, start, (_CACHE,), (BATCH,)),
        "step": Unsized("", examples, step, (), (BATCH,)),
    }
