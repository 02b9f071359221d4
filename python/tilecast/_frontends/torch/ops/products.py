"""Matrix products and attention."""

import math
from collections.abc import Sequence

from tilecast import _core
from tilecast._core import Value
from tilecast._frontends import bounded
from tilecast._frontends.torch.node import Node, op


@op("matmul")
def matmul(x: Value, other: Value) -> Value:
    return Value.matmul(*bounded.factors(x, other))


@op("mm", "bmm")
def mm(x: Value, mat2: Value) -> Value:
    return matmul(x, mat2)


@op("linear")
def linear(x: Value, weight: Value, bias: Value | None) -> Value:
    return x.gemm(weight.move_axis(0, -1), bias, 1, 1)


@op("addmm")
def addmm(x: Value, mat1: Value, mat2: Value, beta: float, alpha: float) -> Value:
    return mat1.gemm(mat2, x, alpha, beta)


@op("addmv")
def addmv(x: Value, mat: Value, vec: Value, beta: float, alpha: float) -> Value:
    return mat.gemm(vec, x, alpha, beta)


@op("baddbmm")
def baddbmm(x: Value, batch1: Value, batch2: Value, beta: float, alpha: float) -> Value:
    return batch1.gemm(batch2, x, alpha, beta)


@op("addbmm")
def addbmm(x: Value, batch1: Value, batch2: Value, beta: float, alpha: float) -> Value:
    depth = batch2.extent(0) * batch2.extent(1)
    left = batch1.move_axis(0, 1).reshape([batch1.extent(1), depth])
    return left.gemm(batch2.reshape([depth, batch2.extent(2)]), x, alpha, beta)


@op("_trilinear", ignoring=["unroll_dim"])
def trilinear(
    i1: Value,
    i2: Value,
    i3: Value,
    expand1: Sequence[int],
    expand2: Sequence[int],
    expand3: Sequence[int],
    sumdim: Sequence[int],
) -> Value:
    axes = range(i1.rank + len(expand1))
    *terms, result = (
        "".join(chr(ord("a") + axis) for axis in axes if axis not in absent)
        for absent in (expand1, expand2, expand3, sumdim)
    )
    return _core.einsum(f"{','.join(terms)}->{result}", [i1, i2, i3])


def _with_four_axes(x: Value, batch: list[int]) -> Value:
    x = x.reshape([1] * max(3 - x.rank, 0) + x.shape)
    return x.broadcast(batch + x.shape[-3:]).reshape([math.prod(batch), *x.shape[-3:]])


@op("scaled_dot_product_attention", ignoring=["enable_gqa"])
def attention(
    node: Node, query: Value, key: Value, value: Value, attn_mask: Value | None, is_causal: bool, scale: float | None
) -> Value:
    batch = node.builder.broadcast_shape(query.shape[:-3], key.shape[:-3])
    q, k, v = (_with_four_axes(each, batch) for each in (query, key, value))
    q = q.broadcast([q.extent(0), max(q.extent(1), k.extent(1)), *q.shape[2:]])
    mask = _with_four_axes(attn_mask, batch) if attn_mask and attn_mask.rank > 3 and len(batch) > 1 else attn_mask
    result = q.attention(k, v, mask, 0 if is_causal else None, q.extent(-1) ** -0.5 if scale is None else scale)
    return result.reshape((batch + result.shape[1:])[-max(query.rank, key.rank) :])
