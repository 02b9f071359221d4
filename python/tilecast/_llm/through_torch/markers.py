"""Ops that stand in a traced model for what Tilecast builds itself. They have shapes, but no values."""

from typing import Any

import torch

_LIBRARY = torch.library.Library("tilecast_llm", "FRAGMENT")


def _marker(schema: str, result: Any) -> Any:
    name = _LIBRARY.define(schema)
    torch.library.register_fake(f"tilecast_llm::{name}", result, lib=_LIBRARY)
    return getattr(torch.ops.tilecast_llm, name).default


# Operands are [1, heads, tokens, width], and the result is [1, tokens, heads, width]. A window of 0 is none.
attend = _marker(
    "attend(Tensor q, Tensor k, Tensor v, Tensor? sinks, float scale, int window, float soft_cap) -> Tensor",
    lambda q, _k, v, *_: q.new_empty(1, q.shape[2], q.shape[1], v.shape[3]),
)
# The ops between these two are what `experts.mix_experts` calls an expert.
enter_experts = _marker(
    "enter_experts(Tensor x, Tensor indices, Tensor weights, int experts) -> Tensor",
    lambda x, indices, *_: x.new_empty(x.shape[0] * indices.shape[1], x.shape[1]),
)
leave_experts = _marker(
    "leave_experts(Tensor rows, Tensor indices) -> Tensor",
    lambda rows, indices: rows.new_empty(indices.shape[0], rows.shape[1]),
)
expert_linear = _marker(
    "expert_linear(Tensor rows, Tensor weight, Tensor? bias) -> Tensor",
    lambda rows, weight, _bias: rows.new_empty(rows.shape[0], weight.shape[2]),
)
# From here on, only each sequence's last token is wanted.
last_tokens = _marker("last_tokens(Tensor x) -> Tensor", lambda x: x.new_empty(x.shape))

ALL = (attend, enter_experts, leave_experts, expert_linear, last_tokens)
