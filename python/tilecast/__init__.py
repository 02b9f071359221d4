"""A compiler, runtime, simulator and profiler for scratchpad NPUs."""

from tilecast import graph, rbln
from tilecast._advise import advise
from tilecast._check import check
from tilecast._compile import compile
from tilecast._core import version as __version__
from tilecast._diff import Diff, diff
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
from tilecast._executable import Executable, load, verify
from tilecast._llm.model import LLM
from tilecast._profile import Profile, load_profile, profile, record
from tilecast._runtime import Runtime
from tilecast._serving.simulation import ServingRun
from tilecast._serving.traffic import traffic
from tilecast._target import Target, target

__all__ = [
    "LLM",
    "CapacityError",
    "Diff",
    "Error",
    "Executable",
    "FileError",
    "HazardError",
    "InputError",
    "InternalError",
    "ModelError",
    "Profile",
    "RunError",
    "Runtime",
    "ServingRun",
    "Target",
    "TargetError",
    "UnsupportedError",
    "__version__",
    "advise",
    "check",
    "compile",
    "diff",
    "graph",
    "load",
    "load_profile",
    "profile",
    "rbln",
    "record",
    "target",
    "traffic",
    "verify",
]
