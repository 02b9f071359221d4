"""The example inputs of a pretrained model: their usual sizes, and the user's in place of those."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilecast._errors import InputError
from tilecast._frontends.pretrained.stores import PROCESSOR_CONFIGS, Store
from tilecast._frontends.shapes import BATCH, Declared, resolve_shapes
from tilecast._frontends.source import Source

TOKENS = 128
SECONDS = 5
_IMAGE_SIDE = 224
_SAMPLES_PER_S = 16000
_FRAMES_PER_S = 100

Sizes = dict[str, list[int]]


@dataclass(frozen=True)
class Example:
    """An input. Its dimensions that may change have names, and `usual` is its shape unless the user gives another."""

    dtype: Any
    declared: Declared
    usual: list[int]

    @classmethod
    def of(cls, dtype: Any, *dimensions: int | tuple[str, int]) -> "Example":
        """The dimensions after the batch."""
        pairs = [(BATCH, 1), *(each if isinstance(each, tuple) else (each, each) for each in dimensions)]
        return cls(np.dtype(dtype), [name for name, _ in pairs], [size for _, size in pairs])


@dataclass(frozen=True)
class Unsized:
    """An entry, before its inputs have their sizes."""

    title: str  # empty if its inputs are not worth a line
    examples: Mapping[str, Example]
    make: Callable[[Sizes], Source]
    hidden: tuple[str, ...] = ()  # the examples that decide its sizes, but that it does not take
    allows_buckets_of: tuple[str, ...] | None = None  # None for any dimension

    def sized(self, source: Source) -> Source:
        declared = {name: each.declared for name, each in self.examples.items()}
        usual = {name: each.usual for name, each in self.examples.items()}
        sizes = resolve_shapes(declared, {} if source.shapes is None else source.shapes, usual)
        if self.title:
            self._announce(sizes)
        return replace(self.make(sizes), entry=source.entry)

    def _announce(self, sizes: Sizes) -> None:
        shown = {name: each for name, each in self.examples.items() if name not in self.hidden}
        inputs = ", ".join(f"{name}: {each.dtype}{sizes[name]}" for name, each in shown.items())
        named = {
            dimension: size
            for name, each in self.examples.items()
            for dimension, size in zip(each.declared or [], sizes[name], strict=False)
            if isinstance(dimension, str) and dimension
        }
        flags = " ".join(f"--shape {name}={size}" for name, size in named.items())
        logging.getLogger("tilecast").info("%s takes %s%s", self.title, inputs, f" ({flags})" if flags else "")


def with_users(examples: Mapping[str, Example], given: Any) -> dict[str, Example]:
    """The user's `example_inputs`, such as a tokenizer's result, choose which inputs there are and their sizes."""
    if given is None:
        return dict(examples)
    if not isinstance(given, Mapping) or not given or not all(hasattr(each, "shape") for each in given.values()):
        raise InputError(f"for a pretrained model, example_inputs is a dict of arrays by name, as for {list(examples)}")
    chosen = {}
    for name, array in given.items():
        shape = list(array.shape)
        dtype = np.dtype(str(array.dtype).removeprefix("torch."))
        known = examples.get(name, Example(dtype, None, []))
        fits = known.declared is not None and len(known.declared) == len(shape)
        chosen[name] = Example(known.dtype, known.declared if fits else [BATCH, *shape[1:]][: len(shape)], shape)
    return {name: chosen[name] for name in [*examples, *chosen] if name in chosen}


def _processor(store: Store) -> dict[str, Any]:
    settings = next(filter(None, map(store.json, PROCESSOR_CONFIGS)), {})
    inner = settings.get("image_processor") or settings.get("feature_extractor")
    return inner if isinstance(inner, dict) else settings


def _image_size(processor: Mapping[str, Any], config: Mapping[str, Any]) -> tuple[int, int]:
    """What the model's processor makes of a square picture."""
    cropped = processor.get("crop_size") if processor.get("do_center_crop") else None
    size = cropped or processor.get("size") or config.get("image_size")
    if isinstance(size, dict):
        size = [size["height"], size["width"]] if {"height", "width"} <= size.keys() else size.get("shortest_edge")
    sides: list[Any] = size if isinstance(size, list) and len(size) == 2 else [size, size]
    return (sides[0], sides[1]) if all(isinstance(each, int) for each in sides) else (_IMAGE_SIDE, _IMAGE_SIDE)


def _setting(config: Mapping[str, Any], default: int, *names: str) -> int:
    return next((config[name] for name in names if isinstance(config.get(name), int)), default)


def usual_inputs(store: Store, config: Mapping[str, Any]) -> dict[str, Example]:
    """By the names that transformers gives them, whichever of them the model takes."""
    processor = _processor(store)
    text, source = config.get("text_config") or config, config.get("vision_config") or config.get("encoder") or config
    tokens = Example.of(np.int64, ("sequence", min(TOKENS, _setting(text, TOKENS, "max_position_embeddings"))))
    height, width = zip(("height", "width"), _image_size(processor, source), strict=True)
    frames = [source["num_frames"]] if "num_frames" in source else []
    bins = _setting(source, _setting(processor, 80, "feature_size"), "num_mel_bins", "feature_projection_input_dim")
    features = Example.of(np.float32, ("frames", SECONDS * _FRAMES_PER_S), bins)
    if "num_mel_bins" in source and "max_source_positions" in source:  # a window of fixed length, halved by a stride
        features = Example.of(np.float32, bins, 2 * source["max_source_positions"])
    values = Example.of(np.float32, ("samples", SECONDS * _setting(processor, _SAMPLES_PER_S, "sampling_rate")))
    if "num_mel_bins" in source:
        values = Example.of(np.float32, _setting(source, _setting(processor, 1024, "max_length"), "max_length"), bins)
    return {
        **dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], tokens),
        "pixel_values": Example.of(np.float32, *frames, _setting(source, 3, "num_channels"), height, width),
        "pixel_mask": Example.of(np.int64, height, width),
        "input_features": features,
        "input_values": values,
        "decoder_input_ids": Example.of(np.int64, ("prompt", 1)),
    }
