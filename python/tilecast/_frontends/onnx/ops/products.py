"""Matrix products."""

from tilecast import _core
from tilecast._core import Value
from tilecast._frontends.onnx.node import Node, op


@op("MatMul")
def matmul(node: Node) -> Value:
    return node.input(0).matmul(node.input(1))


@op("Gemm")
def gemm(node: Node) -> Value:
    left, right = node.input(0), node.input(1)
    if node.get("transA") and left.rank > 1:
        left = left.move_axis(-1, -2)
    if node.get("transB"):
        right = right.move_axis(-1, -2)
    return left.gemm(right, node.optional(2), node.get("alpha"), node.get("beta"))


@op("Einsum")
def einsum(node: Node) -> Value:
    return _core.einsum(node.get("equation"), node.inputs())
