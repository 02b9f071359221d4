"""Loads, traces and checks a model, and gives its description."""

from collections.abc import Mapping
from typing import Any

from tilecast._frontends.torch import support
from tilecast._llm.description import Description
from tilecast._llm.through_torch import markers
from tilecast._llm.through_torch.loading import Checkpoint, load_model
from tilecast._llm.through_torch.lowering import Traced
from tilecast._llm.through_torch.token_axis import arguments_of, check_tokens_apart, looks_up_positions
from tilecast._llm.through_torch.tracing import refuse, trace


def describe_model(settings: Mapping[str, Any], checkpoint: Checkpoint | None, max_len: int) -> Description:
    model = load_model(settings, checkpoint)
    text = model.config.get_text_config()
    positions = max(getattr(text, "max_position_embeddings", None) or 0, 0) or None
    program = trace(model, max_len)
    traced = Traced(program)
    longest = positions if looks_up_positions(traced.nodes) else None
    check_tokens_apart(program, traced.nodes, min(max_len, longest or max_len))
    support.check_ops([node for node in traced.nodes if node.target not in markers.ALL], ["tokens"])
    windows = sorted({arguments_of(node)["window"] for node in traced.nodes if node.target is markers.attend} - {0})
    if len(windows) > 1:
        refuse(f"sliding windows of several sizes ({windows})")
    note = f"{type(model).__name__} is multimodal. Only its text model is used, so prompts can hold no images or sound."
    return Description(
        traced.result.meta["val"].shape[-1],
        traced.logits,
        max(windows, default=0),
        positions,
        longest=longest,
        notes=() if text is model.config and settings["model_type"] == text.model_type else (note,),
    )
