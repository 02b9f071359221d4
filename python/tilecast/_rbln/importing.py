"""From a traced module to a graph in which its static inputs are states, and its custom ops are Tilecast's own."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from torch.fx import Node

from tilecast import _core
from tilecast._core import Value
from tilecast._frontends.torch import support
from tilecast._frontends.torch.importer import ProgramImport, blaming
from tilecast._frontends.torch.node import Translation, known, op
from tilecast._frontends.torch.ops.products import linear
from tilecast._frontends.torch.origins import layer_of
from tilecast._frontends.torch.states import Program, name_states
from tilecast._frontends.torch.weights import dtype_of
from tilecast._rbln.custom_ops import experts, schemas
from tilecast._rbln.custom_ops.attention import Attention
from tilecast._rbln.custom_ops.caches import Caches
from tilecast._rbln.idioms import find_idiom
from tilecast._rbln.statics import Static

op(f"{schemas.NAMESPACE}.linear")(linear)

_NOT_READ = ("kcache", "vcache", "cache", "masked_routing_weight")


def _is_custom(node: Node) -> bool:
    """But for `linear`, which is a plain translation."""
    return schemas.name_of(node) not in (None, "linear")


def _is_update(result: Any) -> bool:
    return isinstance(result, Node) and schemas.name_of(result) in schemas.UPDATES


def _operands(node: Node, held: Mapping[Node, Any]) -> Sequence[Node]:
    """Those whose values it reads. A custom op reaches its caches itself, and its routing before the scatter."""
    if (idiom := find_idiom(node, held)) is not None:
        return idiom.operands
    if not _is_custom(node):
        return list(node.all_input_nodes)
    with blaming(node, layer_of(node)):
        routing = experts.Routing.of(node).operands if schemas.name_of(node) in schemas.EXPERTS else []
    given = schemas.arguments_of(node)
    return routing + [each for name, each in given.items() if isinstance(each, Node) and name not in _NOT_READ]


class _Import(ProgramImport):
    def __init__(
        self,
        program: Program,
        shapes: Mapping[str, list[int]],
        statics: Mapping[str, Static],
        buffers: Mapping[Hashable, str],
    ) -> None:
        super().__init__(program, shapes, {}, buffers)
        self._statics = statics
        self._caches = Caches(self.builder, self.importer.weights, statics)
        self._attention = Attention(self.builder, self._caches, self.value_of)
        inputs = program.core.graph.find_nodes(op="placeholder")
        changed = {name: new for name, new in program.changed_inputs.items() if name in statics}
        self._changed = {node: changed[node.name] for node in inputs if node.name in changed}

    def needed_nodes(self, results: Sequence[Any]) -> list[Node]:
        nodes = self.program.core.graph.nodes
        needed = {each for each in [*results, *self._changed.values()] if isinstance(each, Node)}
        for node in reversed(nodes):
            if node in needed or support.is_assertion(node) or _is_custom(node):
                needed.update([node, *_operands(node, self.program.held)])
        return [node for node in nodes if node in needed]

    def check_ops(self, nodes: Sequence[Node], varying: set[str]) -> None:
        super().check_ops([node for node in nodes if not _is_custom(node)], varying | self._statics.keys())

    def run(self, nodes: Sequence[Node]) -> None:
        if any(schemas.name_of(node) in schemas.EXPERTS for node in nodes):
            self.importer.translations["topk"] = Translation(experts.choose, frozenset({"sorted"}))
        for node in nodes:
            if node.name in self._statics:
                self.builder.set_layer(self._statics[node.name].name)
                self.scope[node] = self._caches.plain(node)
                self.importer.effects.states.add(node)
            elif _is_custom(node):
                with blaming(node, layer_of(node)):
                    self.builder.set_layer(layer_of(node))
                    self.scope[node] = self._lowered(node)
            elif (idiom := find_idiom(node, self.program.held)) is not None:
                self.builder.set_layer(layer_of(node))
                made, example = idiom.build(*map(self.value_of, idiom.operands)), node.meta["val"]
                self.scope[node] = made.reshape(list(example.shape)).convert(dtype_of(example.dtype))
            else:
                self.importer.run([node], self.scope)
        self._caches.finish()
        for node, new in self._changed.items():
            self.builder.set_layer(self._statics[node.name].name)
            state = self._caches.plain(node)
            self.builder.update(state, self.value_of(new).convert(state.dtype))

    def _lowered(self, node: Node) -> Value:
        if schemas.name_of(node) in schemas.EXPERTS:
            return experts.mix(self.builder, node, self.value_of)
        if not _is_update(node):
            return self._attention.attend(node)
        cache, *others = schemas.arguments_of(node).values()
        part, position, axis = map(self.value_of, others)
        return self._caches.update(cache, part, position, known(axis, "its axis").item())


def import_with_statics(
    program: Program,
    shapes: Mapping[str, list[int]],
    statics: Mapping[str, Static],
    buffers: Mapping[Hashable, str] | None = None,
) -> _core.Graph:
    """`shapes` has the other inputs. Both are by the names of the placeholders. An updated cache is no output.

    `buffers` names the module's own tensors that are state, by identity. By default, they are those that it writes.
    """
    outputs = {name: result for name, result in program.outputs.items() if not _is_update(result)}
    return _Import(program, shapes, statics, name_states([program]) if buffers is None else buffers).graph(outputs)
