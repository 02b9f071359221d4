"""Loads a causal language model as transformers builds it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from tilecast._errors import ModelError, UnsupportedError
from tilecast._frontends.pretrained.building import IMPLEMENTATIONS, building, config_of, read_checkpoint

# transformers fills in what a checkpoint lacks before it says so. More than this is refused without the tensors' names.
_MOST_MISSING_ELEMENTS = 1 << 27


class Checkpoint(NamedTuple):
    folder: Path
    elements: int


def _class_of(config: Any) -> tuple[Any, Any]:
    """The class that predicts tokens, and the part of the config that it takes."""
    causal, multimodal = transformers.MODEL_FOR_CAUSAL_LM_MAPPING, transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if getattr(config, "is_encoder_decoder", False):
        raise UnsupportedError(f"{config.model_type} has an encoder and cross-attention; give a decoder-only model")
    with building(config.model_type):
        classes = [table[type(config)] for table in (causal, multimodal) if type(config) in table]
    if not classes:
        raise UnsupportedError(f"{config.model_type} is not a causal language model; try tilecast.compile")
    named = config.architectures or []
    fitting = [each for each in reversed(classes) if each.__name__ in named] if named else classes
    if not fitting:
        needs = (
            "needs remote code (auto_map), which is never run" if hasattr(config, "auto_map") else "is not supported"
        )
        raise UnsupportedError(
            f"the architecture {named!r:.200} {needs}; a causal {config.model_type} is {classes[0].__name__}"
        )
    text = config.get_text_config()
    return fitting[0], text if fitting[0].config_class is type(text) else config


def load_model(settings: Mapping[str, Any], checkpoint: Checkpoint | None) -> Any:
    """In float32. Without a checkpoint the model lies on the meta device, and takes no memory."""
    whole = config_of(settings)
    model_class, config = _class_of(whole)
    if any(getattr(each, "quantization_config", None) for each in (whole, whole.get_text_config())):
        raise UnsupportedError(
            f"a quantised checkpoint (quantization_config) is not supported for {whole.model_type}, which runs through "
            "PyTorch. Give the unquantised one, and narrow it with weights="
        )
    with building(whole.model_type):
        with torch.device("meta"):
            model = model_class._from_config(config, dtype=torch.float32, **IMPLEMENTATIONS)
        if checkpoint is None:
            return model.eval()
        if (wanted := model.num_parameters()) > checkpoint.elements + _MOST_MISSING_ELEMENTS:
            raise ModelError(
                f"the checkpoint has {checkpoint.elements} numbers, but its config.json calls for {wanted}"
            )
        model, missing = read_checkpoint(
            model_class, config, checkpoint.folder, use_safetensors=True, **IMPLEMENTATIONS
        )
    for name in missing:
        raise ModelError(f"the checkpoint has no tensor '{name}', which its config.json calls for")
    return model
