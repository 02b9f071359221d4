"""An *idiom* is how optimum-rbln spells a step for its compiler to recognise. Each is found from its last node."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.fx import Node

from tilecast import _core
from tilecast._core import Value
from tilecast._frontends.torch.node import short_name
from tilecast._frontends.torch.origins import layer_of
from tilecast._frontends.torch.weights import dtype_of
from tilecast._llm.quantised.layouts import Codes
from tilecast._llm.quantised.packed import pack
from tilecast._llm.quantised.schemes import Scheme
from tilecast._rbln.custom_ops import schemas
from tilecast._tensors import array_of

aten = torch.ops.aten
_RESHAPES = ("view", "_unsafe_view", "alias", "squeeze", "unsqueeze")


@dataclass(frozen=True)
class Idiom:
    operands: list[Node]
    build: Callable[..., Value]  # from their values, the elements of the last node in order


def behind_reshapes(node: Node) -> Node:
    while node.op == "call_function" and short_name(node.target) in _RESHAPES:
        node = node.all_input_nodes[0]
    return node


def spelling_of(argument: Any) -> Any:
    """Equal for equal views of one node. A model takes such views again wherever it needs them."""
    if not isinstance(argument, Node) or not getattr(argument.target, "is_view", False):
        return argument
    return argument.target, spelling_of(argument.args[0]), str(argument.args[1:])


def _look_up(node: Node) -> tuple[Node, Node] | None:
    """The table and the indices, if the node takes rows of a table."""
    if node.target is aten.embedding.default:
        return node.args[0], node.args[1]
    is_by_rows = node.target is aten.index.Tensor and len(node.args[1]) == 1
    if is_by_rows and node.args[1][0].meta["val"].dtype in (torch.int32, torch.int64):
        return node.args[0], node.args[1][0]
    return None


def _whole_of(part: Node, row: int) -> Node | None:
    """The tensor of which a node is this row."""
    part = behind_reshapes(part)
    place = {aten.slice.Tensor: (0, row, row + 1), aten.select.int: (0, row)}.get(part.target)
    return part.args[0] if place is not None and tuple(part.args[1:]) == place else None


def _rows_one_by_one(parts: list[Node]) -> Idiom | None:
    """Positions are looked up for each sequence of a batch in turn, and then joined. One gather does that."""
    found = [each for part in parts if (each := _look_up(behind_reshapes(part))) is not None]
    wholes = {_whole_of(indices, row) for row, (_, indices) in enumerate(found)}
    if len(found) < len(parts) or len(wholes) > 1 or len({spelling_of(table) for table, _ in found}) > 1:
        return None
    if (indices := wholes.pop()) is None or indices.meta["val"].shape[0] != len(parts):
        return None
    return Idiom([found[0][0], indices], Value.gather)


def _operands_of(node: Any, target: Any) -> tuple[Any, ...] | None:
    is_plain = isinstance(node, Node) and node.target is target and not node.kwargs
    return tuple(node.args) if is_plain else None


def _columns_of(part: Any, x: Node) -> range | None:
    """Which of the last axis of `x` a node is."""
    sliced, shape = _operands_of(part, aten.slice.Tensor), x.meta["val"].shape
    if sliced is None or len(sliced) != 4 or sliced[0] is not x or sliced[1] % len(shape) != len(shape) - 1:
        return None
    return range(shape[-1])[sliced[2] : sliced[3]] if all(isinstance(each, int) for each in sliced[2:]) else None


def _rotation(node: Node) -> Idiom | None:
    """x * cosines + cat(-second half, first half) * sines. Swapping the halves is a view, where cat would copy."""
    direct, crossed = (_operands_of(each, aten.mul.Tensor) for each in node.args)
    joined = crossed and _operands_of(crossed[0], aten.cat.default)
    if not (direct and crossed and joined and len(joined) == len(joined[0]) == 2):
        return None
    (x, cosines), sines, ((negated, first), axis) = direct, crossed[1], joined
    shape, second = list(node.meta["val"].shape), _operands_of(negated, aten.neg.default)
    half, operands = shape[-1] // 2, [x, cosines, sines]
    if not all(isinstance(each, Node) and list(each.meta["val"].shape[-1:]) == [2 * half] for each in operands):
        return None
    columns = [_columns_of(each, x) for each in (first, second and second[0])]
    if axis not in (-1, x.meta["val"].dim() - 1) or columns != [range(half), range(half, 2 * half)]:
        return None

    def build(*values: Value) -> Value:
        dtype = dtype_of(node.meta["val"].dtype)
        halves, along, across = (each.convert(dtype).reshape([*each.shape[:-1], 2, half]) for each in values)
        signs = _core.builder_of(halves).constant(np.array([[-1], [1]], dtype))
        return halves * along + halves.slice(halves.rank - 2, 1, 2, -1) * across * signs

    return Idiom(operands, build) if node.meta["val"].is_floating_point() else None


def _codes_of(weights: torch.Tensor, scales: torch.Tensor) -> Codes:
    outputs, inputs = weights.shape
    if weights.dtype == torch.int8:
        codes, kind = array_of(weights), "int8"
    else:
        codes, kind = array_of(weights.view(torch.uint8)).view(ml_dtypes.float8_e4m3fn), "fp8"
    return Codes(Scheme("plain", kind), codes, array_of(scales.float().reshape(-1, 1).expand(outputs, 1)), inputs)


def _narrow_linear(node: Node, held: Mapping[Node, Any]) -> Idiom | None:
    """A quantised layer multiplies its codes by their scales in every call. Folding that would store them wide."""
    x, product, bias = schemas.arguments_of(node).values()
    if product.target is not aten.mul.Tensor:
        return None
    stored = product.args[0].args[0] if product.args[0].target is aten._to_copy.default else product.args[0]
    weights, scales = held.get(stored), held.get(product.args[1])
    if weights is None or scales is None or weights.dtype not in (torch.int8, torch.float8_e4m3fn) or weights.is_meta:
        return None
    if weights.dim() != 2 or not (scales.numel() == 1 or scales.shape == (len(weights), 1)):
        return None

    def build(rows: Value, addend: Value | None = None) -> Value:
        narrow = pack(layer_of(node), _codes_of(weights, scales)).weights(_core.builder_of(rows))
        return rows.convert(narrow.dtype).gemm(narrow, addend and addend.convert(narrow.dtype), 1, 1)

    return Idiom([x] if bias is None else [x, bias], build)


def find_idiom(node: Node, held: Mapping[Node, Any]) -> Idiom | None:
    """`held` has the weights, by their placeholders."""
    if schemas.name_of(node) == "linear":
        return _narrow_linear(node, held)
    if _operands_of(node, aten.add.Tensor) and isinstance(node.meta.get("val"), torch.Tensor):
        return _rotation(node)
    if node.target is not aten.cat.default or node.kwargs:
        return None
    parts, axis = node.args[0], node.args[1] if len(node.args) > 1 else 0
    return _rows_one_by_one(parts) if axis == 0 else None
