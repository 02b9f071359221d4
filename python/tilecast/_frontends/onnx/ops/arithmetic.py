"""Element-by-element arithmetic, comparisons and casts."""

import functools
import math
from collections.abc import Callable

import numpy as np

from tilecast._core import Arithmetic, Value
from tilecast._errors import ModelError, UnsupportedError
from tilecast._frontends import bounded
from tilecast._frontends.onnx.narrow import NARROW_TYPES, Narrow
from tilecast._frontends.onnx.narrow_operands import numbers, type_of
from tilecast._frontends.onnx.node import Node, Operand, op
from tilecast._frontends.onnx.tensors import any_dtype_of

_UNARY = {
    name: Arithmetic[name.upper()]
    for name in ["Abs", "Floor", "Round", "Sqrt", "Exp", "Tanh", "Erf", "Sigmoid", "Sin", "Cos", "Atan"]
}
_COMPOSED: dict[str, Callable[[Value], Value]] = {
    "Neg": Value.negate,
    "Ceil": Value.ceil,
    "Sign": Value.sign,
    "Not": Value.invert,
    "BitwiseNot": Value.invert,
    "IsNaN": Value.is_nan,
    "Log": Value.log,
    "Log1p": Value.log1p,
    "Expm1": Value.expm1,
    "Tan": Value.tan,
    "Asin": Value.asin,
    "Acos": Value.acos,
    "Sinh": Value.sinh,
    "Cosh": Value.cosh,
    "Asinh": Value.asinh,
    "Acosh": Value.acosh,
    "Atanh": Value.atanh,
}
_ROUNDINGS = {name: name for name in ["up", "down", "nearest"]}
_CHAINED = {
    **{name: Arithmetic[name.upper()] for name in ["Add", "Sub", "Mul", "Div", "Max", "Min", "And", "Or", "Xor"]},
    "Sum": Arithmetic.ADD,
    "BitwiseAnd": Arithmetic.AND,
    "BitwiseOr": Arithmetic.OR,
    "BitwiseXor": Arithmetic.XOR,
    "Equal": Arithmetic.EQUAL,
    "Less": Arithmetic.LESS,
    "LessOrEqual": Arithmetic.LESS_EQUAL,
}


@op(*_UNARY)
def unary(node: Node) -> Value:
    return node.input().apply(_UNARY[node.op])


@op(*_COMPOSED)
def composed(node: Node) -> Value:
    return _COMPOSED[node.op](node.input())


@op(*_CHAINED)
def chained(node: Node) -> Value:
    return functools.reduce(lambda a, b: a.apply(_CHAINED[node.op], b), bounded.matched(node.inputs()))


@op("Greater", "GreaterOrEqual")
def greater(node: Node) -> Value:
    x, other = bounded.matched(node.inputs())
    return other.apply(Arithmetic.LESS if node.op == "Greater" else Arithmetic.LESS_EQUAL, x)


@op("Mean")
def mean(node: Node) -> Value:
    first, *others = bounded.matched(node.inputs())
    return sum(others, first) / (1 + len(others))


@op("Reciprocal")
def reciprocal(node: Node) -> Value:
    return node.input().scalar(1) / node.input()


@op("Pow")
def power(node: Node) -> Value:
    return Value.power(*bounded.matched(node.inputs()))


@op("Mod")
def mod(node: Node) -> Value:
    x, divisor = bounded.matched(node.inputs())
    return x.apply(Arithmetic.REM, divisor) if node.get("fmod") else x.modulo(divisor)


@op("BitShift")
def bit_shift(node: Node) -> Value:
    x, bits = bounded.matched(node.inputs())
    left = node.choice("direction", {"LEFT": True, "RIGHT": False})
    return x.apply(Arithmetic.SHIFT_LEFT, bits) if left else x.shift_right(bits)


@op("IsInf")
def is_inf(node: Node) -> Value:
    x = node.input()
    found = bounded.spread(node.builder, x.scalar(0).convert(np.bool_), bounded.sizes_of(x))
    for name, infinity in [("detect_positive", math.inf), ("detect_negative", -math.inf)]:
        if node.get(name):
            found = found.apply(Arithmetic.OR, x.apply(Arithmetic.EQUAL, infinity))
    return found


@op("Where")
def where(node: Node) -> Value:
    return Value.select(*bounded.matched(node.inputs()))


@op("Clip")
def clip(node: Node) -> Value:
    x = node.input()
    if node.version < 11:
        return x.clip(x.scalar(node.get("min")), x.scalar(node.get("max")))
    return x.clip(node.optional(1), node.optional(2)).reshape(x.shape)  # exporters give limits of shape [1]


@op("Cast", "CastLike")
def cast(node: Node) -> Value | Narrow:
    x, saturate = numbers(node, 0) or node.input(), bool(node.get("saturate", 1))
    rounding = node.choice("round_mode", _ROUNDINGS, "up")
    dtype = any_dtype_of(node.get("to"), "the result") if node.op == "Cast" else type_of(node, 1)
    if dtype in NARROW_TYPES.values():
        return Narrow.cast(x, dtype, saturate=saturate, rounding=rounding)
    return x.convert(dtype)


@op("BitCast")
def bit_cast(node: Node) -> Value:
    source, dtype = type_of(node, 0), any_dtype_of(node.get("to"), "the result")
    if source.kind not in "iub" or dtype.kind not in "iub":
        raise UnsupportedError(
            "it takes only integers of 8 to 64 bits and bool, since floats are stored in the chosen precision"
        )
    if source.itemsize != dtype.itemsize:
        raise ModelError(f"{source.name} and {dtype.name} differ in width")
    return node.input().convert(dtype)


@op("Identity")
def identity(node: Node) -> Operand:
    return node.operands[0] or node.input()
