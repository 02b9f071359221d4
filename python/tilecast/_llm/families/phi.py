"""Phi-3 and Phi-4, whose checkpoints fuse the matrices that read the same input."""

from dataclasses import dataclass

from tilecast._core import Value
from tilecast._llm.blocks import Blocks
from tilecast._llm.config import Settings
from tilecast._llm.description import Description
from tilecast._llm.families.attention import Attention, read_heads
from tilecast._llm.families.layers import Layer, default_sizes, layer_numbers, read_activation, read_norm, stack_of
from tilecast._llm.rotary import read_rotary, rope_settings


def phi3(settings: Settings) -> Description:
    default_sizes(settings, 32064, 3072, 8192, 32, 32, None)
    settings.default(max_position_embeddings=4096, original_max_position_embeddings=4096, rms_norm_eps=1e-5)
    rope = rope_settings(settings)
    if rope.get("rope_type") in ("su", "yarn"):  # early names
        rope.given = {**rope.given, "rope_type": "longrope"}
    heads, kv_heads, size = read_heads(settings)
    window = 0 if settings.get("sliding_window") is None else settings.size("sliding_window")
    attention = _FusedAttention(heads, kv_heads, size, read_rotary(rope, size, partial=True), slides=window > 0)
    norm, width, activation = read_norm(settings), settings.size("intermediate_size"), read_activation(settings)

    def mlp(blocks: Blocks, name: str, x: Value) -> Value:
        gate = activation(blocks.linear(f"{name}.gate_up_proj", x, 2 * width, slice(width)))
        up = blocks.linear(f"{name}.gate_up_proj", x, 2 * width, slice(width, None))
        return blocks.linear(f"{name}.down_proj", gate * up, x.extent(-1))

    layers = [Layer(norm, attention, mlp) for _ in layer_numbers(settings)]
    return stack_of(settings, layers, norm, attention.rotary, window)


@dataclass(frozen=True)
class _FusedAttention(Attention):
    def project(self, blocks: Blocks, name: str, letter: str, x: Value) -> Value:
        return blocks.linear(f"{name}.qkv_proj", x, *self.fused_part(letter))
