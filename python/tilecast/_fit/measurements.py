"""Reads a file of measurements. docs/calibration.md describes its format."""

import json
import math
import reprlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilecast._errors import InputError
from tilecast._files import read_json

PUBLISHED = Path(__file__).with_name("data") / "atom.json"
_DEFAULT_KEYS = ("host.call_us", "host.gb_per_s", "dram.sustained", "engine.mac_sustained", "device_link.sustained")

_CALL_FIGURES = ("latency_us", "latency_without_host_us", "device_us")
_LLM_FIGURES = ("ttft_ms", "decode_step_ms", "tokens_per_s")
_COMMON = {"name": str, "source": str, "workload": str, "precision": str, "weights": str, "devices": int, "set": dict}
# For each workload, the fields that it needs and those that it may have.
_WORKLOADS: dict[str, tuple[dict[str, type], dict[str, type]]] = {
    "add": ({"elements": int}, {}),
    "matmul": ({"rows": int, "depth": int, "columns": int}, {}),
    "resnet50": ({}, {"batch": int}),
    "model": ({"path": str}, {"shapes": dict}),
    "llm": ({"config": str, "prompt_tokens": int}, {"new_tokens": int, "max_len": int, "batch": int}),
}


@dataclass(frozen=True)
class Measurement:
    name: str
    source: str
    figure: str  # "latency_us" and so on
    value: float
    fields: dict[str, Any]  # what ran, and how
    folder: Path  # which paths count from

    @property
    def is_whole_model(self) -> bool:
        return self.fields["workload"] not in ("add", "matmul")


@dataclass(frozen=True)
class Measurements:
    target: str
    keys: tuple[str, ...]  # to fit
    points: tuple[Measurement, ...]


def _with_whole_numbers(contents: dict[str, Any]) -> Any:
    """JSON has one kind of number, and many programs write 1024 as 1024.0 or 1.024e3."""
    return json.loads(json.dumps(contents), parse_float=lambda text: int(x) if (x := float(text)).is_integer() else x)


def read_measurements(path: Path) -> Measurements:
    contents = _with_whole_numbers(read_json(path))
    _check_fields(str(path), contents, {"measurements": list}, {"target": str, "fit": list})
    keys = contents.get("fit", _DEFAULT_KEYS)
    if not contents["measurements"] or not all(isinstance(key, str) for key in keys):
        raise InputError(f'{path} needs at least one measurement, and "fit" must list keys such as "host.call_us"')
    points = [
        _measurement(f"{path}, measurement {number}", record, path.parent)
        for number, record in enumerate(contents["measurements"], 1)
    ]
    target = contents.get("target", "atom")
    if (path.parent / target).is_file():
        target = str((path.parent / target).absolute())
    return Measurements(target, tuple(dict.fromkeys(keys)), tuple(points))


def _measurement(origin: str, record: object, folder: Path) -> Measurement:
    if not isinstance(record, dict) or str(record.get("workload")) not in _WORKLOADS:
        raise InputError(f'{origin} must be an object whose "workload" is one of {", ".join(_WORKLOADS)}')
    fields = dict(record)
    known = _LLM_FIGURES if fields["workload"] == "llm" else _CALL_FIGURES
    figures = [name for name in known if name in fields]
    if len(figures) != 1:
        raise InputError(f"{origin} must have exactly one of {', '.join(known)}")
    value = fields.pop(figures[0])
    if type(value) not in (int, float) or not 0 < value < math.inf:
        raise InputError(f"{origin}: {figures[0]} must be a positive number, not {reprlib.repr(value)}")
    needed, optional = _WORKLOADS[fields["workload"]]
    _check_fields(origin, fields, needed, _COMMON | optional)
    return Measurement(fields.pop("name", origin), fields.pop("source", ""), figures[0], value, fields, folder)


def _check_fields(origin: str, fields: dict[str, Any], needed: dict[str, type], optional: dict[str, type]) -> None:
    kinds = needed | optional
    if missing := [name for name in needed if name not in fields]:
        raise InputError(f"{origin} lacks {', '.join(missing)}")
    for name, value in fields.items():
        if name not in kinds:
            raise InputError(f"{origin} has the unknown field {name!r}; it takes {', '.join(kinds)}")
        if type(value) is not kinds[name] or (isinstance(value, int) and not 0 < value < 2**31):
            wanted = {int: "a positive whole number", str: "a string", dict: "an object", list: "a list"}[kinds[name]]
            raise InputError(f"{origin}: {name} must be {wanted}, not {reprlib.repr(value)}")
