"""A compiled model, and its file."""

import reprlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from tilecast import _core
from tilecast._arguments import PathLike, checked_instance, checked_path
from tilecast._decisions import decisions_text
from tilecast._errors import FileError, InputError
from tilecast._files import reading
from tilecast._parallel import parallel_of
from tilecast._target import Target

RBLN_SUFFIX = ".rbln"
_MAGIC = b"TILECAST"
_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class Port:
    """An input or an output, in the model's own type and layout. A size that depends on data shows as its bound."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"{self.name!r} ({self.dtype.name} {list(self.shape)})"


def checked_entry(entry: object) -> str | None:
    if entry is not None and not isinstance(entry, str):
        raise InputError(f"entry must be one of the names in executable.entries, not {reprlib.repr(entry)}")
    return None if entry is None else entry.encode(errors="backslashreplace").decode()


def ports_of(ports: list[_core.Port]) -> list[Port]:
    return [Port(port.name, tuple(port.shape), cast("np.dtype[Any]", port.dtype)) for port in ports]


class Executable:
    """A compiled model, from `tilecast.compile` or `tilecast.load`. It carries its weights and its target."""

    def __init__(self, core: _core.Executable, decisions: _core.TakenDecisions | None = None) -> None:
        if not isinstance(core, _core.Executable):
            raise InputError("an Executable is not made directly; get one from tilecast.compile or tilecast.load")
        self._core = core
        self._decisions = decisions

    @property
    def entries(self) -> list[str]:
        """The names that `entry=` takes. The first is the default, and a single model's is "main"."""
        return self._core.entry_names

    def buckets_of(self, entry: str | None = None) -> list[str]:
        """A name for each shape that an entry was compiled for, such as "main[batch=4]". `entry=` takes these too."""
        return list(map(self._core.name, self._core.find_buckets(checked_entry(entry))))

    def inputs_of(self, entry: str | None = None) -> list[Port]:
        """Of an entry, or of a bucket. An entry with buckets shows its first."""
        return ports_of(self._core.inputs(self._core.find_buckets(checked_entry(entry))[0]))

    def outputs_of(self, entry: str | None = None) -> list[Port]:
        return ports_of(self._core.outputs(self._core.find_buckets(checked_entry(entry))[0]))

    @property
    def inputs(self) -> list[Port]:
        return self.inputs_of()

    @property
    def outputs(self) -> list[Port]:
        return self.outputs_of()

    @property
    def target(self) -> Target:
        return Target(self._core.target)

    @property
    def devices(self) -> int:
        return self._core.devices

    @property
    def parallel(self) -> dict[str, int | bool]:
        """The layout over the devices, as it was given or chosen."""
        return parallel_of(self._core.mesh)

    @property
    def precision(self) -> str:
        return self._core.precision

    def save(self, path: PathLike) -> None:
        """Writes a .tcast file, whole or not at all."""
        self._core.save(checked_path("path", path))

    def save_decisions(self, path: PathLike) -> None:
        """Writes the shardings, groups, pieces and tiles that were chosen, as JSON for `compile(decisions=...)`."""
        if self._decisions is None:
            raise InputError("a .tcast file does not hold its decisions; compile the model again, and save them then")
        _core.write_file(checked_path("path", path), decisions_text(self._decisions).encode())

    def describe(self, *, full: bool = False, entry: str | None = None) -> str:
        """The target, ports and memory use as text; with `full`, every command and engine program too.

        `entry` leaves the other entries out.
        """
        return self._core.describe(bool(full), checked_entry(entry))

    def __repr__(self) -> str:
        return f"<tilecast.Executable for {self.devices} x {self.target.name!r} in {self.precision}>"


def core_of(executable: object) -> _core.Executable:
    return checked_instance(executable, Executable, "tilecast.compile or tilecast.load")._core


def _start_of(path: Path) -> bytes:
    with reading(path), path.open("rb") as file:
        return file.read(len(_LFS_POINTER))


def starts_as_executable(path: Path) -> bool:
    return _start_of(path).startswith(_MAGIC)


def _refuse_vendors_file(path: Path) -> None:
    """For a file that should be a .rbln of ours. The loader explains one that is missing, empty or cut short."""
    start = _start_of(path) if path.is_file() else b""
    if start == _LFS_POINTER:
        raise FileError(f"'{path}' is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`")
    if not _MAGIC.startswith(start[: len(_MAGIC)]):
        raise FileError(
            f"'{path}' is not one of Tilecast's .rbln files, so it is probably a real one, from Rebellions' compiler. "
            "That format is closed, and runs only on a card. Compile the model again from its source, under "
            "`python -m tilecast.rbln`; in optimum-rbln, with export=True"
        )


def load(path: PathLike) -> Executable:
    """Opens a .tcast file. It is read whole, so the file may then be changed or removed."""
    file = checked_path("path", path)
    if Path(file).suffix.lower() == RBLN_SUFFIX:
        _refuse_vendors_file(Path(file))
    return Executable(_core.load_executable(file))


def verify(executable: Executable) -> None:
    """Raises HazardError if commands can race, read memory that nothing wrote, or deadlock. Nothing is run."""
    core_of(executable).verify()
