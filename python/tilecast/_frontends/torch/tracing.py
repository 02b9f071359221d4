"""Traces modules, and finds what their calls leave behind for the next.

torch.export follows updates in place to buffers, but drops assignments, and freezes other attributes. So a module is
traced inside a wrapper that compares what it holds before and after. A tensor that changed is *tracked*: the module is
traced again with that tensor as a buffer of the wrapper, which also returns the values that were assigned.
"""

import contextlib
import functools
import inspect
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tilecast._errors import Error, UnsupportedError
from tilecast._frontends.source import Source
from tilecast._frontends.torch import programs
from tilecast._frontends.torch.attributes import Place, Snapshot
from tilecast._frontends.torch.origins import WRAPPED
from tilecast._frontends.torch.respelling import Respelling
from tilecast._frontends.torch.states import Assignment, Program
from tilecast._frontends.torch.structures import closed, opened
from tilecast._frontends.torch.weights import identity_of, memory_of


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def _refusal(paths: Sequence[str], how: str) -> UnsupportedError:
    listing = ", ".join(f"'{path}'" for path in paths[:3]) + (f" and {len(paths) - 3} more" if paths[3:] else "")
    return UnsupportedError(
        f"forward changes {listing}, {how}. Only a tensor that keeps its shape and type can be state; make it such a "
        "tensor before compiling, or pass it as an input and return its new value"
    )


class _Tally:
    """Stands for a counter or a log. It can be added to, and any attempt to read it fails."""

    def _take(self, _other: object) -> "_Tally":
        return self

    def _refuse(self, *_others: object) -> Any:
        raise UnsupportedError("forward reads it")

    __add__ = __radd__ = __sub__ = append = extend = _take
    __bool__ = __eq__ = __hash__ = __repr__ = _refuse


class _Wrapper(torch.nn.Module):  # type: ignore[misc]
    """With `warms_up`, it traces a second call, after one whose inputs and tracked tensors were others.

    A `_Tally` stands in at each path of `tallies`.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        examples: Any,
        tracked: Mapping[str, torch.Tensor],
        *,
        warms_up: bool,
        tallies: Collection[str],
    ) -> None:
        super().__init__()
        self.add_module(WRAPPED, module)
        for at, tensor in enumerate(tracked.values()):
            self.register_buffer(f"tracked_{at}", tensor.detach() if tensor.requires_grad else tensor)
        # torch.export would undo any change to an attribute, but it cannot see into a closure.
        seen: dict[str, Any] = {}
        self.seen = seen.__getitem__

        def call(inputs: Any, *, on_copies: bool) -> tuple[Any, Snapshot]:
            def given(tensor: torch.Tensor) -> torch.Tensor:
                return tensor.clone() if on_copies else tensor

            places = Snapshot(module).places
            for at, path in enumerate(tracked):
                if path in places:
                    places[path].put(given(self.get_buffer(f"tracked_{at}")))
            arguments, keywords = closed(examples, pytree.tree_map_only(torch.Tensor, given, inputs))
            before = Snapshot(module)
            versions = {path: _version(tensor) for path, tensor in before.tensors.items()}
            with Respelling():
                outputs = module(*arguments, **keywords)
            seen["updated"] = [path for path, tensor in before.tensors.items() if _version(tensor) != versions[path]]
            return opened(outputs), before

        def forward(*arguments: Any, **keywords: Any) -> Any:
            start = Snapshot(module)
            try:
                for path in tallies:
                    start.places[path].put(_Tally())
                if warms_up:
                    call((arguments, keywords), on_copies=True)
                outputs, before = call((arguments, keywords), on_copies=False)
                after = Snapshot(module)
            finally:
                start.restore()
            seen["changed"] = before.differences(after)
            kept = [path for path in before.tensors if path in start.tensors and path not in seen["changed"]]
            seen["assigned"] = [path for path in kept if after.tensors[path] is not before.tensors[path]]
            _check_apart(after, seen["assigned"], seen["updated"])
            return outputs, [after.tensors[path] for path in seen["assigned"]]

        vars(forward)["__signature__"] = inspect.signature(module.forward)  # which names the inputs
        self.forward = forward


def _check_apart(held: Snapshot, assigned: Sequence[str], updated: Sequence[str]) -> None:
    for path in assigned if updated else []:
        for other, tensor in held.tensors.items():
            if other != path and {path, other} & set(updated) and memory_of(tensor) == memory_of(held.tensors[path]):
                raise UnsupportedError(
                    f"forward leaves '{path}' and '{other}' in the same memory, and updates one in place; "
                    "assign a clone()"
                )


class _Tracer:
    """Traces modules that may share tensors, or the places that hold them."""

    def __init__(self, modules: Sequence[torch.nn.Module]) -> None:
        self._held = {module: Snapshot(module) for module in modules}
        self._updated: set[Hashable] = set()  # the identities of tensors
        self._assigned: dict[Hashable, torch.Tensor] = {}  # by the identity of its place, the tensor that is the state
        self._places_of: dict[Hashable, dict[Hashable, str]] = {}  # by tensor
        for held in self._held.values():
            for path, tensor in held.tensors.items():
                self._places_of.setdefault(identity_of(tensor), {})[held.places[path].identity] = path

    def tracked(self, module: torch.nn.Module, *, with_buffers: bool = False) -> dict[str, torch.Tensor]:
        """Without the buffers that are their own state, which torch.export follows by itself."""
        held, tracked = self._held[module], {}
        for path, tensor in held.tensors.items():
            place = held.places[path]
            state = self._assigned.get(place.identity, tensor if identity_of(tensor) in self._updated else None)
            if state is not None and (with_buffers or state is not tensor or not place.is_registered):
                tracked[path] = state
        return tracked

    def _export(
        self, module: torch.nn.Module, examples: Any, *, warms_up: bool, tallies: Collection[str] = ()
    ) -> tuple[Program, _Wrapper]:
        held, inputs = self._held[module], programs.arguments_of(examples)
        wrapper = _Wrapper(
            module, inputs, self.tracked(module, with_buffers=warms_up), warms_up=warms_up, tallies=tallies
        )
        # Tracing really does update a plain attribute in place, if the other operands are numbers.
        plain = [each for path, each in held.tensors.items() if not held.places[path].is_registered]
        backups = [(each, _version(each), each.detach().clone()) for each in plain]
        try:
            exported = programs.export_call(wrapper, *opened(inputs))
        finally:
            held.restore()
            for tensor, version, backup in backups:
                if _version(tensor) != version:
                    tensor.detach().copy_(backup)
        self._learn(held, wrapper.seen("updated"), wrapper.seen("assigned"))
        assignments = [
            Assignment(path, self._assigned[held.places[path].identity], held.places[path].is_registered)
            for path in wrapper.seen("assigned")
        ]
        paths = {identity_of(tensor): path for path, tensor in (held.tensors | self.tracked(module)).items()}
        return Program(exported, assignments, paths, may_drop=not module.training), wrapper

    def _learn(self, held: Snapshot, updated: Sequence[str], assigned: Sequence[str]) -> None:
        self._updated.update(identity_of(held.tensors[path]) for path in updated if path in held.tensors)
        for path in assigned:
            tensor = held.tensors[path]
            is_shared = len(self._places_of[identity_of(tensor)]) > 1  # an assignment leaves the other places alone
            if held.places[path].identity not in self._assigned:
                self._assigned[held.places[path].identity] = tensor.detach().clone() if is_shared else tensor
        for places in map(self._places_of.__getitem__, self._updated):
            if len(places) > 1 and places.keys() & self._assigned.keys():
                raise UnsupportedError(
                    f"{list(places.values())} are one tensor, which is both updated in place and assigned to; "
                    "use copy_() in place of the assignment, or give each a tensor of its own"
                )

    def trace(self, module: torch.nn.Module, examples: Any) -> tuple[Program, dict[str, Place]]:
        """Also gives what the call changed that cannot be state."""
        program, wrapper = self._export(module, examples, warms_up=False)
        return program, wrapper.seen("changed")

    def check_settles(self, source: Source, program: Program, changed: Mapping[str, Place], others: Any) -> None:
        """Such changes are harmless if the next call makes no more and computes the same, as with a cached table."""
        for other in others:
            if shared := [path for path, place in changed.items() if id(place.holder) in self._held[other].holders]:
                raise _refusal(shared, "which another entry may read")
        module = programs.unwrapped(source.model)
        held, export = self._held[module], functools.partial(self._export, module, source.example_inputs, warms_up=True)
        # A number or a list may go on changing, so long as nothing reads it.
        tallies = {held.lists.get(id(place.holder), path) for path, place in changed.items()}
        tallies = (tallies & held.places.keys()) - held.tensors.keys()
        for standing_in in (tallies, ()) if tallies else [()]:
            with contextlib.suppress(Error):
                second, wrapper = export(tallies=standing_in)
                if not wrapper.seen("changed") and program.computes_as(second):
                    return
        raise _refusal(list(changed), "which later calls depend on")


def trace_together(sources: Sequence[Source]) -> list[Program]:
    modules = [programs.unwrapped(source.model) for source in sources]
    tracer = _Tracer(modules)
    traces: dict[int, tuple[Program, dict[str, Place]]] = {}
    tracked_in: dict[int, list[str]] = {}  # each trace
    while stale := [at for at, each in enumerate(modules) if tracked_in.get(at) != list(tracer.tracked(each))]:
        at = stale[0]
        with sources[at].named_in_errors():
            tracked_in[at] = list(tracer.tracked(modules[at]))
            traces[at] = tracer.trace(modules[at], sources[at].example_inputs)
    for at, source in enumerate(sources):
        if traces[at][1]:
            others = [module for module, other in zip(modules, sources, strict=True) if other.entry != source.entry]
            with source.named_in_errors():
                tracer.check_settles(source, *traces[at], others)
    return [traces[at][0] for at in range(len(sources))]
