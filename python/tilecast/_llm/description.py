"""What tells one decoder-only language model from another."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class RotaryBand:
    """Llama 3 slows only the pairs that turn seldom within the original context, and blends between the two counts."""

    original_context: float
    low_turns: float
    high_turns: float


@dataclass(frozen=True)
class RotaryConfig:
    """Scaling slows the angles by `factor`, to stretch the context."""

    theta: float = 10000
    factor: float = 1
    band: RotaryBand | None = None


@dataclass
class DecoderConfig:
    vocabulary: int = 0
    hidden: int = 0
    intermediate: int = 0
    heads: int = 0
    kv_heads: int = 0
    head_size: int = 0
    norm_epsilon: float = 0
    rotary: RotaryConfig = field(default_factory=RotaryConfig)
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    qk_norm: bool = False
    tied_embeddings: bool = False
    positions: int | None = None  # that it was made for, if its config says
    window: int = 0  # in a sliding layer a token sees so many tokens, itself included
    sliding: list[bool] = field(default_factory=list)  # one for each layer
