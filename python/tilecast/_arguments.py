"""Checks on the arguments of the public functions, so that a wrong one never reaches the extension."""

import numbers
import os
import reprlib
import sys
from collections.abc import Sequence
from typing import TypeVar

from tilecast._errors import InputError

PathLike = str | os.PathLike[str]
_T = TypeVar("_T")


def checked_integer(name: str, value: object, lowest: int, highest: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InputError(f"{name} must be a whole number, not {reprlib.repr(value)}")
    if int(value) < lowest:
        raise InputError(f"{name} must be at least {lowest}, not {value}")
    if int(value) > highest:
        raise InputError(f"{name} must be at most {highest}, not {value}")
    return int(value)


def checked_number(name: str, value: object, highest: float = sys.float_info.max) -> float:
    """From 0 to `highest`, and so neither NaN nor infinite."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value < 0 or not value <= highest:
        bounds = "of at least 0" if highest == sys.float_info.max else f"from 0 to {highest:g}"
        raise InputError(f"{name} must be a number {bounds}, not {reprlib.repr(value)}")
    return float(value)


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    """None stands for the default, and passes."""
    if value is not None and not (isinstance(value, str) and value in choices):
        raise InputError(f"{name} {reprlib.repr(value)} is not supported; choose from {', '.join(choices)}")


def checked_path(name: str, value: object) -> str:
    path = os.fsdecode(value) if isinstance(value, str | bytes | os.PathLike) else ""
    if not path or "\0" in path:
        raise InputError(f"{name} must be a path, not {reprlib.repr(value)}")
    return path


def checked_instance(value: object, kind: type[_T], source: str) -> _T:
    if not isinstance(value, kind):
        raise InputError(f"expected a tilecast.{kind.__name__}, from {source}, not {reprlib.repr(value)}")
    return value
