"""Traces a module for the inputs that `input_info` describes."""

import contextlib
import inspect
import keyword
import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tilecast._arguments import checked_integer
from tilecast._errors import InputError
from tilecast._frontends.source import Source
from tilecast._frontends.torch import programs
from tilecast._frontends.torch.states import Program
from tilecast._frontends.torch.tracing import trace_together

_EXAMPLE = '[("x", [1, 3, 224, 224], "float32")]'


@dataclass(frozen=True)
class Input:
    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype

    def __str__(self) -> str:
        return f"{self.name!r} ({str(self.dtype).removeprefix('torch.')} {list(self.shape)})"


def _checked_dtype(name: str, dtype: Any) -> torch.dtype:
    found = getattr(torch, dtype, None) if isinstance(dtype, str) else dtype
    if isinstance(dtype, np.dtype) or (isinstance(dtype, type) and issubclass(dtype, np.generic)):
        found = getattr(torch, np.dtype(dtype).name, None)
    if not isinstance(found, torch.dtype):
        raise InputError(f"input {name!r} has the type {reprlib.repr(dtype)}; give one such as 'float32' or 'int64'")
    return found


def _is_description(item: Any) -> bool:
    return (
        isinstance(item, list | tuple)
        and len(item) == 3
        and isinstance(item[0], str)
        and isinstance(item[1], list | tuple)
    )


def _checked_inputs(info: Any) -> list[Input]:
    if not isinstance(info, list | tuple) or not info or not all(map(_is_description, info)):
        raise InputError(f"input_info must be a list like {_EXAMPLE}, or a list of such, not {reprlib.repr(info)}")
    inputs = [
        Input(name, tuple(checked_integer(f"a size of {name!r}", n, 0) for n in shape), _checked_dtype(name, dtype))
        for name, shape, dtype in info
    ]
    if len({each.name for each in inputs}) < len(inputs):
        raise InputError(f"input_info gives two inputs one name: {[each.name for each in inputs]}")
    return inputs


def checked_examples(examples: Any) -> list[torch.Tensor] | None:
    if examples is None:
        return None
    listed = list(examples) if isinstance(examples, list | tuple) else [examples]
    if not all(isinstance(each, torch.Tensor) for each in listed):
        raise InputError(f"example_inputs must be a list of tensors, not {reprlib.repr(examples)}")
    return listed


def checked_buckets(info: Any, examples: Sequence[torch.Tensor] | None) -> list[list[Input]]:
    """The inputs of each set of shapes that is to be compiled. The examples must fit one."""
    if info is None and examples is not None:
        info = [(f"input_{at}", each.shape, each.dtype) for at, each in enumerate(examples)]
    is_nested = isinstance(info, list | tuple) and info and not any(map(_is_description, info))
    is_nested = is_nested and all(isinstance(each, list) for each in info)
    buckets = [_checked_inputs(each) for each in (info if is_nested else [info])]
    if len({tuple((each.name, each.dtype) for each in inputs) for inputs in buckets}) > 1:
        raise InputError("the lists in input_info differ in their names or types; only their shapes may")
    if examples is not None:
        given = [(tuple(each.shape), each.dtype) for each in examples]
        if not any(given == [(each.shape, each.dtype) for each in inputs] for inputs in buckets):
            seen = ", ".join(f"{str(dtype).removeprefix('torch.')} {list(shape)}" for shape, dtype in given)
            raise InputError(f"example_inputs are {seen}, but input_info has {', '.join(map(str, buckets[0]))}")
    return buckets


@contextlib.contextmanager
def _arguments_named(module: torch.nn.Module, names: Sequence[str]) -> Iterator[None]:
    """The trace names its inputs after the arguments of `forward`, and the vendor's wrappers take `*args`."""
    if not all(name.isidentifier() and not keyword.iskeyword(name) for name in names):
        yield
        return
    own, bound = vars(module).get("forward"), module.forward

    def forward(*arguments: Any) -> Any:
        return bound(*arguments)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    vars(forward)["__signature__"] = inspect.Signature([inspect.Parameter(name, kind) for name in names])
    vars(module)["forward"] = forward
    try:
        yield
    finally:
        del vars(module)["forward"]
        if own is not None:
            vars(module)["forward"] = own


@contextlib.contextmanager
def _frozen(module: torch.nn.Module) -> Iterator[None]:
    """optimum-rbln makes some parameters in inference mode, and PyTorch cannot trace those that want gradients."""
    thawed = [each for each in module.parameters() if each.requires_grad and each.is_inference()]
    for each in thawed:
        each.requires_grad_(False)
    try:
        yield
    finally:
        with torch.inference_mode():
            for each in thawed:
                each.requires_grad_(True)


def trace(module: torch.nn.Module, inputs: Sequence[Input]) -> Program:
    """Static tensors are traced as plain inputs. Nothing touches these examples' memory, so large ones cost nothing."""
    with programs.exclusively(), torch.inference_mode(False), _frozen(module):
        examples = tuple(torch.empty(each.shape, dtype=each.dtype) for each in inputs)
        with _arguments_named(programs.unwrapped(module), [each.name for each in inputs]):
            (program,) = trace_together([Source(module, None, examples)])
        _ = program.core  # while the caller's settings and patches last
        return program
