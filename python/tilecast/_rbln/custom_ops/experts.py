"""The `custom_moe_glu*` ops, which compute only the experts that each token chose.

They take routing weights [E, T] that are 0 but for the chosen. The model makes them by a top-k along the first axis and
a scatter into zeros, and perhaps scales each expert's. So the choice is read from before the scatter, which never runs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from tilecast._core import GraphBuilder, Value
from tilecast._errors import UnsupportedError
from tilecast._frontends.torch.node import known, short_name
from tilecast._frontends.torch.origins import layer_of
from tilecast._llm.experts import Linear, mix_experts, top_k
from tilecast._llm.families.gpt_oss import clipped_gate
from tilecast._llm.families.layers import silu
from tilecast._llm.quantised.layouts import Codes, bit_fields
from tilecast._llm.quantised.packed import pack
from tilecast._llm.quantised.schemes import MXFP4
from tilecast._rbln.custom_ops import schemas

# Gemma 4, the one model that asks for "gelu", is defined with the approximation by tanh.
_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {"silu": silu, "gelu": lambda x: x.tanh_gelu()}


@dataclass(frozen=True)
class Routing:
    indices: Node  # [k, T]
    weights: Node  # likewise
    scales: Node | None  # [E, 1]

    @classmethod
    def of(cls, node: Node) -> "Routing":
        masked, scales = schemas.arguments_of(node)["masked_routing_weight"], None
        if short_name(masked.target) == "mul" and _shape(masked.args[1]) == [_shape(masked)[0], 1]:
            masked, scales = masked.args
        if masked.target is not torch.ops.aten.scatter.src or masked.args[1] != 0 or not _is_zeros(masked.args[0]):
            raise UnsupportedError(
                "its masked_routing_weight must be the chosen experts' weights, scattered into zeros along axis 0"
            )
        return cls(masked.args[2], masked.args[3], scales)

    @property
    def operands(self) -> list[Node]:
        return [each for each in (self.indices, self.weights, self.scales) if each is not None]


def _shape(argument: Any) -> list[int]:
    return list(argument.meta["val"].shape) if isinstance(argument, Node) else []


def _is_zeros(node: Node) -> bool:
    return short_name(node.target) in ("full_like", "full") and node.args[1] == 0


def choose(x: Value, k: int, dim: int, largest: bool) -> list[Value]:
    """A router's top-k, on the device."""
    scores = x.move_axis(dim, -1)
    return [each.move_axis(-1, dim) for each in top_k(scores, k, by=None if largest else scores.negate())]


def mix(builder: GraphBuilder, node: Node, value_of: Callable[[Node], Value]) -> Value:
    given, routing, layer = schemas.arguments_of(node), Routing.of(node), layer_of(node).rpartition(".")[0]
    x, experts = value_of(given["hidden_states"]), _shape(given["masked_routing_weight"])[0]
    indices, weights = (value_of(each).transpose([1, 0]) for each in (routing.indices, routing.weights))
    if routing.scales is not None:
        weights = weights * value_of(routing.scales).convert(weights.dtype).squeeze(1).gather(indices)

    def matrices(name: str) -> Value:
        if f"{name}_weight" in given:
            return value_of(given[f"{name}_weight"]).transpose([0, 2, 1])
        blocks, scales = (known(value_of(given[f"{name}_{part}"]), "its weights") for part in ("blocks", "scales"))
        return pack(name, Codes(MXFP4, bit_fields(blocks, 4), scales, MXFP4.group)).weights(builder)

    def gated(gate: Value, up: Value) -> Value:
        if "hidden_act" not in given:
            alpha, limit = (float(known(value_of(given[each]), f"its {each}")) for each in ("alpha", "limit"))
            return clipped_gate(gate, up, alpha, limit)
        if given["hidden_act"] not in _ACTIVATIONS:
            raise UnsupportedError(f"its hidden_act is {given['hidden_act']!r}; use one of {list(_ACTIVATIONS)}")
        return _ACTIVATIONS[given["hidden_act"]](gate) * up

    def expert(rows: Value, linear: Linear) -> Value:
        def project(name: str, inputs: Value) -> Value:
            builder.set_layer(f"{layer}.{name}")
            bias = given[f"{name}_bias"] and value_of(given[f"{name}_bias"]).convert(inputs.dtype)
            return linear(inputs, matrices(name), bias)

        results = project("down_proj", gated(project("gate_proj", rows), project("up_proj", rows)))
        builder.set_layer(layer_of(node))
        return results

    dtype = x.dtype if "gate_proj_weight" in given else np.float32  # which is the type of unpacked weights
    return mix_experts(x.convert(dtype), indices, weights.convert(dtype), experts, expert).convert(x.dtype)
