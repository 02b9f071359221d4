"""GPT-2: learned positions, layer norms, and matrices that are stored inputs first."""

from tilecast._core import Value
from tilecast._errors import ModelError
from tilecast._llm.blocks import WHOLE, Blocks
from tilecast._llm.cache import Cache
from tilecast._llm.config import Settings
from tilecast._llm.description import Description
from tilecast._llm.families.attention import Attention
from tilecast._llm.families.layers import layer_numbers, read_activation


def gpt2(settings: Settings) -> Description:
    settings.default(vocab_size=50257, n_positions=1024, n_embd=768, n_layer=12, n_head=12, layer_norm_epsilon=1e-5)
    settings.default(activation_function="gelu_new", scale_attn_weights=True, tie_word_embeddings=True)
    settings.alias(n_embd="hidden_size", n_positions="max_position_embeddings", n_head="num_attention_heads")
    settings.default(num_hidden_layers=settings.size("n_layer"))
    settings.require(add_cross_attention=(False,))
    vocabulary, positions, hidden, heads = map(settings.size, ("vocab_size", "n_positions", "n_embd", "n_head"))
    if hidden % heads:
        raise ModelError(f"n_embd ({hidden}) must be a multiple of n_head ({heads})")
    attention = Attention(heads, heads, hidden // heads, rotary=None)
    inner, activation = settings.size("n_inner", 4 * hidden), read_activation(settings, "activation_function")
    epsilon = settings.number("layer_norm_epsilon")
    scale = attention.head_size**-0.5 if settings.flag("scale_attn_weights") else 1
    by_layer = settings.flag("scale_attn_by_inverse_layer_idx")
    scales = [scale / (number + 1) if by_layer else scale for number in layer_numbers(settings)]

    def logits(blocks: Blocks, cache: Cache) -> Value:
        def norm(name: str, x: Value) -> Value:
            blocks.builder.set_layer(name)
            weight, bias = (blocks.weight(f"{name}.{each}", hidden) for each in ("weight", "bias"))
            return x.standardise([1], epsilon)[0] * weight + bias

        def linear(name: str, x: Value, outputs: int, part: slice = WHOLE) -> Value:
            return blocks.linear(name, x, outputs, part, bias=True, inputs_first=True)

        x = blocks.embed("transformer.wte", vocabulary, hidden)
        x = x + blocks.weight("transformer.wpe.weight", positions, hidden).gather(blocks.positions())
        for number, own_scale in enumerate(scales):
            name = f"transformer.h.{number}"
            normed = norm(f"{name}.ln_1", x)
            q, k, v = (
                attention.split(letter, linear(f"{name}.attn.c_attn", normed, *attention.fused_part(letter)))
                for letter in "qkv"
            )
            x = x + linear(f"{name}.attn.c_proj", cache.attend(f"{name}.attn", q, k, v, scale=own_scale), hidden)
            opened = activation(linear(f"{name}.mlp.c_fc", norm(f"{name}.ln_2", x), inner))
            x = x + linear(f"{name}.mlp.c_proj", opened, hidden)
        return blocks.linear("lm_head", norm("transformer.ln_f", blocks.last_tokens(x)), vocabulary)

    ties = (("lm_head.weight", "transformer.wte.weight"),) if settings.flag("tie_word_embeddings") else ()
    return Description(vocabulary, logits, positions=positions, ties=ties, longest=positions)
