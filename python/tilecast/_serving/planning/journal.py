"""The file from which a plan resumes: a header, and then a line of JSON for each trial that has ended."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

import numpy as np

from tilecast import _core
from tilecast._errors import FileError
from tilecast._files import reading
from tilecast._serving.planning.question import Question
from tilecast._serving.planning.trials import Trial
from tilecast._sweep.subject import Subject
from tilecast._wording import Record

_HEADER = {"tilecast": "plan", "format": 1}


class Journal:
    """A line's key is a digest of all that its record depends on. So the lines of other plans do no harm."""

    def __init__(self, path: Path, subject: Subject, question: Question, *, restart: bool) -> None:
        self._path = path
        times_and_lengths = np.array([each[:3] for each in question.requests], float).tobytes()
        prefixes = [each[3:] for each in question.requests if each.prefix_hashes]
        rest = [getattr(question, name) for name in question.__dataclass_fields__ if name != "requests"]
        self._digest = hashlib.sha256(
            times_and_lengths + repr((_core.version, subject.digest, prefixes, rest)).encode()
        )
        with reading(path):
            lines = [] if restart or not path.exists() else path.read_bytes().splitlines()
        if lines and _parsed(lines[0]) != _HEADER:
            raise FileError(f"{path} exists, and is no plan's record; choose another --output, or add --restart")
        # A kill may have cut the last line short.
        entries = [each for each in map(_parsed, lines) if _is_whole(each)]
        self._records: dict[str, Record] = {each["key"]: each["record"] for each in entries}
        _core.write_file(path, "".join(map(_line, [_HEADER, *entries])).encode())

    def find(self, trial: Trial) -> Record | None:
        return self._records.get(self._key(trial))

    def add(self, trial: Trial, record: Record) -> None:
        try:
            with self._path.open("a", encoding="utf-8") as file:
                file.write(_line({"key": self._key(trial), "record": record, "check": _check(record)}))
        except OSError as error:
            raise FileError(f"cannot write {self._path}: {error.strerror}") from None

    def _key(self, trial: Trial) -> str:
        digest, platform = self._digest.copy(), trial.replica.platform
        digest.update(repr((trial, platform.chip.toml, platform.stack_toml)).encode())
        return digest.hexdigest()[:32]


def _line(entry: Record) -> str:
    return json.dumps(entry) + "\n"


def _check(record: object) -> str:
    return hashlib.sha256(json.dumps(record).encode()).hexdigest()[:8]


def _parsed(line: bytes) -> Record:
    with suppress(ValueError, RecursionError):
        if isinstance(entry := json.loads(line), dict):
            return entry
    return {}


def _is_whole(entry: Record) -> bool:
    return isinstance(entry.get("key"), str) and entry.get("check") == _check(entry.get("record"))
