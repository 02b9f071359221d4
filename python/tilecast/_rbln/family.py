"""A *family* is the graphs of one CompileContext. They are entries of one executable, which holds their static tensors
and their weights once. Each time that a graph joins, or a static tensor is resized, that executable has a new
*revision*.
"""

import threading
import weakref
from abc import ABC, abstractmethod

from tilecast._executable import Executable
from tilecast._rbln.residence import Residence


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
            residence = self._residences.get(devices) or Residence(executable, devices)
            residence.move_to(executable)
            self._residences[devices] = residence
            return residence
