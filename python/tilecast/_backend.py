"""The machinery of tilecast.onnx_backend, apart from how a graph is run."""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import BackendRep, namedtupledict

from tilecast import _core
from tilecast._errors import InputError, UnsupportedError
from tilecast._frontends.onnx import NeedsConstantError, import_with_constants
from tilecast._frontends.onnx.containers import Container, Items, Nothing, as_ports, regrouped
from tilecast._frontends.onnx.inputs import is_sequence
from tilecast._frontends.onnx.narrow import NARROW_TYPES, Narrow, array_of, bytes_of
from tilecast._inputs import arguments_of

Run = Callable[[Sequence[Any]], Sequence[Any]]


class PreparedModel(BackendRep):
    """Compiles on the first run, and again when the shapes change or an input that decides a shape does."""

    def __init__(self, model: onnx.ModelProto, load: Callable[[_core.Graph], Run]) -> None:
        self._model = model
        self._load = load
        initialised = {tensor.name for tensor in model.graph.initializer}
        self._names = [info.name for info in model.graph.input if info.name not in initialised]
        self._sequences = {info.name for info in model.graph.input if is_sequence(info)}
        types = {info.name: info.type.tensor_type.elem_type for info in model.graph.input}
        self._narrow = {name: NARROW_TYPES[number] for name, number in types.items() if number in NARROW_TYPES}
        self._deciding: set[str] = set()  # the tensors that decide a shape
        self._loaded: tuple[object, Run, list[Any]] | None = None

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Takes arrays in the model's order, or by name. The results can be indexed by position or by name.

        A sequence is a list of arrays, and an empty optional is None.
        """
        if options:
            raise InputError(f"run takes no options, but got {sorted(options)}; give them to prepare")
        given = arrays_by_name(self._names, inputs, self._sequences)
        given |= {name: _as_narrow(name, given[name], dtype) for name, dtype in self._narrow.items() if name in given}
        if self._loaded is None or self._loaded[0] != self._signature(given):
            graph, structure = self._import(given)
            self._loaded = self._signature(given), self._load(graph), structure
        _, run, structure = self._loaded
        outputs = map(_plain, regrouped(run(list(self._fed(given).values())), structure))
        results: tuple[Any, ...] = namedtupledict("Outputs", [info.name for info in self._model.graph.output])(*outputs)
        return results

    def _fixed(self, given: Mapping[str, Any]) -> dict[str, Any]:
        ports = {name: as_ports(name, each).keys() for name, each in given.items()}
        return {name: each for name, each in given.items() if not ports[name] or ports[name] & self._deciding}

    def _fed(self, given: Mapping[str, Any]) -> dict[str, Any]:
        fixed = self._fixed(given)
        return {
            port: x for name, each in given.items() if name not in fixed for port, x in as_ports(name, each).items()
        }

    def _signature(self, given: Mapping[str, Any]) -> object:
        fed = self._fed(given)
        return [
            (type(each), [(x.shape, None if port in fed else x.tobytes()) for port, x in as_ports(name, each).items()])
            for name, each in given.items()
        ]

    def _import(self, given: Mapping[str, Any]) -> tuple[_core.Graph, list[Any]]:
        while True:
            shapes = {port: array.shape for port, array in self._fed(given).items()}
            try:
                return import_with_constants(self._model, shapes, copy.deepcopy(self._fixed(given)))
            except NeedsConstantError as error:
                if self._deciding.issuperset(error.inputs):
                    raise UnsupportedError(str(error)) from None
                self._deciding.update(error.inputs)


def _as_narrow(name: str, array: Any, dtype: np.dtype[Any]) -> Narrow:
    if getattr(array, "dtype", None) != dtype:
        raise InputError(f"input '{name}' must be an array of type ml_dtypes.{dtype.name}")
    return Narrow(dtype, bytes_of(array))


def _plain(output: Any) -> Any:
    if isinstance(output, Narrow):
        return array_of(output.stored, output.dtype)
    if isinstance(output, Container):
        return list(output.tensors) if isinstance(output, Items) else None
    return output


def arrays_by_name(names: list[str], inputs: Any, sequences: Collection[str] = ()) -> dict[str, Any]:
    if not isinstance(inputs, Mapping):
        listed = arguments_of(inputs)
        if len(listed) != len(names):
            raise InputError(f"the model takes the inputs {names}, but got {len(listed)} arrays")
        inputs = dict(zip(names, listed, strict=True))
    if set(inputs) != set(names):
        raise InputError(f"the model takes the inputs {names}, but got {list(inputs)}")
    return {name: _as_operand(name, inputs[name], is_list=name in sequences) for name in names}


def _as_operand(name: str, given: Any, *, is_list: bool) -> Any:
    if given is None:
        return Nothing()
    if is_list and not isinstance(given, list | tuple):
        raise InputError(f"input '{name}' is a sequence, so it takes a list of arrays")
    return Items(tuple(_as_array(name, each) for each in given)) if is_list else _as_array(name, given)


def _as_array(name: str, given: Any) -> Any:
    try:
        return onnx.numpy_helper.to_array(given) if isinstance(given, onnx.TensorProto) else np.asarray(given)
    except ValueError:
        raise InputError(f"input '{name}' is not an array") from None
