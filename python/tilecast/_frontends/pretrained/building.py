"""Has transformers build a model from its own classes. Code that comes with a checkpoint is never run."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from tilecast._errors import Error, ModelError, UnsupportedError
from tilecast._frontends.torch import programs

# These can name a kernel on the hub, which transformers would fetch and run.
IMPLEMENTATIONS = {"attn_implementation": "eager", "experts_implementation": "eager"}
_MAX_LAYERS = 4096
_LAYER_COUNT = re.compile(r"(num|n|decoder)_(hidden_)?layers?")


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
        key: _as_arguments(each) for key, each in setting.items() if not any(name in key for name in IMPLEMENTATIONS)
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
