"""An ONNX file of a repository, with sizes for its dynamic dimensions."""

from typing import Any

from tilecast._frontends.onnx.files import ModelFile
from tilecast._frontends.onnx.inputs import declared_shape
from tilecast._frontends.onnx.tensors import dtype_of
from tilecast._frontends.pretrained.sizing import TOKENS, Example, Unsized, usual_inputs, with_users
from tilecast._frontends.pretrained.stores import Store
from tilecast._frontends.shapes import Declared
from tilecast._frontends.source import Source


def _usual_size(name: str) -> int:
    """A decoder starts with nothing in its cache, so its past and present together are as long as its input."""
    return 0 if name.startswith("past") and "+" not in name else TOKENS


def _usual_shape(declared: Declared, known: Example | None) -> list[int]:
    if known is not None and (declared is None or len(declared) == len(known.usual)):
        return known.usual
    return [_usual_size(str(name)) if axis else 1 for axis, name in enumerate(declared or [])]


def onnx_entry(store: Store, file: str, example_inputs: Any) -> Unsized:
    path = store.fetch_model()[0] / file
    graph = ModelFile.read(path).proto.graph
    known, constants = usual_inputs(store, store.config), {each.name for each in graph.initializer}
    examples = {
        each.name: Example(
            dtype_of(each.type.tensor_type.elem_type, f"input '{each.name}'"),
            declared := declared_shape(each),
            _usual_shape(declared, known.get(each.name)),
        )
        for each in graph.input
        if each.name not in constants
    }
    examples |= with_users(examples, example_inputs)
    return Unsized(f"{store.name}/{file}", examples, lambda sizes: Source(path, sizes, None))
