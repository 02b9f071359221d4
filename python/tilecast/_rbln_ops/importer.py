"""From an exported program whose inputs include static tensors, to a graph that holds them as state."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch.fx import Node

from tilecast import _core
from tilecast._core import Value
from tilecast._errors import UnsupportedError
from tilecast._frontends.torch import support
from tilecast._frontends.torch.importer import Importer, blaming, finish_graph, placeholders
from tilecast._frontends.torch.node import Translation, as_value, known, op
from tilecast._frontends.torch.ops.products import linear
from tilecast._frontends.torch.origins import layer_of
from tilecast._frontends.torch.states import Program
from tilecast._rbln_ops import experts, schemas
from tilecast._rbln_ops.attention import Attention
from tilecast._rbln_ops.statics import Static, Statics

op(f"{schemas.NAMESPACE}.linear")(linear)

_CACHES = ("kcache", "vcache", "cache")


def _is_own(node: Node) -> bool:
    return schemas.name_of(node) not in (None, "linear")


def _operands(node: Node) -> Sequence[Node]:
    """The nodes whose values it reads. A custom op reaches its caches itself, and its routing before the scatter."""
    if not _is_own(node):
        return node.all_input_nodes
    given = schemas.arguments_of(node)
    skipped = (*_CACHES, "masked_routing_weight", "attn_mask")
    with blaming(node, layer_of(node)):
        routing = experts.Routing.of(node).operands if schemas.name_of(node) in schemas.EXPERTS else []
    return routing + [each for name, each in given.items() if isinstance(each, Node) and name not in skipped]


def _needed_nodes(program: Program, results: Sequence[Any]) -> list[Node]:
    needed = {each for each in results if isinstance(each, Node)}
    for node in reversed(program.core.graph.nodes):
        if node in needed or support.is_assertion(node) or _is_own(node):
            needed.update([node, *_operands(node)])
    return [node for node in program.core.graph.nodes if node in needed]


def _is_update(result: Any) -> bool:
    return isinstance(result, Node) and schemas.name_of(result) in schemas.UPDATES


def import_with_statics(
    program: Program, shapes: Mapping[str, list[int]], statics: Mapping[str, Static]
) -> _core.Graph:
    """`shapes` and `statics` are by placeholder, and have none in common. An updated cache is not among the outputs."""
    if program.writes or program.changed_inputs:
        raise UnsupportedError("the model changes a tensor in place; update static inputs with rbln_cache_update")
    outputs = {name: result for name, result in program.outputs.items() if not _is_update(result)}
    nodes = _needed_nodes(program, list(outputs.values()))
    varying = shapes.keys() | statics.keys() | {node.name for node in nodes if _is_own(node)}
    support.check_ops([node for node in nodes if not _is_own(node)], varying)

    is_routed = any(schemas.name_of(node) in schemas.EXPERTS for node in nodes)
    importer = Importer(None, {"topk": Translation(experts.choose, frozenset({"sorted"}))} if is_routed else {})
    builder, scope = importer.builder, placeholders(program, importer, shapes, {})

    def value_of(argument: Any) -> Value:
        return as_value(builder, importer.value(scope[argument]) if isinstance(argument, Node) else argument)

    states = Statics(builder, statics)
    attention = Attention(builder, states, value_of)

    def lower(node: Node) -> Value:
        if schemas.name_of(node) in schemas.EXPERTS:
            return experts.mix(builder, node, value_of)
        if not _is_update(node):
            return attention.attend(node)
        cache, part, position, axis = schemas.arguments_of(node).values()
        return states.update(cache, value_of(part), value_of(position), known(value_of(axis), "its axis").item())

    for node in nodes:
        if node.op == "placeholder" and node.name in statics:
            scope[node] = states.plain(node)
        elif _is_own(node):
            with blaming(node, layer_of(node)):
                builder.set_layer(layer_of(node))
                scope[node] = lower(node)
        else:
            importer.run([node], scope)
    for name, result in outputs.items():
        builder.output(name, value_of(result))
    states.finish()
    return finish_graph(importer)
