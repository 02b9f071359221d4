"""What the simulated devices hold."""

import gc
import threading
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tilecast._errors import CapacityError
from tilecast._executable import Executable
from tilecast._runtime import Runtime

_Chiplet = tuple[str, int, int]  # the chip's name, the device, and which of its chiplets
_residences: "weakref.WeakSet[Residence]" = weakref.WeakSet()
_admitting = threading.RLock()


class DeviceMemoryError(CapacityError, RuntimeError):
    """optimum-rbln adds its advice to a RuntimeError that says "Lack of device memory"."""


def _bytes_by_chiplet(executable: Executable, devices: Sequence[int]) -> dict[_Chiplet, int]:
    layouts, count = executable._core.chiplets, int(executable.target.settings["chiplets"].value)
    return {
        (executable.target.name, devices[at // count], at % count): dram.slots_offset + dram.slot_bytes
        for at, dram in enumerate(layouts)
    }


class Residence:
    """A family's weights, static tensors and work space, in the DRAM of some devices."""

    def __init__(self, executable: Executable, devices: Sequence[int]) -> None:
        self._devices = devices
        self._bytes: dict[_Chiplet, int] = {}
        self._admit(executable)
        self._executable, self._runtime = executable, Runtime(executable)
        self._has_run = False
        self._lock = threading.RLock()

    def move_to(self, executable: Executable) -> None:
        """A later revision takes over the static tensors as they stand."""
        with self._lock:
            if executable is self._executable:
                return
            runtime = Runtime(executable)
            if self._has_run:
                runtime._core.take_states(self._runtime._core)
            self._admit(executable)
            self._executable, self._runtime = executable, runtime

    @contextmanager
    def turn(self) -> Iterator[Runtime]:
        with self._lock:
            self._has_run = True
            yield self._runtime

    def _admit(self, executable: Executable) -> None:
        needed, usable = _bytes_by_chiplet(executable, self._devices), executable.target._core.usable_dram_bytes

        def shortage() -> str | None:
            taken = sum((Counter(each._bytes) for each in list(_residences) if each is not self), Counter[_Chiplet]())
            for place, size in needed.items():
                if taken[place] + size > usable:
                    return (
                        f"device {place[1]} has {usable / 2**20:,.1f} MiB for each chiplet, other models hold "
                        f"{taken[place] / 2**20:,.1f}, and this one needs {size / 2**20:,.1f}"
                    )
            return None

        with _admitting:
            if shortage() is not None:
                gc.collect()  # a model that was dropped may linger in a cycle
            if (reason := shortage()) is not None:
                raise DeviceMemoryError(f"Lack of device memory: {reason}. Drop a model, or choose another device")
            self._bytes = needed
            _residences.add(self)
