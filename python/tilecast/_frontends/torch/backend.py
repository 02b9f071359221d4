"""The backend behind `torch.compile(module, backend="tilecast")`, which PyTorch finds by its entry point."""

import inspect
import zlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tilecast._compile import compile
from tilecast._errors import InputError
from tilecast._frontends.torch import programs
from tilecast._frontends.torch.importer import import_program
from tilecast._frontends.torch.weights import memory_order
from tilecast._runtime import Runtime
from tilecast._tensors import array_of, tensor_of

_OPTIONS = [name for name in inspect.signature(compile).parameters if name not in ("model", "shapes", "example_inputs")]


def _is_weight(argument: Any) -> bool:
    """Dynamo passes parameters and buffers as arguments, and marks them."""
    return isinstance(argument, torch.nn.Parameter) or hasattr(argument, "_dynamo_static_input_type")


def _signature(argument: Any) -> Hashable:
    return (argument.shape, argument.dtype) if isinstance(argument, torch.Tensor) else argument


# A tensor's version counter would miss a write through `.data`.
def _checksum(weight: torch.Tensor) -> int:
    return zlib.crc32(np.ascontiguousarray(array_of(weight)).reshape(-1).view(np.uint8).data)


@dataclass(frozen=True)
class _Compiled:
    """A graph, for one set of shapes and weights."""

    checksums: list[int | None]
    runtime: Runtime
    positions: dict[str, int]  # of the arguments, by name
    inputs: list[str]
    outputs: list[str]
    returned: list[Any]  # what the graph returns, as traced

    def call(self, arguments: Sequence[Any]) -> list[Any]:
        arrays = self.runtime.run({name: array_of(arguments[self.positions[name]]) for name in self.inputs})
        results = {name: tensor_of(array) for name, array in zip(self.outputs, arrays, strict=True)}
        with torch.no_grad():
            for name, position in self.positions.items():
                if f"new {name}" in results:
                    arguments[position].copy_(results[f"new {name}"])
        return [self._restored(results.get(f"output_{index}"), each) for index, each in enumerate(self.returned)]

    @staticmethod
    def _restored(result: Any, traced: Any) -> Any:
        if result is None:
            return traced
        if not isinstance(traced, torch.Tensor):
            return result.item()
        # The code after a graph break was traced with this layout.
        order = memory_order(traced)
        return result.permute(order).contiguous().permute(np.argsort(order).tolist())


class _Graph:
    """Compiles on the first call with each set of shapes, and again when a weight has changed."""

    def __init__(self, module: torch.fx.GraphModule, options: Mapping[str, Any]) -> None:
        self._module = module
        self._options = options
        self._compiled: dict[Hashable, _Compiled] = {}

    def __call__(self, *arguments: Any) -> list[Any]:
        key = tuple(_signature(each) for each in arguments)
        checksums = [_checksum(each) if _is_weight(each) else None for each in arguments]
        if key not in self._compiled or self._compiled[key].checksums != checksums:
            self._compiled[key] = self._compile(arguments, checksums)
        return self._compiled[key].call(arguments)

    def _compile(self, arguments: Sequence[Any], checksums: list[int | None]) -> _Compiled:
        if unknown := [name for name in self._options if name not in _OPTIONS]:
            raise InputError(f"the tilecast backend has no option {unknown}; choose from {_OPTIONS}")
        program = programs.export(self._module, tuple(arguments))
        names = [spec.arg.name for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
        weights = {name: each for name, each in zip(names, arguments, strict=True) if _is_weight(each)}
        graph: Any = import_program(program, {}, weights, with_changed_inputs=True)
        executable = compile(graph, **self._options)
        results = torch.utils._pytree.tree_leaves(program.graph.output_node().args[0])
        return _Compiled(
            checksums,
            Runtime(executable),
            {name: position for position, name in enumerate(names)},
            [port.name for port in executable.inputs],
            [port.name for port in executable.outputs],
            [each.meta["val"] if isinstance(each, torch.fx.Node) else each for each in results],
        )


def backend(
    module: torch.fx.GraphModule,
    _example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    **others: Any,
) -> _Graph:
    if others:
        raise InputError(f"the tilecast backend does not take {others}; give options, as in {{'target': 'atom'}}")
    return _Graph(module, options or {})
