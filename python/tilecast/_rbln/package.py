"""The names in `rebel` and in `rebel.compile_context`."""

import importlib
from types import ModuleType
from typing import Any, NoReturn

from tilecast._errors import UnsupportedError
from tilecast._rbln import machine
from tilecast._rbln.compiled import RBLNCompiledModel, compile_from_torch
from tilecast._rbln.context import CompileContext
from tilecast._rbln.missing import refuse_name
from tilecast._rbln.runtime import Runtime


def compile(*_arguments: Any, num_devices: int | None = None, **_others: Any) -> NoReturn:  # noqa: ARG001
    """optimum-rbln only looks for `num_devices` in its signature."""
    raise UnsupportedError("Tilecast's stand-in has no rebel.compile; use rebel.compile_from_torch")


_NAMES: dict[str, list[Any]] = {
    "rebel": [
        CompileContext,
        RBLNCompiledModel,
        Runtime,
        compile,
        compile_from_torch,
        machine.device_count,
        machine.get_npu_name,
        machine.npu_is_available,
    ],
    "rebel.compile_context": [CompileContext],
}


def fill(module: ModuleType) -> None:
    names = {each.__name__: each for each in _NAMES[module.__name__]}
    vars(module).update(names, __getattr__=lambda name: refuse_name(module.__name__, name, names))
    if module.__name__ == "rebel":
        importlib.import_module("rebel.compile_context")
