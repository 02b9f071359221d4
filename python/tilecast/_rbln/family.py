"""A *family* is the graphs of one CompileContext. They are entries of one executable, which holds their static tensors
and their weights once. Each time that a graph joins, or a static tensor is resized, that executable has a new
*revision*. A family's *identity* is a digest of each graph in turn, so an earlier one is a prefix of a later one.
"""

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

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

    @abstractmethod
    def static_shapes(self) -> dict[str, list[int]]: ...

    @abstractmethod
    def resize(self, shapes: Mapping[str, Sequence[int]]) -> None:
        """Gives some static tensors other shapes, in every graph."""

    @abstractmethod
    def save_source(self, beside: Path) -> str | None:
        """Saves what resizing needs, if the family is one that gets resized, and returns that file's name."""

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
