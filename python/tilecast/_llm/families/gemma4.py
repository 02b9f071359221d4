"""Gemma 4's text model: heads that differ by layer, shared caches, experts beside the MLP, per-layer embeddings."""

import math
from dataclasses import dataclass, replace
from typing import Any

from tilecast._core import Value
from tilecast._errors import ModelError
from tilecast._llm.blocks import Blocks
from tilecast._llm.cache import Cache
from tilecast._llm.config import Settings, check_understood
from tilecast._llm.description import Description
from tilecast._llm.families.attention import Attention, read_heads
from tilecast._llm.families.gemma import GEMMA_DEFAULTS, GemmaLayer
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
from tilecast._llm.families.mixture import Choice, Experts, expert_sizes, softmax_choice
from tilecast._llm.rotary import read_rotary, rope_settings

_ROPES = {
    SLIDING: {"rope_theta": 1e4},
    FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
}


def gemma4(settings: Settings) -> Description:
    default_sizes(settings, 262144, 2304, 9216, 30, 8, 4)
    settings.default(**GEMMA_DEFAULTS, sliding_window=512, max_position_embeddings=131072)
    settings.default(hidden_size_per_layer_input=256, vocab_size_per_layer_input=262144, global_head_dim=512)
    settings.require(use_bidirectional_attention=("vision", False))
    kinds = [*layer_types(settings, lambda number: SLIDING if (number + 1) % 6 else FULL)[:-1], FULL]
    norm, activation = read_norm(settings), read_activation(settings, "hidden_activation")
    experts = None
    if settings.flag("enable_moe_block"):
        experts = Experts(*expert_sizes(settings, "num_experts", "moe_intermediate_size", "top_k_experts"), activation)
    layers = []
    for number in range(len(kinds)):
        attention = _attention(settings, kinds, number)
        is_wide = attention.cache_of is not None and settings.flag("use_double_wide_mlp")
        mlp = Mlp(settings.size("intermediate_size") * (2 if is_wide else 1), activation)
        layers.append(_Layer(norm, attention, mlp, experts, _layer_input(settings, number, len(kinds))))
    return stack_of(
        settings,
        layers,
        norm,
        layers[-1].attention.rotary,
        read_window(settings, kinds),
        embedding_scale=settings.size("hidden_size") ** 0.5,
        soft_cap=settings.number_or_zero("final_logit_softcapping"),
    )


@dataclass(frozen=True, kw_only=True)
class _Attention(Attention):
    value_norm: Norm
    values_are_keys: bool  # before their norms

    def operands(self, blocks: Blocks, name: str, x: Value) -> tuple[Value, Value, Value]:
        q, k = (self.split(letter, self.project(blocks, name, letter, x)) for letter in "qk")
        v = k if self.values_are_keys else self.split("v", self.project(blocks, name, "v", x))
        v = self.value_norm.plain(blocks, f"{name}.v_norm", v)
        return self.position(blocks, name, "q", q), self.position(blocks, name, "k", k), v


def _attention(settings: Settings, kinds: list[str], number: int) -> _Attention:
    kind, norm, bias = kinds[number], read_norm(settings), settings.flag("attention_bias")
    values_are_keys = kind == FULL and settings.flag("attention_k_eq_v")
    own = Settings(_overrides(settings, number, kind))
    for key in own.given:
        check_understood("per_layer_config", key, ("head_dim", "num_key_value_heads"))
    heads, kv_heads, size = read_heads(settings)
    own.default(hidden_size=heads * size, num_attention_heads=heads, num_key_value_heads=kv_heads)
    heads, kv_heads, size = read_heads(own)
    rope = rope_settings(settings, Settings(settings.section("rope_parameters") or _ROPES).section(kind))
    attention = _Attention(
        *(heads, kv_heads, size, read_rotary(rope, size), bias, bias, norm),
        scale=1,
        slides=kind == SLIDING,
        value_norm=norm,
        values_are_keys=values_are_keys,
    )
    first_sharing = len(kinds) - settings.size("num_kv_shared_layers", 0, lowest=0, highest=len(kinds))
    if number < first_sharing:
        return attention
    sources = [at for at in range(first_sharing) if kinds[at] == kind]
    if not sources:
        raise ModelError(f"num_kv_shared_layers leaves no layer of {kind} with a cache of its own to share")
    return replace(attention, cache_of=f"model.layers.{sources[-1]}.self_attn")


def _overrides(settings: Settings, number: int, kind: str) -> dict[str, Any]:
    """Newer configs list the layers whose heads differ. Older ones have keys for the layers of full attention."""
    if "per_layer_config" in settings.given:
        by_layer = {key.lstrip("0") or "0": each for key, each in settings.section("per_layer_config").items()}
        return Settings(by_layer).section(str(number))
    if kind != FULL:
        return {}
    kv_heads = settings.get("num_global_key_value_heads") if settings.flag("attention_k_eq_v") else None
    return {"head_dim": settings.size("global_head_dim")} | ({"num_key_value_heads": kv_heads} if kv_heads else {})


@dataclass(frozen=True)
class _LayerInput:
    """One layer's columns of an embedding of the token, and of a projection of the model's input."""

    vocabulary: int
    main_vocabulary: int
    width: int  # of all layers
    part: slice

    def __call__(self, blocks: Blocks, norm: Norm, hidden: int) -> Value:
        own = blocks.embed("model.embed_tokens_per_layer", self.vocabulary, self.width, self.part)
        # The embedding's scale and the projection's cancel.
        embedded = blocks.embed("model.embed_tokens", self.main_vocabulary, hidden)
        projected = blocks.linear("model.per_layer_model_projection", embedded, self.width, self.part)
        return (
            norm(blocks, "model.per_layer_projection_norm", projected) + own * math.sqrt(own.extent(-1))
        ) / math.sqrt(2)


def _layer_input(settings: Settings, number: int, layers: int) -> _LayerInput | None:
    size = settings.size("hidden_size_per_layer_input", 0, lowest=0)
    if size == 0:
        return None
    vocabularies = settings.size("vocab_size_per_layer_input"), settings.size("vocab_size")
    return _LayerInput(*vocabularies, layers * size, slice(number * size, (number + 1) * size))


@dataclass(frozen=True)
class _Layer(GemmaLayer):
    experts: Experts | None
    own_input: _LayerInput | None

    def __call__(self, blocks: Blocks, cache: Cache, name: str, x: Value) -> Value:
        x = super().__call__(blocks, cache, name, x)
        if self.own_input:
            own = self.own_input(blocks, self.norm, x.extent(-1))
            gate = self.mlp.activation(blocks.linear(f"{name}.per_layer_input_gate", x, own.extent(-1)))
            added = blocks.linear(f"{name}.per_layer_projection", gate * own, x.extent(-1))
            x = x + self.norm(blocks, f"{name}.post_per_layer_input_norm", added)
        return x * blocks.weight(f"{name}.layer_scalar", 1)

    def feed_forward(self, blocks: Blocks, name: str, x: Value) -> Value:
        dense = super().feed_forward(blocks, name, x)
        if self.experts is None:
            return dense
        dense = self.norm(blocks, f"{name}.post_feedforward_layernorm_1", dense)
        choice = self._choose(blocks, f"{name}.router", x, self.experts)
        normed = self.norm(blocks, f"{name}.pre_feedforward_layernorm_2", x)
        routed = self.experts(blocks, f"{name}.experts", normed, choice)
        return dense + self.norm(blocks, f"{name}.post_feedforward_layernorm_2", routed)

    def _choose(self, blocks: Blocks, name: str, x: Value, experts: Experts) -> Choice:
        hidden = x.extent(-1)
        scaled = self.norm.plain(blocks, name, x) * blocks.adjusted(f"{name}.scale", hidden, hidden**-0.5)
        logits = blocks.linear(f"{name}.proj", scaled, experts.count)
        weights, indices = softmax_choice(logits, experts.picks, among_chosen=True)
        return Choice(weights * blocks.weight(f"{name}.per_expert_scale", experts.count).gather(indices), indices)
