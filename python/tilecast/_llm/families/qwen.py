"""Qwen2 and Qwen3, dense and with experts."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tilecast._llm.config import Settings
from tilecast._llm.description import Description
from tilecast._llm.families.attention import Attention, read_attention
from tilecast._llm.families.layers import (
    FULL,
    SLIDING,
    Layer,
    TokenBlock,
    default_sizes,
    layer_numbers,
    layer_types,
    read_mlp,
    read_norm,
    read_window,
    stack_of,
)
from tilecast._llm.families.mixture import Mixture, read_experts

_COMMON = {"sliding_window": 4096, "max_window_layers": 28, "max_position_embeddings": 32768}


def qwen2(settings: Settings) -> Description:
    default_sizes(settings, 151936, 4096, 22016, 32, 32, 32)
    settings.default(**_COMMON)
    return _dense(settings, replace(read_attention(settings), qkv_bias=True))


def qwen3(settings: Settings) -> Description:
    default_sizes(settings, 151936, 4096, 22016, 32, 32, 32)
    settings.default(**_COMMON, head_dim=128)
    return _dense(settings, _normed_attention(settings))


def qwen2_moe(settings: Settings) -> Description:
    default_sizes(settings, 151936, 2048, 5632, 24, 16, 16)
    settings.default(**_COMMON, qkv_bias=True, shared_expert_intermediate_size=5632)
    settings.default(num_experts=60, num_experts_per_tok=4, moe_intermediate_size=1408)
    attention = replace(read_attention(settings), qkv_bias=settings.flag("qkv_bias"))
    end = settings.size("max_window_layers", lowest=0)
    return _model(settings, attention, mixtures(settings, shared=True), lambda number: number % 2 == 0 and number < end)


def qwen3_moe(settings: Settings) -> Description:
    default_sizes(settings, 151936, 2048, 6144, 24, 32, 4)
    settings.default(**_COMMON, num_experts=128, num_experts_per_tok=8, moe_intermediate_size=768)
    settings.alias(num_experts="num_local_experts")
    settings.require(layer_types=([_kind(settings, slides=True)] * len(layer_numbers(settings)),))
    return _model(settings, _normed_attention(settings), mixtures(settings, shared=False), lambda _: True)


def mixtures(settings: Settings, *, shared: bool) -> list[TokenBlock]:
    """Each layer's experts, or its dense MLP."""
    if settings.size("num_experts", lowest=0) == 0:
        return [read_mlp(settings) for _ in layer_numbers(settings)]
    mixture = Mixture(
        read_experts(settings, "num_experts", "moe_intermediate_size"),
        settings.flag("norm_topk_prob"),
        read_mlp(settings, "shared_expert_intermediate_size") if shared else None,
    )
    dense, step = set(settings.sizes("mlp_only_layers")), settings.size("decoder_sparse_step", 1)
    return [read_mlp(settings) if at in dense or (at + 1) % step else mixture for at in layer_numbers(settings)]


def _normed_attention(settings: Settings) -> Attention:
    return read_attention(settings, bias=settings.flag("attention_bias"), qk_norm=read_norm(settings))


def _kind(settings: Settings, *, slides: bool) -> str:
    has_window = settings.flag("use_sliding_window") and settings.get("sliding_window") is not None
    return SLIDING if slides and has_window else FULL


def _dense(settings: Settings, attention: Attention) -> Description:
    first, mlp = settings.size("max_window_layers", 0, lowest=0), read_mlp(settings)
    return _model(settings, attention, [mlp for _ in layer_numbers(settings)], lambda number: number >= first)


def _model(
    settings: Settings, attention: Attention, mlps: Sequence[TokenBlock], slides: Callable[[int], bool]
) -> Description:
    norm, kinds = read_norm(settings), layer_types(settings, lambda number: _kind(settings, slides=slides(number)))
    layers = [Layer(norm, replace(attention, slides=kinds[at] == SLIDING), mlp) for at, mlp in enumerate(mlps)]
    window = read_window(settings, kinds, is_on=settings.flag("use_sliding_window"))
    return stack_of(settings, layers, norm, attention.rotary, window)
