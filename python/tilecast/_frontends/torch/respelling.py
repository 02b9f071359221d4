"""Indexing and assignments that torch.export drops or cannot trace, spelt in ways that it can."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch

from tilecast._errors import UnsupportedError

_SIGNS = {"add": 1, "__add__": 1, "__radd__": 1, "sub": -1, "__sub__": -1}


def _is_position(item: object) -> bool:
    return isinstance(item, torch.Tensor) and item.dim() == 0 and item.dtype in (torch.int32, torch.int64)


def _is_mask(item: object) -> bool:
    if isinstance(item, list):
        return bool(item) and all(isinstance(each, bool) for each in item)
    return isinstance(item, torch.Tensor) and item.dim() > 0 and item.dtype == torch.bool


def _with_plain_ends(item: Any) -> Any:
    if not isinstance(item, slice):
        return item
    return slice(*(each.item() if _is_position(each) else each for each in (item.start, item.stop, item.step)))


def _assign_at_positions(x: torch.Tensor, items: Sequence[Any], value: Any) -> None:
    """`x[:, position] = value`. PyTorch would take the position's item(), and could not trace its sign."""
    view = x[tuple(slice(None) if _is_position(item) else item for item in items)]
    skipped = x.dim() - sum(item is not None and item is not ... for item in items)
    indices: list[torch.Tensor | None] = []
    for item in items:
        if not isinstance(item, int):
            indices += [item] if _is_position(item) else [None] * (skipped if item is ... else 1)
    value = value.to(x.dtype) if isinstance(value, torch.Tensor) else x.new_full((), value)
    while value.dim() > view.dim() - sum(map(_is_position, items)) and value.shape[0] == 1:
        value = value[0]
    torch.ops.aten.index_put_(view, indices, value)


def _with_masks_as_indices(items: Sequence[Any]) -> list[Any]:
    """`x[mask, indices]`. The mask must pick one element, or as many as the indices, so the result's size is fixed."""
    given = [torch.tensor(each) if isinstance(each, list) and _is_mask(each) else each for each in items]
    lengths = [len(each) for each in given if isinstance(each, list) and each and type(each[0]) is int]
    lengths += [
        each.shape[-1] for each in given if isinstance(each, torch.Tensor) and each.dim() and not _is_mask(each)
    ]
    length = next((each for each in lengths if isinstance(each, int) and each > 1), None)
    if length is None:
        return list(items)

    def indices(mask: torch.Tensor) -> Sequence[torch.Tensor]:
        count = mask.sum()
        torch._assert_async((count == 1) | (count == length), f"the mask must pick {length} elements, or one")
        return list(mask.nonzero()[torch.arange(length, device=mask.device) * (count != 1)].unbind(1))

    return [index for each in given for index in (indices(each) if _is_mask(each) else [each])]


class _Positions:
    """Remembers which positions are another plus a number, so that `x[p : p + 4]` is known to have four rows."""

    def __init__(self) -> None:
        self._sums: dict[Hashable, tuple[Hashable, int]] = {}
        self._kept: list[torch.Tensor] = []  # so that no id is used again

    def _origin(self, position: torch.Tensor) -> tuple[Hashable, int]:
        key = id(position), position._version
        return self._sums.get(key, (key, 0))

    def note(self, name: str, args: Sequence[Any], result: Any) -> None:
        if name in _SIGNS and len(args) == 2 and _is_position(args[0]) and type(args[1]) is int:
            origin, offset = self._origin(args[0])
            self._sums[id(result), result._version] = origin, offset + _SIGNS[name] * args[1]
            self._kept += [args[0], result]

    def length_of(self, item: object) -> int | None:
        """Of a slice whose start depends on data, if that is fixed."""
        if not isinstance(item, slice) or item.step not in (None, 1):
            return None
        length = None
        if _is_position(item.start) and _is_position(item.stop):
            (first, start), (second, stop) = self._origin(item.start), self._origin(item.stop)
            length = stop - start if first == second else None
        elif isinstance(item.start, torch.SymInt) and isinstance(item.stop, torch.SymInt):
            length = (item.stop - item.start).node.maybe_as_int()
        return length if length is not None and length > 0 else None

    def with_fixed_lengths(self, x: torch.Tensor, items: Sequence[Any], *, longest: float) -> tuple[Any, ...]:
        """Only among indices that each take one axis."""
        if any(isinstance(each, bool) or _is_mask(each) for each in items):
            return tuple(items)
        fixed, skipped, axis = [], x.dim() - sum(item is not None and item is not ... for item in items), 0
        for item in items:
            length = self.length_of(item)
            fixed.append(_window(item.start, length, x.shape[axis]) if length and length <= longest else item)
            axis += skipped if item is ... else item is not None
        return tuple(fixed)


def _window(position: Any, length: int, extent: int) -> slice:
    """PyTorch sees a slice's length only once it knows that neither end is clipped, so the device checks that."""
    start = position.item() if _is_position(position) else position
    torch._check(start >= 0)
    torch._check(start + length <= extent)
    return slice(start, start + length)


class Respelling(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """It must be entered inside the traced function, to come before PyTorch's own modes."""

    def __init__(self) -> None:
        super().__init__()
        self._positions = _Positions()

    def _with_windows(self, name: str, args: Sequence[Any]) -> Sequence[Any]:
        """An assignment takes the length of its value, unless that is 1 and so might be broadcast."""
        if name not in ("__getitem__", "__setitem__") or not isinstance(args[1], tuple | slice):
            return args
        items = args[1] if isinstance(args[1], tuple) else (args[1],)
        longest = 1 if name == "__setitem__" else math.inf
        return args[0], self._positions.with_fixed_lengths(args[0], items, longest=longest), *args[2:]

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if torch.compiler.is_dynamo_compiling():  # a body of torch.cond, which writes nothing
            return func(*args, **(kwargs or {}))
        if func == torch._C.TensorBase.data.__get__:
            return args[0].detach()
        if func == torch._C.TensorBase.data.__set__:
            if (args[0].shape, args[0].dtype) != (args[1].shape, args[1].dtype):
                raise UnsupportedError("assigning to .data changes a tensor's shape or type; do that before compiling")
            args[0].detach().copy_(args[1])
            return None
        name = getattr(func, "__name__", "")
        args = self._with_windows(name, args)
        if name == "narrow" and len(args) == 4 and _is_position(args[2]) and type(args[3]) is int:
            start = torch.where(args[2] < 0, args[2] + args[0].shape[args[1]], args[2])
            return func(*args[:2], _window(start, args[3], args[0].shape[args[1]]).start, args[3])
        if name == "__getitem__" and isinstance(args[1], tuple) and any(map(_is_mask, args[1])):
            return func(args[0], tuple(_with_masks_as_indices(args[1])))
        if name == "__setitem__":
            items = args[1] if isinstance(args[1], tuple) else (args[1],)
            items = tuple(map(_with_plain_ends, items))
            args = (args[0], items if isinstance(args[1], tuple | slice) else args[1], args[2])
            others = [item for item in items if not _is_position(item)]
            if len(others) < len(items) and all(type(item) in (int, slice, type(None), type(...)) for item in others):
                _assign_at_positions(args[0], items, args[2])
                return None
        result = func(*args, **(kwargs or {}))
        if not kwargs:
            self._positions.note(name, args, result)
        return result
