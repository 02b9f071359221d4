"""Matches a call's arguments to an executable's inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast._errors import InputError
from tilecast._executable import Port
from tilecast._tensors import array_of, is_torch


def bind_inputs(ports: Sequence[Port], arguments: Sequence[object], *, copy: bool) -> list[NDArray[Any]]:
    """One dense array per port, of the port's type. `arguments` is one dict by name, or the arrays in order."""
    if len(arguments) == 1 and isinstance(arguments[0], Mapping):
        arguments = _in_port_order(ports, arguments[0])
    elif len(arguments) != len(ports):
        raise InputError(f"got {len(arguments)} input(s), but {_expected(ports)}; pass them in order, or as one dict")
    return [_converted(port, _array(port, value), copy=copy) for port, value in zip(ports, arguments, strict=True)]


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
    if _kind(array.dtype) != _kind(port.dtype):
        seen = array.dtype.name if array.dtype.kind != "O" else type(value).__name__
        raise InputError(
            f"input {port.name!r} has type {seen}, but the model takes {port.dtype.name}; convert it first"
        )
    if array.shape != port.shape:
        raise InputError(
            f"input {port.name!r} has shape {list(array.shape)}, but the model was compiled for {list(port.shape)}; "
            "pass an array of that shape, or compile again with other shapes"
        )
    return array


def _converted(port: Port, array: NDArray[Any], *, copy: bool) -> NDArray[Any]:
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
