"""From a Hugging Face config.json to a model's description. docs/families.md says how to add a family."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from tilecast._errors import ModelError
from tilecast._llm.config import Settings
from tilecast._llm.description import Description
from tilecast._llm.families import (
    deepseek,
    exaone,
    gemma,
    gemma4,
    gpt2,
    gpt_oss,
    llama,
    llama4,
    mixtral,
    phi,
    qwen,
    qwen_recurrent,
)


class _Family(NamedTuple):
    architecture: str
    describe: Callable[[Settings], Description]


class _Multimodal(NamedTuple):
    architecture: str
    text_type: str  # unless its text_config names one
    tied: bool | None = None  # its default for tie_word_embeddings, or None if the text model decides


# Both are by model_type.
FAMILIES = {
    "deepseek_v2": _Family("DeepseekV2ForCausalLM", deepseek.deepseek_v2),
    "deepseek_v3": _Family("DeepseekV3ForCausalLM", deepseek.deepseek_v3),
    "exaone4": _Family("Exaone4ForCausalLM", exaone.exaone4),
    "gemma2": _Family("Gemma2ForCausalLM", gemma.gemma2),
    "gemma3_text": _Family("Gemma3ForCausalLM", gemma.gemma3),
    "gemma4_text": _Family("Gemma4ForCausalLM", gemma4.gemma4),
    "gpt2": _Family("GPT2LMHeadModel", gpt2.gpt2),
    "gpt_oss": _Family("GptOssForCausalLM", gpt_oss.gpt_oss),
    "llama": _Family("LlamaForCausalLM", llama.llama),
    "llama4_text": _Family("Llama4ForCausalLM", llama4.llama4),
    "minimax_m2": _Family("MiniMaxM2ForCausalLM", mixtral.minimax_m2),
    "mistral": _Family("MistralForCausalLM", llama.mistral),
    "mixtral": _Family("MixtralForCausalLM", mixtral.mixtral),
    "phi3": _Family("Phi3ForCausalLM", phi.phi3),
    "qwen2": _Family("Qwen2ForCausalLM", qwen.qwen2),
    "qwen2_moe": _Family("Qwen2MoeForCausalLM", qwen.qwen2_moe),
    "qwen3": _Family("Qwen3ForCausalLM", qwen.qwen3),
    "qwen3_moe": _Family("Qwen3MoeForCausalLM", qwen.qwen3_moe),
    "qwen3_next": _Family("Qwen3NextForCausalLM", qwen_recurrent.qwen3_next),
    "qwen3_5_text": _Family("Qwen3_5ForCausalLM", qwen_recurrent.qwen3_5),
    "qwen3_5_moe_text": _Family("Qwen3_5MoeForCausalLM", qwen_recurrent.qwen3_5_moe),
}
MULTIMODAL = {
    "gemma3": _Multimodal("Gemma3ForConditionalGeneration", "gemma3_text", tied=True),
    "gemma4": _Multimodal("Gemma4ForConditionalGeneration", "gemma4_text", tied=True),
    "llama4": _Multimodal("Llama4ForConditionalGeneration", "llama4_text"),
    "mistral3": _Multimodal("Mistral3ForConditionalGeneration", "mistral", tied=True),
    "qwen3_5": _Multimodal("Qwen3_5ForConditionalGeneration", "qwen3_5_text", tied=False),
    "qwen3_5_moe": _Multimodal("Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe_text", tied=False),
}
# Keys that change what some model computes, and the values beside null that suit a family which does not read them.
_NEUTRAL: dict[str, tuple[object, ...]] = {
    "sliding_window": (),
    "rope_interleaved": (False,),
    "is_causal": (True,),
    "use_bidirectional_attention": (False,),
    "use_mrope": (False,),
    "dual_chunk_attention_config": (),
    "attention_chunk_size": (),
    "per_layer_config": ({},),
    "configuration_files": (),
    "num_kv_shared_layers": (0,),
    "attn_logit_softcapping": (),
    "final_logit_softcapping": (),
}
_TEXT_RENAMES = (
    (r"^language_model\.lm_head\.", "lm_head."),
    (r"^(model\.)?language_model\.(model\.)?", "model."),
)


def describe(config: Mapping[str, Any]) -> Description | None:
    """None for an architecture that is in neither table."""
    if not config.get("architectures") and config.get("model_type") is None:
        raise ModelError("the config has neither model_type nor architectures; give a Hugging Face config.json")
    if model_type := _find(config, FAMILIES):
        return _describe_family(model_type, config)
    if model_type := _find(config, MULTIMODAL):
        return _describe_text_model(MULTIMODAL[model_type], config)
    return None


def _architectures(config: Mapping[str, Any]) -> list[object]:
    named = config.get("architectures") or []
    return named if isinstance(named, list) else [named]


def _find(config: Mapping[str, Any], table: Mapping[str, _Family | _Multimodal]) -> str | None:
    named = _architectures(config)
    for model_type, entry in table.items():
        if config.get("model_type") in (model_type, None) and (entry.architecture in named or not named):
            return model_type
    return None


def _describe_family(model_type: str, config: Mapping[str, Any]) -> Description:
    settings = Settings(config)
    description = FAMILIES[model_type].describe(settings)
    settings.require_unless_read(**_NEUTRAL)
    return description


def _describe_text_model(whole: _Multimodal, config: Mapping[str, Any]) -> Description | None:
    text = {"model_type": whole.text_type, **Settings(config).section("text_config")}
    if not isinstance(text["model_type"], str) or text["model_type"] not in FAMILIES or not config.get("text_config"):
        return None
    if whole.tied is not None:
        text["tie_word_embeddings"] = config.get("tie_word_embeddings", whole.tied)
    description = _describe_family(text["model_type"], text)
    note = f"{whole.architecture} is multimodal. Only its text model is used, so prompts can hold no images or sound."
    return replace(description, renames=_TEXT_RENAMES + description.renames, notes=(note, *description.notes))
