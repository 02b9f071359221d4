"""From a traced module to a graph in which its static inputs are states."""

from collections.abc import Mapping

from tilecast import _core
from tilecast._frontends.torch import support
from tilecast._frontends.torch.importer import Importer, _placeholders
from tilecast._frontends.torch.node import as_value
from tilecast._frontends.torch.states import Program
from tilecast._frontends.torch.weights import dtype_of
from tilecast._rbln.statics import Static


def import_with_statics(
    program: Program, shapes: Mapping[str, list[int]], statics: Mapping[str, Static]
) -> _core.Graph:
    """`shapes` has the other inputs. Both are by the names of the placeholders."""
    writes = {name: new for name, new in program.changed_inputs.items() if name in statics}
    nodes = support.needed_nodes(program.core.graph, [*program.outputs.values(), *writes.values()])
    support.check_ops(nodes, {*shapes, *statics})
    importer = Importer()
    builder, states = importer.builder, {}
    for name, static in statics.items():
        builder.set_layer(static.name)
        initial = None if static.initial is None else importer.weights.value_of(static.initial)
        states[name] = builder.state(static.name, dtype_of(static.dtype), list(static.shape), initial)
    scope = _placeholders(program, importer, shapes, states)
    importer.effects.states.update(node for node in scope if node.name in statics)
    importer.run(nodes, scope)
    for name, output in program.outputs.items():
        builder.output(name, as_value(builder, importer.value(scope.get(output, output))))
    for name, new in writes.items():
        builder.set_layer(statics[name].name)
        builder.update(states[name], importer.value(scope[new]).convert(states[name].dtype))
    return builder.finish()
