"""From each format's tensors to one form. Every format fills a word from its lowest bits up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tilecast._errors import ModelError, UnsupportedError
from tilecast._llm.checkpoint import FLOATS, StoredTensor
from tilecast._llm.quantised.schemes import Scheme

Array = NDArray[Any]
_WORD_BITS = 32
_AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]  # in a word, of each of its eight outputs
_E8M0 = ("U8", "F8_E8M0")


@dataclass(frozen=True)
class Codes:
    """A matrix is (codes - zero_points) * scales. Those of fused experts have one more axis in front."""

    scheme: Scheme
    codes: Array  # [outputs, inputs]: signed int8, float8_e4m3fn, or for fp4 its bits in uint8
    scales: Array  # [outputs, groups]: float32, or exponents in uint8
    group: int  # inputs; the last group may have fewer
    zero_points: Array | None = None  # int8, like the scales
    order: Array | None = None  # the input that each column of the codes multiplies

    def dequantised(self) -> NDArray[np.float32]:
        inputs = self.codes.shape[-1]
        codes = self.codes.view(ml_dtypes.float4_e2m1fn) if self.scheme.codes == "fp4" else self.codes
        values: NDArray[np.float32] = codes.astype(np.float32)
        if self.zero_points is not None:
            values -= self.zero_points.repeat(self.group, -1)[..., :inputs]
        values *= _as_floats(self.scales).repeat(self.group, -1)[..., :inputs]
        return values if self.order is None else values.take(np.argsort(self.order), -1)


@dataclass(frozen=True)
class Layer:
    """A linear layer's tensors, by the names that they have after its own. Fused experts spell those differently."""

    name: str
    find: Callable[[str], StoredTensor | None]
    is_fused: bool = False

    def full_name(self, tensor: str) -> str:
        return self.name + tensor.removeprefix("weight") if self.is_fused else f"{self.name}.{tensor}"

    def get(self, *spellings: str) -> StoredTensor | None:
        return next(filter(None, (self.find(self.full_name(each)) for each in spellings)), None)

    def need(self, *spellings: str) -> StoredTensor:
        tensor = self.get(*spellings)
        if tensor is None:
            raise ModelError(
                f"the checkpoint has no tensor '{self.full_name(spellings[0])}', which its config.json calls for"
            )
        return tensor

    def is_quantised(self) -> bool:
        return self.get("qweight", "weight_blocks", "weight_packed", "weight_scale_inv", "weight_scale") is not None


def read_codes(layer: Layer, scheme: Scheme, shape: Sequence[int]) -> Codes:
    """`shape` ends in the outputs and the inputs."""
    if scheme.layout in ("awq", "gptq", "gptq_v2"):
        return _read_by_input(layer, scheme, shape)
    return _read_mxfp4(layer, scheme, shape) if scheme.layout == "mxfp4" else _read_by_output(layer, scheme, shape)


def _parts(count: int, size: int) -> int:
    return -(-count // size)


def _as_floats(scales: Array) -> Array:
    return (scales.view(ml_dtypes.float8_e8m0fnu) if scales.dtype == np.uint8 else scales).astype(np.float32)


def bit_fields(words: Array, bits: int) -> Array:
    """Along the last axis, as uint8."""
    octets = np.ascontiguousarray(words).view(np.uint8)
    return octets if bits == 8 else np.stack([octets & 15, octets >> 4], -1).reshape(*octets.shape[:-1], -1)


def _centred(fields: Array, bits: int) -> Array:
    return (fields - np.uint8(1 << bits - 1)).view(np.int8)


def _unless_zero(zero_points: Array | None, scheme: Scheme) -> Array | None:
    return zero_points if zero_points is not None and (scheme.has_zero_points or zero_points.any()) else None


def _in_groups(codes: Array, groups: StoredTensor | None, group: int) -> tuple[Array, Array | None]:
    """The codes with each group's inputs side by side, and the order that takes."""
    inputs = codes.shape[-1]
    if groups is None or group >= inputs:
        return codes, None
    numbers = groups.array(("I32", "I64"), [inputs])
    order = np.argsort(numbers, kind="stable").astype(np.int32)
    if not np.array_equal(numbers[order], np.arange(inputs) // group):
        raise UnsupportedError(f"the checkpoint's tensor '{groups.name}' must put {group} inputs into each group")
    return (codes, None) if np.array_equal(order, np.arange(inputs)) else (codes.take(order, -1), order)


def _read_mxfp4(layer: Layer, scheme: Scheme, shape: Sequence[int]) -> Codes:
    groups = [*shape[:-1], _parts(shape[-1], scheme.group)]
    blocks = layer.need("weight_blocks").array(("U8",), [*groups, scheme.group // 2])
    codes = bit_fields(blocks.reshape(*shape[:-1], -1), 4)[..., : shape[-1]]
    return Codes(scheme, codes, layer.need("weight_scales").array(_E8M0, groups), scheme.group)


def _read_by_input(layer: Layer, scheme: Scheme, shape: Sequence[int]) -> Codes:
    """AWQ fills a word with outputs, and GPTQ with inputs. Both fill the zero points' words with outputs."""
    outputs, inputs = shape[-2:]
    bits, group = scheme.bits, min(scheme.group or inputs, inputs)
    groups, per_word = _parts(inputs, group), _WORD_BITS // bits

    def by_output(tensor: StoredTensor, rows: int) -> Array:
        fields = bit_fields(tensor.array(("I32",), [rows, _parts(outputs, per_word)]), bits)
        if scheme.layout == "awq":
            fields = fields.reshape(rows, -1, per_word).take(_AWQ_PLACES, -1).reshape(rows, -1)
        return fields[:, :outputs].T

    if scheme.layout == "awq":
        fields = by_output(layer.need("qweight"), inputs)
    else:
        fields = bit_fields(layer.need("qweight").array(("I32",), [_parts(inputs, per_word), outputs]).T, bits)[
            :, :inputs
        ]
    zero_points = None
    if scheme.has_zero_points or layer.get("qzeros"):
        # GPTQ's first format stores each less one.
        stored = by_output(layer.need("qzeros"), groups) + np.uint8(scheme.layout == "gptq")
        zero_points = _unless_zero(_centred(stored & np.uint8((1 << bits) - 1), bits), scheme)
    scales = _as_floats(layer.need("scales").array(FLOATS, [groups, outputs]).T)
    codes, order = _in_groups(
        _centred(fields, bits), (layer.need if scheme.is_reordered else layer.get)("g_idx"), group
    )
    return Codes(scheme, codes, scales, group, zero_points, order)


def _read_by_output(layer: Layer, scheme: Scheme, shape: Sequence[int]) -> Codes:
    """FP8 checkpoints and compressed-tensors keep a matrix's own axes."""
    *leading, outputs, inputs = shape
    stored = layer.need("weight_scale_inv", "weight_scale")
    group, block_outputs = _scale_block(stored, scheme, shape)
    grid = [*leading, _parts(outputs, block_outputs), _parts(inputs, group)]

    def for_each_output(blocks: Array) -> Array:
        return blocks.repeat(block_outputs, -2)[..., :outputs, :]

    scales = stored.array(_E8M0 if scheme.has_exponents else (*FLOATS, *_E8M0), grid, is_exact=group < inputs)
    zero_points = None
    if scheme.has_zero_points:
        points = layer.need("weight_zero_point")
        if points.stored_as == "I32":
            words = points.array(("I32",), [*leading, _parts(grid[-2] * scheme.bits, _WORD_BITS), grid[-1]])
            fields = bit_fields(words.swapaxes(-1, -2), scheme.bits).swapaxes(-1, -2)[..., : grid[-2], :]
            zero_points = for_each_output(_centred(fields, scheme.bits))
        else:
            zero_points = for_each_output(points.array(("I8",), grid, is_exact=group < inputs))
    codes, order = _in_groups(
        _codes_by_output(layer, scheme, shape),
        (layer.need if scheme.is_reordered else layer.get)("weight_g_idx"),
        group,
    )
    scales = for_each_output(scales if scheme.has_exponents else _as_floats(scales))
    return Codes(scheme, codes, scales, group, zero_points, order)


def _scale_block(scales: StoredTensor, scheme: Scheme, shape: Sequence[int]) -> tuple[int, int]:
    """The inputs and the outputs of one scale. A config without blocks leaves that to the scales' shape."""
    outputs, inputs = shape[-2:]
    if scheme.group:
        return min(scheme.group, inputs), scheme.block_outputs
    own = scales.shape[len(shape) - 2 :]
    if len(own) == 2 and all(own) and outputs % own[0] == 0 and inputs % own[1] == 0:
        return inputs // own[1], outputs // own[0]
    return inputs, outputs if own in ([], [1]) else 1


def _codes_by_output(layer: Layer, scheme: Scheme, shape: Sequence[int]) -> Array:
    *leading, inputs = shape
    if scheme.codes == "fp4":
        return bit_fields(layer.need("weight_packed").array(("U8",), [*leading, _parts(inputs, 2)]), 4)[..., :inputs]
    if scheme.layout == "packed":
        words = layer.need("weight_packed").array(("I32",), [*leading, _parts(inputs * scheme.bits, _WORD_BITS)])
        return _centred(bit_fields(words, scheme.bits)[..., :inputs], scheme.bits)
    tensor = layer.need("weight")
    codes = tensor.array(("F8_E4M3",) if scheme.codes == "fp8" else ("I8",), shape)
    if scheme.bits == 4 and (codes.min() < -8 or codes.max() > 7):
        raise ModelError(f"the checkpoint's tensor '{tensor.name}' does not fit the 4 bits that its config calls for")
    return codes
