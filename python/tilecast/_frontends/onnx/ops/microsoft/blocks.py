"""Weights of a few bits, with a scale for each block of them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._errors import ModelError, UnsupportedError
from tilecast._frontends.onnx.node import Node
from tilecast._frontends.onnx.ops.microsoft.schemas import REQUIRED, declared, plus
from tilecast._frontends.onnx.tensors import StoredTensor
from tilecast._llm.quantised.layouts import Codes
from tilecast._llm.quantised.packed import pack
from tilecast._llm.quantised.schemes import Scheme

Array = NDArray[Any]
_BITS = {bits: bits for bits in (2, 4, 8)}
# The values of the codes of bitsandbytes: its FP4, and the NF4 of QLoRA (Dettmers et al., 2023).
_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_NF4_BELOW = [-1, -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004]
_NF4_ABOVE = [0.07958030, 0.16093020, 0.24611230, 0.33791524, 0.44070983, 0.56261700, 0.72295684, 1]
_CODE_BOOKS = {0: [*_FP4, *-_FP4], 1: [*_NF4_BELOW, 0, *_NF4_ABOVE]}


def _stored(node: Node, index: int) -> Array:
    contents: Array | None = node.input(index, widen=True).contents()
    if contents is None:
        raise UnsupportedError(f"its input '{node.schema.inputs[index].name}' must be an initialiser")
    return contents


def _split(packed: Array, bits: int) -> Array:
    """Each byte of the last axis holds several codes, the first in its lowest bits."""
    if packed.dtype != np.uint8:
        raise ModelError(f"packed codes must be uint8, not {packed.dtype}")
    codes = np.stack([packed >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)], -1)
    return codes.reshape(*packed.shape[:-1], -1)


def _signed(codes: Array, bits: int) -> Array:
    return (codes - np.uint8(1 << bits - 1)).view(np.int8)


def _zero_points(node: Node, bits: int, grid: tuple[int, int]) -> tuple[Array | None, Array | None]:
    """For signed codes. The chip's are whole, so the second result is what rounding took from each."""
    if node.optional(3) is None:
        return None, None
    given = _stored(node, 3).reshape(grid[0], -1)
    if given.dtype == np.uint8:
        return _signed(_split(given, bits)[:, : grid[1]], bits), None
    exact = given.astype(np.float32).reshape(grid) - (1 << bits - 1)
    whole = exact.round().clip(-(1 << bits - 1), (1 << bits - 1) - 1)
    return whole.astype(np.int8), exact - whole if (exact != whole).any() else None


def _by_group(node: Node, x: Value, codes: Array, block: int) -> tuple[Value, Array]:
    """Puts the inputs that share a scale side by side."""
    groups = _stored(node, 4)[: x.extent(-1)]
    order = np.argsort(groups, kind="stable")
    if not np.array_equal(groups[order], np.arange(x.extent(-1)) // block):
        raise UnsupportedError(f"g_idx must put {block} inputs in each group; quantise the model without reordering")
    return x.take(x.rank - 1, order.tolist()), np.concatenate([codes[:, order], codes[:, len(order) :]], 1)


@declared(
    "MatMulNBits",
    "A B scales zero_points? g_idx? bias?",
    K=REQUIRED,
    N=REQUIRED,
    block_size=REQUIRED,
    bits=4,
    accuracy_level=0,
    weight_prepacked=0,
)
def matmul_n_bits(node: Node) -> Value:
    node.accept("accuracy_level")  # the least that the activations may be rounded to
    node.choice("weight_prepacked", {0: None})
    x, bits, block, outputs = node.input(), node.choice("bits", _BITS), node.get("block_size"), node.get("N")
    if x.extent(-1) != node.get("K") or block < 16 or outputs < 1:
        raise ModelError(f"K, N and block_size do not suit an input of shape {x.shape}")
    grid = (outputs, -(-x.extent(-1) // block))
    codes = _signed(_split(_stored(node, 1), bits), bits).reshape(outputs, grid[1] * block)
    scales, (zero_points, fractions) = _stored(node, 2).astype(np.float32).reshape(grid), _zero_points(node, bits, grid)
    wide = x.convert(np.float32)
    if node.optional(4):
        wide, codes = _by_group(node, wide, codes, block)
    if lacking := grid[1] * block - x.extent(-1):
        wide = _core.concat([wide, wide.scalar(0).broadcast([*x.shape[:-1], lacking])], -1)
    scheme = Scheme("plain", "int8" if bits == 8 else "int4", block, has_zero_points=zero_points is not None)
    y = wide.matmul(pack(node.layer, Codes(scheme, codes, scales, block, zero_points)).weights(node.builder))
    if fractions is not None:
        sums = wide.reshape([*x.shape[:-1], grid[1], block]).reduce(Arithmetic.ADD, [x.rank]).squeeze(-1)
        y = y - sums.matmul(node.builder.constant(np.ascontiguousarray((fractions * scales).T)))
    return plus(y.convert(x.dtype), node.optional(5))


@declared(
    "MatMulBnb4",
    "A B absmax",
    K=REQUIRED,
    N=REQUIRED,
    block_size=REQUIRED,
    quant_type=REQUIRED,
    transB=1,
    training_mode=0,
)
def matmul_bnb4(node: Node) -> Value:
    """The chip has no table for these codes, so the weights are stored wide."""
    node.accept("training_mode")
    x, book, shape = node.input(), node.choice("quant_type", _CODE_BOOKS), (node.get("N"), node.get("K"))
    codes = _split(_stored(node, 1), 4).reshape(-1, 2)[:, ::-1].reshape(-1)[: math.prod(shape)]
    scales = _stored(node, 2).astype(np.float32).reshape(-1)[np.arange(len(codes)) // node.get("block_size")]
    weights = node.builder.constant((np.array(book, np.float32)[codes] * scales).reshape(shape)).convert(x.dtype)
    return x.matmul(weights.move_axis(0, 1) if node.get("transB") else weights)


def _table_codes(node: Node, index: int, bits: int) -> tuple[Array, int]:
    """One to a byte and not negative, with the code that stands for 0 unless zero points say otherwise."""
    stored, operand = _stored(node, index), node.operands[index]
    if not isinstance(operand, StoredTensor) or not operand.is_narrow:
        return _split(stored, bits), 1 << bits - 1
    if stored.dtype.kind == "f" or bits != 4:
        raise UnsupportedError("its table must be of int4 or uint4 with 4 bits, or of uint8")
    return ((stored + 8).view(np.uint8), 8) if stored.dtype == np.int8 else (stored, 0)


def _gathered_codes(node: Node, codes: Array, bits: int, axis: int) -> Value:
    """The table stays packed in DRAM, unless a byte would hold codes of several rows."""
    per_byte = 8 // bits
    if per_byte == 1 or axis == codes.ndim - 1 or codes.shape[-1] % per_byte:
        return node.builder.constant(codes).gather(node.input(1), axis)
    packed = sum(part << np.uint8(at * bits) for at, part in enumerate(np.split(codes, per_byte, -1)))
    rows = node.builder.constant(np.ascontiguousarray(packed)).gather(node.input(1), axis)
    parts = [rows.shift_right(rows.scalar(at * bits)).apply(Arithmetic.AND, (1 << bits) - 1) for at in range(per_byte)]
    return _core.concat(parts, -1)


@declared(
    "GatherBlockQuantized", "data indices scales zero_points?", bits=4, block_size=128, gather_axis=0, quantize_axis=1
)
def gather_block_quantized(node: Node) -> Value:
    scales, bits, block = node.input(2), node.choice("bits", _BITS), node.get("block_size")
    (codes, zero), axis = _table_codes(node, 0, bits), scales.axis(node.get("gather_axis"))
    blocks_axis = scales.axis(node.get("quantize_axis"))
    if node.optional(3, widen=True):
        given = _table_codes(node, 3, bits)[0].reshape(*scales.shape[:-1], -1)[..., : scales.extent(-1)]
        zero_points = node.builder.constant(np.ascontiguousarray(given))
    else:
        zero_points = node.builder.constant(np.array(zero, np.uint8))
    rows = _gathered_codes(node, codes, bits, axis)

    def for_rows(parameter: Value) -> Value:
        if parameter.rank == 0:
            return parameter
        if axis == blocks_axis:
            return parameter.take(axis, (np.arange(codes.shape[axis]) // block).tolist()).gather(node.input(1), axis)
        moved_axis = blocks_axis + (node.input(1).rank - 1 if blocks_axis > axis else 0)
        return parameter.gather(node.input(1), axis).spread_parameter(rows, moved_axis, block)

    return rows.dequantise(for_rows(scales), for_rows(zero_points))
