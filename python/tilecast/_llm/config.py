"""From a Hugging Face config.json to the decoder's description."""

import reprlib
from typing import Any

from tilecast._errors import ModelError, UnsupportedError
from tilecast._llm.description import DecoderConfig, RotaryBand, RotaryConfig

Settings = dict[str, Any]

_MAX_SIZE = 1 << 24
_MAX_LAYERS = 4096
_QWEN = {"num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28, "max_position_embeddings": 32768}
# Each family's class in transformers, and the values that it gives to absent keys.
_FAMILIES: dict[str, tuple[str, Settings]] = {
    "llama": ("LlamaForCausalLM", {"max_position_embeddings": 2048}),
    "mistral": (
        "MistralForCausalLM",
        {"num_key_value_heads": 8, "sliding_window": 4096, "max_position_embeddings": 131072},
    ),
    "qwen2": ("Qwen2ForCausalLM", _QWEN),
    "qwen3": ("Qwen3ForCausalLM", {**_QWEN, "head_dim": 128}),
}
# Settings that change what a model computes, and the values that are understood beside null.
_FIXED: dict[str, tuple[object, ...]] = {
    "hidden_act": ("silu", "swish"),
    "partial_rotary_factor": (1,),
    "rope_interleaved": (False,),
    "is_causal": (True,),
    "use_bidirectional_attention": (False,),
    "use_mrope": (False,),
    "quantization_config": (),
    "dual_chunk_attention_config": (),
    "attention_chunk_size": (),
    "per_layer_config": ({},),
    "configuration_files": (),
    "num_kv_shared_layers": (0,),
    "attn_logit_softcapping": (),
    "final_logit_softcapping": (),
}
_LAYER_TYPES = ("full_attention", "sliding_attention")


def decoder_config(given: Settings) -> DecoderConfig:
    family = _family(given)
    settings = _FAMILIES[family][1] | given
    _refuse_others(settings, _FIXED | ({"sliding_window": ()} if family == "llama" else {}))
    config = DecoderConfig()
    config.vocabulary = _size(settings, "vocab_size")
    config.hidden = _size(settings, "hidden_size")
    config.intermediate = _size(settings, "intermediate_size")
    config.heads = _size(settings, "num_attention_heads")
    config.kv_heads = _size(settings, "num_key_value_heads", config.heads)
    config.head_size = _size(settings, "head_dim", config.hidden // config.heads)
    config.norm_epsilon = _positive(settings, "rms_norm_eps", 1e-6)
    config.rotary = _rotary(settings)
    config.output_bias = family in ("llama", "qwen3") and _flag(settings, "attention_bias")
    config.qkv_bias = config.output_bias or family == "qwen2"
    config.mlp_bias = family == "llama" and _flag(settings, "mlp_bias")
    config.qk_norm = family == "qwen3"
    config.tied_embeddings = _flag(settings, "tie_word_embeddings")
    has_window = family == "mistral" or (family != "llama" and _flag(settings, "use_sliding_window"))
    config.window = _size(settings, "sliding_window") if has_window and settings["sliding_window"] is not None else 0
    first_sliding = 0 if family == "mistral" else _size(settings, "max_window_layers", 0, lowest=0)
    config.sliding = _sliding_layers(settings, config.window, first_sliding)
    if given.get("max_position_embeddings") is not None:
        stretch = config.rotary.factor if config.rotary.band is None else 1
        config.positions = int(_positive(given, "max_position_embeddings") * max(stretch, 1))
    return config


def _family(settings: Settings) -> str:
    classes = settings.get("architectures") or []
    classes = classes if isinstance(classes, list) else [classes]
    model_type = settings.get("model_type")
    if not classes and model_type is None:
        raise ModelError("the config has neither model_type nor architectures; give a Hugging Face config.json")
    for family, (name, _) in _FAMILIES.items():
        if model_type in (family, None) and (name in classes or not classes):
            return family
    raise UnsupportedError(
        f"the architecture {', '.join(map(repr, classes or [model_type]))} (model_type {model_type!r}) is not "
        f"supported; those that are: {', '.join(name for name, _ in _FAMILIES.values())}"
    )


def _refuse_others(settings: Settings, understood: dict[str, tuple[object, ...]]) -> None:
    for key, values in understood.items():
        if settings.get(key) not in (None, *values):
            remedy = f"it must be {' or '.join(map(repr, values))}" if values else "give a model without it"
            raise UnsupportedError(f"the setting {key} = {reprlib.repr(settings[key])} is not supported; {remedy}")


def _value(settings: Settings, key: str, default: object) -> object:
    value = default if settings.get(key) is None else settings[key]
    if value is None:
        raise ModelError(f"the config lacks {key}")
    return value


def _size(settings: Settings, key: str, default: int | None = None, lowest: int = 1, highest: int = _MAX_SIZE) -> int:
    value = _value(settings, key, default)
    if type(value) is not int or not lowest <= value <= highest:
        raise ModelError(f"{key} must be a whole number from {lowest} to {highest}, not {reprlib.repr(value)}")
    return value


def _positive(settings: Settings, key: str, default: float | None = None) -> float:
    value = _value(settings, key, default)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 1e30:
        raise ModelError(f"{key} must be a positive number, not {reprlib.repr(value)}")
    return float(value)


def _flag(settings: Settings, key: str) -> bool:
    value = _value(settings, key, False)
    if value not in (True, False):
        raise ModelError(f"{key} must be true or false, not {reprlib.repr(value)}")
    return bool(value)


def _rotary(settings: Settings) -> RotaryConfig:
    """Before version 5, transformers wrote rope_theta and rope_scaling; since then, rope_parameters."""
    key = "rope_scaling" if settings.get("rope_scaling") else "rope_parameters"
    rope = settings.get(key) or {}
    if not isinstance(rope, dict) or any(isinstance(value, dict | list) for value in rope.values()):
        raise UnsupportedError(f"the setting {key} = {rope!r:.200} is not supported; it must be one set of numbers")
    kind = rope.get("rope_type") or rope.get("type")
    rope = {"original_max_position_embeddings": settings.get("max_position_embeddings"), **rope, "rope_type": kind}
    rope |= {key: value for key, value in settings.items() if key == "original_max_position_embeddings"}
    _refuse_others(rope, {"rope_type": ("default", "linear", "llama3"), **_FIXED})
    theta = _positive(rope, "rope_theta", _positive(settings, "rope_theta", 10000))
    if kind == "llama3":
        keys = ("original_max_position_embeddings", "low_freq_factor", "high_freq_factor")
        band = RotaryBand(*(_positive(rope, each) for each in keys))
        return RotaryConfig(theta, _positive(rope, "factor"), band)
    return RotaryConfig(theta, _positive(rope, "factor") if kind == "linear" else 1)


def _sliding_layers(settings: Settings, window: int, first: int) -> list[bool]:
    layers = _size(settings, "num_hidden_layers", highest=_MAX_LAYERS)
    kinds = settings.get("layer_types")
    if kinds is None:
        return [window > 0 and layer >= first for layer in range(layers)]
    if not isinstance(kinds, list) or len(kinds) != layers:
        raise ModelError(f"layer_types must list each of the {layers} layers, not {reprlib.repr(kinds)}")
    for kind in kinds:
        _refuse_others({"layer_types": kind}, {"layer_types": _LAYER_TYPES})
    sliding = [kind == "sliding_attention" for kind in kinds]
    if any(sliding) and window == 0:
        raise ModelError("layer_types has sliding_attention, but the config turns on no sliding_window")
    return sliding
