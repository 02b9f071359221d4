"""torch.cond and torch.while_loop, as branches on the Command Processor."""

from collections.abc import Sequence
from typing import Any

import torch

from tilecast import _core
from tilecast._core import Value
from tilecast._frontends.torch.node import Node, Operand, as_value, is_random, op
from tilecast._frontends.torch.origins import layer_of


def _captured(body: _core.Body, operands: Sequence[Any]) -> list[Any]:
    return [body.capture(each) if isinstance(each, Value) else each for each in operands]


def _draws(body: torch.fx.GraphModule) -> bool:
    return any(is_random(node) for module in body.modules() for node in module.graph.nodes)


@op("higher_order.cond")
def cond(
    node: Node, condition: Operand, then: torch.fx.GraphModule, otherwise: torch.fx.GraphModule, operands: Sequence[Any]
) -> list[Value]:
    flag = node.cast(condition, bool)
    if (known := flag.contents()) is not None:
        return node.run_subgraph(then if known.item() else otherwise, operands)
    first, second = (_core.Body(node.builder, layer_of(node.fx)) for _ in range(2))
    with node.effects.draws.inside(first):
        then_results = node.run_body(first, then, _captured(first, operands))
    with node.effects.draws.inside(second):
        other_results = node.run_body(second, otherwise, _captured(second, operands))
    return _core.branch(flag, first, then_results, second, other_results)


@op("higher_order.while_loop")
def while_loop(
    node: Node, holds: torch.fx.GraphModule, step: torch.fx.GraphModule, carried: Sequence[Any], others: Sequence[Any]
) -> list[Value]:
    initial = [as_value(node.builder, each) for each in carried]
    (first,) = node.run_subgraph(holds, [*initial, *others])
    body = _core.Body(node.builder, layer_of(node.fx))
    carried = [body.carry(each) for each in initial]
    trips = [body.carry(node.constant(0))] if _draws(step) or _draws(holds) else []
    with node.effects.draws.inside(body, *trips):
        state = node.run_body(body, step, [*carried, *_captured(body, others)])
        (again,) = node.run_body(body, holds, [*state, *_captured(body, others)])
    return _core.loop(body, node.cast(first, bool), again, state + [trip + 1 for trip in trips], None)[: len(state)]
