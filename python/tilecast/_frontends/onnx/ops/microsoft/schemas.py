"""The onnx package does not know these ops, so each translation declares its inputs and attributes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import onnx
from onnx.defs import OpSchema

from tilecast._core import Value
from tilecast._errors import UnsupportedError
from tilecast._frontends.onnx.node import TRANSLATIONS, Node, Translation, op

DOMAIN = "com.microsoft"
SCHEMAS: dict[str, OpSchema] = {}  # by the name with its domain

INT, INTS, FLOAT, FLOATS, STRING, STRINGS = (
    getattr(OpSchema.AttrType, name) for name in ("INT", "INTS", "FLOAT", "FLOATS", "STRING", "STRINGS")
)
REQUIRED = object()  # an integer
WINDOW = {"auto_pad": "NOTSET", "dilations": INTS, "kernel_shape": INTS, "pads": INTS, "strides": INTS}

_OPTIONS = {"?": OpSchema.FormalParameterOption.Optional, "*": OpSchema.FormalParameterOption.Variadic}


def _attribute(name: str, given: Any) -> OpSchema.Attribute:
    if given is REQUIRED:
        return OpSchema.Attribute(name, INT, required=True)
    if isinstance(given, OpSchema.AttrType):
        return OpSchema.Attribute(name, given, required=False)
    return OpSchema.Attribute(name, onnx.helper.make_attribute(name, given))


def _parameter(text: str) -> OpSchema.FormalParameter:
    option = _OPTIONS.get(text[-1], OpSchema.FormalParameterOption.Single)
    return OpSchema.FormalParameter(text.rstrip("?*"), "tensor(float)", param_option=option)


def declared(
    name: str, inputs: str, domain: str = DOMAIN, /, **attributes: Any
) -> Callable[[Translation], Translation]:
    """An input may end in `?` for optional, or `*` for several. An attribute is its default, or else its type."""
    full_name = f"{domain}.{name}" if domain else name
    SCHEMAS[full_name] = OpSchema(
        name,
        domain,
        1,
        inputs=[_parameter(each) for each in inputs.split()],
        attributes=[_attribute(*each) for each in attributes.items()],
    )
    return op(full_name)


def as_standard(node: Node, name: str, *operands: Value | None) -> Any:
    """The standard op on these operands, with the node's attributes."""
    return TRANSLATIONS[name](replace(node, op=name, operands=operands))


def refuse_inputs(node: Node, *names: str) -> None:
    for index, parameter in enumerate(node.schema.inputs[: len(node.operands)]):
        if parameter.name in names and node.operands[index] is not None:
            raise UnsupportedError(f"its input '{parameter.name}' is not supported; export the model without it")


def plus(x: Value, addend: Value | None) -> Value:
    return x + addend.convert(x.dtype) if addend else x


def with_channels_first(x: Value, is_last: bool, compute: Callable[[Value], Value]) -> Value:
    return compute(x.move_axis(-1, 1)).move_axis(1, -1) if is_last else compute(x)
