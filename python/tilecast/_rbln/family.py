"""A *family* is the graphs of one CompileContext. They are entries of one executable, which holds their static tensors
and their weights once. Each time that a graph joins, or a static tensor is resized, that executable has a new
*revision*.
"""

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from tilecast._executable import Executable
from tilecast._runtime import Runtime


class Residence:
    """A family's memory on some devices."""

    def __init__(self, executable: Executable) -> None:
        self._executable = executable
        self._runtime = Runtime(executable)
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
            self._executable, self._runtime = executable, runtime

    @contextmanager
    def turn(self) -> Iterator[Runtime]:
        with self._lock:
            self._has_run = True
            yield self._runtime


class Family(ABC):
    def __init__(self, identity: str | None) -> None:
        self.identity = identity  # None for a graph that was compiled alone
        self.lock = threading.RLock()
        self._residences: weakref.WeakValueDictionary[tuple[int, ...], Residence] = weakref.WeakValueDictionary()

    @abstractmethod
    def latest(self) -> tuple[int, Executable]:
        """The newest revision, with its weights."""

    def executable(self) -> Executable:
        return self.latest()[1]

    def residence_on(self, devices: tuple[int, ...]) -> Residence:
        """It lasts as long as a runtime holds it."""
        with self.lock:
            executable = self.executable()
            residence = self._residences.get(devices) or Residence(executable)
            residence.move_to(executable)
            self._residences[devices] = residence
            return residence
