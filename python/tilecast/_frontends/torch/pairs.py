"""Complex tensors, as a pair of real ones. At a model's edge, a last axis of one tensor holds the two parts."""

from collections.abc import Callable
from dataclasses import dataclass

from tilecast._core import Value
from tilecast._frontends.values import stack


@dataclass(frozen=True)
class Complex:
    """The parts have one shape and one type."""

    real: Value
    imag: Value

    @classmethod
    def split(cls, x: Value) -> "Complex":
        return cls(*(x.slice(-1, part, 1).squeeze(-1) for part in (0, 1)))

    def joined(self) -> Value:
        return stack([self.real, self.imag], self.real.rank)

    def each(self, change: Callable[[Value], Value]) -> "Complex":
        return Complex(change(self.real), change(self.imag))

    def conjugate(self) -> "Complex":
        return Complex(self.real, self.imag.negate())

    def times(self, other: "Complex", multiply: Callable[[Value, Value], Value] = Value.__mul__) -> "Complex":
        return Complex(
            multiply(self.real, other.real) - multiply(self.imag, other.imag),
            multiply(self.real, other.imag) + multiply(self.imag, other.real),
        )
