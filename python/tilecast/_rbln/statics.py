"""A static tensor is an input of a graph that stays on the device, as state."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Static:
    name: str  # of its state
    shape: tuple[int, ...]  # which differs from the traced shape once the tensor is resized
    dtype: torch.dtype
    initial: torch.Tensor | None  # zeros, if there is none


def static_from(name: str, tensor: torch.Tensor) -> Static:
    """It starts with the tensor's present values."""
    is_zero = tensor.is_meta or not tensor.any()
    return Static(name, tuple(tensor.shape), tensor.dtype, None if is_zero else tensor.detach().clone())
