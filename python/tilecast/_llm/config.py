"""The keys of a Hugging Face config.json, read with their types checked."""

from __future__ import annotations

import reprlib
from collections.abc import Collection, Mapping
from typing import Any

from tilecast._errors import ModelError, UnsupportedError

_MAX_SIZE = 1 << 24


class Settings:
    """As in transformers, an absent key takes the family's default. A null takes the `default` of the call."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given = given
        self._defaults: dict[str, Any] = {}
        self._aliases: dict[str, str] = {}
        self._read: set[str] = set()

    def default(self, **defaults: object) -> None:
        self._defaults |= defaults

    def alias(self, **aliases: str) -> None:
        """Gives keys a second spelling, which wins if the config has it."""
        self._aliases |= aliases

    def get(self, key: str) -> Any:
        self._read.add(key)
        spelling = self._aliases[key] if self._aliases.get(key) in self.given else key
        return self.given.get(spelling, self._defaults.get(key))

    def size(self, key: str, default: int | None = None, lowest: int = 1, highest: int = _MAX_SIZE) -> int:
        return _whole(key, self._value(key, default), lowest, highest)

    def sizes(self, key: str, count: int | None = None) -> list[int]:
        """A list of whole numbers from 0 up. Null is an empty one."""
        return [_whole(f"each of {key}", each, 0, _MAX_SIZE) for each in self.items(key, count)]

    def number(self, key: str, default: float | None = None) -> float:
        return _positive(key, self._value(key, default))

    def number_or_zero(self, key: str) -> float:
        return self.number(key) if self.get(key) else 0

    def numbers(self, key: str, count: int) -> list[float]:
        return [_positive(f"each of {key}", each) for each in self.items(key, count)]

    def items(self, key: str, count: int | None = None) -> list[Any]:
        value = self._value(key, [] if count is None else None)
        if not isinstance(value, list) or count not in (None, len(value)):
            length = "" if count is None else f" of {count} entries"
            raise ModelError(f"{key} must be a list{length}, not {reprlib.repr(value)}")
        return value

    def flag(self, key: str) -> bool:
        value = self._value(key, False)
        if value not in (True, False):
            raise ModelError(f"{key} must be true or false, not {reprlib.repr(value)}")
        return bool(value)

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        value = self._value(key, default)
        check_understood(key, value, tuple(choices))
        return str(value)

    def section(self, key: str) -> dict[str, Any]:
        value = self._value(key, {})
        if not isinstance(value, dict):
            raise ModelError(f"{key} must be a set of keys and values, not {reprlib.repr(value)}")
        return value

    def require(self, **understood: tuple[object, ...]) -> None:
        """Refuses each of these keys unless it is null or has one of the values."""
        for key, values in understood.items():
            if self.get(key) is not None:
                check_understood(key, self.get(key), values)

    def require_unless_read(self, **understood: tuple[object, ...]) -> None:
        self.require(**{key: values for key, values in understood.items() if key not in self._read})

    def _value(self, key: str, default: object) -> Any:
        value = default if self.get(key) is None else self.get(key)
        if value is None:
            raise ModelError(f"the config lacks {key}")
        return value


def check_understood(key: str, value: object, understood: tuple[object, ...]) -> None:
    if value not in understood:
        remedy = f"it must be {' or '.join(map(repr, understood))}" if understood else "give a model without it"
        raise UnsupportedError(f"the setting {key} = {reprlib.repr(value)} is not supported; {remedy}")


def _whole(key: str, value: object, lowest: int, highest: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float) or not lowest <= value <= highest or value % 1:
        raise ModelError(f"{key} must be a whole number from {lowest} to {highest}, not {reprlib.repr(value)}")
    return int(value)


def _positive(key: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 1e-30 < value < 1e30:
        raise ModelError(f"{key} must be a positive number, not {reprlib.repr(value)}")
    return float(value)
