"""The `bounds` that a user gives, and how they reach the node that is being translated."""

import json
import reprlib
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tilecast import _core
from tilecast._arguments import checked_integer
from tilecast._core import Value
from tilecast._errors import InputError, UnsupportedError

Bounds = Mapping[str, int]
_T = TypeVar("_T")
_EXAMPLE_BOUND = 512


@dataclass(frozen=True)
class _Given:
    bounds: Bounds = field(default_factory=dict)
    used: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class _Place:
    names: Sequence[str] = ("",)  # an error suggests the first
    declared: Callable[[], int | None] = lambda: None  # the bound that the model itself states


_GIVEN: ContextVar[_Given | None] = ContextVar("bounds", default=None)
_PLACE: ContextVar[_Place | None] = ContextVar("place", default=None)


@contextmanager
def _setting(variable: ContextVar[_T], value: _T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _checked(bounds: Any) -> Bounds:
    if not isinstance(bounds, Mapping) or not all(isinstance(name, str) for name in bounds):
        raise InputError(f'bounds must be a dict such as {{"NonZero_3": 512}}, not {reprlib.repr(bounds)}')
    checked = {name: checked_integer(f"the bound of '{name}'", most, 1) for name, most in bounds.items()}
    for name, most in checked.items():
        if most > _core.MAX_BOUND:
            raise InputError(f"the bound of '{name}' is {most}, and the limit is {_core.MAX_BOUND}")
    return checked


@contextmanager
def bounding_by(bounds: Bounds | None, *, needs_all: bool = True) -> Iterator[None]:
    given = _Given({} if bounds is None else _checked(bounds))
    with _setting(_GIVEN, given):
        yield
    if needs_all and (unused := sorted(given.bounds.keys() - given.used)):
        raise InputError(
            f"bounds names {unused}, but no layer or tensor of such a name has a size that depends on data; "
            "compile without bounds, and an error will name any that is needed"
        )


@contextmanager
def translating(names: Sequence[str], declared: Callable[[], int | None] = lambda: None) -> Iterator[None]:
    """Any of the names stands for the node."""
    with _setting(_PLACE, _Place(names, declared)):
        yield


def given_bound(names: Sequence[str] | None = None) -> int | None:
    """The least under any of the names, which by default are those of the node."""
    given, place = _GIVEN.get() or _Given(), _PLACE.get() or _Place()
    names = [name for name in (place.names if names is None else names) if name and name in given.bounds]
    given.used.update(names)
    return min((given.bounds[name] for name in names), default=None)


def needed_bound(cause: str) -> int:
    """For a size that has no bound of its own."""
    place = _PLACE.get() or _Place()
    most = given_bound() or place.declared()
    if most is None:
        name = place.names[0]
        raise UnsupportedError(
            f"the size of '{name}' depends on {cause}, and has no bound. Give the most that it may be, as in "
            f"bounds={json.dumps({name: _EXAMPLE_BOUND}, ensure_ascii=False)} "
            f"(--bound {shlex.quote(f'{name}={_EXAMPLE_BOUND}')}), or export the model with that size as a constant"
        )
    return most


def has_bound(size: Value) -> bool:
    return size.ends()[1] <= _core.MAX_BOUND


def within_bound(size: Value) -> Value:
    """The size, which traps if it is negative or beyond its bound."""
    size = size.as_size()
    if size.known_size() is not None:
        return size
    if has_bound(size):
        return size.limited_size(int(max(min(size.ends()[1], given_bound() or _core.MAX_BOUND), 0)))
    inputs = [name for name in size.inputs_behind() if not name.isdigit()]  # a body numbers its own
    return size.limited_size(needed_bound(f"the values of {inputs}" if inputs else "data"))


def within_given_bound(result: _T, names: Sequence[str] | None = None) -> _T | Value:
    """A node's result, with any bound that the user gave it."""
    if not isinstance(result, Value) or result.bounded_axis is None or (most := given_bound(names)) is None:
        return result
    x: Value = result
    for axis, count in result.counts.items():
        x = x.refitted(axis, count.limited_size(most))
    return x
