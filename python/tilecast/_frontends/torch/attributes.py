"""Everything that a module holds from one call to the next: its buffers, and its attributes at any depth."""

import numbers
from collections import deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tilecast._frontends.torch.structures import is_record

_Holder = dict[Any, Any] | list[Any] | deque[Any]
_MODULE_INTERNALS = frozenset(vars(torch.nn.Module()))


def _replaced(value: Any, inner: tuple[int, ...], new: Any) -> Any:
    if not inner:
        return new
    parts = [_replaced(each, inner[1:], new) if at == inner[0] else each for at, each in enumerate(value)]
    return getattr(type(value), "_make", tuple)(parts)


@dataclass(frozen=True, eq=False)
class Place:
    """Where a value is held: at `holder[key]`, or inside the tuples there."""

    holder: _Holder
    key: Any
    inner: tuple[int, ...] = ()
    is_registered: bool = False  # as a buffer

    @property
    def identity(self) -> Hashable:
        return id(self.holder), self.key, self.inner

    def put(self, value: Any) -> None:
        self.holder[self.key] = _replaced(self.holder[self.key], self.inner, value)


def _items(holder: _Holder) -> list[tuple[Any, Any]]:
    return list(holder.items() if isinstance(holder, dict) else enumerate(holder))


class Snapshot:
    """The tensors, other than parameters, and the plain values that a module holds now, by path."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.places: dict[str, Place] = {}
        self.tensors: dict[str, torch.Tensor] = {}
        self.lists: dict[int, str] = {}  # the path of each, by its id
        self.holders: dict[int, tuple[_Holder, list[tuple[Any, Any]]]] = {}
        self._facts: dict[str, Any] = {}  # what Python can see of each value while it is traced
        pending = deque(self._inside("", module))
        while pending:
            path, place, value = pending.popleft()
            if isinstance(value, tuple):
                for at, each in enumerate(value):
                    pending.append((f"{path}[{at}]", Place(place.holder, place.key, (*place.inner, at)), each))
            elif not self._note(path, place, value):
                pending.extend(self._inside(path, value))

    def _note(self, path: str, place: Place, value: Any) -> bool:
        if isinstance(value, torch.Tensor) and not isinstance(value, torch.nn.Parameter):
            self.tensors[path], self._facts[path] = value, (str(value.shape), value.dtype)
        elif isinstance(value, numbers.Number | str | np.generic):
            self._facts[path] = repr(value)
        elif isinstance(value, np.ndarray):
            self._facts[path] = hash(value.tobytes())
        else:
            if isinstance(value, list) and id(value) not in self.lists:
                self.lists[id(value)], self.places[path] = path, place
            return False
        self.places[path] = place
        return True

    def _inside(self, path: str, value: Any) -> Iterator[tuple[str, Place, Any]]:
        is_module, dot = isinstance(value, torch.nn.Module), f"{path}." if path else ""
        if isinstance(value, dict | list | deque):
            yield from ((f"{path}[{key!r}]", Place(value, key), each) for key, each in self._enter(value))
        elif is_module or (is_record(value) and hasattr(value, "__dict__")):
            # A hook that forward installs must go with the flag that says so, or the next call installs it again.
            for hooks in [value._forward_pre_hooks, value._forward_hooks] if is_module else []:
                self._enter(hooks)
            for holder in [vars(value), *([value._buffers, value._modules] if is_module else [])]:
                for key, each in self._enter(holder) if isinstance(holder, dict) else []:
                    if not (is_module and holder is vars(value) and key in _MODULE_INTERNALS):
                        yield f"{dot}{key}", Place(holder, key, is_registered=holder is not vars(value)), each

    def _enter(self, holder: _Holder) -> list[tuple[Any, Any]]:
        if id(holder) in self.holders:
            return []
        self.holders[id(holder)] = holder, _items(holder)
        return self.holders[id(holder)][1]

    def differences(self, later: "Snapshot") -> dict[str, Place]:
        """Apart from the elements of tensors."""
        places = later.places | self.places
        return {path: place for path, place in places.items() if self._facts.get(path) != later._facts.get(path)}

    def restore(self) -> None:
        for holder, items in self.holders.values():
            now = _items(holder)
            if len(now) == len(items) and all(a[:1] == b[:1] and a[1] is b[1] for a, b in zip(now, items, strict=True)):
                continue
            holder.clear()
            if isinstance(holder, dict):
                holder.update(items)
            else:
                holder.extend(value for _, value in items)
