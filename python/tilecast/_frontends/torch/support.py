"""Which nodes a program needs, and everything that can be refused before any is translated."""

import math
import operator
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from tilecast._errors import UnsupportedError
from tilecast._frontends.torch import ops  # noqa: F401 (fills the table of translations)
from tilecast._frontends.torch.node import full_name, is_complex, is_random, translation_of
from tilecast._frontends.torch.origins import layer_of, user_line

_SIZE_FUNCTIONS = (torch.sym_float, torch.sym_int, torch.sym_ite, torch.sym_max, torch.sym_min, torch.sym_not, round)


def is_size_arithmetic(target: Any) -> bool:
    """A Python function of sizes, which are plain numbers by the time that it is called."""
    return getattr(target, "__module__", "") in (operator.add.__module__, math.__name__) or target in _SIZE_FUNCTIONS


def _is_computable(number: Any) -> bool:
    """PyTorch also checks where its views lie in memory, which means nothing here."""
    if not isinstance(number, torch.fx.Node) or not free_unbacked_symbols(number.meta["val"]):
        return True
    if is_size_arithmetic(number.target):
        return all(map(_is_computable, number.all_input_nodes))
    return number.op == "placeholder" or translation_of(number.target) is not None


def _is_assumption(condition: Any) -> bool:
    """Some ops, such as torchvision's nms, are traced as if they found two items or more, though they may find none."""
    if getattr(condition, "target", None) is not operator.ge or condition.args[1] != 2:
        return False
    return condition.args[0].target is torch.ops.aten.sym_size.int and bool(
        free_unbacked_symbols(condition.meta["val"])
    )


def is_assertion(node: torch.fx.Node) -> bool:
    if node.target is torch.ops.aten._assert_scalar.default:
        return _is_computable(node.args[0]) and not _is_assumption(node.args[0])
    return getattr(node.target, "overloadpacket", None) is torch.ops.aten._assert_async


def needed_nodes(graph: torch.fx.Graph, results: Iterable[Any]) -> list[torch.fx.Node]:
    """Those behind the results or behind an assertion, in order."""
    needed = {result for result in results if isinstance(result, torch.fx.Node)}
    for node in reversed(graph.nodes):
        if node in needed or is_assertion(node):
            needed.update([node, *node.all_input_nodes])
    return [node for node in graph.nodes if node in needed]


def results_of(graph: torch.fx.Graph) -> list[Any]:
    return list(torch.utils._pytree.tree_leaves(graph.output_node().args[0]))


def _calls(nodes: Iterable[torch.fx.Node]) -> Iterator[torch.fx.Node]:
    for node in nodes:
        if node.op == "call_function":
            yield node
        elif node.op == "get_attr":
            inner = operator.attrgetter(str(node.target))(node.graph.owning_module)
            if isinstance(inner, torch.fx.GraphModule):
                yield from _calls(needed_nodes(inner.graph, results_of(inner.graph)))


def _is_training(node: torch.fx.Node, *, may_drop: bool) -> bool:
    schema = getattr(node.target, "_schema", None)
    if schema is None or "aten::" not in schema.name:
        return False
    given: dict[str, Any] = dict(zip((each.name for each in schema.arguments), node.args, strict=False))
    given |= node.kwargs
    drops = (given.get("p") and not may_drop) or (given.get("dropout") and given.get("num_layers") != 1)
    learns = (given.get("training") or given.get("use_input_stats")) and given.get("running_mean") is not None
    return bool((given.get("train") and drops) or learns or given.get("dropout_p"))


def check_evaluation_mode(program: ExportedProgram, *, may_drop: bool) -> None:
    """Takes the program as it was exported, where dropout is still whole."""
    for node in _calls(needed_nodes(program.graph, results_of(program.graph))):
        if _is_training(node, may_drop=may_drop):
            raise UnsupportedError(
                f"layer '{layer_of(node)}' ({full_name(node.target)}){user_line(node)} is in training mode, where it "
                "is random or learns from each batch; call model.eval() before compiling or exporting"
            )


def _constant_nodes(nodes: Iterable[torch.fx.Node], inputs: Collection[str]) -> set[torch.fx.Node]:
    constant: set[torch.fx.Node] = set()
    for node in nodes:
        varies = node.name in inputs or is_random(node) or isinstance(node.target, torch._ops.HigherOrderOperator)
        if not varies and constant.issuperset(node.all_input_nodes):
            constant.add(node)
    return constant


def check_ops(nodes: Sequence[torch.fx.Node], inputs: Collection[str]) -> None:
    """An op needs a translation only if its result can change with the placeholders of these names."""
    constant = _constant_nodes(nodes, inputs)
    unsupported: dict[str, list[torch.fx.Node]] = defaultdict(list)
    for node in _calls(nodes):
        if node in constant or is_size_arithmetic(node.target):
            continue
        if translation_of(node.target) is None:
            unsupported[full_name(node.target)].append(node)
        elif is_complex(node) and translation_of(node.target, on_complex=True) is None:
            unsupported[f"{full_name(node.target)} on complex numbers"].append(node)
    lines = [
        f"\n  {name} in layer '{layer_of(first)}'{user_line(first)}" + (f", and {len(others)} more" if others else "")
        for name, (first, *others) in unsupported.items()
    ]
    if lines:
        raise UnsupportedError(
            f"the model uses {len(lines)} unsupported op(s); rewrite them, or run that part in PyTorch:{''.join(lines)}"
        )
