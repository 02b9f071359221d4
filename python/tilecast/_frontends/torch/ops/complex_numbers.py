"""Ops on complex tensors."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch.utils import _pytree as pytree

from tilecast._core import Arithmetic, Value
from tilecast._frontends import bounded
from tilecast._frontends.torch.node import COMPLEX_TRANSLATIONS, TRANSLATIONS, Effects, Node, Translation, complex_op
from tilecast._frontends.torch.ops import arithmetic, constants, indexing, reductions, shapes, updates  # noqa: F401
from tilecast._frontends.torch.pairs import Complex

_Operand = Complex | Value | complex
# These treat the two parts alike and apart. Only the arguments in _DATA hold the numbers that they work on.
_PART_BY_PART = """_unsafe_index.Tensor _unsafe_index_put _unsafe_view alias as_strided cat clone constant_pad_nd copy
    cumsum detach diagonal embedding empty empty_permuted empty_strided expand fill flip full full_like gather
    index.Tensor index_put index_select lift_fresh_copy mean neg pad permute repeat roll scalar_tensor select
    select_scatter slice slice_scatter split_with_sizes squeeze.dim squeeze.dims sum tril triu unfold unsqueeze view
    where"""
_DATA = {"self", "input", "other", "tensors", "src", "weight", "values", "value", "fill_value", "s"}
_MOST_MULTIPLIED = 16  # of a whole exponent


def _part(node: Node, operand: Any, name: str) -> Any:
    if isinstance(operand, Value):
        return operand if name == "real" else bounded.spread(node.builder, operand.scalar(0), bounded.sizes_of(operand))
    return None if operand is None else getattr(operand, name)


@dataclass(frozen=True)
class _PartByPart(Translation):
    def call(self, node: Node, positional: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        names = (argument.name for argument in node.fx.target._schema.arguments)
        given, parts = dict(zip(names, positional, strict=False)) | dict(keywords), []
        for name in ("real", "imag"):
            take = functools.partial(_part, node, name=name)
            arguments = {key: pytree.tree_map(take, each) if key in _DATA else each for key, each in given.items()}
            # What is noted of a node's rows would not tell its two parts apart.
            parts.append(super().call(replace(node, effects=Effects(node.effects.draws)), [], arguments))
        return pytree.tree_map(Complex, *parts)


for _name in _PART_BY_PART.split():
    COMPLEX_TRANSLATIONS[_name] = _PartByPart(TRANSLATIONS[_name].function, TRANSLATIONS[_name].ignored)


def _cast(node: Node, x: _Operand, dtype: Any = None) -> Complex:
    return Complex(*(node.cast(_part(node, x, name), dtype) for name in ("real", "imag")))


def _is_real(x: _Operand) -> bool:
    return not isinstance(x, Complex | complex)


@complex_op("view_as_complex")
def view_as_complex(x: Value) -> Complex:
    return Complex.split(x)


@complex_op("view_as_real")
def view_as_real(x: Complex) -> Value:
    return x.joined()


@complex_op("complex")
def from_parts(node: Node, real: Value, imag: Value) -> Complex:
    return Complex(
        bounded.spread(node.builder, real, bounded.sizes_of(imag)),
        bounded.spread(node.builder, imag, bounded.sizes_of(real)),
    )


@complex_op("polar")
def polar(length: Value, angle: Value) -> Complex:
    return Complex(length * angle.apply(Arithmetic.COS), length * angle.apply(Arithmetic.SIN))


@complex_op("_to_copy", ignoring=["dtype"])
def convert(node: Node, x: Complex | Value) -> Complex | Value:
    if node.fx.meta["val"].is_complex():
        return _cast(node, x)
    real, imag = (node.cast(_part(node, x, name)) for name in ("real", "imag"))
    return real.apply(Arithmetic.OR, imag) if node.dtype == np.bool_ else real


@complex_op("sym_size.int")
def size_of(x: Complex, dim: int) -> bounded.Size:
    return constants.size_of(x.real, dim)


@complex_op("_conj", "_conj_physical", "conj_physical")
def conjugate(x: Complex) -> Complex:
    return x.conjugate()


@complex_op("_neg_view")
def negated(x: Complex | Value) -> Complex | Value:
    return x.each(Value.negate) if isinstance(x, Complex) else x.negate()


@complex_op("abs")
def magnitude(node: Node, x: Complex) -> Value:
    return arithmetic.hypot(node, x.real, x.imag)


@complex_op("angle")
def angle_of(node: Node, x: Complex | Value) -> Value:
    if isinstance(x, Value):
        return x.is_nan().select(node.cast(x), node.cast(x.apply(Arithmetic.LESS, 0)) * math.pi)
    return arithmetic.atan2(node, x.imag, x.real)


@complex_op("linalg_vector_norm", ignoring=["dtype"])
def vector_norm(node: Node, x: Complex, p: float, dim: Any, keepdim: bool) -> Value:
    return reductions.vector_norm(node, magnitude(node, x), p, dim, keepdim)


@complex_op("mul")
def mul(node: Node, x: _Operand, other: _Operand) -> Complex:
    a, b = (_cast(node, each) for each in sorted([x, other], key=_is_real))
    return a.each(lambda part: part * b.real) if _is_real(x) or _is_real(other) else a.times(b)


@complex_op("add", "sub")
def add(node: Node, x: _Operand, other: _Operand, alpha: complex) -> Complex:
    a, b = _cast(node, x), _cast(node, other) if alpha == 1 else mul(node, other, alpha)
    combine = Value.__add__ if node.op == "add" else Value.__sub__
    return Complex(combine(a.real, b.real), combine(a.imag, b.imag))


@complex_op("div")
def div(node: Node, x: _Operand, other: _Operand) -> Complex:
    a, b = _cast(node, x), _cast(node, other)
    if _is_real(other):
        return a.each(lambda part: part / b.real)
    size = magnitude(node, b)  # divided by twice, since its square may overflow
    return a.times(b.conjugate().each(lambda part: part / size)).each(lambda part: part / size)


@complex_op("reciprocal")
def reciprocal(node: Node, x: Complex) -> Complex:
    return div(node, 1, x)


@complex_op("exp")
def exp(x: Complex) -> Complex:
    return polar(x.real.apply(Arithmetic.EXP), x.imag)


@complex_op("log")
def log(node: Node, x: Complex) -> Complex:
    return Complex(magnitude(node, x).log(), angle_of(node, x))


@complex_op("sqrt")
def sqrt(node: Node, x: Complex) -> Complex:
    return power(node, x, 0.5)


@complex_op("pow")
def power(node: Node, x: _Operand, exponent: _Operand) -> Complex:
    base = _cast(node, x)
    if isinstance(exponent, int | float) and exponent in range(1, _MOST_MULTIPLIED + 1):
        return functools.reduce(Complex.times, [base] * int(exponent))
    if _is_real(exponent):
        factor = _cast(node, exponent).real
        return polar(magnitude(node, base).power(factor), angle_of(node, base) * factor)
    return exp(log(node, base).times(_cast(node, exponent)))


@complex_op("eq", "ne")
def compare(node: Node, x: _Operand, other: _Operand) -> Value:
    dtype = np.result_type(*(each.real.dtype for each in (x, other) if isinstance(each, Complex)), np.float32)
    a, b = _cast(node, x, dtype), _cast(node, other, dtype)
    same = a.real.apply(Arithmetic.EQUAL, b.real).apply(Arithmetic.AND, a.imag.apply(Arithmetic.EQUAL, b.imag))
    return same if node.op == "eq" else same.invert()


@complex_op("isnan")
def isnan(x: Complex) -> Value:
    return x.real.is_nan().apply(Arithmetic.OR, x.imag.is_nan())


@complex_op("matmul")
def matmul(x: Complex, other: Complex) -> Complex:
    return x.times(other, Value.matmul)


@complex_op("mm", "bmm")
def mm(x: Complex, mat2: Complex) -> Complex:
    return matmul(x, mat2)


@complex_op("linear")
def linear(x: Complex, weight: Complex, bias: Complex | None) -> Complex:
    product = matmul(x, weight.each(lambda part: part.move_axis(0, -1)))
    return product if bias is None else Complex(product.real + bias.real, product.imag + bias.imag)
