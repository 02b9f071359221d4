"""The simulated timing of calls."""

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from tilecast import _core
from tilecast._analysis.saved import Timing, encode_profile, read_profile
from tilecast._arguments import PathLike, checked_integer, checked_path
from tilecast._errors import InputError
from tilecast._executable import Executable, checked_entry, core_of
from tilecast._report.page import framed
from tilecast._report.profile import report_page
from tilecast._wording import Record

_SUBMITTED_IN_FLIGHT = 2


class Profile:
    """The simulated timing of some calls, from `tilecast.profile`, `tilecast.record`, `Runtime.profile` or a file."""

    def __init__(
        self, timing: Callable[[], Timing], page: Callable[[], str] | None = None, advice: Sequence[Record] = ()
    ) -> None:
        if not callable(timing):
            raise InputError("a Profile is not made directly; get one from tilecast.profile or Runtime.profile")
        self._timing = timing
        self._page = page or (lambda: report_page(timing(), self.findings()))
        self._advice = advice

    def summary(self) -> dict[str, Any]:
        """Figures per call, as plain data that `json.dumps` accepts."""
        return self._timing().summary()

    def commands(self) -> list[dict[str, Any]]:
        """One record per command that ran, with its name in the trace, its start and its duration."""
        return self._timing().commands()

    def findings(self) -> list[dict[str, Any]]:
        """Changes to the target that would cut the latency, best first. Each is measured by timing the calls again.

        In a profile from `tilecast.advise`, changes to the model come before them.
        """
        return [*map(copy.deepcopy, self._advice), *self._timing().findings()]

    def save(self, path: PathLike) -> None:
        """Writes a .tprof file for `tilecast.load_profile` and `tilecast diff`, whole or not at all."""
        _core.write_file(checked_path("path", path), encode_profile(self._timing(), self.findings()))

    def save_trace(self, path: PathLike) -> None:
        """Writes a trace for https://ui.perfetto.dev, whole or not at all."""
        _core.write_file(checked_path("path", path), self._timing().trace())

    def save_report(self, path: PathLike) -> None:
        """Writes a report as one HTML file that works offline, whole or not at all."""
        _core.write_file(checked_path("path", path), self._page().encode())

    def _repr_html_(self) -> str:
        """Shows the report in a notebook."""
        return framed(self._page())


def profile(executable: Executable, calls: int = 1, in_flight: int = 1, *, entry: str | None = None) -> Profile:
    """Times `calls` calls, at most `in_flight` of them at once, without inputs and without computing values.

    `entry` names an entry or one of its buckets; by default, the first.
    """
    timing = _core.time_calls(
        core_of(executable),
        checked_entry(entry),
        checked_integer("calls", calls, 1),
        checked_integer("in_flight", in_flight, 1),
    )
    return Profile(lambda: timing)


def load_profile(path: PathLike) -> Profile:
    """Opens a file from `Profile.save`. Its figures are those that were saved, whatever the release."""
    timing = read_profile(Path(checked_path("path", path)))
    return Profile(lambda: timing)


def record(in_flight: int | None = None) -> AbstractContextManager[Profile]:
    """Times every call made inside the `with` block, by any Runtime on any thread: those of `torch.compile` and of
    `LLM.generate` too. The block's end waits for calls that were submitted.

    Calls are timed in the order in which they were made. Those of one executable overlap, `in_flight` at a time: by
    default 2 if any was submitted, and otherwise 1.
    """
    return recording(None, in_flight)


@contextmanager
def recording(runtime: _core.Runtime | None, in_flight: int | None) -> Iterator[Profile]:
    limit = None if in_flight is None else checked_integer("in_flight", in_flight, 1)
    calls = _core.Recording(runtime)

    @functools.lru_cache(maxsize=1)
    def timing(count: int) -> _core.Profile:
        if count == 0:
            raise InputError("this profile holds no call; use runtime.run or runtime.submit inside its `with` block")
        # How many were pending at once depends on this machine's speed, and simulated time must not.
        return _core.time_recorded_calls(calls, limit or (_SUBMITTED_IN_FLIGHT if calls.has_submitted_call else 1))

    try:
        yield Profile(lambda: timing(calls.call_count))
    finally:
        calls.stop()
    if runtime is None:
        _core.wait_for_all_calls()
    else:
        runtime.wait()
