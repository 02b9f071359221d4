"""Llama and Mistral."""

from dataclasses import replace

from tilecast._llm.config import Settings
from tilecast._llm.description import Description
from tilecast._llm.families.attention import read_attention
from tilecast._llm.families.layers import (
    FULL,
    SLIDING,
    Layer,
    default_sizes,
    layer_numbers,
    layer_types,
    read_mlp,
    read_norm,
    read_window,
    stack_of,
)


def llama(settings: Settings) -> Description:
    default_sizes(settings, 32000, 4096, 11008, 32, 32, None)
    settings.default(max_position_embeddings=2048)
    layer_types(settings, lambda _: FULL, [FULL])
    norm, attention = read_norm(settings), read_attention(settings, bias=settings.flag("attention_bias"))
    layer = Layer(norm, attention, read_mlp(settings, bias=settings.flag("mlp_bias")))
    return stack_of(settings, [layer for _ in layer_numbers(settings)], norm, attention.rotary)


def mistral(settings: Settings) -> Description:
    default_sizes(settings, 32000, 4096, 14336, 32, 32, 8)
    settings.default(sliding_window=4096, max_position_embeddings=131072)
    norm, attention, mlp = read_norm(settings), read_attention(settings), read_mlp(settings)
    kinds = layer_types(settings, lambda _: FULL if settings.get("sliding_window") is None else SLIDING)
    layers = [Layer(norm, replace(attention, slides=kind == SLIDING), mlp) for kind in kinds]
    return stack_of(settings, layers, norm, attention.rotary, read_window(settings, kinds))
