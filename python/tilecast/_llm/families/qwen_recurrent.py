"""Qwen3-Next and Qwen3.5, where most layers have a gated delta rule in place of attention."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from tilecast._core import Arithmetic, Value, concat
from tilecast._errors import ModelError
from tilecast._llm.blocks import Blocks, part_of
from tilecast._llm.cache import Cache
from tilecast._llm.config import Settings
from tilecast._llm.description import Description
from tilecast._llm.families.attention import MAX_HEAD_SIZE, Attention, read_attention
from tilecast._llm.families.layers import (
    FULL,
    Activation,
    Layer,
    Norm,
    TokenBlock,
    default_sizes,
    layer_numbers,
    layer_types,
    read_activation,
    read_mlp,
    read_norm,
    silu,
    stack_of,
)
from tilecast._llm.families.mixture import Mixture, read_experts
from tilecast._llm.families.qwen import mixtures
from tilecast._llm.recurrent import Recurrent

_LINEAR = "linear_attention"
_MAX_TAPS = 64
_LENGTH_EPSILON = 1e-6


def qwen3_next(settings: Settings) -> Description:
    default_sizes(settings, 151936, 2048, 5632, 48, 16, 2)
    settings.default(num_experts=512, num_experts_per_tok=10, norm_topk_prob=True)
    settings.default(moe_intermediate_size=512, shared_expert_intermediate_size=512)
    return _model(settings, mixtures(settings, shared=True), is_fused=True)


def qwen3_5(settings: Settings) -> Description:
    default_sizes(settings, 248320, 4096, 12288, 32, 16, 4)
    return _model(settings, [read_mlp(settings)] * len(layer_numbers(settings)), is_fused=False)


def qwen3_5_moe(settings: Settings) -> Description:
    default_sizes(settings, 248320, 2048, 0, 40, 16, 2)
    settings.default(num_experts=256, num_experts_per_tok=8)
    settings.default(moe_intermediate_size=512, shared_expert_intermediate_size=512)
    shared = read_mlp(settings, "shared_expert_intermediate_size")
    mixture = Mixture(read_experts(settings, "num_experts", "moe_intermediate_size"), shared=shared)
    return _model(settings, [mixture] * len(layer_numbers(settings)), is_fused=False)


def _model(settings: Settings, mlps: Sequence[TokenBlock], *, is_fused: bool) -> Description:
    settings.default(head_dim=256, partial_rotary_factor=0.25, max_position_embeddings=32768)
    norm, interval = read_norm(settings, offset=1), settings.size("full_attention_interval", 4)
    plain = read_attention(settings, bias=settings.flag("attention_bias"), qk_norm=norm, partial_rotary=True)
    attention, delta_net = _GatedAttention(**vars(plain)), _read_delta_net(settings, is_fused=is_fused)
    kinds = layer_types(settings, lambda number: _LINEAR if (number + 1) % interval else FULL, (FULL, _LINEAR))
    layers = [
        Layer(norm, attention, mlp) if kind == FULL else Layer(norm, delta_net, mlp, attention_name="linear_attn")
        for kind, mlp in zip(kinds, mlps, strict=True)
    ]
    return stack_of(settings, layers, norm, attention.rotary)


def _runs(widths: Sequence[int]) -> list[slice]:
    return [slice(end - width, end) for width, end in zip(widths, accumulate(widths), strict=True)]


class _GatedAttention(Attention):
    """Beside each query, q_proj gives a gate for that head's result."""

    def __call__(self, blocks: Blocks, cache: Cache, name: str, x: Value) -> Value:
        both = blocks.linear(f"{name}.q_proj", x, 2 * self.width("q"), bias=self.qkv_bias)
        both = both.reshape([blocks.tokens, self.heads, 2 * self.head_size])
        q, gate = (part_of(both, run) for run in _runs([self.head_size] * 2))
        q = self.position(blocks, name, "q", self.split("q", q))
        k = self.position(blocks, name, "k", self.split("k", self.project(blocks, name, "k", x)))
        mixed = self.attend(blocks, cache, name, q, k, self.split("v", self.project(blocks, name, "v", x)))
        gated = (mixed.reshape(gate.shape) * gate.apply(Arithmetic.SIGMOID)).reshape(mixed.shape)
        return blocks.linear(f"{name}.o_proj", gated, x.extent(-1), bias=self.output_bias)


@dataclass(frozen=True)
class _DeltaNet:
    """Each of the `heads` has a query, a key and a `group` of values. All lie head by head, which is how they shard."""

    heads: int
    group: int
    key_size: int
    value_size: int
    taps: int
    activation: Activation
    norm: Norm
    is_fused: bool  # the checkpoint has two input projections, laid out head by head, in place of four

    def __call__(self, blocks: Blocks, cache: Cache, name: str, x: Value) -> Value:
        recurrent = Recurrent(blocks, cache.batch)
        qkv, gate, rates, steps = (self._fused if self.is_fused else self._apart)(blocks, name, x)
        qkv = self.activation(recurrent.convolve(f"{name}.conv1d", qkv, self._taps(blocks, f"{name}.conv1d")))
        q, k, v = (part_of(qkv, run) for run in _runs(self._widths))
        v = v.reshape([blocks.tokens, self.heads, self.group, self.value_size])

        blocks.builder.set_layer(name)
        step_bias, log_speed = (
            blocks.weight(f"{name}.{each}", self.heads * self.group).reshape([self.heads, self.group])
            for each in ("dt_bias", "A_log")
        )
        log_decays = (steps + step_bias).softplus() * log_speed.apply(Arithmetic.EXP).negate()
        q, k = self._of_length(q, self.key_size**-0.5), self._of_length(k, 1)
        read = recurrent.delta_rule(name, q, k, v, log_decays, rates.apply(Arithmetic.SIGMOID))
        gated = self.norm(blocks, f"{name}.norm", read) * silu(gate.reshape(v.shape))
        width = self.heads * self.group * self.value_size
        return blocks.linear(f"{name}.out_proj", gated.reshape([blocks.tokens, width]), x.extent(-1))

    @property
    def _widths(self) -> list[int]:
        """Of a head's query, key and values."""
        return [self.key_size, self.key_size, self.group * self.value_size]

    def _by_head(self, x: Value) -> Value:
        return x.reshape([x.extent(0), self.heads, x.extent(1) // self.heads])

    def _fused(self, blocks: Blocks, name: str, x: Value) -> list[Value]:
        parts = []
        for layer, widths in (("qkvz", [sum(self._widths), self._widths[2]]), ("ba", [self.group] * 2)):
            whole = self._by_head(blocks.linear(f"{name}.in_proj_{layer}", x, self.heads * sum(widths)))
            parts += [part_of(whole, run) for run in _runs(widths)]
        return parts

    def _apart(self, blocks: Blocks, name: str, x: Value) -> list[Value]:
        runs = _runs([self.heads * width for width in self._widths])
        qkv = [self._by_head(blocks.linear(f"{name}.in_proj_qkv", x, runs[-1].stop, run)) for run in runs]
        others = (("z", self._widths[2]), ("b", self.group), ("a", self.group))
        return [
            concat(qkv, 2),
            *(self._by_head(blocks.linear(f"{name}.in_proj_{at}", x, self.heads * width)) for at, width in others),
        ]

    def _taps(self, blocks: Blocks, name: str) -> Value:
        runs = _runs([self.heads * width for width in self._widths])
        taps = blocks.weight(f"{name}.weight", runs[-1].stop, 1, self.taps).squeeze(1).transpose([1, 0])
        return concat([self._by_head(part_of(taps, run)) for run in runs], 2)

    def _of_length(self, x: Value, length: float) -> Value:
        return x.rms_normalise([2], _LENGTH_EPSILON / self.key_size) * (length / math.sqrt(self.key_size))


def _read_delta_net(settings: Settings, *, is_fused: bool) -> _DeltaNet:
    heads, value_heads = settings.size("linear_num_key_heads", 16), settings.size("linear_num_value_heads", 32)
    if value_heads % heads:
        raise ModelError(f"linear_num_value_heads ({value_heads}) must be a multiple of linear_num_key_heads ({heads})")
    return _DeltaNet(
        heads,
        value_heads // heads,
        settings.size("linear_key_head_dim", 128, highest=MAX_HEAD_SIZE),
        settings.size("linear_value_head_dim", 128, highest=MAX_HEAD_SIZE),
        settings.size("linear_conv_kernel_dim", 4, highest=_MAX_TAPS),
        read_activation(settings),
        read_norm(settings),
        is_fused,
    )
