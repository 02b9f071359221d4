"""Traces a model once, on one sequence of any length and with no cache, with markers for its attention and experts."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import torch
import transformers
from torch.export import ExportedProgram
from transformers.integrations.moe import ExpertsInterface

from tilecast._errors import Error, UnsupportedError
from tilecast._frontends.torch import programs
from tilecast._frontends.torch.origins import user_line
from tilecast._llm.through_torch import markers

_NAME = "tilecast"
_EXAMPLE_TOKENS = 37  # the program is for any length; this only decides the branches that the trace takes
# These layers would be refused anyway, for mixing tokens. A class's name, or an attribute, tells which feature it is.
_FEATURES = {
    "state-space layers (Mamba)": r"Mamba|^ssm_state_size$",
    "recurrent layers or linear attention": r"Rwkv|LSTM|Recurrent(Block|Layer)|Delta|Lightning|LinearAttention",
    "a convolution over tokens": r"ShortConv|^Conv1d$",
    "sparse attention that chooses its keys": r"Indexer",
}
# Arguments of an attention function that change nothing, or say again what the mask says.
_IDLE_ARGUMENTS = re.compile(
    r"dropout|is_causal|sliding_window|position_ids|cache_position|use_cache|output_\w+|return_dict|logits_to_keep"
)
_BYPASS = "attention that bypasses transformers' attention interface"


@dataclass
class _Trace:
    max_len: int
    masks: list[tuple[torch.Tensor, Callable[..., Any]]] = field(default_factory=list)


_TRACE: ContextVar[_Trace] = ContextVar("trace")


def refuse(feature: str, remedy: str = "Give a model without it") -> NoReturn:
    raise UnsupportedError(f"the model has {feature}, which is not supported. {remedy}")


def _mask(*, q_length: Any, kv_length: Any, mask_function: Any, dtype: Any, device: Any, **_: Any) -> torch.Tensor:
    """Only a token for the rule. `_attention` knows it by its identity, so a mask that the model edits is refused."""
    mask = torch.zeros(1, 1, q_length, kv_length, dtype=dtype, device=device)
    _TRACE.get().masks.append((mask, mask_function))
    return mask


def _conditions(rule: Any) -> Iterator[tuple[str, Any]]:
    """The rules that a mask's rule is the conjunction of, by the name of what made each, with their variables."""
    name, variables = rule.__qualname__.partition(".")[0], inspect.getclosurevars(rule).nonlocals
    if name == "and_masks":
        for each in variables["mask_functions"]:
            yield from _conditions(each)
    else:
        yield name, variables


def _window_of(mask: torch.Tensor | None) -> int:
    trace = _TRACE.get()
    rule = next((rule for each, rule in trace.masks if each is mask), None)
    if rule is None:
        refuse("attention that is not causal" if mask is None else "an attention mask or bias of its own")
    conditions = dict(_conditions(rule))
    if conditions.pop("causal_mask_function", None) is None:
        refuse("attention that is not causal")
    chunk = conditions.pop("chunked_overlay", {}).get("chunk_size", trace.max_len)
    if chunk < trace.max_len:
        refuse(f"attention within chunks of {chunk} tokens", f"It makes no difference up to max_len={chunk}")
    window = conditions.pop("sliding_window_overlay", {}).get("sliding_window", 0)
    if conditions:
        refuse(f"an attention mask of its own ({', '.join(conditions)})")
    return int(window) if window < trace.max_len else 0


def _attention(
    _module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    for name, given in others.items():
        if given is not None and not _IDLE_ARGUMENTS.fullmatch(name):
            refuse(f"attention that takes `{name}`")
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    return markers.attend(query, key, value, s_aux, scale, _window_of(attention_mask), softcap or 0), None


def _experts(module: Any, x: torch.Tensor, indices: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    if getattr(module, "has_post_expert_norm", False):
        refuse("a norm inside each expert")

    def linear(name: str, rows: torch.Tensor) -> torch.Tensor:
        weight = getattr(module, name)
        bias = getattr(module, f"{name}_bias") if module.has_bias else None
        return markers.expert_linear(rows, weight if module.is_transposed else weight.transpose(1, 2), bias)

    rows = markers.enter_experts(x, indices, weights, module.down_proj.shape[0])
    if getattr(module, "has_gate", True):
        rows = module._apply_gate(linear("gate_up_proj", rows))
    else:
        rows = module.act_fn(linear("up_proj", rows))
    return markers.leave_experts(linear("down_proj", rows), indices)


transformers.AttentionInterface.register(_NAME, _attention)
transformers.AttentionMaskInterface.register(_NAME, _mask)
ExpertsInterface.register(_NAME, _experts)


def _fix_rotary(module: Any, max_len: int) -> None:
    """Some rotary scalings start once a sequence outgrows the original context. Until then the angles are fixed."""

    def fixed(kind: str, parameters: Any) -> str:
        if kind not in ("dynamic", "longrope"):
            return kind
        limit = module.original_max_seq_len if kind == "dynamic" else parameters["original_max_position_embeddings"]
        if max_len > limit:
            refuse(f"rotary angles that change with the length ({kind})", f"They do not up to max_len={limit}")
        return "default"

    kinds, parameters = module.rope_type, getattr(getattr(module, "config", None), "rope_parameters", None)
    if isinstance(kinds, dict):
        module.rope_type = {layers: fixed(kind, parameters[layers]) for layers, kind in kinds.items()}  # type: ignore[index]
    else:
        module.rope_type = fixed(kinds, parameters)


def _refuse_on_call(feature: str, *_: Any) -> None:
    refuse(feature)


def _keep_last_tokens(_head: Any, given: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    return (markers.last_tokens(given[0]), *given[1:]) if given[0].dim() == 3 else given


def _prepare(model: Any, max_len: int) -> None:
    has_alibi = getattr(model.config, "alibi", any("alibi" in name for name in dir(model.base_model)))
    if has_alibi:
        refuse("ALiBi, a bias of attention by distance")
    if getattr(text := model.config.get_text_config(), "use_bidirectional_attention", None) == "vision":
        text.use_bidirectional_attention = None  # there are no images
    for module in model.modules():
        if hasattr(module, "rope_type"):
            _fix_rotary(module, max_len)
        if isinstance(getattr(module, "config", None), transformers.PreTrainedConfig):
            module.config._attn_implementation = module.config._experts_implementation = _NAME
        # A layer that text never reaches, such as one for sound, does no harm.
        for feature, pattern in _FEATURES.items():
            if any(re.search(pattern, name) for name in (type(module).__name__, *vars(module))):
                module.register_forward_pre_hook(partial(_refuse_on_call, feature))
    if (head := model.get_output_embeddings()) is not None:
        head.register_forward_pre_hook(_keep_last_tokens)


class _Logits(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.whole = model

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.whole(input_ids=tokens, attention_mask=torch.ones_like(tokens), use_cache=False).logits


def _name_by_module(node: torch.fx.Node) -> None:
    """As in a built-in family, an op's layer is its module's path in the model."""
    path, _ = [("", ""), *(node.meta.get("nn_module_stack") or {}).values()][-1]
    path = path.partition("@")[0].removeprefix("whole").strip(".") or "model"
    node.meta["nn_module_stack"] = {path: (path, torch.nn.Module.__module__)}


def trace(model: Any, max_len: int) -> ExportedProgram:
    """Changes the model. The program takes tokens [1, length], and gives logits [1, length, vocabulary]."""
    _prepare(model, max_len)
    tokens = torch.zeros(1, _EXAMPLE_TOKENS, dtype=torch.int64, device=model.device)
    outer = _TRACE.set(_Trace(max_len))
    try:
        with programs._quietly():
            program = torch.export.export(
                _Logits(model), (tokens,), dynamic_shapes=({1: torch.export.Dim.AUTO},), strict=False
            )
    except Error:
        raise
    except Exception as error:
        if not model._can_set_attn_implementation():
            refuse(_BYPASS)
        if "DataDependent" in type(error).__name__:
            is_routing = re.search(r"expert|moe", user_line(error), re.IGNORECASE)
            feature = "experts that bypass transformers' experts interface" if is_routing else "a branch on values"
            refuse(f"{feature}{user_line(error)}")
        refuse(f"code that torch.export cannot trace{user_line(error)} ({programs.summary(error)})")
    finally:
        _TRACE.reset(outer)
    if not program.graph.find_nodes(op="call_function", target=markers.attend):
        refuse(_BYPASS)
    program = programs.decompose(program)
    for node in program.graph.nodes:
        _name_by_module(node)
    return program
