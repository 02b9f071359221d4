"""What an op's translation sees of its node, and the table of translations."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import onnx

from tilecast import _core
from tilecast._core import Value
from tilecast._errors import ModelError, UnsupportedError
from tilecast._frontends import bounded
from tilecast._frontends.draws import Draws
from tilecast._frontends.given_bounds import has_bound
from tilecast._frontends.onnx.containers import Container, structure_of
from tilecast._frontends.onnx.files import ModelFile
from tilecast._frontends.onnx.tensors import StoredTensor
from tilecast._frontends.values import flat

T = TypeVar("T")
Operand = Value | StoredTensor | Container


class NeedsConstantError(UnsupportedError):
    """An operand that decides a shape is known only at run time. It depends on these inputs of the model."""

    def __init__(self, message: str, inputs: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.inputs = inputs


def value_of(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == onnx.AttributeProto.STRINGS:
        return [text.decode(errors="replace") for text in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


@dataclass
class Node:
    """A node, with its operands translated. It records which attributes were read, so that none is dropped."""

    op: str
    schema: onnx.defs.OpSchema
    builder: _core.GraphBuilder
    file: ModelFile
    operands: Sequence[Operand | None]
    attributes: Mapping[str, onnx.AttributeProto]
    outputs: Sequence[str]  # empty where a user has no name for one
    run_subgraph: Callable[[onnx.GraphProto, Sequence[Any]], list[Any]]  # on Values and containers
    run_body: Callable[[_core.Body, onnx.GraphProto, Sequence[Any]], list[Any]]
    layer: str
    expand: Callable[[], Sequence[Operand | None]]  # translates the node by its function body in the standard
    draws: Draws
    feeds: Callable[[str], bool]  # whether an op of this type depends on the node
    prefers_constants: bool = False  # an input that decides a shape can be fixed, and then needs no bound
    read: set[str] = field(default_factory=set)

    @property
    def version(self) -> int:
        """The opset in which the op last changed, up to the model's."""
        return self.schema.since_version

    @property
    def output_count(self) -> int:
        return len(self.outputs)

    def optional(self, index: int, *, widen: bool = False) -> Value | None:
        operand = self.operands[index] if index < len(self.operands) else None
        if isinstance(operand, Container):
            raise ModelError(f"input {index} must be a tensor, but is {structure_of(operand)}")
        return operand.value(self.builder, widen=widen) if isinstance(operand, StoredTensor) else operand

    def input(self, index: int = 0, *, widen: bool = False) -> Value:
        value = self.optional(index, widen=widen)
        if value is None:
            raise ModelError(f"input {index} is missing")
        return value

    def inputs(self) -> list[Value]:
        return [self.input(index) for index in range(len(self.operands))]

    def get(self, name: str, default: Any = None) -> Any:
        """The attribute's value; or else its default in the model's opset; or else `default`."""
        self.read.add(name)
        attribute = self.attributes.get(name)
        if attribute is None and name in self.schema.attributes:
            attribute = self.schema.attributes[name].default_value
        if attribute is None or attribute.type == onnx.AttributeProto.UNDEFINED:
            return default
        value = value_of(attribute)
        # ONNX Runtime takes an empty list for a missing one.
        return default if value == [] and default is not None else value

    def choice(self, name: str, meanings: Mapping[Any, T], default: Any = None) -> T:
        value = self.get(name, default)
        if value not in meanings:
            raise UnsupportedError(f"attribute '{name}' is {value!r}, but must be one of {list(meanings)}")
        return meanings[value]

    def accept(self, *names: str) -> None:
        """Reads attributes whose value cannot change this node's result."""
        self.read.update(names)

    def static(self, name: str, default: Any = None) -> Any:
        """A flat list of numbers that decide a shape: an attribute in some opsets, and a constant input in others."""
        numbers = self.sizes(name, default)
        if any(isinstance(number, Value) for number in numbers or []):
            raise self._needs_constant(name)
        return numbers

    def _named(self, name: str) -> Value | None:
        names = [parameter.name for parameter in self.schema.inputs]
        return self.optional(names.index(name)) if name in names else None

    def _needs_constant(self, name: str) -> NeedsConstantError:
        operand = self._named(name)
        inputs = operand.inputs_behind() if operand else []
        return NeedsConstantError(
            f"its input '{name}' must be known when compiling, but depends on the values of {inputs}; "
            "export the model with it as a constant",
            inputs,
        )

    def sizes(self, name: str, default: Any = None) -> Any:
        """Like `static`, but a number that depends on data is a Value."""
        if name in self.schema.attributes:
            value = self.get(name, default)
            return [value] if isinstance(value, int | float) else value
        operand = self._named(name)
        if operand is None:
            return default
        if (contents := operand.contents()) is not None:
            return contents.reshape(-1).tolist()
        if operand.bounded_axis is not None or flat(operand).extent(0) > 2 * _core.MAX_MODEL_RANK:
            raise self._needs_constant(name)
        numbers = [flat(operand).slice(0, at, 1) for at in range(flat(operand).extent(0))]
        sizes = [bounded.simplified(each) if each.is_whole() else each for each in numbers]
        if self.prefers_constants and any(isinstance(each, Value) and not has_bound(each) for each in sizes):
            raise self._needs_constant(name)
        return sizes


Translation = Callable[[Node], Operand | Sequence[Operand | None]]
TRANSLATIONS: dict[str, Translation] = {}
HOST_OPS: set[str] = set()


def op(*names: str, host: bool = False) -> Callable[[Translation], Translation]:
    """Registers the translation of these ops of the default domain. With `host`, they run on the host."""

    def register(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(names, translation))
        HOST_OPS.update(names if host else ())
        return translation

    return register
