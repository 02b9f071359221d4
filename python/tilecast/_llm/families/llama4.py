"""Llama 4's text model: chunked attention, layers without rotation, and experts whose inputs are weighed."""

from dataclasses import dataclass, replace

import numpy as np

from tilecast._core import Arithmetic, Value
from tilecast._llm.blocks import Blocks
from tilecast._llm.config import Settings
from tilecast._llm.description import Description
from tilecast._llm.experts import top_k
from tilecast._llm.families.attention import Attention, read_heads
from tilecast._llm.families.layers import (
    FULL,
    Layer,
    Norm,
    default_sizes,
    layer_numbers,
    layer_types,
    read_mlp,
    read_norm,
    stack_of,
)
from tilecast._llm.families.mixture import Choice, read_experts
from tilecast._llm.rotary import read_rotary, rope_settings

_CHUNKED = "chunked_attention"


def llama4(settings: Settings) -> Description:
    default_sizes(settings, 202048, 5120, 8192, 48, 40, 8)
    settings.default(intermediate_size_mlp=16384, num_local_experts=16, num_experts_per_tok=1, rms_norm_eps=1e-5)
    settings.default(head_dim=128, use_qk_norm=True, attention_chunk_size=8192, attn_temperature_tuning=True)
    settings.default(rope_theta=5e5, max_position_embeddings=131072, floor_scale=8192, attn_scale=0.1)
    numbers, norm, dense = layer_numbers(settings), read_norm(settings), read_mlp(settings, "intermediate_size_mlp")
    experts = read_experts(settings, "num_local_experts", "intermediate_size")
    experts, shared = replace(experts, inputs_first=True, weighs_inputs=True), read_mlp(settings)

    def mixture(blocks: Blocks, name: str, x: Value) -> Value:
        chosen, indices = top_k(blocks.linear(f"{name}.router", x, experts.count), experts.picks)
        routed = experts(blocks, f"{name}.experts", x, Choice(chosen.apply(Arithmetic.SIGMOID), indices))
        return routed + shared(blocks, f"{name}.shared_expert", x)

    step, interval = settings.size("interleave_moe_layer_step", 1), settings.size("no_rope_layer_interval", 4)
    sparse = numbers[step - 1 :: step] if settings.get("moe_layers") is None else settings.sizes("moe_layers")
    rotates = [(number + 1) % interval for number in numbers]
    if settings.get("no_rope_layers"):  # despite its name, 1 for a layer that rotates
        rotates = settings.sizes("no_rope_layers", len(numbers))
    has_chunks = settings.get("attention_chunk_size") is not None
    kinds = layer_types(settings, lambda at: _CHUNKED if rotates[at] and has_chunks else FULL, (FULL, _CHUNKED))
    rotating, still = _attentions(settings, norm)
    layers = []
    for number, kind in enumerate(kinds):
        attention = replace(rotating if rotates[number] else still, slides=kind == _CHUNKED, chunked=True)
        layers.append(Layer(norm, attention, mixture if number in sparse else dense, mlp_name="feed_forward"))
    window = settings.size("attention_chunk_size") if _CHUNKED in kinds else 0
    return stack_of(settings, layers, norm, rotating.rotary, window)


@dataclass(frozen=True, kw_only=True)
class _Attention(Attention):
    norm: Norm | None = None  # of queries and keys, once they are turned
    growth: float = 0  # of the queries, with the logarithm of the periods that have passed
    period: int = 1

    def position(self, blocks: Blocks, name: str, letter: str, heads: Value) -> Value:
        heads = super().position(blocks, name, letter, heads)
        if self.norm:
            heads = self.norm.plain(blocks, f"{name}.qk_norm", heads)
        if letter == "k" or not self.growth or blocks.max_len < self.period:
            return heads
        gains = 1 + self.growth * np.log1p(np.arange(blocks.max_len // self.period + 1, dtype=np.float32))
        gain = blocks.builder.constant(gains).gather((blocks.positions() + 1) / self.period)
        return heads * gain.reshape([blocks.tokens, 1, 1, 1])


def _attentions(settings: Settings, norm: Norm) -> tuple[_Attention, _Attention]:
    """For the layers that rotate, and for the others."""
    heads, kv_heads, size = read_heads(settings)
    plain = _Attention(heads, kv_heads, size, None, settings.flag("attention_bias"), settings.flag("attention_bias"))
    rotary = replace(read_rotary(rope_settings(settings), size), neighbours=True)
    growth = settings.number_or_zero("attn_scale") if settings.get("attn_temperature_tuning") else 0
    return (
        replace(plain, rotary=rotary, norm=norm if settings.flag("use_qk_norm") else None),
        replace(plain, growth=growth, period=settings.size("floor_scale")),
    )
