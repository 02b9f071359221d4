"""Reads a file of measurements. docs/calibration.md describes its format."""

import json
import math
import reprlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tilecast._errors import InputError
from tilecast._files import read_json
from tilecast._fit.bench import BENCH_FIGURES, read_bench
from tilecast._fit.kernels import KERNELS, ROW_OPS

PUBLISHED = Path(__file__).with_name("data") / "atom.json"
_DEFAULT_KEYS = ("host.call_us", "host.gb_per_s", "dram.sustained", "engine.mac_sustained", "device_link.sustained")

Kinds = dict[str, type]

_COMMON: Kinds = {"name": str, "source": str, "group": str, "workload": str, "set": dict}
_COMMON |= {"precision": str, "weights": str, "devices": int, "parallel": dict}
LLM_OPTIONS: Kinds = {"max_len": int, "batch": int, "chunk": int, "block_size": int, "decode_batches": list}
LLM_OPTIONS |= {"cache_blocks": int, "kv_precision": str, "stack": str}
_KIND_NAMES = {
    int: "a positive whole number",
    str: "a string",
    dict: "an object",
    list: "a list",
    bool: "true or false",
}


@dataclass(frozen=True)
class _Workload:
    needed: Kinds
    optional: Kinds
    figures: tuple[str, ...] = ("latency_us", "latency_without_host_us", "device_us", "power_w")


_IO: Kinds = {"io": str}
_WORKLOADS = {
    "add": _Workload({"elements": int}, _IO),
    "matmul": _Workload({"rows": int, "depth": int, "columns": int}, _IO | {"constant": bool}),
    **dict.fromkeys(ROW_OPS, _Workload({"rows": int, "columns": int}, _IO)),
    "chain": _Workload({"rows": int, "width": int, "layers": int}, _IO),
    "resnet50": _Workload({}, _IO | {"batch": int}),
    "bert": _Workload({"tokens": int}, _IO),
    "model": _Workload({"path": str}, _IO | {"shapes": dict}),
    "llm": _Workload(
        {"config": str, "prompt_tokens": int},
        LLM_OPTIONS | {"new_tokens": int},
        ("ttft_ms", "decode_step_ms", "tokens_per_s"),
    ),
    "step": _Workload({"config": str, "contexts": list}, LLM_OPTIONS | {"tokens": int}),
    "serving": _Workload(
        {"config": str, "requests": list},
        LLM_OPTIONS | {"max_concurrency": int},
        (*BENCH_FIGURES, "median_itl_ms", "p99_itl_ms", "output_throughput", "power_w"),
    ),
}


@dataclass(frozen=True)
class Measurement:
    name: str
    source: str
    group: str  # its points are left out together, to judge a fit
    figure: str  # "latency_us" and so on
    value: float
    fields: dict[str, Any]  # what ran, and how
    folder: Path  # which paths count from

    @property
    def is_whole_model(self) -> bool:
        return self.fields["workload"] not in KERNELS

    @property
    def is_power(self) -> bool:
        return self.figure == "power_w"


@dataclass(frozen=True)
class Measurements:
    target: str
    guesses: dict[str, float | None]  # for each key to fit, what it would be without any measurement, if that is given
    points: tuple[Measurement, ...]

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(self.guesses)

    def under(self, stack: str) -> "Measurements":
        """With this stack in place of each language model's own."""
        points = [replace(p, fields=p.fields | {"stack": stack}) if "config" in p.fields else p for p in self.points]
        return replace(self, points=tuple(points))


def published_for(target: str) -> Path:
    path = PUBLISHED.with_stem(target) if target.replace("-", "").isalnum() else PUBLISHED
    return path if path.is_file() else PUBLISHED


def _with_whole_numbers(contents: dict[str, Any]) -> Any:
    """JSON has one kind of number, and many programs write 1024 as 1024.0 or 1.024e3."""
    return json.loads(json.dumps(contents), parse_float=lambda text: int(x) if (x := float(text)).is_integer() else x)


def read_measurements(path: Path) -> Measurements:
    contents = _with_whole_numbers(read_json(path))
    if "measurements" not in contents and BENCH_FIGURES[0] in contents:
        entry = {"workload": "serving", "bench": path.name, "config": "config.json", "stack": "vllm-rbln", "batch": 8}
        raise InputError(
            f"{path} is a result of `vllm bench serve`, which does not say how the server was set up. "
            f"Name it in a file of measurements, like: {json.dumps({'measurements': [entry]})}"
        )
    guesses = _guesses(path, contents.pop("fit", list(_DEFAULT_KEYS)))
    _check_fields(str(path), contents, {"measurements": list}, {"target": str, "setups": dict})
    if not contents["measurements"]:
        raise InputError(f"{path} needs at least one measurement")
    points = []
    for number, record in enumerate(contents["measurements"], 1):
        origin = f"{path}, measurement {number}"
        fields = _with_setup(origin, record, contents.get("setups", {}))
        points += [_measurement(origin, each, path.parent) for each in _with_bench(origin, fields, path.parent)]
    return Measurements(_file_or_name(path.parent, contents.get("target", "atom")), guesses, tuple(points))


def _is_positive(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < math.inf


def _guesses(path: Path, given: Any) -> dict[str, float | None]:
    if isinstance(given, list) and all(isinstance(key, str) for key in given):
        return dict.fromkeys(given)
    if isinstance(given, dict) and all(map(_is_positive, given.values())):
        return dict(given)
    raise InputError(f'{path}: "fit" must list keys such as "host.call_us", or give each a positive first guess')


def _file_or_name(folder: Path, name: str) -> str:
    return str((folder / name).absolute()) if (folder / name).is_file() else name


def _with_setup(origin: str, record: object, setups: dict[str, Any]) -> dict[str, Any]:
    if isinstance(record, dict) and "setup" in record:
        name = str(record.pop("setup"))
        if not isinstance(setups.get(name), dict):
            raise InputError(f'{origin}: there is no object {reprlib.repr(name)} under "setups"')
        record = setups[name] | record
    if not isinstance(record, dict) or str(record.get("workload")) not in _WORKLOADS:
        raise InputError(f'{origin} must be an object whose "workload" is one of {", ".join(_WORKLOADS)}')
    return record


def _with_bench(origin: str, fields: dict[str, Any], folder: Path) -> list[dict[str, Any]]:
    """A result of `vllm bench serve` gives a measurement for each of its figures."""
    if fields["workload"] != "serving" or "bench" not in fields:
        return [fields]
    name = fields.pop("bench")
    if not isinstance(name, str):
        raise InputError(f"{origin}: bench must be the path of a JSON file, not {reprlib.repr(name)}")
    traffic, figures = read_bench(folder / name)
    return [{"name": name} | traffic | fields | {figure: value} for figure, value in figures.items()]


def _measurement(origin: str, fields: dict[str, Any], folder: Path) -> Measurement:
    workload = _WORKLOADS[fields["workload"]]
    figures = [name for name in workload.figures if name in fields]
    if len(figures) != 1:
        raise InputError(f"{origin} must have exactly one of {', '.join(workload.figures)}")
    value = fields.pop(figures[0])
    if not _is_positive(value):
        raise InputError(f"{origin}: {figures[0]} must be a positive number, not {reprlib.repr(value)}")
    _check_fields(origin, fields, workload.needed, _COMMON | workload.optional)
    if "stack" in fields:
        fields["stack"] = _file_or_name(folder, fields["stack"])
    group = fields.pop("group", fields.get("config", fields.get("path", fields["workload"])))
    return Measurement(fields.pop("name", origin), fields.pop("source", ""), group, figures[0], value, fields, folder)


def _check_fields(origin: str, fields: dict[str, Any], needed: Kinds, optional: Kinds) -> None:
    kinds = needed | optional
    if missing := [name for name in needed if name not in fields]:
        raise InputError(f"{origin} lacks {', '.join(missing)}")
    for name, value in fields.items():
        if name not in kinds:
            raise InputError(f"{origin} has the unknown field {name!r}; it takes {', '.join(kinds)}")
        if type(value) is not kinds[name] or (type(value) is int and not 0 < value < 2**31):
            raise InputError(f"{origin}: {name} must be {_KIND_NAMES[kinds[name]]}, not {reprlib.repr(value)}")
