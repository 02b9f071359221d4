"""A compiled model, and its file."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from tilecast import _core
from tilecast._arguments import PathLike, checked_instance, checked_path
from tilecast._errors import InputError
from tilecast._target import Target

MAIN_ENTRY = 0


@dataclass(frozen=True)
class Port:
    """An input or an output, in the model's own type and layout. A size that depends on data shows as its bound."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"{self.name!r} ({self.dtype.name} {list(self.shape)})"


def _ports(ports: list[_core.Port]) -> list[Port]:
    return [Port(port.name, tuple(port.shape), cast("np.dtype[Any]", port.dtype)) for port in ports]


class Executable:
    """A compiled model, from `tilecast.compile` or `tilecast.load`. It carries its weights and its target."""

    def __init__(self, core: _core.Executable) -> None:
        if not isinstance(core, _core.Executable):
            raise InputError("an Executable is not made directly; get one from tilecast.compile or tilecast.load")
        self._core = core

    @property
    def inputs(self) -> list[Port]:
        return _ports(self._core.inputs(MAIN_ENTRY))

    @property
    def outputs(self) -> list[Port]:
        return _ports(self._core.outputs(MAIN_ENTRY))

    @property
    def target(self) -> Target:
        return Target(self._core.target)

    @property
    def devices(self) -> int:
        return self._core.devices

    @property
    def precision(self) -> str:
        return self._core.precision

    def save(self, path: PathLike) -> None:
        """Writes a .tcast file, whole or not at all."""
        self._core.save(checked_path("path", path))

    def describe(self, *, full: bool = False) -> str:
        """The target, ports and memory use as text; with `full`, every command and engine program too."""
        return self._core.describe(bool(full))

    def __repr__(self) -> str:
        return f"<tilecast.Executable for {self.devices} x {self.target.name!r} in {self.precision}>"


def core_of(executable: object) -> _core.Executable:
    return checked_instance(executable, Executable, "tilecast.compile or tilecast.load")._core


def load(path: PathLike) -> Executable:
    """Opens a .tcast file. Its weights are mapped, not read."""
    return Executable(_core.load_executable(checked_path("path", path)))


def verify(executable: Executable) -> None:
    """Raises HazardError if commands can race, read memory that nothing wrote, or deadlock. Nothing is run."""
    core_of(executable).verify()
