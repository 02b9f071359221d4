"""Python's arithmetic on numbers that are known only at run time: items of tensors, and sizes that depend on data."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._frontends.torch.node import Operand, as_value

_COMPARISONS: dict[Any, Callable[[Value, Value], Value]] = {
    operator.eq: lambda a, b: a.apply(Arithmetic.EQUAL, b),
    operator.ne: lambda a, b: a.apply(Arithmetic.EQUAL, b).invert(),
    operator.lt: lambda a, b: a.apply(Arithmetic.LESS, b),
    operator.le: lambda a, b: a.apply(Arithmetic.LESS_EQUAL, b),
    operator.gt: lambda a, b: b.apply(Arithmetic.LESS, a),
    operator.ge: lambda a, b: b.apply(Arithmetic.LESS_EQUAL, a),
}
STEPS: dict[Any, Callable[..., Value]] = {
    **_COMPARISONS,
    **{step: step for step in (operator.add, operator.sub, operator.mul)},
    operator.neg: Value.negate,
    operator.mod: Value.modulo,
    operator.floordiv: lambda a, b: (a / b).apply(Arithmetic.FLOOR) if a.is_float else (a - a.modulo(b)) / b,
    operator.and_: lambda a, b: a.apply(Arithmetic.AND, b),
    operator.or_: lambda a, b: a.apply(Arithmetic.OR, b),
    torch.sym_min: lambda a, b: a.apply(Arithmetic.MIN, b),
    torch.sym_max: lambda a, b: a.apply(Arithmetic.MAX, b),
    torch.sym_not: lambda a: a.convert(np.bool_).invert(),
    torch.sym_ite: lambda condition, a, b: condition.convert(np.bool_).select(a, b),
}


def _ends(number: Operand) -> Sequence[float] | None:
    if not isinstance(number, Value):
        return [number]
    return None if number.is_float or number.dtype == np.bool_ else number.ends()


def compute(builder: _core.GraphBuilder, step: Any, operands: Sequence[Operand]) -> Operand:
    """An order that the sizes' bounds decide is a plain bool, so most of PyTorch's own checks cost nothing."""
    if step in (operator.lt, operator.le, operator.gt, operator.ge):
        left, right = map(_ends, operands)
        if left and right and len(answers := {step(a, b) for a in left for b in right}) == 1:
            return bool(answers.pop())
    values = [as_value(builder, each) for each in operands]
    if not all(each.dtype == np.bool_ for each in values) or step not in (operator.and_, operator.or_):
        dtype = np.float32 if any(each.is_float for each in values) else np.int64
        values = [each.convert(dtype) for each in values]
    return STEPS[step](*values)
