"""A node's operands, for the ops that also take narrow types."""

from typing import Any

import numpy as np

from tilecast._core import Value
from tilecast._frontends.onnx.narrow import Narrow
from tilecast._frontends.onnx.node import Node
from tilecast._frontends.onnx.tensors import StoredTensor, any_dtype_of


def _given(node: Node, index: int) -> Any:
    return node.operands[index] if index < len(node.operands) else None


def numbers(node: Node, index: int) -> Value | None:
    """An operand of any type, in one that the graph has."""
    operand = _given(node, index)
    return operand.numbers() if isinstance(operand, Narrow) else node.optional(index, widen=True)


def type_of(node: Node, index: int) -> np.dtype[Any]:
    operand = _given(node, index)
    if isinstance(operand, StoredTensor):
        return any_dtype_of(operand.proto.data_type, f"tensor '{operand.proto.name}'")
    return np.dtype((operand if isinstance(operand, Narrow) else node.input(index)).dtype)
