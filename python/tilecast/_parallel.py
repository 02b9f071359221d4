"""The argument `parallel`, which lays a model out over devices. docs/devices.md explains it."""

import math
import reprlib
from collections.abc import Mapping

from tilecast import _core
from tilecast._arguments import checked_integer
from tilecast._errors import InputError

Parallel = Mapping[str, int | bool]
_AXES = ("tensor", "pipeline", "data")
_EXAMPLE = "tensor=2,pipeline=2,expert"


def checked_mesh(parallel: object) -> _core.Mesh | None:
    if parallel is None or isinstance(parallel, _core.Mesh):
        return parallel
    if not isinstance(parallel, Mapping):
        raise InputError(f'parallel must be a dict like {{"tensor": 2, "pipeline": 2}}, not {reprlib.repr(parallel)}')
    for key in parallel:
        if key not in (*_AXES, "expert"):
            raise InputError(f"parallel has no axis {reprlib.repr(key)}; choose from {', '.join(_AXES)}, expert")
    expert = parallel.get("expert", False)
    if not isinstance(expert, bool):
        raise InputError(
            f"parallel's expert must be True or False, not {reprlib.repr(expert)}: experts spread over the tensor axis"
        )
    tensor, pipeline, data = (
        checked_integer(f"parallel's {axis}", parallel.get(axis, 1), 1, _core.MAX_DEVICES) for axis in _AXES
    )
    return _core.Mesh(tensor, pipeline, data, expert)


def parallel_of(mesh: _core.Mesh) -> dict[str, int | bool]:
    return {"tensor": mesh.tensor, "pipeline": mesh.pipeline, "data": mesh.data, "expert": mesh.expert}


def count_devices(parallel: Parallel) -> int:
    return math.prod(parallel.get(axis, 1) for axis in _AXES)


def parallel_text(parallel: Parallel) -> str:
    return str(checked_mesh(parallel))


def read_parallel(text: str) -> Parallel:
    """As a flag gives it."""
    parallel: dict[str, int | bool] = {}
    for part in text.split(","):
        axis, _, value = (each.strip() for each in part.partition("="))
        if axis in parallel:
            raise InputError(f"--parallel names {axis!r} twice; give it once")
        if axis == "expert" and value.lower() in ("", "true", "false"):
            parallel[axis] = value.lower() != "false"
            continue
        try:
            parallel[axis] = int(value)
        except ValueError:
            raise InputError(f"cannot read --parallel {reprlib.repr(text)}; write it like {_EXAMPLE}") from None
    checked_mesh(parallel)
    return parallel
