"""The backend behind `torch.compile(module, backend="tilecast")`, which PyTorch finds by its entry point."""

import contextlib
import functools
import inspect
import weakref
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tilecast._compile import compile
from tilecast._errors import Error, InputError, UnsupportedError
from tilecast._frontends.draws import CALL_NUMBER
from tilecast._frontends.given_bounds import bounding_by
from tilecast._frontends.torch import aliasing, dynamo_graphs, programs, support
from tilecast._frontends.torch.importer import import_program
from tilecast._frontends.torch.states import Program
from tilecast._frontends.torch.weights import checksum_of
from tilecast._passes import checked_passes, lowering_by
from tilecast._runtime import Runtime

_OPTIONS = [
    name
    for name in inspect.signature(compile).parameters
    if name not in ("model", "shapes", "buckets", "example_inputs")
]


def _is_weight(argument: Any) -> bool:
    """Dynamo passes parameters and buffers as arguments, and marks them."""
    return isinstance(argument, torch.nn.Parameter) or hasattr(argument, "_dynamo_static_input_type")


@dataclass(frozen=True)
class _Compiled:
    """A graph, for one layout of its arguments, and for the values of those that are fixed."""

    checksums: dict[int, int]  # by position
    inputs: aliasing.Inputs
    outputs: aliasing.Outputs
    runtime: Runtime | None  # unless the graph only takes views
    fed: list[int]  # which inputs the runtime takes
    changed: list[int]  # which inputs' new values follow its other outputs
    is_random: bool  # and so takes a last input, which PyTorch's generator draws

    def call(self, arguments: Sequence[Any]) -> list[Any]:
        tensors = self.inputs.tensors_of(arguments)
        fed = [tensors[at] for at in self.fed] + ([torch.randint(2**62, [], device="cpu")] if self.is_random else [])
        # An executable without inputs gives arrays.
        arrays = [] if self.runtime is None else self.runtime.run(*fed)
        results = list(map(aliasing.as_tensor, arrays))
        count = len(results) - len(self.changed)
        for at, new in zip(self.changed, results[count:], strict=True):
            self.inputs.write_back(arguments, at, new)
        return self.outputs.rebuilt(tensors, results[:count])


class _Graph:
    """Compiles on the first call with each layout of the arguments, and again when a parameter has changed.

    Buffers and floats are constants too, until they are seen to change. Then they become inputs, if they can be.
    """

    def __init__(self, module: torch.fx.GraphModule, options: Mapping[str, Any], others: Mapping[str, Any]) -> None:
        self._module = module
        self._options = options
        self._others = others
        self._placeholders = module.graph.find_nodes(op="placeholder")
        self._grad_mode = dynamo_graphs.last_grad_mode(module)
        self._addresses_memory = dynamo_graphs.addresses_memory(module)
        self._compiled: dict[Hashable, _Compiled] = {}
        self._varying: set[int] = set()

    def __call__(self, *arguments: Any) -> list[Any]:
        if self._addresses_memory and any(torch.is_tensor(each) and each.storage_offset() for each in arguments):
            raise UnsupportedError("as_strided takes an offset, but an input starts inside its storage; clone() that")
        # The layers of a model may all call one graph, each with its own parameters.
        parameters = [each for each in arguments if isinstance(each, torch.nn.Parameter)]
        key = aliasing.layout_of(arguments), tuple(map(id, parameters))
        compiled = self._compiled.get(key)
        stale = [at for at, old in compiled.checksums.items() if checksum_of(arguments[at]) != old] if compiled else []
        if compiled is None or stale:
            if compiled is None and parameters:
                weakref.finalize(parameters[0], _forget, weakref.ref(self), key)
            with programs.exclusively():
                compiled = self._compiled[key] = self._recompile(arguments, stale)
        results = compiled.call(arguments)
        if self._grad_mode is not None:
            torch.set_grad_enabled(self._grad_mode)
        return results

    def _recompile(self, arguments: Sequence[Any], stale: Sequence[int]) -> _Compiled:
        if self._others:
            raise InputError(
                f"the tilecast backend does not take {self._others}; give options, as in {{'target': 'atom'}}"
            )
        if unknown := [name for name in self._options if name not in _OPTIONS]:
            raise InputError(f"the tilecast backend has no option {unknown}; choose from {_OPTIONS}")
        varying = self._varying | {at for at in stale if not isinstance(arguments[at], torch.nn.Parameter)}
        # A bound may be for another of the model's graphs.
        bounds = bounding_by(self._options.get("bounds"), needs_all=False)
        with lowering_by(checked_passes(self._options.get("passes"))), bounds:
            for choice in (varying, self._varying):
                with contextlib.suppress(Error):
                    if choice:
                        compiled, self._varying = self._compile(arguments, choice), choice
                        return compiled
            return self._compile(arguments, set())

    @property
    def _graph_options(self) -> dict[str, Any]:
        """Those that apply to a graph once it is imported."""
        return {name: value for name, value in self._options.items() if name != "bounds"}

    def _export(self, arguments: Sequence[Any], numbers: Collection[int], inputs: aliasing.Inputs) -> Program:
        fixed = [each.item() if at in numbers else each for at, each in enumerate(arguments)]
        module = dynamo_graphs.exportable(self._module, functools.partial(inputs.arguments_of, fixed))
        return Program(programs.export_call(module, tuple(inputs.tensors_of(arguments)), {}))

    def _compile(self, arguments: Sequence[Any], varying: Collection[int]) -> _Compiled:
        tensors = [at for at, each in enumerate(arguments) if isinstance(each, torch.Tensor)]
        numbers = [
            at for at in tensors if at not in varying and dynamo_graphs.is_float(self._placeholders[at], arguments[at])
        ]
        inputs = aliasing.Inputs.apart(at for at in tensors if at not in numbers)
        export = functools.partial(self._export, arguments, numbers)
        program = export(inputs)
        written = [inputs.names.index(name) for name in program.changed_inputs]
        if (joined := inputs.joined_around(written, arguments)) != inputs:
            inputs, program = joined, export(joined)

        given = dict(zip(inputs.names, inputs.tensors_of(arguments), strict=True))
        fixed = {
            name: group[0]
            for name, group in zip(inputs.names, inputs.groups, strict=True)
            if _is_weight(given[name]) and group[0] not in varying and name not in program.changed_inputs
        }
        outputs = aliasing.Outputs(program.exported)
        returned = [program.outputs[f"output_{at}"] for at in outputs.computed]
        results = {f"output_{at}": each for at, each in enumerate([*returned, *program.changed_inputs.values()])}
        runtime, is_random = None, False
        if results or support.needed_nodes(program.core.graph, []):
            shapes = {name: list(each.shape) for name, each in given.items()}
            constants = {name: given[name] for name in fixed}
            graph: Any = import_program(program, results, shapes, constants=constants, draws_by_input=True)
            runtime, is_random = (
                Runtime(compile(graph, **self._graph_options)),
                CALL_NUMBER in graph.input_names,
            )
        return _Compiled(
            {at: checksum_of(arguments[at]) for at in [*numbers, *fixed.values()]},
            inputs,
            outputs,
            runtime,
            [at for at, name in enumerate(inputs.names) if name not in fixed],
            [inputs.names.index(name) for name in program.changed_inputs],
            is_random,
        )


def _forget(graph: "weakref.ref[_Graph]", key: Hashable) -> None:
    if (alive := graph()) is not None:
        alive._compiled.pop(key, None)


def backend(
    module: torch.fx.GraphModule,
    _example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    **others: Any,
) -> _Graph:
    """All the work waits for the first call, since Dynamo would wrap an error from here in one of its own."""
    return _Graph(module, options or {}, others)
