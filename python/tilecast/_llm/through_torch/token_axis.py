"""Checks that a traced model treats its tokens apart, except in attention.

Then its one sequence can be replaced by any tokens of any sequences: a chunk, or one from each of a batch.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from tilecast._frontends.torch.node import full_name, short_name
from tilecast._frontends.torch.origins import user_line
from tilecast._frontends.torch.support import is_size_arithmetic
from tilecast._llm.through_torch import markers
from tilecast._llm.through_torch.tracing import refuse

_LOOKS_UP = ("embedding", "index", "index_select", "gather")
_TAKES_SHAPE = ("view", "_unsafe_view", "expand", "full", "empty")
# If one of these mixes tokens, its result has not one axis of them.
_SHOWN_BY_SHAPE = {
    *_TAKES_SHAPE,
    *("getitem", "sym_size", "permute", "unsqueeze", "squeeze", "repeat", "alias", "_to_copy", "copy", "full_like"),
    *("embedding", "linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "native_layer_norm", "rms_norm"),
    *("hardswish", "floor_divide"),  # elementwise, though PyTorch does not tag them so
}


def _is_symbolic(size: Any) -> bool:
    return isinstance(size, torch.SymInt | torch.SymFloat | torch.SymBool) and bool(size.node.expr.free_symbols)


def _tensors(node: Node) -> list[torch.Tensor]:
    return [each for each in torch.utils._pytree.tree_leaves(node.meta.get("val")) if isinstance(each, torch.Tensor)]


def _token_axes(tensor: torch.Tensor) -> list[int]:
    return [axis for axis, size in enumerate(tensor.shape) if _is_symbolic(size)]


def arguments_of(node: Node) -> dict[str, Any]:
    schema = getattr(node.target, "_schema", None)
    declared = [] if schema is None else schema.arguments
    defaults = {each.name: each.default_value for each in declared}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def _is_length(node: Any) -> bool:
    return (
        isinstance(node, Node) and isinstance(size := node.meta.get("val"), torch.SymInt) and size.node.expr.is_Symbol
    )


def _is_all_ones(node: Node) -> bool:
    if short_name(node.target) in ("_to_copy", "alias", "clone"):
        return _is_all_ones(node.all_input_nodes[0])
    return short_name(node.target) in ("full", "full_like") and node.args[1] == 1


def first_count(node: Node) -> int | None:
    """If the node counts the tokens one by one, the number that it gives to the first. It then stands for positions."""
    name, arguments = short_name(node.target), arguments_of(node)
    if name == "arange" and _is_length(arguments["end"]) and arguments.get("step", 1) == 1:
        return 0 if arguments.get("start", 0) == 0 else None
    if name == "cumsum" and _is_all_ones(node.all_input_nodes[0]) and _works_along_tokens(node):
        return 1
    return None


def is_table_cut(node: Node) -> bool:
    """Whether the node takes as many rows of a table as there are tokens. It then stands for a gather by positions."""
    given = arguments_of(node)
    if short_name(node.target) != "slice" or given["start"] or given["step"] != 1 or not _is_length(given["end"]):
        return False
    return not _token_axes(given["self"].meta["val"])


def looks_up_positions(nodes: Iterable[Node]) -> bool:
    counts: set[Node] = set()
    for node in nodes:
        reads_counts = not counts.isdisjoint(node.all_input_nodes)
        if is_table_cut(node) or (reads_counts and short_name(node.target) in _LOOKS_UP):
            return True
        if first_count(node) is not None or (reads_counts and not any(x.is_floating_point() for x in _tensors(node))):
            counts.add(node)
    return False


def _is_pointwise(op: Any) -> bool:
    """PyTorch tags only some overloads of an op."""
    family = getattr(op, "overloadpacket", None)
    return family is not None and any(torch.Tag.pointwise in getattr(family, each).tags for each in family.overloads())


def _works_along_tokens(node: Node) -> bool:
    """An op that is not known to keep tokens apart is taken to mix them."""
    name, given = short_name(node.target), arguments_of(node)
    operands = [tensor for each in node.all_input_nodes for tensor in _tensors(each)]
    if name in _SHOWN_BY_SHAPE or not any(map(_token_axes, operands)):
        return False
    if name == "slice" and not given["start"] and given["step"] == 1:
        return False  # it takes all the tokens, or else its result shows that it does not
    axes: Any
    if "pad" in given:
        axes = [-1 - at // 2 for at, amount in enumerate(given["pad"]) if amount]
    elif "indices" in given and isinstance(given["indices"], list):
        axes = [axis for axis, index in enumerate(given["indices"]) if index is not None]
    elif (axes := given.get("dim", given.get("dims"))) in (None, []):
        return not _is_pointwise(node.target)
    x = operands[0]
    return any(axis % x.dim() in _token_axes(x) for axis in ([axes] if isinstance(axes, int) else axes))


def _faults(node: Node) -> Iterator[str]:
    name = short_name(node.target)
    operands = [tensor for each in node.all_input_nodes for tensor in _tensors(each)]
    has_tokens = any(map(_token_axes, operands))
    for result in _tensors(node):
        sizes = [result.shape[axis].node.expr for axis in _token_axes(result)]
        if any(str(symbol).startswith("u") for size in sizes for symbol in size.free_symbols):
            yield "a size that depends on values, as in experts that bypass transformers' experts interface,"
        if len(sizes) > 1:
            yield "a product of all pairs of tokens, as in attention that bypasses transformers' attention interface,"
        if (has_tokens and not sizes) or any(not size.as_coeff_Mul()[1].is_Symbol for size in sizes):
            yield "an op that may mix tokens outside attention"
        if sizes and not has_tokens and name not in _TAKES_SHAPE:
            yield "a tensor that is made from the sequence's length"
    if _works_along_tokens(node):
        yield "an op that may mix tokens outside attention"
    takes_length = any(_is_symbolic(each.meta.get("val")) for each in node.all_input_nodes)
    if takes_length and _tensors(node) and name not in (*_TAKES_SHAPE, "slice"):
        yield "arithmetic on the sequence's length"


def check_tokens_apart(program: ExportedProgram, nodes: Iterable[Node], max_len: int) -> None:
    ranges = [each for symbol, each in program.range_constraints.items() if str(symbol).startswith("s")]
    for node in nodes:
        is_exempt = node.op != "call_function" or node.target in markers.ALL or is_size_arithmetic(node.target)
        if not is_exempt and first_count(node) is None and not is_table_cut(node):
            for fault in _faults(node):
                refuse(f"{fault} ({full_name(node.target)}{user_line(node)})")
    if not ranges or ranges[0].lower > 2:
        refuse("code that depends on the sequence's length")
    if ranges[0].upper < max_len:
        refuse("code that depends on the sequence's length", f"It does not up to max_len={ranges[0].upper}")
