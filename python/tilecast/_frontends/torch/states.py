"""Which of the tensors that programs hold are state: those that any of them writes."""

import functools
import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import ExportedProgram

from tilecast._errors import UnsupportedError
from tilecast._frontends.torch import programs, support
from tilecast._frontends.torch.weights import checksum_of, identity_of, memory_of, overlap


@dataclass(frozen=True)
class Assignment:
    path: str
    tensor: torch.Tensor  # which stands for the attribute
    is_registered: bool


def _paths(spec: Any, prefix: list[str]) -> Iterator[list[str]]:
    if spec.is_leaf():
        yield prefix
        return
    children = _children(spec)
    keys = getattr(spec.context, "_fields", spec.context)
    is_named = isinstance(keys, list | tuple) and all(isinstance(key, str) for key in keys)
    for key, child in zip(keys if is_named and keys else range(len(children)), children, strict=False):
        yield from _paths(child, [*(prefix or ([] if is_named else ["output"])), str(key)])


def _children(spec: Any) -> Sequence[Any]:
    return list(spec.children() if hasattr(spec, "children") else spec.children_specs)


@dataclass(eq=False)
class Program:
    """An exported program. With `assignments`, it returns a pair: its outputs, and the values assigned."""

    exported: ExportedProgram
    assignments: Sequence[Assignment] | None = None
    paths: Mapping[Hashable, str] = field(default_factory=dict)  # by identity, where the program's own names mislead
    may_drop: bool = False  # the module is in evaluation mode, so any dropout in it is meant

    @functools.cached_property
    def core(self) -> ExportedProgram:
        support.check_evaluation_mode(self.exported, may_drop=self.may_drop)
        return programs.decompose(self.exported)

    def _results(self, *kinds: str) -> list[tuple[Any, Any]]:
        pairs = zip(self.core.graph_signature.output_specs, self.core.graph.output_node().args[0], strict=True)
        return [(spec.target, result) for spec, result in pairs if spec.kind.name in kinds]

    @functools.cached_property
    def outputs(self) -> dict[str, Any]:
        """By each one's path in what the module returns, such as `output`, `output_1` or `features_0`."""
        spec, results = self.core.call_spec.out_spec, [result for _, result in self._results("USER_OUTPUT")]
        if self.assignments is not None:
            spec, results = _children(spec)[0], results[: len(results) - len(self.assignments)]
        names = ["_".join(path) or "output" for path in _paths(spec, [])]
        if not len(set(names)) == len(names) == len(results):
            names = [f"output_{index}" for index in range(len(results))]
        pairs = zip(names, results, strict=True)
        return {name: result for name, result in pairs if isinstance(result, torch.fx.Node | int | float)}

    @property
    def changed_inputs(self) -> dict[str, torch.fx.Node]:
        return dict(self._results("USER_INPUT_MUTATION"))

    @functools.cached_property
    def _stored(self) -> dict[str, Any]:
        # Buffers that are not persistent are among the constants, not in the state dict.
        return {**self.core.state_dict, **self.core.constants}

    @functools.cached_property
    def held(self) -> dict[torch.fx.Node, Any]:
        """The weights, by their placeholders."""
        pairs = zip(self.core.graph.find_nodes(op="placeholder"), self.core.graph_signature.input_specs, strict=True)
        return {node: self._stored[spec.target] for node, spec in pairs if spec.target in self._stored}

    @functools.cached_property
    def writes(self) -> dict[Hashable, tuple[Assignment, torch.fx.Node]]:
        """By the identity of each tensor that a call changes: that tensor, and its new value."""
        writes = [
            (Assignment(self.path_of(self._stored[target]), self._stored[target], True), result)
            for target, result in self._results("BUFFER_MUTATION", "PARAMETER_MUTATION")
        ]
        returned = [result for _, result in self._results("USER_OUTPUT")]
        writes += zip(reversed(self.assignments or []), reversed(returned), strict=False)
        return {identity_of(write.tensor): (write, result) for write, result in writes}

    def path_of(self, tensor: torch.Tensor) -> str:
        own = (programs.user_path(name) for name, each in self._stored.items() if each is tensor)
        return self.paths.get(identity_of(tensor)) or next(own)

    def read_by(self, results: Sequence[Any]) -> list[torch.Tensor]:
        needed = support.needed_nodes(self.core.graph, results)
        return [self.held[node] for node in needed if isinstance(self.held.get(node), torch.Tensor)]

    def _digests(self) -> dict[Hashable, Any]:
        """Results with equal digests are computed by the same steps."""
        digests: dict[torch.fx.Node, str] = {}
        weights = {id(each) for each in self.core.state_dict.values()}
        for node in self.core.graph.nodes:
            held, example = self.held.get(node), node.meta.get("val")
            if isinstance(held, torch.Tensor):
                is_literal = id(held) not in weights and identity_of(held) not in self.paths and not held.is_meta
                step: Any = (held.shape, checksum_of(held)) if is_literal else identity_of(held)
            elif node.op == "get_attr":
                step = getattr(getattr(self.core.graph_module, str(node.target), None), "code", node.target)
            elif node.target is torch.ops.aten.full_like.default:
                step = (example.shape, example.dtype, torch.fx.node.map_arg(node.args[1:], digests.get))
            else:
                step = (node.target, torch.fx.node.map_arg((node.args, node.kwargs), digests.get))
            digests[node] = hashlib.sha256(repr(step).encode()).hexdigest()
        results = [*self.outputs.items(), *((key, result) for key, (_, result) in self.writes.items())]
        return {key: digests.get(result, result) for key, result in results}

    def computes_as(self, other: "Program") -> bool:
        return self._digests() == other._digests()


def _live_writes(all_programs: Sequence[Program]) -> dict[Hashable, Assignment]:
    """A plain attribute that is assigned but never read, as for debugging, is no state."""
    writes = {key: write for program in all_programs for key, (write, _) in program.writes.items()}
    live = {key for key, write in writes.items() if write.is_registered}
    while writes:
        before = len(live)
        for program in all_programs:
            results = [*program.outputs.values(), *(new for key, (_, new) in program.writes.items() if key in live)]
            live |= writes.keys() & set(map(identity_of, program.read_by(results)))
        if len(live) == before:
            break
    return {key: write for key, write in writes.items() if key in live}


def _check_apart(all_programs: Sequence[Program], states: Mapping[Hashable, Assignment]) -> None:
    by_memory = defaultdict(list)
    for state in states.values():
        by_memory[memory_of(state.tensor)].append(state)
    for program in all_programs:
        seen: set[Hashable] = set()
        for node, tensor in program.held.items():
            if not isinstance(tensor, torch.Tensor) or not (node.users or identity_of(tensor) in program.writes):
                continue
            for state in by_memory[memory_of(tensor)]:
                is_itself = identity_of(tensor) == identity_of(state.tensor)
                is_second = is_itself and node.users and identity_of(tensor) in seen & program.writes.keys()
                if is_second or (not is_itself and overlap(tensor, state.tensor)):
                    raise UnsupportedError(
                        f"calls change '{state.path}', which shares memory with '{program.path_of(tensor)}'; "
                        "hold one tensor, and take its views in forward"
                    )
            seen |= {identity_of(tensor)} if node.users else set()


def name_states(all_programs: Sequence[Program]) -> dict[Hashable, str]:
    """A name for each state, by its tensor's identity."""
    states = _live_writes(all_programs)
    _check_apart(all_programs, states)
    names: dict[str, Hashable] = {}
    for key, state in states.items():
        names[f"{state.path} #{len(names)}" if state.path in names else state.path] = key
    return {key: name for name, key in names.items()}
