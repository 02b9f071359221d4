"""Norms, MLPs, layers, and the stack of them that most families are.

A block is a frozen value that a family makes from its settings. Calling it with a tensor's name adds it to an entry.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from tilecast._core import Arithmetic, Value
from tilecast._errors import ModelError
from tilecast._llm.blocks import Blocks
from tilecast._llm.cache import Cache
from tilecast._llm.config import Settings, check_understood
from tilecast._llm.description import Description
from tilecast._llm.rotary import Rotary

Activation = Callable[[Value], Value]
TokenBlock = Callable[[Blocks, str, Value], Value]  # treats each token alone
SequenceBlock = Callable[[Blocks, Cache, str, Value], Value]  # also sees the tokens before it

FULL, SLIDING = "full_attention", "sliding_attention"
_MAX_LAYERS = 4096
_EMBEDDING = "model.embed_tokens"


def silu(x: Value) -> Value:
    return x * x.apply(Arithmetic.SIGMOID)


_ACTIVATIONS: dict[str, Activation] = {
    **dict.fromkeys(("silu", "swish"), silu),
    **dict.fromkeys(("gelu", "gelu_python"), lambda x: x.apply(Arithmetic.GELU)),
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_python_tanh"), lambda x: x.tanh_gelu()),
    "quick_gelu": lambda x: x * (x * 1.702).apply(Arithmetic.SIGMOID),
    "relu": lambda x: x.relu(),
    "relu2": lambda x: x.relu() * x.relu(),
}


def read_activation(settings: Settings, key: str = "hidden_act") -> Activation:
    return _ACTIVATIONS[settings.choice(key, _ACTIVATIONS, "silu")]


def default_sizes(
    settings: Settings, vocabulary: int, hidden: int, inner: int, layers: int, heads: int, kv_heads: int | None
) -> None:
    settings.default(vocab_size=vocabulary, hidden_size=hidden, intermediate_size=inner, num_hidden_layers=layers)
    settings.default(num_attention_heads=heads, num_key_value_heads=kv_heads)


def layer_numbers(settings: Settings) -> range:
    return range(settings.size("num_hidden_layers", highest=_MAX_LAYERS))


def layer_types(settings: Settings, usual: Callable[[int], str], kinds: Collection[str] = (FULL, SLIDING)) -> list[str]:
    """Those that the config lists, or else the usual one for each layer's number."""
    numbers = layer_numbers(settings)
    if settings.get("layer_types") is None:
        return [usual(number) for number in numbers]
    listed = settings.items("layer_types", len(numbers))
    for kind in listed:
        check_understood("layer_types", kind, tuple(kinds))
    return listed


def read_window(settings: Settings, kinds: Collection[str], *, is_on: bool = True) -> int:
    if SLIDING not in kinds:
        settings.get("sliding_window")
        return 0
    if not is_on or settings.get("sliding_window") is None:
        raise ModelError("layer_types has sliding_attention, but the config turns on no sliding_window")
    return settings.size("sliding_window")


@dataclass(frozen=True)
class Norm:
    """RMS norm over the last axis, times `offset` plus a weight."""

    epsilon: float
    offset: float = 0

    def __call__(self, blocks: Blocks, name: str, x: Value) -> Value:
        normalised, weight, size = self.plain(blocks, name, x), f"{name}.weight", x.extent(-1)
        return normalised * (
            blocks.adjusted(weight, size, 1, self.offset) if self.offset else blocks.weight(weight, size)
        )

    def plain(self, blocks: Blocks, name: str, x: Value) -> Value:
        """Without a weight."""
        blocks.builder.set_layer(name)
        return x.rms_normalise([x.rank - 1], self.epsilon)


def read_norm(settings: Settings, offset: float = 0) -> Norm:
    return Norm(settings.number("rms_norm_eps", 1e-6), offset)


@dataclass(frozen=True)
class Mlp:
    """A gated MLP."""

    width: int
    activation: Activation = silu
    bias: bool = False

    def __call__(self, blocks: Blocks, name: str, x: Value) -> Value:
        gate = self.activation(blocks.linear(f"{name}.gate_proj", x, self.width, bias=self.bias))
        up = blocks.linear(f"{name}.up_proj", x, self.width, bias=self.bias)
        return blocks.linear(f"{name}.down_proj", gate * up, x.extent(-1), bias=self.bias)


def read_mlp(settings: Settings, key: str = "intermediate_size", *, bias: bool = False) -> Mlp:
    return Mlp(settings.size(key), read_activation(settings), bias)


@dataclass(frozen=True)
class Layer:
    """Adds attention and then an MLP to the stream, each with a norm before it."""

    norm: Norm
    attention: SequenceBlock
    mlp: TokenBlock
    attention_name: str = "self_attn"
    mlp_name: str = "mlp"

    def __call__(self, blocks: Blocks, cache: Cache, name: str, x: Value) -> Value:
        normed = self.norm(blocks, f"{name}.input_layernorm", x)
        x = x + self.attention(blocks, cache, f"{name}.{self.attention_name}", normed)
        normed = self.norm(blocks, f"{name}.post_attention_layernorm", x)
        return x + self.mlp(blocks, f"{name}.{self.mlp_name}", normed)


def stack_of(
    settings: Settings,
    layers: Sequence[SequenceBlock],
    norm: Norm,
    rotary: Rotary | None = None,
    window: int = 0,
    *,
    embedding_scale: float = 1,
    soft_cap: float = 0,
) -> Description:
    """An embedding, the layers, a norm and the output head. `rotary` may stretch the model's positions."""
    vocabulary, hidden = settings.size("vocab_size"), settings.size("hidden_size")

    def logits(blocks: Blocks, cache: Cache) -> Value:
        x = blocks.embed(_EMBEDDING, vocabulary, hidden)
        x = x if embedding_scale == 1 else x * embedding_scale
        for number, layer in enumerate(layers):
            x = layer(blocks, cache, f"model.layers.{number}", x)
        last = norm(blocks, "model.norm", blocks.last_tokens(x))
        if not soft_cap:
            return blocks.linear("lm_head", last, vocabulary)
        # A division of the product would be folded into the head, which could then not be the embedding too.
        return blocks.linear("lm_head", last / soft_cap, vocabulary).apply(Arithmetic.TANH) * soft_cap

    positions = None
    if settings.given.get("max_position_embeddings") is not None:
        positions = max(int(settings.number("max_position_embeddings")), rotary.positions if rotary else 0)
    ties = (("lm_head.weight", f"{_EMBEDDING}.weight"),) if settings.flag("tie_word_embeddings") else ()
    return Description(vocabulary, logits, window, positions, rotary.plain_length if rotary else 0, ties)
