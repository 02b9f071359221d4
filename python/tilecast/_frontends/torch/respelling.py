"""Indexing and assignments that torch.export drops or cannot trace, spelt in ways that it can."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tilecast._errors import UnsupportedError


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


class Respelling(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """It must be entered inside the traced function, to come before PyTorch's own modes."""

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
        return func(*args, **(kwargs or {}))
