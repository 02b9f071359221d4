"""DeepSeek-V2 and V3: a latent cache, and experts that are chosen within the best groups."""

import math
from dataclasses import dataclass, replace

from tilecast._core import Arithmetic, Value, concat
from tilecast._errors import ModelError
from tilecast._llm.blocks import Blocks, part_of
from tilecast._llm.cache import Cache
from tilecast._llm.config import Settings
from tilecast._llm.description import Description
from tilecast._llm.experts import ranks, top_k
from tilecast._llm.families.attention import MAX_HEAD_SIZE
from tilecast._llm.families.layers import (
    Layer,
    Mlp,
    Norm,
    default_sizes,
    layer_numbers,
    read_mlp,
    read_norm,
    stack_of,
)
from tilecast._llm.families.mixture import Choice, Experts, normalised, read_experts
from tilecast._llm.rotary import Rotary, read_rotary, rope_settings, yarn_gain

_LATENT = {"kv_lora_rank": 512, "q_lora_rank": 1536, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
_LATENT_NORM = Norm(1e-6)  # whatever rms_norm_eps says


def deepseek_v2(settings: Settings) -> Description:
    default_sizes(settings, 102400, 4096, 11008, 32, 32, None)
    settings.default(**_LATENT, max_position_embeddings=2048, first_k_dense_replace=0)
    settings.default(n_routed_experts=64, n_shared_experts=2, moe_intermediate_size=1407, routed_scaling_factor=1)
    settings.alias(n_routed_experts="num_experts")
    settings.require(scoring_func=("softmax",))
    mlp = read_mlp(settings, bias=settings.flag("mlp_bias"))
    is_grouped = settings.choice("topk_method", ("greedy", "group_limited_greedy"), "greedy") != "greedy"
    return _model(settings, _attention(settings, neighbours=True), mlp, _mixture(settings, mlp, is_grouped=is_grouped))


def deepseek_v3(settings: Settings) -> Description:
    default_sizes(settings, 129280, 7168, 18432, 61, 128, 128)
    settings.default(**_LATENT, max_position_embeddings=4096, first_k_dense_replace=3, rope_interleave=True)
    settings.default(n_routed_experts=256, n_shared_experts=1, moe_intermediate_size=2048, routed_scaling_factor=2.5)
    settings.default(num_experts_per_tok=8, n_group=8, topk_group=4, norm_topk_prob=True)
    settings.alias(n_routed_experts="num_local_experts")
    settings.require(scoring_func=("sigmoid",), topk_method=("noaux_tc",))
    mlp = read_mlp(settings)
    mixture = replace(
        _mixture(settings, mlp, is_grouped=True), sigmoid=True, normalises=settings.flag("norm_topk_prob")
    )
    description = _model(settings, _attention(settings, neighbours=settings.flag("rope_interleave")), mlp, mixture)
    if not settings.get("num_nextn_predict_layers"):
        return description
    return replace(description, notes=("The layers that predict further tokens are left out, as in transformers.",))


@dataclass(frozen=True)
class _LatentAttention:
    """Caches one latent row a token. The matrices that would expand it apply to the queries and the results."""

    heads: int
    query_rank: int  # or 0
    rank: int
    plain_size: int  # of a head's queries and keys, beside the part that turns
    value_size: int
    rotary: Rotary
    scale: float
    bias: bool

    def __call__(self, blocks: Blocks, cache: Cache, name: str, x: Value) -> Value:
        turning_size, plain, rest = 2 * len(self.rotary.rates), slice(self.plain_size), slice(self.plain_size, None)
        queries = self._queries(blocks, name, x, self.plain_size + turning_size)
        compressed = blocks.linear(f"{name}.kv_a_proj_with_mqa", x, self.rank + turning_size, bias=self.bias)
        latent = _LATENT_NORM(blocks, f"{name}.kv_a_layernorm", part_of(compressed, slice(self.rank)))
        turned = blocks.rotate(f"{name}.k_rotary", part_of(compressed, slice(self.rank, None)), self.rotary)
        keys = concat([latent, turned], 1).unsqueeze(1)

        blocks.builder.set_layer(f"{name}.kv_b_proj")
        expansion = blocks.weight(
            f"{name}.kv_b_proj.weight", self.heads * (self.plain_size + self.value_size), self.rank
        )
        expansion = expansion.reshape([self.heads, self.plain_size + self.value_size, self.rank])
        absorbed = _by_head(part_of(queries, plain), expansion.slice(1, 0, self.plain_size))
        turned = blocks.rotate(f"{name}.q_rotary", part_of(queries, rest), self.rotary)
        mixed = cache.attend(name, concat([absorbed, turned], 2).unsqueeze(1), keys, self.rank, scale=self.scale)

        blocks.builder.set_layer(f"{name}.kv_b_proj")
        mixed = mixed.reshape([blocks.tokens, self.heads, self.rank])
        values = _by_head(mixed, part_of(expansion.transpose([0, 2, 1]), rest))
        values = values.reshape([blocks.tokens, self.heads * self.value_size])
        return blocks.linear(f"{name}.o_proj", values, x.extent(-1), bias=self.bias)

    def _queries(self, blocks: Blocks, name: str, x: Value, size: int) -> Value:
        if self.query_rank:
            x = blocks.linear(f"{name}.q_a_proj", x, self.query_rank, bias=self.bias)
            x = _LATENT_NORM(blocks, f"{name}.q_a_layernorm", x)
        queries = blocks.linear(f"{name}.q_b_proj" if self.query_rank else f"{name}.q_proj", x, self.heads * size)
        return queries.reshape([blocks.tokens, self.heads, size])


def _by_head(x: Value, matrices: Value) -> Value:
    """[tokens, heads, in] times [heads, in, out]."""
    return x.transpose([1, 0, 2]).matmul(matrices).transpose([1, 0, 2])


def _attention(settings: Settings, *, neighbours: bool) -> _LatentAttention:
    rope, plain_size = rope_settings(settings), settings.size("qk_nope_head_dim")
    turning_size = settings.size("qk_rope_head_dim", highest=MAX_HEAD_SIZE)
    scale = (plain_size + turning_size) ** -0.5
    if rope.get("rope_type") not in (None, "default") and rope.get("mscale_all_dim"):
        scale *= yarn_gain(rope.number("factor"), rope.number("mscale_all_dim")) ** 2
    return _LatentAttention(
        settings.size("num_attention_heads"),
        0 if settings.get("q_lora_rank") is None else settings.size("q_lora_rank"),
        settings.size("kv_lora_rank"),
        plain_size,
        settings.size("v_head_dim"),
        replace(read_rotary(rope, turning_size), neighbours=neighbours),
        scale,
        settings.flag("attention_bias"),
    )


@dataclass(frozen=True)
class _GroupedMixture:
    experts: Experts
    shared: Mlp
    groups: int
    kept_groups: int
    scale: float
    sigmoid: bool = False  # with a bias for choosing, and groups that their best two experts stand for
    normalises: bool = False

    def __call__(self, blocks: Blocks, name: str, x: Value) -> Value:
        logits = blocks.linear(f"{name}.gate", x, self.experts.count)
        scores, merits = logits.softmax([-1]), logits
        if self.sigmoid:
            scores = logits.apply(Arithmetic.SIGMOID)
            merits = scores + blocks.weight(f"{name}.gate.e_score_correction_bias", self.experts.count)
        if self.kept_groups < self.groups:
            merits = self._in_best_groups(merits)
        weights, indices = top_k(scores, self.experts.picks, by=merits)
        choice = Choice((normalised(weights) if self.normalises else weights) * self.scale, indices)
        routed = self.experts(blocks, f"{name}.experts", x, choice)
        return routed + self.shared(blocks, f"{name}.shared_experts", x) if self.shared.width else routed

    def _in_best_groups(self, merits: Value) -> Value:
        grouped = merits.reshape([merits.extent(0), self.groups, self.experts.count // self.groups])
        if self.sigmoid:
            is_among_best = ranks(grouped).apply(Arithmetic.LESS, 2)
            group_merits = is_among_best.select(grouped, grouped.scalar(0)).reduce(Arithmetic.ADD, [-1])
        else:
            group_merits = grouped.reduce(Arithmetic.MAX, [-1])
        is_kept = ranks(group_merits.squeeze(-1)).apply(Arithmetic.LESS, self.kept_groups).unsqueeze(-1)
        return is_kept.select(grouped, grouped.scalar(-math.inf)).reshape(merits.shape)


def _mixture(settings: Settings, mlp: Mlp, *, is_grouped: bool) -> _GroupedMixture:
    settings.require(moe_layer_freq=(1,))
    experts = read_experts(settings, "n_routed_experts", "moe_intermediate_size")
    groups = settings.size("n_group") if is_grouped else 1
    kept = settings.size("topk_group", highest=groups) if is_grouped else 1
    if experts.count % groups or kept * experts.count // groups < experts.picks:
        raise ModelError(
            f"n_group ({groups}) must divide the {experts.count} experts, and topk_group ({kept}) groups must hold "
            f"the {experts.picks} of a token"
        )
    shared = replace(mlp, width=experts.width * settings.size("n_shared_experts", 0, lowest=0))
    return _GroupedMixture(experts, shared, groups, kept, settings.number("routed_scaling_factor"))


def _model(settings: Settings, attention: _LatentAttention, mlp: Mlp, mixture: _GroupedMixture) -> Description:
    norm, dense = read_norm(settings), settings.size("first_k_dense_replace", lowest=0)
    layers = [Layer(norm, attention, mlp if number < dense else mixture) for number in layer_numbers(settings)]
    return stack_of(settings, layers, norm, attention.rotary)
