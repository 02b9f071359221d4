"""Mixtral, and MiniMax-M2, whose checkpoints name their experts as Mixtral's do."""

from dataclasses import dataclass, replace

from tilecast._core import Arithmetic, Value
from tilecast._llm.blocks import Blocks
from tilecast._llm.config import Settings
from tilecast._llm.description import Description
from tilecast._llm.experts import top_k
from tilecast._llm.families.attention import Attention, read_attention, read_heads
from tilecast._llm.families.layers import Layer, Norm, TokenBlock, default_sizes, layer_numbers, read_norm, stack_of
from tilecast._llm.families.mixture import Choice, Experts, Mixture, normalised, read_experts
from tilecast._llm.rotary import read_rotary, rope_settings

_MIXTURE = "block_sparse_moe"


def mixtral(settings: Settings) -> Description:
    default_sizes(settings, 32000, 4096, 14336, 32, 32, 8)
    settings.default(num_local_experts=8, num_experts_per_tok=2, rms_norm_eps=1e-5)
    settings.default(rope_theta=1e6, max_position_embeddings=131072)
    window = 0 if settings.get("sliding_window") is None else settings.size("sliding_window")
    return _model(settings, replace(read_attention(settings), slides=window > 0), Mixture(_experts(settings)), window)


def minimax_m2(settings: Settings) -> Description:
    default_sizes(settings, 200064, 3072, 1536, 62, 48, 8)
    settings.default(num_local_experts=256, num_experts_per_tok=8, head_dim=128)
    settings.default(rope_theta=5e6, max_position_embeddings=196608)
    settings.require(use_qk_norm=(True,), qk_norm_type=("per_layer",), shared_intermediate_size=(0,))
    settings.require(scoring_func=("sigmoid",), use_routing_bias=(True,))
    heads, kv_heads, size = read_heads(settings)
    settings.default(partial_rotary_factor=settings.size("rotary_dim", size) / size)
    rotary = read_rotary(rope_settings(settings), size, partial=True)
    attention = _NormedAcrossHeads(heads, kv_heads, size, rotary, norm=read_norm(settings))
    return _model(settings, attention, _SigmoidMixture(_experts(settings)))


def _experts(settings: Settings) -> Experts:
    settings.alias(num_local_experts="num_experts")
    return replace(read_experts(settings, "num_local_experts", "intermediate_size"), names=("w1", "w3", "w2"))


def _model(settings: Settings, attention: Attention, mixture: TokenBlock, window: int = 0) -> Description:
    norm = read_norm(settings)
    layers = [Layer(norm, attention, mixture, mlp_name=_MIXTURE) for _ in layer_numbers(settings)]
    return replace(stack_of(settings, layers, norm, attention.rotary, window), renames=((r"\.mlp\.", f".{_MIXTURE}."),))


@dataclass(frozen=True, kw_only=True)
class _NormedAcrossHeads(Attention):
    norm: Norm

    def project(self, blocks: Blocks, name: str, letter: str, x: Value) -> Value:
        projected = super().project(blocks, name, letter, x)
        return projected if letter == "v" else self.norm(blocks, f"{name}.{letter}_norm", projected)


@dataclass(frozen=True)
class _SigmoidMixture:
    experts: Experts

    def __call__(self, blocks: Blocks, name: str, x: Value) -> Value:
        scores = blocks.linear(f"{name}.gate", x, self.experts.count).apply(Arithmetic.SIGMOID)
        corrected = scores + blocks.weight(f"{name}.e_score_correction_bias", self.experts.count)
        weights, indices = top_k(scores, self.experts.picks, by=corrected)
        return self.experts(blocks, f"{name}.experts", x, Choice(normalised(weights), indices))
