"""A decoder-only language model as the entries of one module."""

from collections.abc import Mapping

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._errors import ModelError
from tilecast._llm.blocks import Blocks
from tilecast._llm.cache import Cache
from tilecast._llm.calls import Sizes
from tilecast._llm.checkpoint import StoredTensor
from tilecast._llm.description import DecoderConfig
from tilecast._llm.rotary import rotate
from tilecast._llm.weights import Weights

_EMBEDDING = "model.embed_tokens"


def describe_decoder(
    config: DecoderConfig, sizes: Sizes, tensors: Mapping[str, StoredTensor] | None, kv_precision: str | None = None
) -> _core.Module:
    """Without tensors, the model can only be timed."""
    if config.heads % config.kv_heads:
        raise ModelError(
            f"num_attention_heads ({config.heads}) must be a multiple of num_key_value_heads ({config.kv_heads})"
        )
    if config.head_size % 2:
        raise ModelError(f"head_dim is {config.head_size}, but rotary embeddings need an even number")
    weights, graphs = Weights(tensors), []
    if config.tied_embeddings:
        weights.tie("lm_head.weight", f"{_EMBEDDING}.weight")
    for name, sequences, queries in sizes.entries:
        blocks = Blocks(weights, sequences, queries, sizes.max_len)
        blocks.builder.output("logits", _logits(config, blocks, Cache(blocks, sizes, config.window, kv_precision)))
        graphs.append((name, blocks.builder.finish()))
    return _core.module_of(graphs)


def _logits(config: DecoderConfig, blocks: Blocks, cache: Cache) -> Value:
    angles = blocks.angles("model.rotary_emb", config.rotary, config.head_size)

    def norm(name: str, x: Value) -> Value:
        return blocks.rms_norm(name, x, config.norm_epsilon)

    def attention(name: str, x: Value, *, slides: bool) -> Value:
        def heads(letter: str, count: int) -> Value:
            projected = blocks.linear(f"{name}.{letter}_proj", x, count * config.head_size, bias=config.qkv_bias)
            groups = [count // config.kv_heads] if letter == "q" else []
            return projected.reshape([blocks.tokens, config.kv_heads, *groups, config.head_size])

        def positioned(letter: str, count: int) -> Value:
            each = norm(f"{name}.{letter}_norm", heads(letter, count)) if config.qk_norm else heads(letter, count)
            blocks.builder.set_layer(f"{name}.{letter}_rotary")
            return rotate(each, angles)

        q, k, v = positioned("q", config.heads), positioned("k", config.kv_heads), heads("v", config.kv_heads)
        mixed = cache.attend(name, q, k, v, scale=config.head_size**-0.5, slides=slides)
        return blocks.linear(f"{name}.o_proj", mixed, config.hidden, bias=config.output_bias)

    def mlp(name: str, x: Value) -> Value:
        gate = blocks.linear(f"{name}.gate_proj", x, config.intermediate, bias=config.mlp_bias)
        activated = gate * gate.apply(Arithmetic.SIGMOID)
        up = blocks.linear(f"{name}.up_proj", x, config.intermediate, bias=config.mlp_bias)
        return blocks.linear(f"{name}.down_proj", activated * up, config.hidden, bias=config.mlp_bias)

    x = blocks.embed(_EMBEDDING, config.vocabulary, config.hidden)
    for layer, slides in enumerate(config.sliding):
        name = f"model.layers.{layer}"
        x = x + attention(f"{name}.self_attn", norm(f"{name}.input_layernorm", x), slides=slides)
        x = x + mlp(f"{name}.mlp", norm(f"{name}.post_attention_layernorm", x))
    last = norm("model.norm", blocks.last_tokens(x))
    return blocks.linear("lm_head", last, config.vocabulary)
