"""Gives each of a program's inputs a static shape, within what it was exported for."""

from collections.abc import Mapping
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from tilecast._errors import InputError
from tilecast._frontends.shapes import Declared, Shapes, resolve_shapes


def _expression(size: int | torch.SymInt) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def _check_ranges(program: ExportedProgram, name: str, expressions: list[Any], sizes: list[int]) -> None:
    for axis, (expression, size) in enumerate(zip(expressions, sizes, strict=True)):
        allowed = program.range_constraints.get(expression)
        # As in PyTorch, a lower bound of 2 is only how tracing avoids the special sizes 0 and 1.
        if allowed is not None and (size > allowed.upper or (size < allowed.lower and allowed.lower > 2)):
            raise InputError(
                f"axis {axis} of input '{name}' was exported for sizes from {allowed.lower} to {allowed.upper}, "
                f"not {size}; choose one of those, or export the model again"
            )


def _check_guards(program: ExportedProgram, tensors: Mapping[str, torch.Tensor]) -> None:
    """Tracing may have taken a branch that holds only for some sizes."""
    examples = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
    specs = [spec for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
    try:
        if (guards := getattr(program.module(), "_guards_fn", None)) is not None:
            guards(*(tensors.get(spec.arg.name, examples[spec.arg.name]) for spec in specs))
    except Exception as error:
        raise InputError(f"the model was not exported for these shapes ({error}); export it again with them") from None


def input_shapes(program: ExportedProgram, shapes: Shapes) -> dict[str, list[int]]:
    """Of the inputs that are tensors, by name."""
    examples = {
        node.name: node.meta["val"]
        for node in program.graph.find_nodes(op="placeholder")
        if node.name in program.graph_signature.user_inputs and isinstance(node.meta.get("val"), torch.Tensor)
    }
    expressions = {name: [_expression(size) for size in example.shape] for name, example in examples.items()}
    # PyTorch does not keep the names of dimensions.
    declared: dict[str, Declared] = {
        name: [int(each) if each.is_number else "" for each in row] for name, row in expressions.items()
    }
    resolved = resolve_shapes(declared, shapes)
    equations = [
        each - size for name, row in expressions.items() for each, size in zip(row, resolved[name], strict=True)
    ]
    if not any(equations):
        return resolved
    if not sympy.solve([each for each in equations if each != 0]):
        raise InputError(f"the shapes {resolved} do not fit together: the model was exported for {expressions}")
    for name, sizes in resolved.items():
        _check_ranges(program, name, expressions[name], sizes)
    _check_guards(program, {name: torch.empty(sizes, device="meta") for name, sizes in resolved.items()})
    return resolved
