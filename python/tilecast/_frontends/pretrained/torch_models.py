"""The models that transformers and timm build, each from its own classes."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch.utils import _pytree as pytree

from tilecast._errors import InputError, ModelError, UnsupportedError
from tilecast._frontends.pretrained.building import building, config_of, read_checkpoint
from tilecast._frontends.pretrained.encoder_decoders import START_IDS, cached_entries, has_static_caches
from tilecast._frontends.pretrained.sizing import Example, Sizes, Unsized, usual_inputs, with_users
from tilecast._frontends.pretrained.stores import CONFIG, Store
from tilecast._frontends.source import Source
from tilecast._frontends.torch import programs


def _tensors(examples: Mapping[str, Example], sizes: Sizes) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(np.ones(sizes[name], each.dtype)) for name, each in examples.items()}


def _class_of(config: Any) -> Any:
    named = config.architectures or []
    for name in named:
        found = getattr(transformers, name, None)
        if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel):
            return found
    if named and hasattr(config, "auto_map"):
        raise UnsupportedError(
            f"the architecture {named!r:.200} needs remote code (auto_map), which is never run; load the model "
            "yourself, and give tilecast.compile the module"
        )
    if type(config) not in transformers.MODEL_MAPPING:
        raise UnsupportedError(f"transformers has no class for the architecture {named!r:.200}; update transformers")
    return transformers.MODEL_MAPPING[type(config)]


def _taken_inputs(model: Any) -> list[str]:
    """Those that the model's tokenizer or processor would give it."""
    config, parameters = model.config, inspect.signature(model.forward).parameters
    main = model.main_input_name
    names = [main] if isinstance(main, str) else list(main)
    if hasattr(config, "text_config") and hasattr(config, "vision_config") and not model.can_generate():
        names = ["input_ids", "pixel_values"]
    if "input_ids" in names:
        names += ["attention_mask", *(["token_type_ids"] if getattr(config, "type_vocab_size", 0) > 1 else [])]
    if "pixel_values" in names:
        names.append("pixel_mask")
    if model.can_generate() or model.base_model is model:  # a head for a task makes them from the input
        names.append(START_IDS)
    return [name for name in names if name in parameters]


def _check_unread(model: Any, missing: list[str], inputs: Mapping[str, torch.Tensor]) -> None:
    """A checkpoint may lack what only training reads. transformers fills that with random numbers."""
    with building(model.config.model_type):
        for name, tensor in model.state_dict().items():
            if name in missing and tensor.is_floating_point():
                tensor.fill_(torch.nan)
        outputs = pytree.tree_leaves(model(**inputs))
    if any(isinstance(each, torch.Tensor) and each.isnan().any() for each in outputs):
        raise ModelError(f"the checkpoint lacks tensors that its {CONFIG} calls for, such as '{missing[0]}'")


def _load(store: Store) -> tuple[Any, list[str]]:
    config = config_of(store.config)
    if getattr(config, "quantization_config", None):
        raise UnsupportedError(
            f"{store.name} is quantised (quantization_config); give the unquantised model and narrow it with "
            "weights=, or open a language model with tilecast.LLM"
        )
    with building(config.model_type):
        config.use_cache, model_class = False, _class_of(config)
    folder, _ = store.fetch_model()
    with building(config.model_type):
        return read_checkpoint(model_class, config, folder)


def transformers_entries(store: Store, example_inputs: Any) -> dict[str, Unsized]:
    model, missing = _load(store)
    usual, taken = usual_inputs(store, model.config.to_dict()), _taken_inputs(model)
    examples = with_users({name: usual[name] for name in taken if name in usual}, example_inputs)
    if example_inputs is None and not (taken and taken[0] in usual):
        raise InputError(f"Tilecast has no example for the inputs of {store.name}; give example_inputs by name")
    if START_IDS in taken:
        examples.setdefault(START_IDS, usual[START_IDS])
    title = f"{store.name} ({type(model).__name__})"
    if missing:
        _check_unread(model, missing, _tensors(examples, {name: each.usual for name, each in examples.items()}))
    if has_static_caches(model):
        return cached_entries(model, title, examples, lambda sizes: _tensors(examples, sizes))
    return {"main": Unsized(title, examples, lambda sizes: Source(model, None, _tensors(examples, sizes)))}


def _timm_model(folder: Path) -> Any:
    import timm

    try:
        with programs._quietly():
            return timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    except Exception as error:
        raise ModelError(
            f"timm {timm.__version__} cannot build this model; check its {CONFIG} ({programs.summary(error)})"
        ) from error


def timm_entries(store: Store, example_inputs: Any) -> dict[str, Unsized]:
    model = _timm_model(store.fetch_model()[0])
    channels, height, width = model.pretrained_cfg["input_size"]
    examples = with_users({"x": Example.of(np.float32, channels, ("height", height), ("width", width))}, example_inputs)
    title = f"{store.name} ({type(model).__name__})"
    return {"main": Unsized(title, examples, lambda sizes: Source(model, None, _tensors(examples, sizes)))}
