"""Reductions and running totals."""

import math

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._frontends import bounded
from tilecast._frontends.torch.node import Ints, Node, op
from tilecast._frontends.values import flat, without_axes

_Dims = int | Ints | None
_FOLDS = {"sum": Arithmetic.ADD, "prod": Arithmetic.MUL, "max": Arithmetic.MAX, "min": Arithmetic.MIN}


def _axes(x: Value, dim: _Dims) -> list[int]:
    """No axes means all. A scalar has none, but takes 0 and -1."""
    return [x.axis(axis) for axis in ([dim] if isinstance(dim, int) else dim or range(x.rank)) if x.rank]


def _kept(reduced: Value, axes: Ints, keepdim: bool) -> Value:
    return reduced if keepdim else without_axes(reduced, axes)


@op("sum", "prod", "amax", "amin", "max.default", "min.default", ignoring=["dtype"])
def reduce(node: Node, x: Value, dim: _Dims = None, keepdim: bool = False) -> Value:
    return _kept(node.cast(x).reduce(_FOLDS[node.op.removeprefix("a")], _axes(x, dim)), _axes(x, dim), keepdim)


@op("mean", ignoring=["dtype"])
def mean(node: Node, x: Value, dim: _Dims = None, keepdim: bool = False) -> Value:
    return _kept(node.cast(x).mean(_axes(x, dim)), _axes(x, dim), keepdim)


@op("logsumexp")
def log_sum_exp(node: Node, x: Value, dim: _Dims, keepdim: bool) -> Value:
    return _kept(node.cast(x).log_sum_exp(_axes(x, dim)), _axes(x, dim), keepdim)


@op("any", "all")
def any_or_all(node: Node, x: Value, dim: _Dims = None, keepdim: bool = False) -> Value:
    axes = [] if dim == [] else _axes(x, dim)
    return _kept(x.convert("bool").reduce(Arithmetic.MAX if node.op == "any" else Arithmetic.MIN, axes), axes, keepdim)


@op("argmax", "argmin")
def position(node: Node, x: Value, dim: int | None, keepdim: bool) -> Value:
    extreme = Arithmetic.MAX if "max" in node.op else Arithmetic.MIN
    if dim is None or x.rank == 0:
        return flat(x).position_of(extreme, 0, False).reshape([1] * x.rank * keepdim)
    return _kept(x.position_of(extreme, dim, False), _axes(x, dim), keepdim)


@op("max.dim", "min.dim")
def extreme_and_position(node: Node, x: Value, dim: int, keepdim: bool) -> list[Value]:
    return [reduce(node, x, dim, keepdim), position(node, x, dim, keepdim)]


@op("var", "var_mean", "std", "std_mean")
def variance(
    node: Node,
    x: Value,
    dim: _Dims = None,
    unbiased: bool = True,
    correction: float | None = None,
    keepdim: bool = False,
) -> Value | list[Value]:
    axes = _axes(x, dim)
    mean = x.mean(axes)
    lost, spread = (
        unbiased if correction is None else correction,
        ((x - mean) * (x - mean)).reduce(Arithmetic.ADD, axes),
    )
    if any(map(x.is_bounded, axes)):
        spread = spread / (bounded.element_count(x, axes).convert(x.dtype) - lost).relu()
    else:
        spread = spread / max(math.prod(x.extent(axis) for axis in axes) - lost, 0)
    result = _kept(spread.apply(Arithmetic.SQRT) if node.op.startswith("std") else spread, axes, keepdim)
    return [result, _kept(mean, axes, keepdim)] if node.op.endswith("mean") else result


@op("linalg_vector_norm", ignoring=["dtype"])
def vector_norm(node: Node, x: Value, p: float, dim: _Dims, keepdim: bool) -> Value:
    x, axes = node.cast(x), _axes(x, dim)
    if math.isinf(p):
        return _kept(x.apply(Arithmetic.ABS).reduce(Arithmetic.MAX if p > 0 else Arithmetic.MIN, axes), axes, keepdim)
    return _kept(x.lp_norm(axes, p) if p else node.cast(x.convert("bool")).reduce(Arithmetic.ADD, axes), axes, keepdim)


@op("_cdist_forward", ignoring=["compute_mode"])
def distances(node: Node, x1: Value, x2: Value, p: float) -> Value:
    return vector_norm(node, x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1, keepdim=False)


@op("_pdist_forward")
def pairwise_distances(node: Node, x: Value, p: float) -> Value:
    rows = x.extent(0)
    above_diagonal = [row * rows + column for row in range(rows) for column in range(row + 1, rows)]
    return distances(node, x, x, p).reshape([rows * rows]).take(0, above_diagonal)


@op("cummax", "cummin")
def running_extreme(node: Node, x: Value, dim: int) -> list[Value]:
    """Each round doubles how far back the extremes reach. Of equal ones, the latest wins."""
    best = x if x.rank else x.reshape([1])
    places, extent = best.positions_along(dim).broadcast(best.shape), best.extent(dim)
    for reach in (2**power for power in range(max(extent - 1, 0).bit_length())):
        older, older_places = (
            _core.concat([each.slice(dim, 0, reach), each.slice(dim, 0, extent - reach)], dim)
            for each in (best, places)
        )
        low, high = (older, best) if node.op == "cummax" else (best, older)
        stays = low.apply(Arithmetic.LESS_EQUAL, high).apply(Arithmetic.OR, best.is_nan())
        best, places = stays.select(best, older), stays.select(places, older_places)
    return [best.reshape(x.shape), places.reshape(x.shape)]


@op("cumsum", "cumprod", ignoring=["dtype"])
def cumulate(node: Node, x: Value, dim: int) -> Value:
    step = Arithmetic.ADD if node.op == "cumsum" else Arithmetic.MUL
    return node.cast(x).cumulate(step, dim, exclusive=False, reverse=False) if x.rank else x
