"""A graph from Dynamo as a module that torch.export can trace, for inference and with fixed sizes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._higher_order_ops.wrap import tag_activation_checkpoint

from tilecast._frontends.torch.respelling import Respelling


def _with_numbers(body: Callable[..., Any], operands: Sequence[Any]) -> Callable[..., Any]:
    """The body of a branch or a loop, taking only the tensors among its last operands."""

    def call(*arguments: Any) -> Any:
        first = len(arguments) - sum(map(torch.is_tensor, operands))
        tensors = iter(arguments[first:])
        return _Interpreter(body).run(
            *arguments[:first], *(next(tensors) if torch.is_tensor(each) else each for each in operands)
        )

    return call


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    def __init__(self, module: torch.fx.GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False

    def call_method(self, target: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return args[0] if target == "item" and isinstance(args[0], float) else super().call_method(target, args, kwargs)

    def call_function(self, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if target is torch._C._set_grad_enabled:
            return None
        if target is torch._C._autograd._get_data_attr:
            return args[0].detach()
        if target is tag_activation_checkpoint:
            return _Interpreter(args[0]).run(*args[1:])
        if target in (torch.ops.higher_order.cond, torch.ops.higher_order.while_loop):
            *others, operands = args
            if not any(isinstance(each, torch.SymInt) for each in operands):
                others = [_with_numbers(each, operands) if callable(each) else each for each in others]
                args = [*others, tuple(filter(torch.is_tensor, operands))]
        return super().call_function(target, args, kwargs)


def exportable(graph: torch.fx.GraphModule, arguments_of: Callable[[Sequence[Any]], Sequence[Any]]) -> torch.nn.Module:
    """The module's inputs are named `argument_0` and so on, and `arguments_of` makes the graph's from them."""

    def forward(*argument: torch.Tensor) -> Any:
        with Respelling(), torch.fx.traceback.preserve_node_meta():
            return _Interpreter(graph).run(*arguments_of(argument))

    module = torch.nn.Module()
    module.forward = forward
    return module


def last_grad_mode(graph: torch.fx.GraphModule) -> bool | None:
    """The one that the graph leaves set, if it sets any."""
    modes = [node.args[0] for node in graph.graph.nodes if node.target is torch._C._set_grad_enabled]
    return bool(modes[-1]) if modes else None


def addresses_memory(graph: torch.fx.GraphModule) -> bool:
    """Whether it takes a view at an offset from the start of a storage."""
    views = [node for node in graph.graph.nodes if node.target in ("as_strided", torch.as_strided)]
    return any(len(node.args) > 3 or "storage_offset" in node.kwargs for node in views)


def is_float(placeholder: torch.fx.Node, argument: Any) -> bool:
    """Dynamo passes a float that may change as a tensor, whose item the graph takes."""
    is_scalar = isinstance(argument, torch.Tensor) and argument.dtype == torch.float64 and argument.dim() == 0
    return is_scalar and all(user.target == "item" for user in placeholder.users)
