"""A .rbln file of ours is a .tcast file: its family's executable, with its own graph first and a label as metadata."""

import filecmp
import json
import shutil
import threading
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tilecast import _core
from tilecast._errors import FileError
from tilecast._executable import Executable, load
from tilecast._files import parse_json, reading
from tilecast._rbln.family import Family
from tilecast._rbln.linking import Linker
from tilecast._rbln.sources import REMEDY

_KEY = "rbln"
_FORMAT = 1


@dataclass(frozen=True)
class Label:
    entry: str
    inputs: list[str]  # as `input_info` names them, without the static ones
    statics: dict[str, list[int]]  # their shapes, as this graph was last given them
    family: str | None = None
    shares_weights: bool = False
    revision: int = 0
    weights_in: str | None = None  # the file beside this one that has the weights, if this one has none
    source: str | None = None  # the file beside this one that resizing reads


def _checked_label(executable: Executable, path: Path) -> Label:
    fields: Any = parse_json(executable._core.metadata or "{}", f"the metadata of {path}").get(_KEY)
    if not isinstance(fields, dict):
        raise FileError(
            f"'{path}' is a Tilecast executable, but not from compile_from_torch; open it with tilecast.load"
        )
    if fields.get("format") != _FORMAT:
        raise FileError(f"'{path}' is from a newer Tilecast. Upgrade Tilecast, or compile the model again")
    fields.setdefault("statics", {})
    kinds: dict[str, Any] = {"inputs": list, "statics": dict, "shares_weights": bool, "revision": int}
    kinds |= {"entry": str, "family": str | None, "weights_in": str | None, "source": str | None}
    if all(isinstance(fields.get(name), kind) for name, kind in kinds.items()):
        label = Label(**{name: fields.get(name) for name in kinds})  # type: ignore[arg-type]
        are_shapes = all(
            isinstance(each, list) and all(type(n) is int for n in each) for each in label.statics.values()
        )
        if (
            are_shapes
            and label.entry in executable.entries
            and len(label.inputs) == len(executable.inputs_of(label.entry))
        ):
            return label
    raise FileError(f"'{path}' is damaged: its label does not describe it. Compile the model again")


def _read(path: Path) -> tuple[Label, Executable]:
    executable = load(path)
    return _checked_label(executable, path), executable


class _Opened(Family):
    """The files of one family that were opened together, from one folder."""

    def __init__(self, folder: Path) -> None:
        super().__init__(None)
        self._folder = folder
        self.members: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()  # by entry
        self._newest: tuple[Path, Label, Executable] | None = None
        self._resized: Linker | None = None

    def lacks(self, path: Path, label: Label) -> bool:
        """Equal models have one identity, so only their folders keep their static tensors apart."""
        if self.identity is None or label.family is None or path.parent != self._folder:
            return False
        is_kin = self.identity.startswith(label.family) or label.family.startswith(self.identity)
        return is_kin and label.entry not in self.members

    def take(self, path: Path, label: Label, executable: Executable) -> None:
        def rank(each: Label) -> tuple[int, bool]:
            return each.revision, each.weights_in is None

        with self.lock:
            if self._newest is None or rank(label) > rank(self._newest[1]):
                self.identity, self._newest = label.family, (path, label, executable)

    def latest(self) -> tuple[int, Executable]:
        with self.lock:
            if self._resized is not None:
                return self._resized.latest()
            assert self._newest is not None
            path, label, _ = self._newest
            if label.weights_in is not None:
                self._newest = _holder_of_weights(path, label)
            return label.revision, self._newest[2]

    def static_shapes(self) -> dict[str, list[int]]:
        assert self._newest is not None
        return dict(self._newest[1].statics) if self._resized is None else self._resized.static_shapes()

    def resize(self, shapes: Mapping[str, Sequence[int]]) -> None:
        with self.lock:
            if self._resized is None and any(list(shapes[name]) != self.static_shapes()[name] for name in shapes):
                if (source := self._source()) is None:
                    raise FileError(f"the model in '{self._folder}' was saved with a cache of fixed size. {REMEDY}")
                self._resized = Linker.from_source(source, self)
            if self._resized is not None:
                self._resized.resize(shapes)

    def save_source(self, beside: Path) -> str | None:
        if (own := self._source()) is None:
            return None
        copy = beside.with_name(own.name)
        with reading(own):
            if own.is_file() and not (copy.is_file() and filecmp.cmp(own, copy)):
                shutil.copy2(own, copy)
        return own.name

    def _source(self) -> Path | None:
        self.latest()  # which finds the file with the weights
        assert self._newest is not None
        name = self._newest[1].source
        return None if name is None else self._folder / Path(name).name


def _holder_of_weights(path: Path, label: Label) -> tuple[Path, Label, Executable]:
    holder = path.parent / Path(label.weights_in or "").name
    problem = "is missing"
    if holder.is_file():
        found, executable = _read(holder)
        is_same = (found.family, found.revision, found.statics) == (label.family, label.revision, label.statics)
        if is_same and found.weights_in is None:
            return holder, found, executable
        problem = "is from another compilation"
    raise FileError(f"'{path}' shares its weights with '{holder.name}', which {problem}. Keep the two in one folder")


_opened: list["weakref.ref[_Opened]"] = []
_opening = threading.Lock()
_holders: weakref.WeakKeyDictionary[Executable, dict[Path, tuple[Path, int]]] = weakref.WeakKeyDictionary()


def open_file(path: Path, member: object) -> tuple[Label, Family]:
    """The file joins the others of its family. One that is opened again starts another copy of the model."""
    label, executable = _read(path)
    path = path.parent.resolve() / path.name
    with _opening:
        alive = [each for reference in _opened if (each := reference()) is not None]
        kin = [each for each in alive if each.lacks(path, label)]
        family = kin[-1] if kin else _Opened(path.parent)
        if not kin and label.family is not None:
            _opened[:] = map(weakref.ref, [*alive, family])
        family.members[label.entry] = member
        family.take(path, label, executable)
    return label, family


def _written_ns(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.is_file() else None


def save_file(path: Path, label: Label, family: Family) -> None:
    revision, executable = family.latest()
    place = path.parent.resolve() / path.name
    holders = _holders.setdefault(executable, {})  # by folder: the file with the weights, and when it was written
    holder, written_ns = holders.get(place.parent, (place, 0))
    borrows = label.shares_weights and holder != place and _written_ns(holder) == written_ns
    label = replace(
        label,
        statics=family.static_shapes(),
        family=family.identity,
        revision=revision,
        weights_in=holder.name if borrows else None,
        source=None if borrows else family.save_source(place),
    )
    stored = _core.led_by(executable._core, label.entry)
    stored.metadata = json.dumps({_KEY: {"format": _FORMAT, **asdict(label)}})
    if borrows:
        stored = _core.without_weights(stored, f"its weights are in {holder.name!a}, which has this entry too")
    Executable(stored).save(path)
    if not borrows:
        holders[place.parent] = place, _written_ns(place) or 0
