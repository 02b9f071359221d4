"""The machinery of tilecast.onnx_backend, apart from how a graph is run."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import BackendRep, namedtupledict

from tilecast import _core
from tilecast._errors import InputError, UnsupportedError
from tilecast._frontends.onnx import NeedsConstantError, import_onnx
from tilecast._inputs import arguments_of

Run = Callable[[Sequence[Any]], Sequence[Any]]


class PreparedModel(BackendRep):
    """Compiles on the first run, and again when the shapes change or an input that decides a shape does."""

    def __init__(self, model: onnx.ModelProto, load: Callable[[_core.Graph], Run]) -> None:
        self._model = model
        self._load = load
        initialised = {tensor.name for tensor in model.graph.initializer}
        self._names = [info.name for info in model.graph.input if info.name not in initialised]
        self._fixed: set[str] = set()
        self._loaded: tuple[object, Run] | None = None

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Takes arrays in the model's order, or by name. The results can be indexed by position or by name."""
        if options:
            raise InputError(f"run takes no options, but got {sorted(options)}; give them to prepare")
        arrays = arrays_by_name(self._names, inputs)
        if self._loaded is None or self._loaded[0] != self._signature(arrays):
            run = self._load(self._import(arrays))
            self._loaded = self._signature(arrays), run
        outputs = self._loaded[1]([array for name, array in arrays.items() if name not in self._fixed])
        results: tuple[Any, ...] = namedtupledict("Outputs", [info.name for info in self._model.graph.output])(*outputs)
        return results

    def _signature(self, arrays: Mapping[str, Any]) -> object:
        return [(array.shape, array.tobytes() if name in self._fixed else None) for name, array in arrays.items()]

    def _import(self, arrays: Mapping[str, Any]) -> _core.Graph:
        while True:
            shapes = {name: array.shape for name, array in arrays.items() if name not in self._fixed}
            try:
                return import_onnx(self._model, shapes, constants={name: arrays[name].copy() for name in self._fixed})
            except NeedsConstantError as error:
                if not error.inputs:
                    raise UnsupportedError(str(error)) from None
                self._fixed.update(error.inputs)


def arrays_by_name(names: list[str], inputs: Any) -> dict[str, Any]:
    if not isinstance(inputs, Mapping):
        listed = arguments_of(inputs)
        if len(listed) != len(names):
            raise InputError(f"the model takes the inputs {names}, but got {len(listed)} arrays")
        inputs = dict(zip(names, listed, strict=True))
    if set(inputs) != set(names):
        raise InputError(f"the model takes the inputs {names}, but got {list(inputs)}")
    return {name: _as_array(name, inputs[name]) for name in names}


def _as_array(name: str, given: Any) -> Any:
    try:
        return onnx.numpy_helper.to_array(given) if isinstance(given, onnx.TensorProto) else np.asarray(given)
    except ValueError:
        raise InputError(f"input '{name}' is not an array; only tensors are supported") from None
