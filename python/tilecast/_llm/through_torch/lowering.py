"""Builds an entry from a traced model. The PyTorch front end translates all but the markers, positions and routing."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from tilecast._core import Arithmetic, Constant, Value
from tilecast._frontends.torch import support
from tilecast._frontends.torch.importer import Importer
from tilecast._frontends.torch.node import short_name
from tilecast._frontends.torch.origins import layer_of
from tilecast._frontends.torch.weights import dtype_of
from tilecast._llm.blocks import WHOLE, Blocks, part_of
from tilecast._llm.cache import Cache
from tilecast._llm.experts import Linear, mix_experts, top_k
from tilecast._llm.through_torch import markers
from tilecast._llm.through_torch.token_axis import arguments_of, first_count, is_table_cut
from tilecast._tensors import array_of

# Up to this width, picking from a row is done by comparing, on the device.
_MAX_ROUTER_WIDTH = 2048


class Traced:
    """What the entries share: the nodes behind the logits, and one constant for each tensor."""

    def __init__(self, program: ExportedProgram) -> None:
        self.result = support.results_of(program.graph)[-1]
        self.nodes = _nodes_behind(self.result)
        stored = {**program.state_dict, **program.constants}
        targets = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
        self.tensors = {node: stored[targets[node.name]] for node in self.nodes if targets.get(node.name) in stored}
        self._constants: dict[Hashable, Constant] = {}

    def constant(self, tensor: torch.Tensor) -> Constant:
        if (key := _identity(tensor)) not in self._constants:
            data = None if tensor.is_meta else array_of(tensor.detach().contiguous())
            self._constants[key] = Constant(dtype_of(tensor.dtype), list(tensor.shape), data)
        return self._constants[key]

    def logits(self, blocks: Blocks, cache: Cache) -> Value:
        return _Entry(self, blocks, cache).logits()


def _nodes_behind(result: Node) -> list[Node]:
    """Without assertions, which speak of the traced sequence and not of an entry's tokens."""
    needed = {result}
    for node in reversed(result.graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    return [node for node in result.graph.nodes if node in needed]


def _identity(tensor: torch.Tensor) -> str:
    """The same for tied weights."""
    return str((tensor.untyped_storage()._cdata, tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype))


def _is_last_axis(node: Node) -> bool:
    rank = node.all_input_nodes[0].meta["val"].dim()
    return bool(rank and arguments_of(node)["dim"] % rank == rank - 1)


def _is_only_cut(node: Node) -> bool:
    return all(short_name(user.target) in ("slice", "split_with_sizes") and _is_last_axis(user) for user in node.users)


class _Entry:
    def __init__(self, traced: Traced, blocks: Blocks, cache: Cache) -> None:
        self._traced = traced
        self._blocks = blocks
        self._cache = cache
        self._importer = Importer(blocks.builder)
        self._scope: dict[Node, Any] = {}
        self._waiting: Iterator[Node] = iter(traced.nodes)
        self._attentions: list[str] = []
        self._expert_linear: Linear
        self._experts_end: Node

    def logits(self) -> Value:
        self._run_waiting()
        rows = self._scope[self._traced.result].squeeze(0)
        return rows if rows.extent(0) == self._blocks.sequences else self._blocks.last_tokens(rows)

    def _run_waiting(self) -> None:
        """To the end of the model, or of the experts that it is inside."""
        for node in self._waiting:
            if node.target is markers.leave_experts:
                self._experts_end = node
                return
            if node.op == "placeholder":
                self._scope[node] = self._placeholder(node)
                continue
            self._blocks.builder.set_layer(layer_of(node))
            if (made := self._own(node) if node.op == "call_function" else None) is None:
                self._importer.run([node], self._scope)
            else:
                self._scope[node] = made

    def _placeholder(self, node: Node) -> Value:
        blocks, tensor = self._blocks, self._traced.tensors.get(node)
        if tensor is None:
            blocks.builder.set_layer("tokens")
            tokens = blocks.input("tokens", [blocks.sequences, blocks.queries])
            return tokens.reshape([1, blocks.tokens]).convert(np.int64)
        if isinstance(tensor, torch.nn.Parameter):
            blocks.parameters[_identity(tensor)] = math.prod(tensor.shape)
        return blocks.builder.literal(self._traced.constant(tensor), dtype_of(tensor.dtype))

    def _own(self, node: Node) -> Any:
        """None leaves the node to the front end."""
        name, given = short_name(node.target), torch.fx.node.map_arg(arguments_of(node), self._operand)
        if node.target is markers.attend:
            return self._attend(layer_of(node), **given)
        if node.target is markers.enter_experts:
            return self._mix_experts(node, **given)
        if node.target is markers.last_tokens:
            return self._blocks.last_tokens(given["x"].squeeze(0)).unsqueeze(0)
        if node.target is markers.expert_linear or (name == "linear" and _is_only_cut(node)):
            product = self._product(node, *given.values())
            return product if _is_only_cut(node) else product(WHOLE)
        if callable(given.get("self")):
            return _parts(given["self"], given)
        if name in _ROUTING and _is_last_axis(node) and given["self"].extent(-1) <= _MAX_ROUTER_WIDTH:
            return _ROUTING[name](given["self"], given)
        return self._by_position(node, given)

    def _by_position(self, node: Node, given: dict[str, Any]) -> Value | None:
        if is_table_cut(node):
            return given["self"].gather(self._blocks.positions(), given["dim"])  # type: ignore[no-any-return]
        if (first := first_count(node)) is None:
            return None
        counts = (self._blocks.positions() + first).convert(dtype_of(node.meta["val"].dtype))
        return counts.along_axis(given["self"], given["dim"]).broadcast(given["self"].shape) if first else counts

    def _operand(self, node: Node) -> Any:
        return self._importer.value(self._scope[node])

    def _attend(
        self, name: str, q: Value, k: Value, v: Value, sinks: Value | None, scale: float, window: int, soft_cap: float
    ) -> Value:
        q, k, v = (each.squeeze(0).move_axis(1, 0) for each in (q, k, v))
        tokens, heads, width = q.shape
        groups = [k.extent(1), heads // k.extent(1)]
        repeats = self._attentions.count(name)  # a layer that runs again needs another cache
        self._attentions.append(name)
        mixed = self._cache.attend(
            f"{name}.{repeats}" if repeats else name,
            q.reshape([tokens, *groups, width]),
            k,
            v,
            scale=scale,
            slides=window > 0,
            soft_cap=soft_cap,
            sinks=sinks and sinks.reshape([*groups, 1]),
        )
        return mixed.reshape([1, tokens, heads, v.extent(-1)])

    def _mix_experts(self, node: Node, x: Value, indices: Value, weights: Value, experts: int) -> Value:
        banks = self._blocks.expert_banks

        def expert(rows: Value, linear: Linear) -> Value:
            def by_bank(flat: Value) -> Value:
                return (
                    flat if flat.extent(0) == rows.extent(0) else flat.reshape([rows.extent(0), banks, flat.extent(1)])
                )

            def flat_linear(
                rows: Value, weight: Value, bias: Value | None = None, scales: Value | None = None
            ) -> Value:
                """The traced ops take matrices, so each bank's rows pass for further rows."""
                product = linear(by_bank(rows), weight, bias, scales)
                return product.reshape([math.prod(product.shape[:-1]), product.extent(-1)])

            self._scope[node], self._expert_linear = rows, flat_linear
            self._run_waiting()
            self._blocks.builder.set_layer(layer_of(node))
            return by_bank(self._operand(self._experts_end.args[0]))

        mixed = mix_experts(x, indices, weights, experts, expert, banks=banks)
        self._scope[self._experts_end] = mixed
        return mixed

    def _product(self, node: Node, x: Value, weight: Value, bias: Value | None) -> Callable[[slice], Value]:
        """A fused layer is taken a part of its outputs at a time, so that each is sharded as its readers are."""

        def part(outputs: slice) -> Value:
            self._blocks.builder.set_layer(layer_of(node))
            addend = bias and part_of(bias, outputs)
            if node.target is markers.expert_linear:
                return self._expert_linear(x, part_of(weight, outputs), addend)
            return x.gemm(part_of(weight.move_axis(0, -1), outputs), addend, 1, 1)

        return part


def _parts(product: Callable[[slice], Value], given: dict[str, Any]) -> Value | list[Value]:
    """A slice or a split of the product."""
    if "split_sizes" not in given:
        return product(slice(given["start"], given["end"], given["step"]))
    edges = itertools.accumulate(given["split_sizes"], initial=0)
    return [product(slice(start, end)) for start, end in itertools.pairwise(edges)]


def _names(x: Value, indices: Value) -> Value:
    """[..., picks, width]: whether each of the indices names each element of its row of `x`."""
    return indices.convert(np.int32).unsqueeze(-1).apply(Arithmetic.EQUAL, x.positions_along(-1).convert(np.int32))


def _top_k(x: Value, given: dict[str, Any]) -> list[Value]:
    values, indices = top_k(x, given["k"], by=None if given["largest"] else x.negate())
    return [values, indices.convert(np.int64)]


def _gather(x: Value, given: dict[str, Any]) -> Value | None:
    if given["index"].shape[:-1] != x.shape[:-1] or not x.is_float:
        return None
    return _names(x, given["index"]).select(x.unsqueeze(-2), x.scalar(0)).reduce(Arithmetic.ADD, [-1]).squeeze(-1)


def _scatter(x: Value, given: dict[str, Any]) -> Value | None:
    if given["index"].shape[:-1] != x.shape[:-1] or "value" not in given or "reduce" in given:
        return None
    hits = _names(x, given["index"]).convert(np.int32).reduce(Arithmetic.ADD, [-2]).squeeze(-2)
    return hits.apply(Arithmetic.EQUAL, 0).select(x, x.scalar(given["value"]))


_ROUTING: dict[str, Callable[[Value, dict[str, Any]], Any]] = {"topk": _top_k, "gather": _gather, "scatter": _scatter}
