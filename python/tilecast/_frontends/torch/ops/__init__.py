"""One translation for each ATen op. PyTorch decomposes the others into these."""

from tilecast._frontends.torch.ops import (
    activations,
    arithmetic,
    constants,
    control,
    host,
    indexing,
    norms,
    products,
    recurrent,
    reductions,
    resize,
    shapes,
    updates,
    windows,
)

__all__ = [
    "activations",
    "arithmetic",
    "constants",
    "control",
    "host",
    "indexing",
    "norms",
    "products",
    "recurrent",
    "reductions",
    "resize",
    "shapes",
    "updates",
    "windows",
]
