"""Matches a call's arguments to an executable's inputs."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast import _core
from tilecast._errors import InputError
from tilecast._executable import Port, checked_entry, ports_of
from tilecast._tensors import array_of, is_torch


def bind_inputs(ports: Sequence[Port], arguments: Sequence[object], *, copy: bool) -> list[NDArray[Any]]:
    """One dense array per port, of the port's type. `arguments` is one dict by name, or the arrays in order."""
    arrays = arrays_for(ports, arguments)
    return [_converted(port, array, copy=copy) for port, array in zip(ports, arrays, strict=True)]


def arrays_for(ports: Sequence[Port], arguments: Sequence[object]) -> list[NDArray[Any]]:
    """One array per port, of the right kind of number, but of any shape."""
    if len(arguments) == 1 and isinstance(arguments[0], Mapping):
        arguments = _in_port_order(ports, arguments[0])
    elif len(arguments) != len(ports):
        raise InputError(f"got {len(arguments)} input(s), but {_expected(ports)}; pass them in order, or as one dict")
    return [_array(port, value) for port, value in zip(ports, arguments, strict=True)]


class Binder:
    """Chooses the bucket that a call's inputs fit."""

    def __init__(self, executable: _core.Executable) -> None:
        self._executable = executable
        self._ports = functools.cache(lambda bucket: ports_of(executable.inputs(bucket)))

    def bind(self, entry: str | None, arguments: Sequence[object], *, copy: bool) -> tuple[int, list[NDArray[Any]]]:
        """The bucket's number among the executable's entries, and its inputs."""
        buckets = self._executable.find_buckets(checked_entry(entry))
        bucket = buckets[0]
        if len(buckets) > 1:
            arguments = arrays = arrays_for(self._ports(bucket), arguments)
            bucket = self._executable.choose_bucket(buckets, [array.shape for array in arrays])
        return bucket, bind_inputs(self._ports(bucket), arguments, copy=copy)


def arguments_of(sample: Any) -> Sequence[Any]:
    """A sample is a dict by input name, a tuple or list of the inputs in order, or the only input."""
    return sample if isinstance(sample, tuple | list) else [sample]


def has_tensor(arguments: Sequence[object]) -> bool:
    """Whether any of a call's inputs is one of PyTorch's tensors."""
    return any(has_tensor(list(each.values())) if isinstance(each, Mapping) else is_torch(each) for each in arguments)


def _expected(ports: Sequence[Port]) -> str:
    return f"the model takes {', '.join(map(str, ports)) or 'none'}"


def _in_port_order(ports: Sequence[Port], given: Mapping[object, object]) -> list[object]:
    names = [port.name for port in ports]
    if unknown := [name for name in given if name not in names]:
        raise InputError(f"there is no input named {', '.join(map(repr, unknown))}; {_expected(ports)}")
    if missing := [name for name in names if name not in given]:
        raise InputError(f"no value was given for input {', '.join(map(repr, missing))}; {_expected(ports)}")
    return [given[name] for name in names]


def _kind(dtype: np.dtype[Any]) -> str:
    if dtype.name == "bfloat16":
        return "f"
    return "i" if dtype.kind == "u" else dtype.kind


def _array(port: Port, value: object) -> NDArray[Any]:
    try:
        array = array_of(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"input {port} must be an array, but NumPy cannot read its value: {error}") from None
    if array.dtype.kind == "c" and port.shape[array.ndim :] == (2,):
        array = np.stack([array.real, array.imag], -1)
    if _kind(array.dtype) != _kind(port.dtype):
        seen = array.dtype.name if array.dtype.kind != "O" else type(value).__name__
        raise InputError(
            f"input {port.name!r} has type {seen}, but the model takes {port.dtype.name}; convert it first"
        )
    return array


def _converted(port: Port, array: NDArray[Any], *, copy: bool) -> NDArray[Any]:
    if array.shape != port.shape:
        raise InputError(
            f"input {port.name!r} has shape {list(array.shape)}, but the model was compiled for {list(port.shape)}; "
            "pass an array of that shape, or compile again with other shapes"
        )
    with np.errstate(over="ignore"):
        result = array.astype(port.dtype, order="C", copy=copy)
    if np.can_cast(array.dtype, port.dtype):
        return result
    if _kind(port.dtype) == "f":
        lost = np.isfinite(array) & ~np.isfinite(result)
    else:
        lost = (result != array) | ((result < 0) != (array < 0))
    if np.any(lost):
        raise InputError(
            f"input {port.name!r} holds {array[lost].flat[0]}, which does not fit the model's type {port.dtype.name}"
        )
    return result
