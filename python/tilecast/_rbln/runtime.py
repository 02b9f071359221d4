"""`rebel.Runtime`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tilecast import _core
from tilecast._arguments import PathLike, check_choice, checked_number
from tilecast._errors import InputError, RunError
from tilecast._rbln import machine
from tilecast._rbln.compiled import RBLNCompiledModel
from tilecast._rbln.missing import NamesWhatItLacks, refuse_arguments
from tilecast._rbln.traces import current_trace
from tilecast._tensors import array_of, tensor_of


def _in_order(names: Sequence[str], positional: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
    """optimum-rbln passes None for an input that the model was compiled without."""
    keywords = {name: each for name, each in keywords.items() if each is not None}
    if len(positional) > len(names):
        positional = [each for each in positional if each is not None]
    takes = f"the model takes {', '.join(map(repr, names)) or 'none'}, and its static tensors stay on the device"
    if unknown := [name for name in keywords if name not in names]:
        raise InputError(f"there is no input named {', '.join(map(repr, unknown))}; {takes}")
    if len(positional) > len(names):
        raise InputError(f"got {len(positional)} inputs, but {takes}")
    given = {name: each for name, each in zip(names, positional, strict=False) if each is not None}
    if twice := [name for name in keywords if name in given]:
        raise InputError(f"input {twice[0]!r} is given both by position and by name; {takes}")
    given |= keywords
    if missing := [name for name in names if name not in given]:
        raise InputError(f"no value was given for input {', '.join(map(repr, missing))}; {takes}")
    return [given[name] for name in names]


def _fill(out: Any, results: Sequence[NDArray[Any]]) -> list[Any]:
    buffers = list(out) if isinstance(out, list | tuple) else [out]
    if len(buffers) != len(results):
        raise InputError(f"out has {len(buffers)} buffer(s), but the model has {len(results)} output(s)")
    for at, (buffer, result) in enumerate(zip(buffers, results, strict=True)):
        is_tensor = isinstance(buffer, torch.Tensor) and buffer.is_cpu
        place = array_of(buffer) if is_tensor or isinstance(buffer, np.ndarray) else None
        if place is None or (place.shape, place.dtype) != (result.shape, result.dtype) or not place.flags.writeable:
            seen = f"a {type(buffer).__name__}" if place is None else f"{place.dtype.name} {list(place.shape)}"
            raise InputError(f"out[{at}] is {seen}, but must be a writable {result.dtype.name} {list(result.shape)}")
        place[...] = result
    return buffers


class Runtime(NamesWhatItLacks):
    """Calls one graph. Those of one CompileContext share their static tensors if they are on the same devices.

    Args:
        compiled_model: From `compile_from_torch`, or the path of its file.
        device: A number, or a list with one for each device. A negative one gives a dummy, which cannot be called.
        tensor_type: Outputs are NumPy's arrays ("np") or PyTorch's tensors ("pt").
        activate_profiler: Writes the calls' trace into the working folder.
        timeout: A call fails if it takes more simulated seconds.
    """

    def __init__(
        self,
        compiled_model: RBLNCompiledModel | PathLike,
        *,
        device: int | Sequence[int] | None = None,
        tensor_type: str = "np",
        activate_profiler: bool | None = False,
        timeout: float | None = None,
        **others: Any,
    ) -> None:
        refuse_arguments("Runtime", others)
        check_choice("tensor_type", tensor_type, ("np", "pt"))
        self._gives_tensors = tensor_type == "pt"
        self._timeout_s = None if timeout is None else checked_number("timeout", timeout)
        if not isinstance(compiled_model, RBLNCompiledModel):
            compiled_model = RBLNCompiledModel(compiled_model)
        self._compiled = compiled_model
        executable = self._compiled._family.executable()
        self._chip = executable.target.name
        self._devices = machine.checked_devices(device, executable.devices)
        self._residence = None if self._devices is None else self._compiled._family.residence_on(self._devices)
        self._trace = current_trace() if activate_profiler else None

    def run(self, /, *inputs: Any, out: Any = None, **named: Any) -> Any:
        """One output comes bare, and several as a list. `out` has a buffer for each."""
        results = self._call(_in_order(self._compiled._label.inputs, inputs, named))
        if out is not None:
            results = _fill(out, results)
        elif self._gives_tensors:
            results = list(map(tensor_of, results))
        return results[0] if len(results) == 1 else results

    forward = __call__ = run

    def _call(self, inputs: Sequence[Any]) -> list[Any]:
        if self._residence is None:
            raise InputError("this runtime is on a dummy device, and cannot be called; give a device from 0 on")
        entry, arrays = self._compiled._label.entry, [array_of(each) for each in inputs]
        with self._residence.turn() as runtime:
            call = _core.Recording(runtime._core)
            try:
                results = runtime.run(*arrays, entry=entry)
            finally:
                call.stop()
        if self._trace is not None:
            self._trace.calls.add(call)
        if self._timeout_s is not None:
            took_s = _core.time_recorded_calls(call, 1).summary()["latency_us"] / 1e6
            if took_s > self._timeout_s:
                raise RunError(f"the call took {took_s:.3g} simulated seconds, past its timeout of {self._timeout_s:g}")
        return results

    def __repr__(self) -> str:
        place = "a dummy device" if self._devices is None else f"{self._chip} {list(self._devices)}"
        return f"<rebel.Runtime of {self._compiled._label.entry} on {place}, simulated by Tilecast>"
