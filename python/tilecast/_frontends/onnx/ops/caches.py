"""TensorScatter, which writes a step's rows into a cache."""

import math

import numpy as np

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._errors import ModelError
from tilecast._frontends.onnx.node import Node, op
from tilecast._frontends.values import flat


@op("TensorScatter")
def tensor_scatter(node: Node) -> Value:
    cache, update, axis = node.input(0), node.input(1), node.input().axis(node.get("axis"))
    (*outer, length), inner, steps = cache.shape[: axis + 1], cache.shape[axis + 1 :], update.extent(axis)
    if axis == 0 or update.shape != [*outer, steps, *inner] or steps > length:
        raise ModelError(f"{update.shape} cannot be written into a batch of caches {cache.shape} along axis {axis}")
    starts = node.optional(2) or node.builder.constant(np.zeros(outer[0], np.int64))
    places, rows = starts.reshape([outer[0], 1, 1]) + _core.iota(node.builder, steps), math.prod(outer) * length
    wrapped = places.modulo(places.scalar(length))
    firsts = _core.iota(node.builder, math.prod(outer)).reshape([outer[0], math.prod(outer[1:]), 1]) * length
    indices = firsts + wrapped
    if not node.choice("mode", {"linear": False, "circular": True}):
        indices = wrapped.apply(Arithmetic.EQUAL, places).select(indices, indices.scalar(rows))  # which traps
    written = cache.reshape([rows, *inner]).scatter(flat(indices), update.reshape([math.prod(outer) * steps, *inner]))
    return written.reshape(cache.shape)
