"""Walks an exported program, and has each node translated."""

import functools
import operator
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree as pytree

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._errors import Error, InternalError, ModelError, UnsupportedError
from tilecast._frontends.blame import blame
from tilecast._frontends.draws import Draws
from tilecast._frontends.given_bounds import translating, within_given_bound
from tilecast._frontends.torch import programs, scalars, support
from tilecast._frontends.torch.node import (
    Effects,
    Node,
    Translation,
    as_value,
    full_name,
    is_complex,
    known,
    short_name,
    translation_of,
)
from tilecast._frontends.torch.origins import layer_of, user_line
from tilecast._frontends.torch.pairs import Complex
from tilecast._frontends.torch.states import Program
from tilecast._frontends.torch.weights import Weights, dtype_of, identity_of
from tilecast._frontends.values import check_rank
from tilecast._tensors import tensor_of

_Scope = dict[torch.fx.Node, Any]


@contextmanager
def blaming(node: torch.fx.Node, layer: str) -> Iterator[None]:
    """Makes errors name the innermost layer, its op and the user's line."""
    try:
        yield
    except Error as error:
        blame(error, layer, f"({full_name(node.target)}){user_line(node)}")
        raise


def _as_traced(result: Any, example: Any) -> Any:
    """Gives a result the type that PyTorch gives it, and checks its shape against PyTorch's."""
    if isinstance(result, list | tuple) and isinstance(example, list | tuple):
        return [_as_traced(each, other) for each, other in zip(result, example, strict=False)]
    if isinstance(result, Complex):
        return result.each(lambda part: _as_traced(part, example))
    if not isinstance(result, Value) or not isinstance(example, torch.Tensor):
        return result
    fixed = {axis: size for axis in result.counts if isinstance(size := example.shape[axis], int)}
    for axis, size in fixed.items():
        result = result.padded_along([axis]).with_extent(axis, size)  # PyTorch knows more, as from a torch._check
    pairs = zip(result.shape, example.shape, strict=False)
    if result.rank != example.dim() or any(isinstance(traced, int) and size != traced for size, traced in pairs):
        raise InternalError(f"the result has the shape {result.shape}, but PyTorch's has {list(example.shape)}")
    check_rank(result)
    return result.convert(dtype_of(example.dtype.to_real()))


def _real_leaves(operands: Any) -> list[Any]:
    return [each.real if isinstance(each, Complex) else each for each in pytree.tree_leaves(operands)]


def _known_tensor(x: Value | Complex) -> Any:
    if isinstance(x, Complex):
        return torch.complex(_known_tensor(x.real), _known_tensor(x.imag))
    return tensor_of(known(x, "its operands"))


def _check_bound(node: torch.fx.Node, scope: _Scope) -> None:
    """After an operand whose size depends on data, a result's size must do so exactly where PyTorch's does."""
    operands = _real_leaves([scope[each] for each in node.all_input_nodes])
    if not any(isinstance(each, Value) and (each.bounded_axis is not None) for each in operands):
        return
    for result, example in zip(_real_leaves(scope[node]), pytree.tree_leaves(node.meta.get("val")), strict=False):
        if isinstance(result, Value) and isinstance(example, torch.Tensor) and 0 not in result.shape:
            axes = [axis for axis, size in enumerate(example.shape) if free_unbacked_symbols(size)]
            if axes != list(result.counts):
                raise UnsupportedError("it cannot follow a size that depends on data; do this part on the outputs")


def _declared_bound(node: torch.fx.Node) -> int | None:
    """The most that PyTorch knows a result's sizes to be, as after `torch._check(n <= 512)`."""
    examples = [each for each in pytree.tree_leaves(node.meta.get("val")) if isinstance(each, torch.Tensor)]
    sizes = [size.node for each in examples for size in each.shape if free_unbacked_symbols(size)]
    most = max((size.shape_env.bound_sympy(size.expr).upper for size in sizes), default=None)
    return int(most) if most is not None and most <= _core.MAX_BOUND else None


def _is_run_time_number(node: torch.fx.Node, scope: _Scope) -> bool:
    return isinstance(scope[node], Value) and not isinstance(node.meta.get("val"), torch.Tensor)


class Importer:
    """Translates into one builder. `translations` adds ops, by the name "library.op", for this importer alone."""

    def __init__(
        self, builder: _core.GraphBuilder | None = None, translations: Mapping[str, Translation] | None = None
    ) -> None:
        self.builder = builder or _core.GraphBuilder()
        self.weights = Weights(self.builder)
        self.effects = Effects(Draws(self.builder))
        self.translations = dict(translations or {})

    def run(self, nodes: Sequence[torch.fx.Node], scope: _Scope) -> None:
        for node in nodes:
            if node.op == "get_attr":
                scope[node] = operator.attrgetter(str(node.target))(node.graph.owning_module)
            elif node.op == "call_function":
                layer = layer_of(node)
                with blaming(node, layer), translating([layer, node.name], functools.partial(_declared_bound, node)):
                    self.builder.set_layer(layer)
                    scope[node] = _as_traced(
                        pytree.tree_map(within_given_bound, self._call(node, scope)), node.meta.get("val")
                    )
                    _check_bound(node, scope)

    def value(self, operand: Any) -> Any:
        """Weights are borrowed on first use, so that an unused one can be of any type."""
        if isinstance(operand, torch.Tensor) and operand.is_complex():
            return Complex.split(self.weights.value_of(torch.view_as_real(operand.resolve_conj())))
        return self.weights.value_of(operand) if isinstance(operand, torch.Tensor) else operand

    def _call(self, node: torch.fx.Node, scope: _Scope) -> Any:
        positional, keywords = torch.fx.node.map_arg((node.args, node.kwargs), lambda each: self.value(scope[each]))
        if node.target is operator.getitem:
            if positional[1] >= len(positional[0]):
                raise UnsupportedError(f"result {positional[1]} of the op is not supported")
            return positional[0][positional[1]]
        translation = self.translations.get(short_name(node.target)) or translation_of(
            node.target, on_complex=is_complex(node)
        )
        if translation is None and not support.is_size_arithmetic(node.target):
            return self._fold(node, positional, keywords)
        has_run_time_number = any(_is_run_time_number(each, scope) for each in node.all_input_nodes)
        try:
            if translation is not None:
                call = Node(self.builder, node, self.call, self._run_body, self.effects)
                return translation.call(call, positional, keywords)
            if not has_run_time_number and callable(node.target):
                return node.target(*positional, **keywords)
            if node.target in scalars.STEPS:
                return scalars.compute(self.builder, node.target, positional)
        except (TypeError, ValueError):
            if not has_run_time_number:
                raise
        raise UnsupportedError("it needs a number that is known only at run time; keep that a tensor, without item()")

    def _fold(self, node: torch.fx.Node, positional: Any, keywords: Any) -> Any:
        """Has PyTorch work out, once, an op that has no translation but reads only constants."""
        arguments = pytree.tree_map_only((Value, Complex), _known_tensor, (positional, keywords))
        try:
            results = node.target(*arguments[0], **arguments[1])
        except Exception as error:
            raise ModelError(f"PyTorch cannot compute it: {programs.summary(error)}") from error
        return pytree.tree_map(self.value, results)

    def call(self, module: torch.fx.GraphModule, arguments: Sequence[Any]) -> list[Any]:
        """Takes a Value, a tensor or a number for each placeholder."""
        scope: _Scope = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        results = support.results_of(module.graph)
        self.run(support.needed_nodes(module.graph, results), scope)
        return [self.value(scope[each]) if isinstance(each, torch.fx.Node) else each for each in results]

    def all_assertions(self) -> Value | None:
        """True, unless computing it traps."""
        held = self.effects.assertions
        return functools.reduce(lambda a, b: a.apply(Arithmetic.AND, b), held) if held else None

    def _run_body(self, body: _core.Body, module: torch.fx.GraphModule, arguments: Sequence[Any]) -> list[Value]:
        inner = Importer(body.builder, self.translations)
        inner.effects.draws = self.effects.draws
        results = [as_value(body.builder, each) for each in inner.call(module, arguments)]
        if (holds := inner.all_assertions()) is not None and results:
            results[0] = holds.select(results[0], results[0].scalar(0))  # which keeps the traps
        return results


def _placeholders(
    program: Program, importer: Importer, shapes: Mapping[str, list[int]], constants: Mapping[str, Any]
) -> _Scope:
    scope: _Scope = {}
    nodes = program.core.graph.find_nodes(op="placeholder")
    for node, spec in zip(nodes, program.core.graph_signature.input_specs, strict=True):
        if node.name in constants:
            scope[node] = constants[node.name]
        elif node.name in shapes:
            dtype = node.meta["val"].dtype
            x = importer.builder.input(node.name, dtype_of(dtype.to_real()), shapes[node.name] + [2] * dtype.is_complex)
            scope[node] = Complex.split(x) if dtype.is_complex else x
        elif node in program.held:
            scope[node] = program.held[node]
        elif isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat):
            raise UnsupportedError(f"input '{node.name}' is a dynamic number; export it as a constant or a tensor")
        else:
            scope[node] = getattr(spec.arg, "value", None)
    return scope


class ProgramImport:
    """One program on its way to a graph.

    `constants` fixes some inputs to these tensors. `states` names the held tensors that are state, by identity.
    """

    def __init__(
        self,
        program: Program,
        shapes: Mapping[str, list[int]],
        constants: Mapping[str, Any],
        states: Mapping[Hashable, str],
    ) -> None:
        self.program = program
        self.importer = Importer()
        self.builder = self.importer.builder
        self.scope: _Scope = {}
        self._shapes, self._constants, self._states = shapes, constants, states
        self._state_of = functools.cache(self._new_state)

    def graph(self, outputs: Mapping[str, Any]) -> _core.Graph:
        program, builder = self.program, self.builder
        writes = [write for key, write in program.writes.items() if key in self._states]
        nodes = self.needed_nodes([*outputs.values(), *(new for _, new in writes)])
        read = [each for each in nodes if isinstance(program.held.get(each), torch.Tensor)]
        read = [each for each in read if identity_of(program.held[each]) in self._states]
        self.check_ops(nodes, (self._shapes.keys() - self._constants.keys()) | {each.name for each in read})
        self.scope = _placeholders(program, self.importer, self._shapes, self._constants)
        self.scope |= {each: self._state_of(program.held[each]) for each in read}
        self.importer.effects.states.update(read)
        self.run(nodes)
        for name, output in outputs.items():
            builder.output(name, self.value_of(output))
        for write, new in writes:
            state = self._state_of(write.tensor)
            builder.set_layer(write.path)
            builder.update(state, self.value_of(new).convert(state.dtype).broadcast(state.shape))
        if (holds := self.importer.all_assertions()) is not None:
            # Nothing reads this state, but its update keeps the traps without touching any output.
            builder.set_layer("assertions")
            builder.update(builder.state("(assertions)", np.bool_, []), holds)
        return builder.finish()

    def needed_nodes(self, results: Sequence[Any]) -> list[torch.fx.Node]:
        return support.needed_nodes(self.program.core.graph, results)

    def check_ops(self, nodes: Sequence[torch.fx.Node], varying: set[str]) -> None:
        support.check_ops(nodes, varying)

    def run(self, nodes: Sequence[torch.fx.Node]) -> None:
        self.importer.run(nodes, self.scope)

    def value_of(self, argument: Any) -> Value:
        is_node = isinstance(argument, torch.fx.Node)
        result = self.importer.value(self.scope[argument]) if is_node else argument
        return result.joined() if isinstance(result, Complex) else as_value(self.builder, result)

    def _new_state(self, tensor: torch.Tensor) -> Value:
        name = self._states[identity_of(tensor)]
        self.builder.set_layer(name)
        return self.importer.weights.state_of(tensor, name)


def import_program(
    program: Program,
    outputs: Mapping[str, Any],
    shapes: Mapping[str, list[int]],
    *,
    constants: Mapping[str, Any] | None = None,
    states: Mapping[Hashable, str] | None = None,
    draws_by_input: bool = False,
) -> _core.Graph:
    work = ProgramImport(program, shapes, constants or {}, states or {})
    work.importer.effects.draws = Draws(work.builder, by_input=draws_by_input)
    return work.graph(outputs)
