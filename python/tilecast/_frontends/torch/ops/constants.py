"""New tensors, copies, and numbers that are not tensors."""

import math

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._errors import InputError, ModelError
from tilecast._frontends import bounded
from tilecast._frontends.bounded import Size, Sizes, sizes_of
from tilecast._frontends.torch.node import Node, Operand, op
from tilecast._frontends.torch.origins import user_line


@op("full", ignoring=["dtype"])
def full(node: Node, size: Sizes, fill_value: Operand) -> Value:
    return bounded.spread(node.builder, node.cast(fill_value), size)


@op("full_like", ignoring=["dtype"])
def full_like(node: Node, x: Value, fill_value: Operand) -> Value:
    return full(node, sizes_of(x), fill_value)


@op("fill")
def fill(node: Node, x: Value, value: Operand) -> Value:
    return full(node, sizes_of(x), value)


@op("empty", "empty_strided", "empty_permuted", ignoring=["dtype", "stride", "physical_layout"])
def empty(node: Node, size: Sizes) -> Value:
    return full(node, size, 0)


@op("scalar_tensor", ignoring=["dtype"])
def scalar_tensor(node: Node, s: Operand) -> Value:
    return node.cast(s)


@op("arange", ignoring=["dtype"])
def arange(node: Node, end: float | Value, start: float | Value = 0, step: float = 1) -> Value:
    if isinstance(start, Value) or isinstance(end, Value):
        return bounded.count_between(node.cast(start), node.cast(end), step)
    steps = _core.iota(node.builder, max(math.ceil((end - start) / step), 0))
    exact = "int64" if isinstance(start, int) and isinstance(step, int) else "float64"
    return steps.convert(exact) * node.cast(step, exact) + node.cast(start, exact)


@op("_to_copy", "alias", "detach", "lift_fresh_copy", ignoring=["dtype"])
def convert(node: Node, x: Value) -> Value:
    return node.cast(x)


@op("clone")
def clone(node: Node, x: Value) -> Value:
    """Part of a state is really copied. As a view, it would have a later write copy all the rest."""
    whole = node.fx.args[0]
    if whole in node.effects.writes:  # as in PyTorch's own spelling of index_copy
        node.effects.writes[node.fx] = node.effects.writes[whole]
    while getattr(whole.target, "is_view", False) and whole not in node.effects.states:
        whole = whole.args[0]
    if whole not in node.effects.states or math.prod(x.shape) >= whole.meta["val"].numel():
        return x
    return x.apply(Arithmetic.OR if x.dtype == bool else Arithmetic.MAX, x)


@op("copy")
def copy(node: Node, x: Value, src: Value) -> Value:
    return bounded.spread(node.builder, node.cast(src), sizes_of(x))


@op("_local_scalar_dense")
def item(x: Value) -> Operand:
    contents = x.contents()
    return x.reshape([]) if contents is None else contents.item()


@op("sym_size.int")
def size_of(x: Value, dim: int) -> Size:
    return sizes_of(x)[dim]


@op("sym_numel")
def element_count(x: Value) -> Size:
    return math.prod(x.shape) if x.bounded_axis is None else bounded.element_count(x)


@op("_assert_scalar", "_assert_async")
def check(node: Node, x: Operand, assert_msg: str = "") -> None:
    holds = node.cast(x, bool).reshape([])
    if holds.contents() is None:
        node.builder.set_layer(f"assert{user_line(node.fx)}" + (f": {assert_msg}" if assert_msg else ""))
        node.effects.assertions.append(bounded.checked(node.constant(True), holds))
    elif not holds.contents():
        if isinstance(x, Value):
            raise ModelError(f"its assertion fails whatever the inputs ({assert_msg})")
        raise InputError(f"the model was not exported for these shapes ({assert_msg}); export it again with them")
