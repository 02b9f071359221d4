"""The target file and the stack file that a fit gives."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import tilecast
from tilecast._fit.measurements import Measurement
from tilecast._fit.page import median_and_p90
from tilecast._fit.search import Fit
from tilecast._fit.workloads import STACK_PREFIX
from tilecast._llm.build import open_stack
from tilecast._target import TargetValue

_US_PER_UNIT = {"latency_us": 1, "latency_without_host_us": 1, "device_us": 1, "decode_step_ms": 1000}


def validation(found: Fit) -> dict[str, TargetValue]:
    """The target's keys for the held-out errors of times, and for what those covered."""
    results = [each for each in found.held_out if not each.measurement.is_power]
    if not results:
        return {"validation.points": 0}
    points = [each.measurement for each in results]
    calls_us = [each.value * _US_PER_UNIT[each.figure] for each in points if each.figure in _US_PER_UNIT] or [0]
    own = str(found.trial.target.settings["float16"].value)
    median, p90 = np.round(median_and_p90(results), 3).tolist()
    return {
        "validation.points": len(points),
        "validation.median_error": median,
        "validation.p90_error": p90,
        "validation.shortest_us": min(calls_us),
        "validation.longest_us": max(calls_us),
        "validation.most_devices": max(each.fields.get("devices", 1) for each in points),
        "validation.precisions": ", ".join(sorted({each.fields.get("precision", own) for each in points})),
        "validation.stack": _only_stack(points, found.trial.target),
    }


def _only_stack(points: Sequence[Measurement], target: tilecast.Target) -> str:
    name, *others = {each.fields.get("stack") for each in points}
    return "any" if name is None or others else open_stack(name, target).name


def with_marked(text: str, key: str, value: float, source: str) -> str:
    """Rewrites the line of a key that a file has."""
    section, _, name = key.rpartition(".")
    sections = re.split(r"(?m)^(?=\[)", text)
    at = next(at for at, part in enumerate(sections) if not section or part.startswith(f"[{section}]"))
    line = f'{name} = {{ value = {value:.12g}, fitted = "{source}" }}'
    sections[at] = re.sub(rf"(?m)^{name} = .*", lambda _match: line, sections[at])
    return "".join(sections)


def fitted_target(found: Fit) -> str:
    values, judged = found.trial.of_target, validation(found)
    text = tilecast.target(found.trial.target, {**values, **judged, "calibrated": True}).to_toml()
    text = re.sub(r"(?m)^calibrated = .*", "calibrated = true", text)
    for key, value in values.items():
        text = with_marked(text, key, value, found.source_of(key))
    return re.sub(r"(?ms)^\[validation\].*?(?=^\[|\Z)", lambda part: _unmarked(part[0]), text)


def _unmarked(lines: str) -> str:
    return re.sub(r'\{ value = (.*), overridden = "" \}', r"\1", lines)


def fitted_stack(found: Fit, name: str | Path) -> str:
    stack = open_stack(name, found.trial.target)
    for key, value in found.trial.of_stack.items():
        stack = stack.with_fitted({key: value}, found.source_of(STACK_PREFIX + key))
    return stack.to_toml()
