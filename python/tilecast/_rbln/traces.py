"""The trace that `activate_profiler=True` asks for."""

import itertools
import os
import sys
import time
import weakref
from pathlib import Path

from tilecast import _core
from tilecast._errors import Error, explained


def _write(calls: _core.Recording, folder: Path, process: int) -> None:
    if calls.call_count == 0 or os.getpid() != process:
        return
    stem = f"rbln_{time.strftime('%Y%m%d_%H%M%S')}_{process}"
    path = next(each for at in itertools.count() if not (each := folder / f"{stem}_{at}.pb").exists())
    try:
        _core.time_recorded_calls(calls, 1).save_trace(path)
    except Error as error:  # a finaliser has no caller to raise it to
        print(f"tilecast: the trace was not written: {explained(error)}", file=sys.stderr)
    else:
        print(f"tilecast: wrote the simulated trace of {calls.call_count} call(s) to {path}", file=sys.stderr)


class Trace:
    """The profiled runtimes share one. It is written when the last of them is dropped, or when Python exits."""

    def __init__(self) -> None:
        self.calls = _core.Recording(None)
        self.calls.stop()  # it takes only the calls that are added
        weakref.finalize(self, _write, self.calls, Path.cwd(), os.getpid())


_current: weakref.WeakValueDictionary[int, Trace] = weakref.WeakValueDictionary()  # by process


def current_trace() -> Trace:
    trace = _current[os.getpid()] = _current.get(os.getpid()) or Trace()
    return trace
