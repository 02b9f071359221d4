"""Defines `torch.ops.rbln_custom_ops`. The arguments' names and order are those that optimum-rbln 0.12 calls with.

Only `linear` has values outside a compiled graph. The others change caches that exist on the device alone.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch

NAMESPACE = "rbln_custom_ops"
_LIBRARY = torch.library.Library(NAMESPACE, "FRAGMENT")


def _define(name: str, arguments: str, result: Callable[..., Any]) -> None:
    _LIBRARY.define(f"{name}({arguments}) -> Tensor")
    torch.library.register_fake(f"{NAMESPACE}::{name}", result, lib=_LIBRARY)


def _like_first(first: torch.Tensor, *_others: Any, **_named: Any) -> torch.Tensor:
    return first.new_empty(first.shape)


def _tensors(names: str) -> list[str]:
    return [f"Tensor {name}" for name in names.split()]


def _paged_attention() -> Iterator[tuple[str, list[str]]]:
    for is_flash, is_causal, phase, is_fp8 in itertools.product((0, 1), (0, 1), ("prefill", "decode"), (0, 1)):
        yield (
            f"paged{'_flash' * is_flash}{'_causal' * is_causal}_attn_{phase}{'_kv_fp8' * is_fp8}",
            _tensors(f"q k v {'' if is_causal else 'mask'} kcache vcache seq scale block_table")
            + ["int block_size"]
            + ["int partition"] * is_flash
            + ["bool is_bidirectional"] * (is_causal and phase == "prefill")
            + _tensors("k_scale v_scale") * is_fp8
            + ["Tensor? mask=None", "Tensor? s_aux=None"] * is_causal,
        )


def _sliding_attention() -> Iterator[tuple[str, list[str]]]:
    for phase in ("prefill", "decode"):
        yield (
            f"paged_sliding_window_attn_{phase}",
            _tensors("q k v kcache vcache cache_seq_len cache_offset scale block_table")
            + ["int block_size"]
            + ["bool is_bidirectional"] * (phase == "prefill")
            + ["Tensor? attn_mask=None", "Tensor? s_aux=None"],
        )


_MATRICES = ("gate_proj", "up_proj", "down_proj")
PAGED = dict(_paged_attention())
SLIDING = dict(_sliding_attention())
BIASED = {"paged_add_softmax_attn_decode": PAGED["paged_attn_decode"]}
EXPERTS = {
    "custom_moe_glu": [
        "Tensor hidden_states",
        *(f"Tensor {each}_weight" for each in _MATRICES),
        "Tensor masked_routing_weight",
        "str hidden_act",
        *(f"Tensor? {each}_bias=None" for each in _MATRICES),
    ],
    "custom_moe_glu_mxfp4": [
        "Tensor hidden_states",
        *(f"Tensor {each}_{part}" for each in _MATRICES for part in ("blocks", "scales", "bias")),
        *_tensors("masked_routing_weight alpha limit"),
    ],
}
UPDATES = {"rbln_cache_update": _tensors("cache state position axis")}

for _name, _arguments in (PAGED | SLIDING | BIASED | EXPERTS | UPDATES).items():
    _define(_name, ", ".join(_arguments), _like_first)


def _linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> Any:
    """While it compiles, optimum-rbln puts this op in the place of `torch.nn.functional.linear`."""
    return torch.ops.aten.linear(x, weight, bias)


_define("linear", "Tensor input, Tensor weight, Tensor? bias=None", _linear)
_LIBRARY.impl("linear", _linear, "CPU")


def name_of(node: torch.fx.Node) -> str | None:
    """Of the custom op that a node calls, if it calls one."""
    namespace, _, name = getattr(getattr(node.target, "_schema", None), "name", "").partition("::")
    return name if namespace == NAMESPACE else None


def is_prefill(node: torch.fx.Node) -> bool:
    """Only a language model without an encoder has such a node."""
    return "_attn_prefill" in (name_of(node) or "")


def arguments_of(node: torch.fx.Node) -> dict[str, Any]:
    """By name, with the defaults."""
    declared = node.target._schema.arguments
    given = dict(zip((each.name for each in declared), node.args, strict=False)) | dict(node.kwargs)
    return {each.name: given.get(each.name, each.default_value) for each in declared}
