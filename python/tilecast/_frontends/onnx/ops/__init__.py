"""One translation for each op. A standard op that has none is expanded from its function body, if it has one."""

from tilecast._frontends.onnx.ops import (
    activations,
    arithmetic,
    constants,
    control,
    host,
    indexing,
    loops,
    norms,
    products,
    quantisation,
    recurrent,
    reductions,
    resize,
    shapes,
    windows,
)

__all__ = [
    "activations",
    "arithmetic",
    "constants",
    "control",
    "host",
    "indexing",
    "loops",
    "norms",
    "products",
    "quantisation",
    "recurrent",
    "reductions",
    "resize",
    "shapes",
    "windows",
]
