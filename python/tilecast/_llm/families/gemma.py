"""Gemma 2 and 3: a norm before and after each block."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tilecast._core import Value
from tilecast._llm.blocks import Blocks
from tilecast._llm.cache import Cache
from tilecast._llm.config import Settings
from tilecast._llm.description import Description
from tilecast._llm.families.attention import Attention, read_heads
from tilecast._llm.families.layers import (
    FULL,
    SLIDING,
    Mlp,
    Norm,
    default_sizes,
    layer_types,
    read_activation,
    read_norm,
    read_window,
    stack_of,
)
from tilecast._llm.rotary import read_rotary, rope_settings

GEMMA_DEFAULTS = {"head_dim": 256, "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": True}


def gemma2(settings: Settings) -> Description:
    default_sizes(settings, 256000, 2304, 9216, 26, 8, 4)
    settings.default(attn_logit_softcapping=50, final_logit_softcapping=30, max_position_embeddings=8192)
    attention = replace(_attention(settings), soft_cap=settings.number_or_zero("attn_logit_softcapping"))
    return _model(settings, attention, dict.fromkeys((FULL, SLIDING), rope_settings(settings)), period=2)


def gemma3(settings: Settings) -> Description:
    default_sizes(settings, 262208, 2304, 9216, 26, 8, 4)
    settings.default(rope_theta=1e6, max_position_embeddings=131072)
    attention = replace(_attention(settings), qk_norm=read_norm(settings, offset=1))
    by_kind = Settings(settings.section("rope_parameters"))
    local_theta = {"rope_theta": settings.number("rope_local_base_freq", 10000)}
    ropes = {
        FULL: rope_settings(settings, by_kind.section(FULL) | settings.section("rope_scaling")),
        SLIDING: rope_settings(settings, local_theta | by_kind.section(SLIDING)),
    }
    return _model(settings, attention, ropes, settings.size("sliding_window_pattern", 6))


@dataclass(frozen=True)
class GemmaLayer:
    norm: Norm
    attention: Attention
    mlp: Mlp

    def __call__(self, blocks: Blocks, cache: Cache, name: str, x: Value) -> Value:
        mixed = self.attention(blocks, cache, f"{name}.self_attn", self.norm(blocks, f"{name}.input_layernorm", x))
        x = x + self.norm(blocks, f"{name}.post_attention_layernorm", mixed)
        return x + self.norm(blocks, f"{name}.post_feedforward_layernorm", self.feed_forward(blocks, name, x))

    def feed_forward(self, blocks: Blocks, name: str, x: Value) -> Value:
        return self.mlp(blocks, f"{name}.mlp", self.norm(blocks, f"{name}.pre_feedforward_layernorm", x))


def _attention(settings: Settings) -> Attention:
    settings.default(**GEMMA_DEFAULTS, query_pre_attn_scalar=256, sliding_window=4096)
    bias, scale = settings.flag("attention_bias"), settings.number("query_pre_attn_scalar") ** -0.5
    return Attention(*read_heads(settings), None, bias, bias, scale=scale)


def _model(settings: Settings, attention: Attention, ropes: Mapping[str, Settings], period: int) -> Description:
    norm = read_norm(settings, offset=1)
    mlp = Mlp(settings.size("intermediate_size"), read_activation(settings, "hidden_activation"))
    rotaries = {kind: read_rotary(rope, attention.head_size) for kind, rope in ropes.items()}
    kinds = layer_types(settings, lambda number: SLIDING if (number + 1) % period else FULL)
    layers = [
        GemmaLayer(norm, replace(attention, rotary=rotaries[kind], slides=kind == SLIDING), mlp) for kind in kinds
    ]
    return stack_of(
        settings,
        layers,
        norm,
        rotaries[FULL],
        read_window(settings, kinds),
        embedding_scale=settings.size("hidden_size") ** 0.5,
        soft_cap=settings.number_or_zero("final_logit_softcapping"),
    )
