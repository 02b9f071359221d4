"""gpt-oss: attention sinks, and experts with biases and clipped gates."""

from dataclasses import dataclass, replace

from tilecast._core import Arithmetic, Value
from tilecast._llm.blocks import Blocks
from tilecast._llm.config import Settings
from tilecast._llm.description import Description
from tilecast._llm.families.attention import read_attention
from tilecast._llm.families.layers import (
    FULL,
    SLIDING,
    Layer,
    default_sizes,
    layer_types,
    read_norm,
    read_window,
    stack_of,
)
from tilecast._llm.families.mixture import Experts, expert_sizes, softmax_choice

_YARN = {"rope_type": "yarn", "factor": 32, "truncate": False, "original_max_position_embeddings": 4096}


def gpt_oss(settings: Settings) -> Description:
    default_sizes(settings, 201088, 2880, 2880, 36, 64, 8)
    settings.default(head_dim=64, sliding_window=128, attention_bias=True, rms_norm_eps=1e-5)
    settings.default(num_local_experts=128, num_experts_per_tok=4, swiglu_alpha=1.702, swiglu_limit=7)
    settings.default(rope_theta=150000, rope_parameters=_YARN, max_position_embeddings=131072)
    settings.alias(num_local_experts="num_experts")
    experts = _ClippedExperts(
        *expert_sizes(settings, "num_local_experts", "intermediate_size"),
        inputs_first=True,
        interleaved=True,
        bias=True,
        steepness=settings.number("swiglu_alpha"),
        limit=settings.number("swiglu_limit"),
    )

    def mixture(blocks: Blocks, name: str, x: Value) -> Value:
        logits = blocks.linear(f"{name}.router", x, experts.count, bias=True)
        return experts(blocks, f"{name}.experts", x, softmax_choice(logits, experts.picks, among_chosen=True))

    norm, attention = read_norm(settings), read_attention(settings, bias=settings.flag("attention_bias"))
    kinds = layer_types(settings, lambda number: FULL if number % 2 else SLIDING)
    layers = [Layer(norm, replace(attention, has_sinks=True, slides=kind == SLIDING), mixture) for kind in kinds]
    return stack_of(settings, layers, norm, attention.rotary, read_window(settings, kinds))


@dataclass(frozen=True, kw_only=True)
class _ClippedExperts(Experts):
    steepness: float
    limit: float

    def open(self, gate: Value, up: Value) -> Value:
        return clipped_gate(gate, up, self.steepness, self.limit)


def clipped_gate(gate: Value, up: Value, steepness: float, limit: float) -> Value:
    gate = gate.apply(Arithmetic.MIN, limit)
    up = up.apply(Arithmetic.MIN, limit).apply(Arithmetic.MAX, -limit)
    return gate * (gate * steepness).apply(Arithmetic.SIGMOID) * (up + 1)
