"""The table of translations, and how a call's arguments reach one.

A translation's parameters are named as in the op's schema, with `x` for `self` and `input`. One called `node` receives
the `Node`. An argument without a parameter must be ignorable or have its default, so none is dropped.
"""

import functools
import inspect
import operator
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils import _pytree as pytree

from tilecast import _core
from tilecast._core import Value
from tilecast._errors import InputError, UnsupportedError
from tilecast._frontends.draws import Draws
from tilecast._frontends.torch.weights import dtype_of
from tilecast._passes import lower, users_lowering
from tilecast.graph import Lowering

Operand = Value | bool | int | float
Ints = Sequence[int]
_Function = TypeVar("_Function", bound=Callable[..., Any])

# These say where PyTorch keeps a tensor, which changes no value.
_PLACEMENT = frozenset({"device", "layout", "memory_format", "non_blocking", "pin_memory", "requires_grad"})


@dataclass
class Effects:
    """What the translations of one graph note beside their results."""

    draws: Draws
    assertions: list[Value] = field(default_factory=list)  # each is true, or traps when it is computed
    states: set[torch.fx.Node] = field(default_factory=set)  # nodes whose values lie in a state's own memory
    writes: dict[torch.fx.Node, Any] = field(default_factory=dict)  # of the nodes that replace rows: see ops/rows.py


@dataclass(frozen=True)
class Node:
    """A call in the exported graph."""

    builder: _core.GraphBuilder
    fx: torch.fx.Node
    run_subgraph: Callable[[torch.fx.GraphModule, Sequence[Any]], list[Any]]
    run_body: Callable[[_core.Body, torch.fx.GraphModule, Sequence[Any]], list[Value]]
    effects: Effects

    @property
    def op(self) -> str:
        return short_name(self.fx.target)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the (first) result, by PyTorch's rules of promotion and the op's `dtype` argument.

        For a complex result, that of its parts.
        """
        example = self.fx.meta["val"]
        return dtype_of((example[0] if isinstance(example, Sequence) else example).dtype.to_real())

    def example(self, position: int) -> Any:
        """An argument as PyTorch traced it: a tensor without data, or a number."""
        argument = self.fx.args[position]
        return argument.meta["val"] if isinstance(argument, torch.fx.Node) else argument

    def uses(self, result: int) -> bool:
        return any(user.target is operator.getitem and user.args[1] == result and user.users for user in self.fx.users)

    def constant(self, values: Any, dtype: Any = None) -> Value:
        return self.builder.constant(np.asarray(values, dtype))

    def cast(self, operand: Operand, dtype: Any = None) -> Value:
        """The operand in this type, or else in the result's."""
        dtype = self.dtype if dtype is None else dtype
        if isinstance(operand, Value):
            return operand.convert(dtype)
        zero = self.constant(0, dtype)
        return zero.scalar(float(operand)) if zero.is_float else self.constant(operand).convert(dtype)


@dataclass(frozen=True)
class Translation:
    function: Callable[..., Any]
    ignored: frozenset[str]
    host: bool = False

    @functools.cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    def fits(self, schema: Any) -> bool:
        """Whether this is an overload that the function was written for."""
        given = {_parameter_name(argument) for argument in schema.arguments} | {"node"}
        demanded = {_parameter_name(argument) for argument in schema.arguments if not argument.has_default_value()}
        needed = {name for name, parameter in self._parameters.items() if parameter.default is parameter.empty}
        return needed <= given and demanded <= self._parameters.keys() | self.ignored

    def call(self, node: Node, positional: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        schema = getattr(node.fx.target, "_schema", None)
        if schema is None:
            return self.function(node, *positional, **keywords)
        given = dict(zip((argument.name for argument in schema.arguments), positional, strict=False)) | dict(keywords)
        arguments: dict[str, Any] = {"node": node} if "node" in self._parameters else {}
        for argument in schema.arguments:
            name, value = _parameter_name(argument), given.get(argument.name, argument.default_value)
            if name in self._parameters:
                arguments[name] = value
            elif name not in self.ignored and value != argument.default_value:
                raise UnsupportedError(f"its argument '{name}' is supported only as {argument.default_value!r}")
        return self.function(**arguments)


@dataclass(frozen=True)
class _UsersTranslation(Translation):
    def call(self, node: Node, positional: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """Tensors go in order and the rest by name, as for ONNX, unless the function takes all in the op's order."""
        schema, lowering = node.fx.target._schema, Lowering(str(node.fx.target.overloadpacket), self.function)
        given = dict(zip((each.name for each in schema.arguments), positional, strict=False)) | dict(keywords)
        given = {each.name: given.get(each.name, each.default_value) for each in schema.arguments}
        tensors = [each.name for each in schema.arguments if "Tensor" in str(each.type)]
        forms: list[tuple[list[Any], dict[str, Any]]] = [
            ([given[name] for name in tensors], {name: each for name, each in given.items() if name not in tensors}),
            (list(given.values()), {}),
        ]
        form = next((each for each in forms if _accepts(self.function, *each)), None)
        if form is None:
            raise InputError(f"the lowering of {lowering.op} must take the arguments of {schema}")
        results, examples = lower(lowering, node.builder, *form), pytree.tree_leaves(node.fx.meta["val"])
        shapes, wanted = [each.shape for each in results], [list(getattr(each, "shape", [])) for each in examples]
        if str(shapes) != str(wanted):
            raise InputError(f"the lowering of {lowering.op} gave the shapes {shapes}, but the op gives {wanted}")
        return results if isinstance(node.fx.meta["val"], Sequence) else results[0]


def _accepts(function: Callable[..., Any], positional: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*positional, **keywords)
    except TypeError:
        return False
    return True


def _parameter_name(argument: Any) -> str:
    return {
        "self": "x",
        "input": "x",
        "min": "least",
        "max": "most",
        "ord": "p",
        "A": "a",
        "from": "start",
        "abs": "length",
    }.get(argument.name, str(argument.name))


TRANSLATIONS: dict[str, Translation] = {}
COMPLEX_TRANSLATIONS: dict[str, Translation] = {}


def op(*names: str, ignoring: Sequence[str] = (), host: bool = False) -> Callable[[_Function], _Function]:
    """Registers a translation for one overload (`max.dim`), or for all that fit (`add`).

    `ignoring` lists arguments that change no value, or that only decide `Node.dtype`.
    With `host`, the op can need the host.
    """

    def register(function: _Function) -> _Function:
        TRANSLATIONS.update(dict.fromkeys(names, Translation(function, _PLACEMENT | frozenset(ignoring), host)))
        return function

    return register


def complex_op(*names: str, ignoring: Sequence[str] = ()) -> Callable[[_Function], _Function]:
    """Like `op`, for calls with a complex operand or result. It also serves the others, if `op` has none for them."""

    def register(function: _Function) -> _Function:
        COMPLEX_TRANSLATIONS.update(dict.fromkeys(names, Translation(function, _PLACEMENT | frozenset(ignoring))))
        return function

    return register


def is_random(node: torch.fx.Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def is_complex(node: torch.fx.Node) -> bool:
    """Whether an operand or a result is."""
    examples = pytree.tree_leaves(
        [node.args, node.kwargs, *(each.meta.get("val") for each in [node, *node.all_input_nodes])]
    )
    return any(isinstance(each, complex) or (torch.is_tensor(each) and each.is_complex()) for each in examples)


def full_name(target: Any) -> str:
    """Such as `aten.add.Tensor`."""
    return str(target) if isinstance(target, torch._ops.OpOverload) else str(getattr(target, "__name__", target))


def short_name(target: Any) -> str:
    """Without the overload, and without the namespace if that is `aten`."""
    name = str(target.overloadpacket) if isinstance(target, torch._ops.OpOverload) else full_name(target)
    return name.removeprefix("aten.")


def translation_of(target: Any, *, on_complex: bool = False) -> Translation | None:
    if isinstance(target, torch._ops.HigherOrderOperator) and not on_complex:
        return TRANSLATIONS.get(f"higher_order.{target.name()}")
    if not isinstance(target, torch._ops.OpOverload) or target._schema.is_mutable:
        return None
    if not on_complex and (lowering := users_lowering(str(target.overloadpacket))):
        return _UsersTranslation(lowering.build, frozenset())
    table = COMPLEX_TRANSLATIONS if on_complex else ChainMap(TRANSLATIONS, COMPLEX_TRANSLATIONS)
    found = table.get(full_name(target).removeprefix("aten.")) or table.get(short_name(target))
    return found if found and found.fits(target._schema) else None


def as_value(builder: _core.GraphBuilder, operand: Operand) -> Value:
    return operand if isinstance(operand, Value) else builder.constant(np.array(operand))


def known(value: Value, what: str) -> np.ndarray[Any, Any]:
    """The elements of a value that must be a constant."""
    contents = value.contents()
    if contents is None:
        source = f"the values of {value.inputs_behind()}" if value.inputs_behind() else "weights that have no data"
        raise UnsupportedError(f"{what} must be known when compiling, but depend on {source}")
    return np.asarray(contents)
