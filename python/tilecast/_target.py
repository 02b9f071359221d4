"""A chip's description."""

import numbers
import os
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tilecast import _core
from tilecast._arguments import PathLike, checked_path
from tilecast._errors import TargetError

TargetValue = bool | int | float | str


@dataclass(frozen=True)
class Setting:
    """One number of a target, and where it comes from."""

    value: TargetValue
    provenance: str  # "published", "fitted", "assumed" or "overridden"
    source: str


class Target:
    """A chip's description, from `tilecast.target`."""

    def __init__(self, core: _core.Target) -> None:
        if not isinstance(core, _core.Target):
            raise TargetError("a Target is not made directly; get one from tilecast.target")
        self._core = core

    @property
    def name(self) -> str:
        return self._core.name

    @property
    def calibrated(self) -> bool:
        """Whether its timing has been checked against real cards."""
        return self._core.calibrated

    @property
    def settings(self) -> dict[str, Setting]:
        """By key, such as "dram.gb_per_s"."""
        return {each.key: Setting(each.value, each.provenance.name, each.source) for each in self._core.settings}

    def to_toml(self) -> str:
        """A complete target file."""
        return self._core.to_toml()

    def __repr__(self) -> str:
        return f"<tilecast.Target {self.name!r}>"


def target(name: PathLike | Target, overrides: Mapping[str, TargetValue] | None = None) -> Target:
    """A built-in chip ("atom"), a card ("RBLN-CA22") or a TOML file, with some of its keys changed."""
    if isinstance(name, Target):
        core = name._core
    elif isinstance(name, str | os.PathLike):
        core = _core.load_target(checked_path("a target", name))
    else:
        raise TargetError(f"a target is a name such as 'atom' or the path of a TOML file, not {reprlib.repr(name)}")
    if overrides is None:
        return Target(core)
    if not isinstance(overrides, Mapping):
        raise TargetError(f"overrides are a dict such as {{'dram.gb_per_s': 128}}, not {reprlib.repr(overrides)}")
    changes = {_utf8(key): _plain_value(key, value) for key, value in overrides.items()}
    return Target(core.with_overrides(changes) if changes else core)


def _utf8(text: object) -> str:
    return str(text).encode(errors="backslashreplace").decode()


def _plain_value(key: object, value: object) -> TargetValue:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, str):
        return _utf8(value)
    if isinstance(value, numbers.Integral):
        if abs(int(value)) >= 2**63:
            raise TargetError(f"the override of {key} is too large: {reprlib.repr(value)}")
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    raise TargetError(f"the override of {key} must be a number, a bool or a string, not {reprlib.repr(value)}")
