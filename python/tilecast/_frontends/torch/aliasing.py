"""Keeps PyTorch's sharing of memory across the edge of a compiled graph, whose own tensors are all apart.

Inside the graph, AOTAutograd has turned updates in place into new values. It needs arguments that overlap to be views
of one input, and it leaves to the backend the results that are views of an argument or of one another.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from tilecast._errors import UnsupportedError
from tilecast._frontends.torch import support
from tilecast._frontends.torch.weights import memory_of, overlap
from tilecast._tensors import tensor_of

_View = tuple[Sequence[int], Sequence[int], int]  # sizes, strides and an offset, in elements


def as_tensor(result: Any) -> torch.Tensor:
    return tensor_of(result) if isinstance(result, np.ndarray) else result


def _start_bytes(tensor: torch.Tensor) -> int:
    return int(tensor.storage_offset() * tensor.element_size())


def _form(tensor: torch.Tensor) -> Hashable:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj(), tensor.is_neg()


def _end(tensor: torch.Tensor) -> int:
    """Just past its last element in its storage."""
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return int(tensor.storage_offset() + reach + 1) if tensor.numel() else 0


def _like(model: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    """A complex result comes as pairs."""
    return torch.view_as_complex(result) if model.is_complex() else result


def _fill(target: torch.Tensor, values: torch.Tensor) -> None:
    """PyTorch refuses to write to an expanded tensor."""
    once = tuple(slice(None if stride else 1) for stride in target.stride())
    target.detach()[once].copy_(values[once])


def layout_of(arguments: Sequence[Any]) -> Hashable:
    """All that a graph may depend on, apart from the elements of its tensors."""
    firsts: dict[int, tuple[int, int]] = {}

    def describe(at: int, each: Any) -> Hashable:
        if not isinstance(each, torch.Tensor):
            return repr(each)
        if each.layout != torch.strided or each.is_nested:
            raise UnsupportedError("an input is a sparse or nested tensor; give a dense one")
        if each.is_conj() or each.is_neg():
            raise UnsupportedError("an input is a view from conj(); call resolve_conj() and resolve_neg() on it")
        first, start = firsts.setdefault(memory_of(each), (at, _start_bytes(each)))
        return _form(each), first, _start_bytes(each) - start

    return tuple(describe(at, each) for at, each in enumerate(arguments))


@dataclass(frozen=True)
class Inputs:
    """Each input is one argument, or else the stretch of memory that holds a group of them."""

    groups: list[list[int]]  # of the arguments' positions
    views: dict[int, _View] = field(default_factory=dict)  # where an argument lies in its group's memory

    @classmethod
    def apart(cls, positions: Iterable[int]) -> "Inputs":
        return cls([[at] for at in positions])

    @property
    def names(self) -> list[str]:
        return [f"argument_{at}" for at in range(len(self.groups))]

    def joined_around(self, written: Sequence[int], arguments: Sequence[Any]) -> "Inputs":
        """Joins the arguments in one storage if any overlaps another that is among the inputs written."""
        positions = [at for (at,) in self.groups]
        shared = {
            memory_of(arguments[at])
            for at in positions
            for other in written
            if at != positions[other] and overlap(arguments[at], arguments[positions[other]])
        }
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for at in positions:
            groups[memory if (memory := memory_of(arguments[at])) in shared else (at,)].append(at)
        views: dict[int, _View] = {}
        for members in ({at: arguments[at] for at in group} for group in groups.values() if len(group) > 1):
            if len({each.dtype for each in members.values()}) > 1:
                raise UnsupportedError("a tensor is updated while an input of another type views it; clone() that one")
            start = min(each.storage_offset() for each in members.values())
            views |= {at: (each.shape, each.stride(), each.storage_offset() - start) for at, each in members.items()}
        return Inputs(list(groups.values()), views)

    def arguments_of(self, others: Sequence[Any], tensors: Sequence[torch.Tensor]) -> list[Any]:
        """Undoes `tensors_of`. The arguments that are in no input come from `others`."""
        arguments = list(others)
        for tensor, group in zip(tensors, self.groups, strict=True):
            for at in group:
                arguments[at] = tensor.as_strided(*self.views[at]) if at in self.views else tensor
        return arguments

    def _tensor(self, group: Sequence[int], arguments: Sequence[Any]) -> torch.Tensor:
        first, *others = members = [arguments[at] for at in group]
        if not others:
            return first
        start = min(each.storage_offset() for each in members)
        return first.detach().as_strided([max(map(_end, members)) - start], [1], start)

    def tensors_of(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        return [self._tensor(group, arguments) for group in self.groups]

    def write_back(self, arguments: Sequence[Any], at: int, new: torch.Tensor) -> None:
        """The gaps between a group's arguments keep their bits."""
        new = _like(arguments[self.groups[at][0]], new)
        for position in self.groups[at]:
            _fill(arguments[position], new.as_strided(*self.views[position]) if position in self.views else new)


class Outputs:
    """Gives each result the memory and the strides that it has in PyTorch, as later code may depend on both."""

    def __init__(self, program: ExportedProgram) -> None:
        """Takes the program as it was exported, where views are still views."""
        examples = [node.meta["val"] for node in program.graph.find_nodes(op="placeholder")]
        kinds = [spec.kind.name for spec in program.graph_signature.input_specs]
        inputs = [each for each, kind in zip(examples, kinds, strict=True) if kind == "USER_INPUT"]
        self._input_at = {memory_of(each): at for at, each in enumerate(inputs)}
        results = support.results_of(program.graph)
        self._traced = [each.meta["val"] if isinstance(each, torch.fx.Node) else each for each in results]
        self._ends_bytes: dict[int, int] = defaultdict(int)
        for each in filter(self._has_layout, self._traced):
            self._ends_bytes[memory_of(each)] = max(self._ends_bytes[memory_of(each)], _end(each) * each.element_size())
        self.computed = [
            at
            for at, each in enumerate(self._traced)
            if isinstance(results[at], torch.fx.Node)
            and each is not None
            and not (self._has_layout(each) and memory_of(each) in self._input_at)
        ]

    @staticmethod
    def _has_layout(traced: Any) -> bool:
        return isinstance(traced, torch.Tensor) and not free_unbacked_symbols(traced)

    def rebuilt(self, inputs: Sequence[torch.Tensor], computed: Sequence[torch.Tensor]) -> list[Any]:
        results = dict(zip(self.computed, computed, strict=True))
        storages = {
            memory: torch.UntypedStorage(size)
            for memory, size in self._ends_bytes.items()
            if memory not in self._input_at
        }

        def rebuild(traced: Any, result: torch.Tensor | None) -> Any:
            if not self._has_layout(traced):
                return (
                    traced
                    if result is None
                    else _like(traced, result)
                    if isinstance(traced, torch.Tensor)
                    else result.item()
                )
            memory, start = memory_of(traced), int(traced.storage_offset())
            if result is None:
                source = inputs[self._input_at[memory]]
                if start == 0 and _form(traced) == _form(source) and not source.requires_grad:
                    return source
                storage, start = source.untyped_storage(), start + _start_bytes(source) // traced.element_size()
            else:
                storage = storages[memory]
            view = torch.empty(0, dtype=traced.dtype, device=storage.device)
            view.set_(storage, start, list(map(int, traced.shape)), list(map(int, traced.stride())))
            view = view.conj() if traced.is_conj() else torch._neg_view(view) if traced.is_neg() else view
            if result is not None:
                _fill(view, _like(traced, result))
            return view

        return [rebuild(traced, results.get(at)) for at, traced in enumerate(self._traced)]
