"""Element-by-element arithmetic and comparisons. Operands are first promoted as PyTorch promotes them."""

import math
from collections.abc import Callable

import numpy as np
import torch

from tilecast._core import Arithmetic, Value
from tilecast._frontends.torch.node import Node, Operand, op
from tilecast._frontends.torch.weights import dtype_of


def _truncated(x: Value) -> Value:
    return x.apply(Arithmetic.LESS, 0).select(x.ceil(), x.apply(Arithmetic.FLOOR))


_PRIMITIVE = ["abs", "sqrt", "exp", "tanh", "erf", "sigmoid", "sin", "cos", "atan"]
_COMPOSED = ["log", "log1p", "expm1", "tan", "asin", "acos", "sinh", "cosh", "asinh", "acosh", "atanh"]
_UNARY: dict[str, Callable[[Value], Value]] = {
    **{name: getattr(Value, name) for name in _COMPOSED},
    "neg": Value.negate,
    "bitwise_not": Value.invert,
    "logical_not": Value.invert,
    "sign": lambda x: x.is_nan().select(x.scalar(0), x.sign()),
    "reciprocal": lambda x: x.scalar(1) / x,
    "rsqrt": lambda x: x.scalar(1) / x.apply(Arithmetic.SQRT),
    "exp2": lambda x: x.scalar(2).power(x),
    "erfc": lambda x: x.scalar(1) - x.apply(Arithmetic.ERF),
    "log2": lambda x: x.log() * (1 / math.log(2)),
    "log10": lambda x: x.log() * (1 / math.log(10)),
}
_ROUNDING: dict[str, Callable[[Value], Value]] = {
    "floor": lambda x: x.apply(Arithmetic.FLOOR),
    "ceil": Value.ceil,
    "trunc": _truncated,
}
_BINARY = {
    **{f"{kind}_{name}": Arithmetic[name.upper()] for kind in ("bitwise", "logical") for name in ("and", "or", "xor")},
    **dict.fromkeys(["bitwise_left_shift", "__lshift__"], Arithmetic.SHIFT_LEFT),
    "mul": Arithmetic.MUL,
    "fmod": Arithmetic.REM,
    "maximum": Arithmetic.MAX,
    "minimum": Arithmetic.MIN,
}
_COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "eq": lambda a, b: a.apply(Arithmetic.EQUAL, b),
    "ne": lambda a, b: a.apply(Arithmetic.EQUAL, b).invert(),
    "lt": lambda a, b: a.apply(Arithmetic.LESS, b),
    "le": lambda a, b: a.apply(Arithmetic.LESS_EQUAL, b),
    "gt": lambda a, b: b.apply(Arithmetic.LESS, a),
    "ge": lambda a, b: b.apply(Arithmetic.LESS_EQUAL, a),
}


@op(*_PRIMITIVE)
def primitive(node: Node, x: Value) -> Value:
    return node.cast(x).apply(Arithmetic[node.op.upper()])


@op(*_UNARY)
def unary(node: Node, x: Value) -> Value:
    return _UNARY[node.op](node.cast(x))


@op(*_ROUNDING)
def rounding(node: Node, x: Value) -> Value:
    return _ROUNDING[node.op](x) if x.is_float else x


@op("round")
def round_to_even(x: Value, decimals: int = 0) -> Value:
    if not x.is_float:
        return x
    return (x * 10.0**decimals).apply(Arithmetic.ROUND) / 10.0**decimals if decimals else x.apply(Arithmetic.ROUND)


@op("isnan")
def isnan(x: Value) -> Value:
    return x.is_nan()


@op("isinf")
def isinf(node: Node, x: Value) -> Value:
    return (
        x.apply(Arithmetic.ABS).apply(Arithmetic.EQUAL, math.inf) if x.is_float else node.cast(False).broadcast(x.shape)
    )


@op(*_BINARY)
def binary(node: Node, x: Operand, other: Operand) -> Value:
    return node.cast(x).apply(_BINARY[node.op], node.cast(other))


@op("bitwise_right_shift", "__rshift__")
def shift_right(node: Node, x: Operand, other: Operand) -> Value:
    return node.cast(x).shift_right(node.cast(other))


@op("add", "sub")
def add(node: Node, x: Operand, other: Operand, alpha: Operand) -> Value:
    term = node.cast(other) if alpha == 1 else node.cast(other) * node.cast(alpha)
    return node.cast(x) + term if node.op == "add" else node.cast(x) - term


@op("div")
def div(node: Node, x: Operand, other: Operand, rounding_mode: str | None = None) -> Value:
    dividend, divisor = node.cast(x), node.cast(other)
    if rounding_mode == "floor":
        # As in Python, 1 // 0.1 is 9, although 1 / 0.1 rounds to 10.
        whole = (dividend - dividend.modulo(divisor)) / divisor
        if not whole.is_float:
            return whole
        return divisor.apply(Arithmetic.EQUAL, 0).select(dividend / divisor, whole.apply(Arithmetic.ROUND))
    return _truncated(dividend / divisor) if rounding_mode == "trunc" and dividend.is_float else dividend / divisor


@op("floor_divide")
def floor_divide(node: Node, x: Operand, other: Operand) -> Value:
    return div(node, x, other, "floor")


@op("remainder")
def remainder(node: Node, x: Operand, other: Operand) -> Value:
    return node.cast(x).modulo(node.cast(other))


@op("pow")
def power(node: Node, x: Operand, exponent: Operand) -> Value:
    return node.cast(x).power(node.cast(exponent))


def _has_sign_bit(x: Value) -> Value:
    """Also true of -0.0, whose reciprocal is negative."""
    return (x + x.scalar(1) / x).apply(Arithmetic.LESS, 0)


@op("signbit")
def signbit(x: Value) -> Value:
    return _has_sign_bit(x) if x.is_float else x.apply(Arithmetic.LESS, 0)


@op("copysign")
def copysign(node: Node, x: Value, other: Operand) -> Value:
    size = node.cast(x).apply(Arithmetic.ABS)
    return _has_sign_bit(node.cast(other)).select(size.negate(), size)


@op("ldexp")
def ldexp(node: Node, x: Value, other: Value) -> Value:
    return node.cast(x) * power(node, 2, other)


@op("atan2")
def atan2(node: Node, x: Value, other: Value) -> Value:
    rise, run = node.cast(x), node.cast(other)
    angle = rise.apply(Arithmetic.EQUAL, 0).select(rise, (rise / run).apply(Arithmetic.ATAN))
    half_turn = _has_sign_bit(rise).select(rise.scalar(-math.pi), rise.scalar(math.pi))
    return _has_sign_bit(run).select(angle + half_turn, angle)


@op("fmax", "fmin")
def extreme_number(node: Node, x: Value, other: Value) -> Value:
    a, b = node.cast(x), node.cast(other)
    return a.is_nan().select(
        b, b.is_nan().select(a, a.apply(Arithmetic.MAX if node.op == "fmax" else Arithmetic.MIN, b))
    )


@op("hypot")
def hypot(node: Node, x: Value, other: Value) -> Value:
    """Scaled by the longer side, so that no square overflows."""
    a, b = (node.cast(each).apply(Arithmetic.ABS) for each in (x, other))
    longer = a.apply(Arithmetic.MAX, b)
    ratio = a.apply(Arithmetic.EQUAL, b).select(a.scalar(1), a.apply(Arithmetic.MIN, b) / longer)
    return longer * (ratio * ratio + 1).apply(Arithmetic.SQRT)


@op(*_COMPARISONS)
def compare(node: Node, x: Operand, other: Operand) -> Value:
    dtype = dtype_of(torch.result_type(*(_plain(node.example(position)) for position in (0, 1))))
    if dtype.name in ("float16", "bfloat16") and not isinstance(other, Value):
        other = node.constant(other, np.float64).convert(dtype)  # rounded as the tensor's elements are
    return _COMPARISONS[node.op](node.cast(x, dtype), node.cast(other, dtype))


def _plain(example: torch.Tensor | Operand) -> torch.Tensor | float:
    """Something that promotes as the example does, and has no symbolic size."""
    if isinstance(example, torch.Tensor):
        return torch.empty([1] * min(example.dim(), 1), dtype=example.dtype)
    if isinstance(example, bool | torch.SymBool):
        return True
    return 1.0 if isinstance(example, float | torch.SymFloat) else 1


@op("where")
def where(node: Node, condition: Value, x: Operand, other: Operand) -> Value:
    return condition.convert(np.bool_).select(node.cast(x), node.cast(other))


@op("clamp")
def clamp(node: Node, x: Value, least: Operand | None, most: Operand | None) -> Value:
    return node.cast(x).clip(None if least is None else node.cast(least), None if most is None else node.cast(most))
