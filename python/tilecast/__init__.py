"""A compiler, runtime, simulator and profiler for scratchpad NPUs."""

from tilecast._errors import (
    CapacityError,
    Error,
    FileError,
    HazardError,
    InputError,
    InternalError,
    ModelError,
    RunError,
    TargetError,
    UnsupportedError,
)

__all__ = [
    "CapacityError",
    "Error",
    "FileError",
    "HazardError",
    "InputError",
    "InternalError",
    "ModelError",
    "RunError",
    "TargetError",
    "UnsupportedError",
]
