"""The simulated machine, as a script sees it: its card, and how many devices it has."""

import os
import re
from typing import Any

from tilecast import _core
from tilecast._arguments import PathLike, check_choice, checked_integer
from tilecast._errors import Error, InputError, TargetError
from tilecast._target import Target, target

_CARD = re.compile(r"RBLN-C[AR]\d+", re.IGNORECASE)
_USUAL_CARDS = {"atom": "RBLN-CA22", "rebel100": "RBLN-CR03"}
_USUAL_DEVICES = 16
_PRECISIONS = ("dlf16", "f16", "bf16", "f32")
_VARIABLES = {"npu": "TILECAST_NPU", "devices": "TILECAST_NPU_DEVICES", "precision": "TILECAST_NPU_PRECISION"}

_chosen: dict[str, Any] = {}


def _checked_npu(npu: PathLike | Target) -> tuple[str, Target]:
    chip = target(npu)
    if isinstance(npu, str) and _CARD.fullmatch(npu):
        return npu.upper(), chip
    if chip.name not in _USUAL_CARDS:
        raise TargetError(
            f"the target {chip.name!r} is not one of Rebellions' chips; give a card such as 'RBLN-CA22', or a target "
            f"whose name is {' or '.join(map(repr, _USUAL_CARDS))}"
        )
    return _USUAL_CARDS[chip.name], chip


def _checked(name: str, value: Any) -> Any:
    if name == "npu":
        return _checked_npu(value)
    if name == "devices":
        return checked_integer(name, value, 1, _core.MAX_DEVICES)
    check_choice(name, value, _PRECISIONS)
    return value


def _setting(name: str) -> Any:
    """As `install` gave it, or else as the environment gives it at this moment."""
    if name in _chosen:
        return _chosen[name]
    if not (text := os.environ.get(_VARIABLES[name], "").strip()):
        return None
    try:
        return _checked(name, int(text) if name == "devices" and text.isdecimal() else text)
    except Error as error:
        raise type(error)(f"{_VARIABLES[name]}: {error}") from None


def checked_settings(npu: PathLike | Target | None, devices: int | None, precision: str | None) -> dict[str, Any]:
    given = {"npu": npu, "devices": devices, "precision": precision}
    for name in [name for name, value in given.items() if value is None]:
        _setting(name)  # a bad variable is refused before the script starts
    return {name: _checked(name, value) for name, value in given.items() if value is not None}


def choose(settings: dict[str, Any]) -> None:
    _chosen.update(settings)


def _card() -> tuple[str, Target]:
    return _setting("npu") or _checked_npu(_USUAL_CARDS["atom"])


def chip_for(npu: str | None) -> Target:
    """The machine's own card may have numbers of the user's."""
    name, chip = _card()
    return chip if npu in (None, name) else _checked_npu(npu)[1]


def precision() -> str | None:
    chosen: str | None = _setting("precision")
    return chosen


def device_count() -> int:
    return _setting("devices") or _USUAL_DEVICES


def npu_is_available(device_id: int = 0) -> bool:
    return 0 <= checked_integer("device_id", device_id, -(2**31)) < device_count()


def get_npu_name(device_id: int = 0) -> str | None:
    """None if there is no such device."""
    return _card()[0] if npu_is_available(device_id) else None


def checked_devices(device: object, count: int) -> tuple[int, ...] | None:
    """Which devices a model of `count` devices runs on. None for a dummy, which a negative number asks for."""
    given = range(count) if device is None else device if isinstance(device, list | tuple) else [device]
    numbers = tuple(checked_integer("device", each, -(2**31)) for each in given)
    if any(each < 0 for each in numbers):
        return None
    if len(set(numbers)) != len(numbers) or len(numbers) != count:
        raise InputError(f"the model was compiled for {count} device(s), but device is {device}; list one for each")
    if max(numbers) >= device_count():
        raise InputError(
            f"there is no device {max(numbers)}: the simulated machine has {device_count()}. "
            f"Set {_VARIABLES['devices']} for more"
        )
    return numbers
