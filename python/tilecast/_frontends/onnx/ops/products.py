"""Matrix products."""

from collections.abc import Sequence

from tilecast import _core
from tilecast._core import Value
from tilecast._frontends import bounded
from tilecast._frontends.onnx.node import Node, Operand, op


@op("MatMul")
def matmul(node: Node) -> Value:
    return Value.matmul(*bounded.factors(*node.inputs()))


@op("Gemm")
def gemm(node: Node) -> Value:
    left, right = node.input(0), node.input(1)
    if node.get("transA") and left.rank > 1:
        left = left.move_axis(-1, -2)
    if node.get("transB"):
        right = right.move_axis(-1, -2)
    left, right = bounded.factors(left, right)
    return left.gemm(right, node.optional(2), node.get("alpha"), node.get("beta"))


@op("Einsum")
def einsum(node: Node) -> Value:
    return _core.einsum(node.get("equation"), node.inputs())


def _split_heads(x: Value, heads: int | None) -> Value:
    return x if x.rank == 4 else x.reshape([*x.shape[:2], heads or 0, x.extent(2) // (heads or 1)]).move_axis(2, 1)


def _is_plain_attention(node: Node) -> bool:
    """Whether the primitive can do it: no capped or exposed scores, no sliding window, no lengths for each sample."""
    windowed = max(node.get("left_window_size", -1), node.get("right_window_size", -1)) >= 0
    return not (node.get("softcap") or node.output_count > 3 or windowed or node.optional(6))


@op("Attention")
def attention(node: Node) -> Sequence[Operand | None]:
    if not _is_plain_attention(node):
        return node.expand()
    node.accept("qk_matmul_output_mode", "softmax_precision")  # there is no such output, and the softmax is in fp32
    q = _split_heads(node.input(0), node.get("q_num_heads"))
    k, v = (_split_heads(node.input(index), node.get("kv_num_heads")) for index in (1, 2))
    mask, past = node.optional(3), node.optional(4)
    if past:
        k, v = _core.concat([past, k], 2), _core.concat([node.input(5), v], 2)
    if mask and mask.extent(-1) != k.extent(2):
        return node.expand()
    offset = (past.extent(2) if past else 0) if node.get("is_causal") else None
    y = q.attention(k, v.convert(q.dtype), mask, offset, node.get("scale", q.extent(-1) ** -0.5))
    if node.input().rank == 3:
        y = y.move_axis(1, 2).reshape([y.extent(0), y.extent(2), y.extent(1) * y.extent(3)])
    return [y, k, v]
