"""Walks an exported program, and has each node translated."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree as pytree

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._errors import Error, InputError, InternalError, UnsupportedError
from tilecast._frontends.blame import blame
from tilecast._frontends.shapes import Shapes
from tilecast._frontends.torch import programs, support
from tilecast._frontends.torch.inputs import input_shapes
from tilecast._frontends.torch.node import Node, as_value, full_name, known, translation_of
from tilecast._frontends.torch.origins import layer_of, user_line
from tilecast._frontends.torch.weights import Weights, dtype_of
from tilecast._frontends.values import check_rank
from tilecast._tensors import tensor_of

_Scope = dict[torch.fx.Node, Any]
# The arithmetic that works on sizes that depend on data.
_SIZE_STEPS: dict[Any, Arithmetic] = {
    operator.add: Arithmetic.ADD,
    operator.sub: Arithmetic.SUB,
    operator.mul: Arithmetic.MUL,
    torch.sym_min: Arithmetic.MIN,
    torch.sym_max: Arithmetic.MAX,
}


@contextmanager
def _blaming(node: torch.fx.Node, layer: str) -> Iterator[None]:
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
    if not isinstance(result, Value) or not isinstance(example, torch.Tensor):
        return result
    axis = result.bounded_axis
    if axis is not None and isinstance(size := example.shape[axis], int) and size <= result.extent(axis):
        result = result.padded().slice(axis, 0, size)  # such as n rows joined with 100 - n
    pairs = zip(result.shape, example.shape, strict=False)
    if result.rank != example.dim() or any(isinstance(traced, int) and size != traced for size, traced in pairs):
        raise InternalError(f"the result has the shape {result.shape}, but PyTorch's has {list(example.shape)}")
    check_rank(result)
    return result.convert(dtype_of(example.dtype))


def _check_bound(node: torch.fx.Node, scope: _Scope) -> None:
    """After an operand whose size depends on data, a result's size must do so exactly where PyTorch's does."""
    operands = pytree.tree_leaves([scope[each] for each in node.all_input_nodes])
    if not any(isinstance(each, Value) and (each.bounded_axis is not None) for each in operands):
        return
    for result, example in zip(pytree.tree_leaves(scope[node]), pytree.tree_leaves(node.meta.get("val")), strict=False):
        if isinstance(result, Value) and isinstance(example, torch.Tensor) and 0 not in result.shape:
            axes = [axis for axis, size in enumerate(example.shape) if free_unbacked_symbols(size)]
            if axes != ([] if result.bounded_axis is None else [result.bounded_axis]):
                raise UnsupportedError("it cannot follow a size that depends on data; do this part on the outputs")


def _is_run_time_number(node: torch.fx.Node, scope: _Scope) -> bool:
    return isinstance(scope[node], Value) and not isinstance(node.meta.get("val"), torch.Tensor)


class _Importer:
    def __init__(self, builder: _core.GraphBuilder | None = None) -> None:
        self.builder = builder or _core.GraphBuilder()
        self.weights = Weights(self.builder)

    def run(self, nodes: Sequence[torch.fx.Node], scope: _Scope) -> None:
        for node in nodes:
            if node.op == "get_attr":
                scope[node] = operator.attrgetter(str(node.target))(node.graph.owning_module)
            elif node.op == "call_function":
                layer = layer_of(node)
                with _blaming(node, layer):
                    self.builder.set_layer(layer)
                    scope[node] = _as_traced(self._call(node, scope), node.meta.get("val"))
                    _check_bound(node, scope)

    def value(self, operand: Any) -> Any:
        """Weights are borrowed on first use, so that an unused one can be of any type."""
        return self.weights.value_of(operand) if isinstance(operand, torch.Tensor) else operand

    def _call(self, node: torch.fx.Node, scope: _Scope) -> Any:
        positional, keywords = torch.fx.node.map_arg((node.args, node.kwargs), lambda each: self.value(scope[each]))
        if node.target is operator.getitem:
            if positional[1] >= len(positional[0]):
                raise UnsupportedError(f"result {positional[1]} of the op is not supported")
            return positional[0][positional[1]]
        translation = translation_of(node.target)
        if translation is None and not support.is_size_arithmetic(node.target):
            return self._fold(node, positional, keywords)
        has_run_time_number = any(_is_run_time_number(each, scope) for each in node.all_input_nodes)
        try:
            if translation is not None:
                return translation.call(
                    Node(self.builder, node, self._run_subgraph, self._run_body), positional, keywords
                )
            if not has_run_time_number and callable(node.target):
                return node.target(*positional, **keywords)
            if node.target in _SIZE_STEPS and isinstance(node.meta.get("val"), torch.SymInt):
                left, right = (as_value(self.builder, each).convert(np.int64) for each in positional)
                return left.apply(_SIZE_STEPS[node.target], right)
        except (TypeError, ValueError):
            if not has_run_time_number:
                raise
        raise UnsupportedError("it needs a number that is known only at run time; keep that a tensor, without item()")

    def _fold(self, node: torch.fx.Node, positional: Any, keywords: Any) -> Any:
        """Has PyTorch work out, once, an op that has no translation but reads only constants."""
        arguments = pytree.tree_map_only(
            Value, lambda each: tensor_of(known(each, "its operands")), (positional, keywords)
        )
        return pytree.tree_map(self.value, node.target(*arguments[0], **arguments[1]))

    def _run_subgraph(self, module: torch.fx.GraphModule, arguments: Sequence[Any]) -> list[Any]:
        scope: _Scope = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        results = support.results_of(module.graph)
        self.run(support.needed_nodes(module.graph, results), scope)
        return [self.value(scope[each]) if isinstance(each, torch.fx.Node) else each for each in results]

    @staticmethod
    def _run_body(body: _core.Body, module: torch.fx.GraphModule, arguments: Sequence[Any]) -> list[Value]:
        results = _Importer(body.builder)._run_subgraph(module, arguments)
        return [as_value(body.builder, each) for each in results]


def _output_names(program: ExportedProgram) -> list[str]:
    """Each result's path in what the module returns, such as `output`, `output_1` or `features_0`."""

    def paths(spec: Any, prefix: list[str]) -> Iterator[list[str]]:
        if spec.is_leaf():
            yield prefix
            return
        children = spec.children() if hasattr(spec, "children") else spec.children_specs
        keys = getattr(spec.context, "_fields", spec.context)
        is_named = isinstance(keys, list | tuple) and all(isinstance(key, str) for key in keys)
        for key, child in zip(keys if is_named and keys else range(len(children)), children, strict=False):
            yield from paths(child, [*(prefix or ([] if is_named else ["output"])), str(key)])

    names = ["_".join(path) or "output" for path in paths(program.call_spec.out_spec, [])]
    count = len(program.graph_signature.user_outputs)
    return names if len(set(names)) == len(names) == count else [f"output_{index}" for index in range(count)]


def _outputs(program: ExportedProgram, *, with_changed_inputs: bool) -> dict[str, Any]:
    pairs = list(zip(program.graph_signature.output_specs, program.graph.output_node().args[0], strict=True))
    returned = [result for spec, result in pairs if spec.kind.name == "USER_OUTPUT"]
    outputs = dict(zip(_output_names(program), returned, strict=True))
    if with_changed_inputs:
        outputs |= {f"new {spec.target}": result for spec, result in pairs if spec.kind.name == "USER_INPUT_MUTATION"}
    return {name: result for name, result in outputs.items() if isinstance(result, torch.fx.Node | int | float)}


def _placeholders(
    program: ExportedProgram, builder: _core.GraphBuilder, shapes: Mapping[str, list[int]], constants: Mapping[str, Any]
) -> _Scope:
    # Buffers that are not persistent are among the constants, not in the state dict.
    stored = {**program.state_dict, **program.constants}
    scope: _Scope = {}
    nodes = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True):
        if node.name in constants:
            scope[node] = constants[node.name]
        elif node.name in shapes:
            scope[node] = builder.input(node.name, dtype_of(node.meta["val"].dtype), shapes[node.name])
        elif spec.target in stored:
            scope[node] = stored[spec.target]
        elif isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat):
            raise UnsupportedError(f"input '{node.name}' is a dynamic number; export it as a constant or a tensor")
        else:
            scope[node] = getattr(spec.arg, "value", None)
    return scope


def import_program(
    program: ExportedProgram, shapes: Shapes, constants: Mapping[str, Any], *, with_changed_inputs: bool = False
) -> _core.Graph:
    """`constants` fixes some inputs to these tensors. The new value of a changed input is the output `new NAME`."""
    support.check_evaluation_mode(program)
    resolved = input_shapes(program, shapes)
    program = programs.decompose(program)
    outputs = _outputs(program, with_changed_inputs=with_changed_inputs)
    if not outputs:
        raise UnsupportedError("the model returns no tensor")
    nodes = support.needed_nodes(program.graph, outputs.values())
    support.check_ops(nodes, resolved.keys() - constants.keys())
    support.check_stateless(program, nodes)
    importer = _Importer()
    scope = _placeholders(program, importer.builder, resolved, constants)
    importer.run(nodes, scope)
    for name, output in outputs.items():
        result = importer.value(scope[output]) if isinstance(output, torch.fx.Node) else output
        importer.builder.output(name, as_value(importer.builder, result))
    return importer.builder.finish()


def import_torch(
    model: Path | torch.nn.Module | ExportedProgram, shapes: Shapes | None = None, example_inputs: Any = None
) -> _core.Graph:
    """Translates a model. Its weights are borrowed, and not copied."""
    if isinstance(model, torch.nn.Module):
        model = programs.export(model, example_inputs)
    elif example_inputs is not None:
        raise InputError("an exported program takes no example_inputs; fix its dynamic dimensions with shapes")
    return import_program(
        programs.load(model) if isinstance(model, Path) else model, {} if shapes is None else shapes, {}
    )
