"""EXAONE 4: a norm after each block, and no rotation in the full layers of a model that also has sliding ones."""

from dataclasses import replace
from functools import partial

from tilecast._core import Value
from tilecast._llm.blocks import Blocks
from tilecast._llm.cache import Cache
from tilecast._llm.config import Settings
from tilecast._llm.description import Description
from tilecast._llm.families.attention import Attention, read_attention
from tilecast._llm.families.layers import (
    FULL,
    SLIDING,
    default_sizes,
    layer_types,
    read_mlp,
    read_norm,
    read_window,
    stack_of,
)


def exaone4(settings: Settings) -> Description:
    default_sizes(settings, 102400, 4096, 16384, 32, 32, 32)
    settings.default(sliding_window=4096, sliding_window_pattern=4, rms_norm_eps=1e-5, max_position_embeddings=2048)
    norm, mlp, has_window = read_norm(settings), read_mlp(settings), settings.get("sliding_window") is not None
    plain = read_attention(settings, qk_norm=norm)
    attentions = {SLIDING: replace(plain, slides=True), FULL: replace(plain, rotary=None) if has_window else plain}

    def usual(number: int) -> str:
        return SLIDING if has_window and (number + 1) % settings.size("sliding_window_pattern") else FULL

    def layer(attention: Attention, blocks: Blocks, cache: Cache, name: str, x: Value) -> Value:
        x = x + norm(blocks, f"{name}.post_attention_layernorm", attention(blocks, cache, f"{name}.self_attn", x))
        return x + norm(blocks, f"{name}.post_feedforward_layernorm", mlp(blocks, f"{name}.mlp", x))

    kinds = layer_types(settings, usual)
    layers = [partial(layer, attentions[kind]) for kind in kinds]
    return stack_of(settings, layers, norm, plain.rotary, read_window(settings, kinds))
