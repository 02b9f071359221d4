"""Walks a model's graph, its subgraphs and its functions, and has each node translated."""

import os
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import onnx

from tilecast import _core
from tilecast._core import Value
from tilecast._errors import Error, InputError, InternalError, ModelError, UnsupportedError
from tilecast._frontends.blame import blame
from tilecast._frontends.draws import Draws
from tilecast._frontends.given_bounds import translating, within_given_bound
from tilecast._frontends.labels import note_module
from tilecast._frontends.onnx import support
from tilecast._frontends.onnx.carried import with_containers
from tilecast._frontends.onnx.containers import (
    Container,
    Items,
    as_ports,
    flattened,
    regrouped,
    structure_of,
    with_each_tensor,
)
from tilecast._frontends.onnx.files import ModelFile
from tilecast._frontends.onnx.inputs import declared_shape, is_sequence, tensors_of
from tilecast._frontends.onnx.narrow import NARROW_TYPES, Narrow, byte_type
from tilecast._frontends.onnx.node import NeedsConstantError, Node, Operand, value_of
from tilecast._frontends.onnx.ordering import downstream, has_op, needed_nodes
from tilecast._frontends.onnx.squeezed import SqueezedValues
from tilecast._frontends.onnx.tensors import StoredTensor, dtype_of, element_type_of
from tilecast._frontends.shapes import Shapes, resolve_shapes
from tilecast._frontends.values import check_rank
from tilecast._passes import lower, users_lowering

_Attributes = Mapping[str, onnx.AttributeProto]


@dataclass(frozen=True)
class _Scope:
    values: ChainMap[str, Operand]
    opsets: support.Opsets
    arguments: _Attributes = field(default_factory=dict)  # the attributes of the function being run
    omitted: frozenset[str] = frozenset()  # its optional inputs that the caller left out
    caller: str = ""
    standard: bool = False  # inside a standard op's function body, which is all one layer
    depth: int = 0
    feeds: Callable[[str], bool] = lambda _op: False  # whether the node being run leads to an op of this type

    def layer_of(self, node: onnx.NodeProto) -> str:
        return self.caller if self.standard else "/".join(filter(None, [self.caller, support.layer_name(node)]))

    def names_of(self, node: onnx.NodeProto) -> list[str]:
        """Those by which a user may bound the node as a whole. A sole result stands for it, but not for its trips."""
        if self.standard:
            return [self.caller]
        results = [] if node.op_type == "Loop" else list(filter(None, node.output))
        return [*(results if len(results) == 1 else []), self.layer_of(node), node.name]

    def results_of(self, node: onnx.NodeProto) -> list[str]:
        """As a user knows them."""
        return ["" if self.standard else name for name in node.output]

    def names_of_result(self, node: onnx.NodeProto, position: int) -> list[str]:
        own, whole = self.results_of(node)[position], self.names_of(node)
        if node.op_type == "Loop":
            return [] if own in whole else [own]
        return [own, *whole]

    def attributes_of(self, node: onnx.NodeProto) -> _Attributes:
        return {
            attribute.name: self.arguments[attribute.ref_attr_name] if attribute.ref_attr_name else attribute
            for attribute in node.attribute
            if not attribute.ref_attr_name or attribute.ref_attr_name in self.arguments
        }

    def leads_to(self, nodes: Sequence[onnx.NodeProto], node: onnx.NodeProto, op: str) -> bool:
        """Among the nodes of its own graph, or after the node which that graph belongs to."""
        return any(has_op(each, op) for each in downstream(nodes, node)) or self.feeds(op)

    def find(self, name: str) -> Operand:
        if name not in self.values:
            raise ModelError(f"nothing in the model makes the value '{name}'")
        return self.values[name]


@contextmanager
def _blaming(layer: str, op: str) -> Iterator[None]:
    """Makes errors name the innermost layer and its op."""
    try:
        yield
    except InternalError:
        raise
    except Error as error:
        blame(error, layer, f"({op})")
        raise
    except (ArithmeticError, IndexError, TypeError, ValueError, onnx.shape_inference.InferenceError) as error:
        detail = "an operand or attribute is of the wrong type" if isinstance(error, TypeError) else error
        raise ModelError(f"layer '{layer}' ({op}): the node is malformed: {detail}") from error


class _Importer:
    def __init__(self, file: ModelFile, *, prefers_constants: bool = False) -> None:
        self.file = file
        self.prefers_constants = prefers_constants
        self.builder = _core.GraphBuilder()
        self.functions = {(entry.domain, entry.name, entry.overload): entry for entry in file.proto.functions}
        self.nodes_run = 0
        self.squeezed = SqueezedValues()
        self.draws = Draws(self.builder)
        self.results: list[Value | Container] = []
        self.bodies: list[_core.Body] = []  # those being built, outermost first

    def run_model(self, shapes: Shapes, constants: Mapping[str, Any]) -> _core.Graph:
        graph = self.file.proto.graph
        opsets = support.opsets_of(self.file.proto.opset_import) or {"": 1}
        support.check_opset(opsets)
        if not graph.output:
            raise ModelError("the model has no outputs")
        nodes = needed_nodes(graph.node, (output.name for output in graph.output))
        support.check_size(nodes, self.functions)
        support.check_support(nodes, opsets, self.functions)
        scope = _Scope(ChainMap(self._initialisers(graph, self.file.weights)), opsets)
        scope.values.update({name: self._constant(given) for name, given in constants.items()})
        self._add_inputs([info for info in graph.input if info.name not in scope.values], shapes, scope)
        self._run_nodes(nodes, scope)
        self.results = [self._loaded(scope.find(output.name)) for output in graph.output]
        for output, result in zip(graph.output, self.results, strict=True):
            for name, x in as_ports(str(output.name), result).items():
                self.builder.output(name, self.squeezed.as_output(x))
        return self.builder.finish()

    def _constant(self, given: Any) -> Operand:
        constant: Operand = regrouped(map(self.builder.constant, flattened([given])), [given])[0]
        return constant

    def _add_inputs(self, inputs: Sequence[onnx.ValueInfoProto], shapes: Shapes, scope: _Scope) -> None:
        groups = [tensors_of(info, shapes if isinstance(shapes, Mapping) else {}) for info in inputs]
        resolved = resolve_shapes({each.name: declared_shape(each) for group in groups for each in group}, shapes)
        added: dict[str, Any] = {}
        for info, group in zip(inputs, groups, strict=True):
            for each in group:
                if each.name in added:
                    raise ModelError(f"the model has two inputs named '{each.name}'")
                added[each.name] = self._add_input(each, resolved[each.name], may_be_narrow=not is_sequence(info))
            tensors = tuple(added[each.name] for each in group)
            scope.values[info.name] = Items(tensors) if is_sequence(info) else tensors[0]

    def _add_input(self, info: onnx.ValueInfoProto, shape: Sequence[int], *, may_be_narrow: bool) -> Value | Narrow:
        element_type, name = info.type.tensor_type.elem_type, str(info.name)
        if may_be_narrow and element_type in NARROW_TYPES:
            dtype = NARROW_TYPES[element_type]
            return Narrow(dtype, self.builder.input(name, byte_type(dtype), shape))
        return self.builder.input(name, dtype_of(element_type, f"input '{name}'"), shape)

    def _initialisers(self, graph: onnx.GraphProto, weights: Mapping[int, memoryview]) -> dict[str, Operand]:
        if graph.sparse_initializer:
            name = graph.sparse_initializer[0].values.name
            raise UnsupportedError(f"initialiser '{name}' is sparse; save the model with dense weights")
        return {
            tensor.name: StoredTensor(tensor, self.file, weights.get(position))
            for position, tensor in enumerate(graph.initializer)
        }

    def _loaded(self, operand: Operand) -> Value | Container:
        return operand.loaded(self.builder) if isinstance(operand, StoredTensor) else operand

    def _value(self, operand: Operand) -> Value:
        if isinstance(value := self._loaded(operand), Value):
            return value
        raise UnsupportedError(f"it takes plain tensors, but an operand is {structure_of(value)}")

    def _run_nodes(self, nodes: Sequence[onnx.NodeProto], scope: _Scope) -> None:
        self.nodes_run += len(nodes)
        support.check_limits(self.nodes_run, scope.depth)
        for node in nodes:
            layer = scope.layer_of(node)
            note_module(layer, node)
            with _blaming(layer, node.op_type), translating(scope.names_of(node)):
                self.builder.set_layer(layer)
                results = self._run_node(node, replace(scope, feeds=partial(scope.leads_to, nodes, node)))
                for position, name in enumerate(node.output):
                    if name:
                        result = self._result(results, position, scope)
                        scope.values[name] = within_given_bound(result, scope.names_of_result(node, position))

    def _result(self, results: Sequence[Operand | None], position: int, scope: _Scope) -> Operand:
        result = results[position] if position < len(results) else None
        if result is None:
            raise UnsupportedError(f"its output {position} is not supported; export the model without it")
        if isinstance(result, Value) and not scope.standard:
            check_rank(result)
        return result

    def _run_node(self, proto: onnx.NodeProto, scope: _Scope) -> Sequence[Operand | None]:
        operands = [self._find(scope, name) if name and name not in scope.omitted else None for name in proto.input]
        attributes = scope.attributes_of(proto)
        inner = replace(scope, caller=scope.layer_of(proto), depth=scope.depth + 1)
        if lowering := users_lowering(support.op_name(proto)):
            values = [None if operand is None else self._value(operand) for operand in operands]
            return lower(lowering, self.builder, values, {name: value_of(each) for name, each in attributes.items()})
        if function := self.functions.get(support.function_key(proto)):
            defaults = {attribute.name: attribute for attribute in function.attribute_proto}
            if unknown := sorted(attributes.keys() - defaults.keys() - set(function.attribute)):
                raise UnsupportedError(f"it has the attributes {unknown}, which the function does not take")
            return self._call(function, operands, replace(inner, arguments={**defaults, **attributes}))

        schema, reason = support.schema_of(proto, scope.opsets), support.why_unsupported(proto, scope.opsets)
        if schema is None or reason:
            raise UnsupportedError(f"the op is not supported: {reason}")
        support.check_signature(schema, proto, attributes)

        # Were `expand` to refer to the node, the cycle would hold the model's weights until Python next collected.
        read: set[str] = set()

        def expand() -> Sequence[Operand | None]:
            read.update(attributes)
            return self._expand(proto, schema, operands, replace(inner, arguments=attributes, standard=True))

        def run_subgraph(graph: onnx.GraphProto, arguments: Sequence[Any]) -> list[Any]:
            results = self._run_subgraph(graph, arguments, inner)
            self.builder.set_layer(inner.caller)
            return results

        node = Node(
            support.op_name(proto),
            schema,
            self.builder,
            self.file,
            operands,
            attributes,
            scope.results_of(proto),
            run_subgraph,
            lambda body, graph, arguments: self._run_body(body, graph, arguments, inner),
            inner.caller,
            expand,
            self.draws,
            scope.feeds,
            self.prefers_constants,
            read,
        )
        results = with_containers(node, self.squeezed.translate) if support.is_translated(proto) else expand()
        if unread := sorted(attributes.keys() - read):
            raise UnsupportedError(f"the attributes {unread} are not supported")
        return results

    def _run_subgraph(self, graph: onnx.GraphProto, arguments: Sequence[Any], scope: _Scope) -> list[Any]:
        values = self._initialisers(graph, {})
        values.update(zip((info.name for info in graph.input), arguments, strict=True))
        scope = replace(scope, values=scope.values.new_child(values))
        outputs = [output.name for output in graph.output]
        self._run_nodes(needed_nodes(graph.node, outputs), scope)
        return [self._loaded(self._find(scope, name)) for name in outputs]

    def _run_body(self, body: _core.Body, graph: onnx.GraphProto, arguments: Sequence[Any], scope: _Scope) -> list[Any]:
        outer, self.builder = self.builder, body.builder
        self.bodies.append(body)
        try:
            with self.draws.inside(body, trip=arguments[0] if arguments else None):
                return self._run_subgraph(graph, arguments, scope)
        except NeedsConstantError as error:
            inputs = sorted(
                {name for position in error.inputs for name in body.operands[int(position)].inputs_behind()}
            )
            error.args = (str(error).replace(str(error.inputs), str(inputs or "its loop")),)
            error.inputs = inputs
            raise
        finally:
            self.builder = outer
            self.bodies.pop()

    def _find(self, scope: _Scope, name: str) -> Operand:
        operand = scope.find(name)
        for body in self.bodies:
            operand = with_each_tensor(operand, body.capture)
        return operand

    def _call(
        self, function: onnx.FunctionProto, operands: Sequence[Operand | None], scope: _Scope
    ) -> list[Operand | None]:
        values = {name: operand for name, operand in zip(function.input, operands, strict=False) if operand is not None}
        opsets = {**scope.opsets, **support.opsets_of(function.opset_import)}
        scope = replace(
            scope, values=ChainMap(values), opsets=opsets, omitted=frozenset(function.input) - values.keys()
        )
        self._run_nodes(needed_nodes(function.node, function.output), scope)
        return [scope.values.get(name) for name in function.output]

    def _expand(
        self, proto: onnx.NodeProto, schema: Any, operands: Sequence[Operand | None], scope: _Scope
    ) -> list[Operand | None]:
        """Runs the body with which the ONNX standard defines the op."""
        dependent = schema.has_context_dependent_function
        versions = schema.context_dependent_function_opset_versions if dependent else schema.function_opset_versions
        # A body may be written only in a later opset than the op's own, and then still means the same.
        opset = scope.opsets[support.domain_of(proto.domain)]
        version = max((version for version in versions if version <= opset), default=min(versions))
        if dependent:
            node = onnx.NodeProto(op_type=proto.op_type, domain=proto.domain, output=proto.output)
            node.input.extend(
                "" if operand is None else name for name, operand in zip(proto.input, operands, strict=True)
            )
            for name, attribute in scope.arguments.items():
                node.attribute.append(attribute)
                node.attribute[-1].name = name
            types = [self._type_of(operand).SerializeToString() for operand in operands]
            body = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
        else:
            body = schema.get_function_with_opset_version(version)
        if not body:
            raise UnsupportedError("the op is not supported with these operands and attributes")
        defaults = {name: entry.default_value for name, entry in schema.attributes.items() if entry.default_value.type}
        function = onnx.FunctionProto.FromString(body)
        return self._call(function, operands, replace(scope, arguments={**defaults, **scope.arguments}))

    def _type_of(self, operand: Operand | None) -> onnx.TypeProto:
        if operand is None:
            return onnx.TypeProto()
        if isinstance(value := self._loaded(operand), Narrow):
            return onnx.helper.make_tensor_type_proto(element_type_of(value), value.stored.shape)
        value = self._value(value)
        return onnx.helper.make_tensor_type_proto(element_type_of(value), value.shape)


def import_with_constants(
    model: onnx.ModelProto, shapes: Shapes, constants: Mapping[str, Any]
) -> tuple[_core.Graph, list[Value | Container]]:
    """Fixes some inputs to these arrays, or containers of them. Also gives the structure of the outputs."""
    importer = _Importer(ModelFile(model), prefers_constants=True)
    return importer.run_model(shapes, constants), importer.results


def import_onnx(model: str | os.PathLike[str] | onnx.ModelProto, shapes: Shapes | None = None) -> _core.Graph:
    """Translates a model. Its weights are borrowed from the mapped file, and not copied.

    `shapes` gives sizes for inputs or for named dimensions.
    """
    if not isinstance(model, onnx.ModelProto | str | os.PathLike):
        raise InputError(f"an ONNX model is a path or an onnx.ModelProto, not a {type(model).__name__}")
    file = ModelFile(model) if isinstance(model, onnx.ModelProto) else ModelFile.read(Path(model))
    return _Importer(file).run_model({} if shapes is None else shapes, {})
