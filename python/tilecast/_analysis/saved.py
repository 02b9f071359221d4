"""A profile's file: a ZIP archive of its figures as JSON, and of its trace. docs/comparing.md describes it."""

import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from tilecast import _core
from tilecast._errors import CapacityError, FileError
from tilecast._files import reading
from tilecast._target import Target
from tilecast._wording import Record, bytes_text

PROFILE_SUFFIX = ".tprof"
VERSION = 1
MAX_BYTES = 1 << 30
_HEADER = "tilecast-profile.json"
_TRACE = "trace.pb"
_PARTS = ("summary", "settings", "findings", "entries", "commands", "sram_blocks", "engines")
_MEMBERS = (*(f"{part}.json" for part in _PARTS), _TRACE)
_ZIP_MAGIC = b"PK\x03\x04"
_FIRST_NAME_AT = 30
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, OSError, OverflowError)


class SavedTiming:
    """Answers as the `_core.Profile` did that it was saved from."""

    def __init__(self, members: Mapping[str, bytes]) -> None:
        self._members = members

    def _records(self, part: str) -> list[Record]:
        return list(json.loads(self._members[f"{part}.json"]))

    def summary(self) -> Record:
        return dict(json.loads(self._members["summary.json"]))

    def settings(self) -> Record:
        return dict(json.loads(self._members["settings.json"]))

    def findings(self) -> list[Record]:
        return self._records("findings")

    def entries(self) -> list[Record]:
        return self._records("entries")

    def commands(self) -> list[Record]:
        return self._records("commands")

    def sram_blocks(self) -> list[Record]:
        return self._records("sram_blocks")

    def engines(self) -> list[Record]:
        return self._records("engines")

    def trace(self) -> bytes:
        return self._members[_TRACE]


Timing: TypeAlias = _core.Profile | SavedTiming


def settings_of(timing: Timing) -> Record:
    """The value of each of the target's keys."""
    if isinstance(timing, SavedTiming):
        return timing.settings()
    return {key: setting.value for key, setting in Target(timing.target).settings.items()}


def _digests(members: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(contents).hexdigest() for name, contents in members.items()}


def encode_profile(timing: Timing, findings: Sequence[Record]) -> bytes:
    known = {"settings": settings_of(timing), "findings": findings}
    members = {
        f"{part}.json": json.dumps(known[part] if part in known else getattr(timing, part)()).encode()
        for part in _PARTS
    }
    members[_TRACE] = timing.trace()
    header = {"version": VERSION, "written_by": _core.version, "sha256": _digests(members)}
    members = {_HEADER: json.dumps(header, indent=2).encode(), **members}
    if sum(map(len, members.values())) > MAX_BYTES:
        raise CapacityError(f"a saved profile can hold {bytes_text(MAX_BYTES)} at most; time fewer calls")
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, contents in members.items():
            # A ZipInfo has a fixed date, so that equal profiles give equal files.
            archive.writestr(zipfile.ZipInfo(name), contents, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def is_saved_profile(path: Path) -> bool:
    """By its name, so that a damaged one gets the loader's message, or else by how it starts."""
    if path.suffix.lower() == PROFILE_SUFFIX:
        return True
    if not path.is_file():
        return False
    with reading(path), path.open("rb") as file:
        start = file.read(_FIRST_NAME_AT + len(_HEADER))
    return start.startswith(_ZIP_MAGIC) and start.endswith(_HEADER.encode())


def _foreign(path: Path, start: bytes) -> FileError:
    if start.startswith(b"TILECAST"):
        return FileError(f"{path} is an executable, not a saved profile; open it with tilecast.load")
    what = "not a saved profile"
    if start.startswith(b"version https://git-lfs"):
        return FileError(f"{path} is a Git LFS pointer, {what}; run `git lfs pull`")
    return FileError(
        f"{path} is {what if start else 'empty'}; write one with `tilecast profile MODEL --save FILE` or Profile.save"
    )


def _damaged(path: Path, cause: object) -> FileError:
    return FileError(f"{path} is damaged or cut short ({cause}); copy it again as a binary file, or save it anew")


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as file:
        return file.read(archive.getinfo(name).file_size + 1)


def _read_members(path: Path, archive: zipfile.ZipFile) -> dict[str, bytes]:
    if _HEADER not in archive.namelist():
        raise _foreign(path, _ZIP_MAGIC)
    if sum(each.file_size for each in archive.infolist()) > MAX_BYTES:
        raise FileError(f"{path} unpacks to more than {bytes_text(MAX_BYTES)}, the limit of a saved profile")
    header: Any = json.loads(_member(archive, _HEADER))
    version = header.get("version") if isinstance(header, dict) else None
    if not isinstance(version, int) or version < 1:
        raise _damaged(path, "it has no version")
    if version > VERSION:
        raise FileError(f"{path} is a profile of format {version}, and this release reads {VERSION}; upgrade Tilecast")
    if missing := [name for name in _MEMBERS if name not in archive.namelist()]:
        raise _damaged(path, f"it lacks {missing[0]}")
    members = {name: _member(archive, name) for name in _MEMBERS}
    expected = header.get("sha256")
    for name, digest in _digests(members).items():
        if not isinstance(expected, dict) or expected.get(name) != digest:
            raise _damaged(path, f"{name} has changed since it was saved")
    return members


def read_profile(path: Path) -> SavedTiming:
    with reading(path), path.open("rb") as file:
        start = file.read(_FIRST_NAME_AT)
        if not start.startswith(_ZIP_MAGIC):
            raise _foreign(path, start)
        try:
            with zipfile.ZipFile(file) as archive:
                return SavedTiming(_read_members(path, archive))
        except FileError:
            raise
        except (*_ZIP_FAULTS, ValueError) as error:
            raise _damaged(path, error) from None
