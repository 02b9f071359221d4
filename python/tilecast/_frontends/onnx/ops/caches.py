"""TensorScatter, which writes a step's rows into a cache."""

import math

import numpy as np

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._errors import ModelError
from tilecast._frontends.onnx.node import Node, op
from tilecast._frontends.values import flat


def written(cache: Value, update: Value, places: Value, axis: int) -> Value:
    """In one scatter, each sequence's rows at its own `places` [batch, steps]. A place outside the cache traps."""
    (batch, *others, length), inner = cache.shape[: axis + 1], cache.shape[axis + 1 :]
    runs, places = batch * math.prod(others), places.unsqueeze(1)
    is_inside = places.modulo(places.scalar(length)).apply(Arithmetic.EQUAL, places)
    if batch == 1:  # all heads can share their indices
        return cache.scatter(flat(is_inside.select(places, places.scalar(length))), update, axis)
    firsts = places.indices([run * length for run in range(runs)]).reshape([batch, math.prod(others), 1])
    indices = flat(is_inside.select(firsts + places, places.scalar(runs * length)))
    rows = cache.reshape([runs * length, *inner]).scatter(indices, update.reshape([indices.extent(0), *inner]))
    return rows.reshape(cache.shape)


@op("TensorScatter")
def tensor_scatter(node: Node) -> Value:
    cache, update, axis = node.input(0), node.input(1), node.input().axis(node.get("axis"))
    (*outer, length), inner, steps = cache.shape[: axis + 1], cache.shape[axis + 1 :], update.extent(axis)
    if axis == 0 or update.shape != [*outer, steps, *inner] or steps > length:
        raise ModelError(f"{update.shape} cannot be written into a batch of caches {cache.shape} along axis {axis}")
    starts = node.optional(2) or node.builder.constant(np.zeros(outer[0], np.int64))
    places = starts.reshape([outer[0], 1]) + _core.iota(node.builder, steps)
    is_circular = node.choice("mode", {"linear": False, "circular": True})
    return written(cache, update, places.modulo(places.scalar(length)) if is_circular else places, axis)
