"""Has transformers build a model from its own classes. Code that comes with a checkpoint is never run."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from tilecast._errors import Error, ModelError, UnsupportedError
from tilecast._frontends.torch import programs

# These can name a kernel on the hub, which transformers would fetch and run.
_IMPLEMENTATIONS = {"attn_implementation": "eager", "experts_implementation": "eager"}
_MAX_LAYERS = 4096
_LAYER_COUNT = re.compile(r"(num|n|decoder)_(hidden_)?layers?")
# transformers fills in what a checkpoint lacks before it says so. More than this is refused without the tensors' names.
_MOST_MISSING_ELEMENTS = 1 << 27


class Checkpoint(NamedTuple):
    folder: Path
    elements: int


@contextmanager
def building(model_type: str) -> Iterator[None]:
    has_bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    try:
        with programs._quietly():
            yield
    except Error:
        raise
    except Exception as error:
        raise ModelError(
            f"transformers {transformers.__version__} cannot build this {model_type} model; check its config.json "
            f"({programs.summary(error)})"
        ) from error
    finally:
        if has_bars:
            transformers.logging.enable_progress_bar()


def _as_arguments(setting: Any) -> Any:
    """A copy without the choices of implementation, and with the infinities that transformers spells for JSON."""
    if isinstance(setting, list):
        return [_as_arguments(each) for each in setting]
    if not isinstance(setting, Mapping):
        return setting
    if setting.keys() == {"__float__"}:
        return float(setting["__float__"])
    for key, count in setting.items():
        if _LAYER_COUNT.fullmatch(key) and isinstance(count, int) and count > _MAX_LAYERS:
            raise ModelError(f"{key} must be at most {_MAX_LAYERS}, not {count}")
    return {
        key: _as_arguments(each) for key, each in setting.items() if not any(name in key for name in _IMPLEMENTATIONS)
    }


def config_of(settings: Mapping[str, Any]) -> Any:
    model_type = settings.get("model_type")
    if isinstance(model_type, str) and model_type in transformers.CONFIG_MAPPING:
        with building(model_type):
            return transformers.CONFIG_MAPPING[model_type].from_dict(_as_arguments(settings))
    unknown = f"neither Tilecast nor transformers {transformers.__version__} knows model_type {model_type!r:.80}"
    if settings.get("auto_map"):
        raise UnsupportedError(
            f"the model needs remote code (auto_map), which is never run, and {unknown}. Give a copy in transformers' "
            "own format, or update transformers"
        )
    raise UnsupportedError(f"{unknown}. Check the config, or update transformers")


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


def read_checkpoint(model_class: Any, config: Any, folder: Path, **options: Any) -> tuple[Any, list[str]]:
    """In float32. Also names the tensors that the checkpoint lacks, which transformers fills with random numbers."""
    model, report = model_class.from_pretrained(
        folder,
        config=config,
        dtype=torch.float32,
        local_files_only=True,
        trust_remote_code=False,
        weights_only=True,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
        **options,
    )
    for name, stored, shape in sorted(report["mismatched_keys"]):
        raise ModelError(
            f"the checkpoint's tensor '{name}' is {list(stored)}, but its config.json calls for {list(shape)}"
        )
    return model.eval(), sorted(report["missing_keys"])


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
            model = model_class._from_config(config, dtype=torch.float32, **_IMPLEMENTATIONS)
        if checkpoint is None:
            return model.eval()
        if (wanted := model.num_parameters()) > checkpoint.elements + _MOST_MISSING_ELEMENTS:
            raise ModelError(
                f"the checkpoint has {checkpoint.elements} numbers, but its config.json calls for {wanted}"
            )
        model, missing = read_checkpoint(
            model_class, config, checkpoint.folder, use_safetensors=True, **_IMPLEMENTATIONS
        )
    for name in missing:
        raise ModelError(f"the checkpoint has no tensor '{name}', which its config.json calls for")
    return model
