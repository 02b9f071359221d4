"""Grouped-query attention."""

from dataclasses import dataclass

from tilecast._core import Value
from tilecast._errors import ModelError
from tilecast._llm.blocks import Blocks
from tilecast._llm.cache import Cache
from tilecast._llm.config import Settings
from tilecast._llm.families.layers import Norm
from tilecast._llm.rotary import Rotary, read_rotary, rope_settings

MAX_HEAD_SIZE = 1 << 16


@dataclass(frozen=True)
class Attention:
    """A family that differs in one step overrides that method. A `letter` is q, k or v."""

    heads: int
    kv_heads: int
    head_size: int
    rotary: Rotary | None
    qkv_bias: bool = False
    output_bias: bool = False
    qk_norm: Norm | None = None  # of each head
    scale: float | None = None  # of the scores; by default 1 / sqrt(head_size)
    soft_cap: float = 0
    has_sinks: bool = False
    slides: bool = False
    chunked: bool = False  # as for `Cache.attend`
    cache_of: str | None = None  # an earlier layer, whose keys and values it takes

    def __post_init__(self) -> None:
        if self.heads % self.kv_heads:
            raise ModelError(
                f"num_attention_heads ({self.heads}) must be a multiple of num_key_value_heads ({self.kv_heads})"
            )

    def __call__(self, blocks: Blocks, cache: Cache, name: str, x: Value) -> Value:
        if self.cache_of is None:
            q, k, v = self.operands(blocks, name, x)
        else:
            q = self.position(blocks, name, "q", self.split("q", self.project(blocks, name, "q", x)))
            k, v = cache.newest(self.cache_of)
        mixed = self.attend(blocks, cache, name, q, k, v)
        return blocks.linear(f"{name}.o_proj", mixed, x.extent(-1), bias=self.output_bias)

    def width(self, letter: str) -> int:
        return (self.heads if letter == "q" else self.kv_heads) * self.head_size

    def fused_part(self, letter: str) -> tuple[int, slice]:
        """The outputs of one matrix for q, k and v, and the letter's part of them."""
        start = sum(map(self.width, "qkv".partition(letter)[0]))
        return sum(map(self.width, "qkv")), slice(start, start + self.width(letter))

    def project(self, blocks: Blocks, name: str, letter: str, x: Value) -> Value:
        return blocks.linear(f"{name}.{letter}_proj", x, self.width(letter), bias=self.qkv_bias)

    def split(self, letter: str, projected: Value) -> Value:
        groups = [self.heads // self.kv_heads] if letter == "q" else []
        return projected.reshape([projected.extent(0), self.kv_heads, *groups, self.head_size])

    def position(self, blocks: Blocks, name: str, letter: str, heads: Value) -> Value:
        if self.qk_norm:
            heads = self.qk_norm(blocks, f"{name}.{letter}_norm", heads)
        return blocks.rotate(f"{name}.{letter}_rotary", heads, self.rotary) if self.rotary else heads

    def operands(self, blocks: Blocks, name: str, x: Value) -> tuple[Value, Value, Value]:
        def heads(letter: str) -> Value:
            return self.split(letter, self.project(blocks, name, letter, x))

        return self.position(blocks, name, "q", heads("q")), self.position(blocks, name, "k", heads("k")), heads("v")

    def attend(self, blocks: Blocks, cache: Cache, name: str, q: Value, k: Value, v: Value) -> Value:
        """[tokens, heads * head_size]."""
        sinks = blocks.weight(f"{name}.sinks", self.heads).reshape([*q.shape[1:3], 1]) if self.has_sinks else None
        scale = self.scale or self.head_size**-0.5
        return cache.attend(
            name,
            q,
            k,
            v,
            scale=scale,
            slides=self.slides,
            chunked=self.chunked,
            soft_cap=self.soft_cap,
            sinks=sinks,
            home=self.cache_of,
        )


def read_heads(settings: Settings) -> tuple[int, int, int]:
    """Heads, heads of keys and values, and their size."""
    heads = settings.size("num_attention_heads")
    size = settings.size("head_dim", settings.size("hidden_size") // heads, highest=MAX_HEAD_SIZE)
    return heads, settings.size("num_key_value_heads", heads), size


def read_attention(
    settings: Settings, *, bias: bool = False, qk_norm: Norm | None = None, partial_rotary: bool = False
) -> Attention:
    heads, kv_heads, size = read_heads(settings)
    rotary = read_rotary(rope_settings(settings), size, partial=partial_rotary)
    return Attention(heads, kv_heads, size, rotary, bias, bias, qk_norm)
