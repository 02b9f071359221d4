"""The fused layers that `torch.nn` calls without gradients, which Dynamo then records whole."""

from typing import cast

import numpy as np

from tilecast._core import Value
from tilecast._frontends.torch.node import op
from tilecast._frontends.torch.ops.activations import gelu
from tilecast._frontends.torch.ops.norms import layer_norm
from tilecast._frontends.torch.ops.products import linear

_PADDING_MASK = 1  # the mask_type of one that is [batch, keys]


def _heads(x: Value, count: int) -> Value:
    return x.reshape([*x.shape[:2], count, x.extent(2) // count]).move_axis(2, 1)


@op("_native_multi_head_attention")
def multi_head_attention(
    query: Value,
    key: Value,
    value: Value,
    embed_dim: int,
    num_head: int,
    qkv_weight: Value,
    qkv_bias: Value,
    proj_weight: Value,
    proj_bias: Value,
    mask: Value | None,
    need_weights: bool,
    average_attn_weights: bool,
    mask_type: int | None,
) -> list[Value | None]:
    q, k, v = (
        _heads(linear(x, *(each.slice(0, at * embed_dim, embed_dim) for each in (qkv_weight, qkv_bias))), num_head)
        for at, x in enumerate((query, key, value))
    )
    scale, weights = q.extent(-1) ** -0.5, None
    if mask is not None:
        is_hidden = mask.convert(np.bool_)
        is_hidden = is_hidden.unsqueeze(1).unsqueeze(1) if mask_type == _PADDING_MASK else is_hidden
        mask = is_hidden.select(q.scalar(-np.inf), q.scalar(0))
    if need_weights:
        scores = q.matmul(k.move_axis(2, 3)) * scale
        weights = (scores if mask is None else scores + mask).softmax([-1])
        weights = weights.mean([1]).squeeze(1) if average_attn_weights else weights
    mixed = q.attention(k, v, mask, None, scale).move_axis(1, 2).reshape(query.shape)
    return [linear(mixed, proj_weight, proj_bias), weights]


@op("_transformer_encoder_layer_fwd")
def encoder_layer(
    src: Value,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Value,
    qkv_bias: Value,
    proj_weight: Value,
    proj_bias: Value,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Value,
    norm_bias_1: Value,
    norm_weight_2: Value,
    norm_bias_2: Value,
    ffn_weight_1: Value,
    ffn_bias_1: Value,
    ffn_weight_2: Value,
    ffn_bias_2: Value,
    mask: Value | None,
    mask_type: int | None,
) -> Value:
    def attend(x: Value) -> Value:
        weights = qkv_weight, qkv_bias, proj_weight, proj_bias
        mixed, _ = multi_head_attention(x, x, x, embed_dim, num_heads, *weights, mask, False, False, mask_type)
        return cast(Value, mixed)

    def feed_forward(x: Value) -> Value:
        hidden = linear(x, ffn_weight_1, ffn_bias_1)
        return linear(gelu(hidden, "none") if use_gelu else hidden.relu(), ffn_weight_2, ffn_bias_2)

    x = src
    for block, weight, bias in [(attend, norm_weight_1, norm_bias_1), (feed_forward, norm_weight_2, norm_bias_2)]:
        if norm_first:
            x = x + block(layer_norm(x, [embed_dim], weight, bias, eps)[0])
        else:
            x = layer_norm(x + block(x), [embed_dim], weight, bias, eps)[0]
    return x
