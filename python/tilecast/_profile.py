"""The simulated timing of calls."""

from collections.abc import Callable
from typing import Any

from tilecast import _core
from tilecast._arguments import PathLike, checked_integer, checked_path
from tilecast._errors import InputError
from tilecast._executable import Executable, core_of


class Profile:
    """The simulated timing of some calls, from `tilecast.profile` or `Runtime.profile`."""

    def __init__(self, timing: Callable[[], _core.Profile]) -> None:
        if not callable(timing):
            raise InputError("a Profile is not made directly; get one from tilecast.profile or Runtime.profile")
        self._timing = timing

    def summary(self) -> dict[str, Any]:
        """Figures per call, as plain data that `json.dumps` accepts."""
        return self._timing().summary()

    def commands(self) -> list[dict[str, Any]]:
        """One record per command that ran, with its name in the trace, its start and its duration."""
        return self._timing().commands()

    def findings(self) -> list[dict[str, Any]]:
        """Changes to the target that would cut the latency, best first. Each is measured by timing the calls again."""
        return self._timing().findings()

    def save_trace(self, path: PathLike) -> None:
        """Writes a trace for https://ui.perfetto.dev, whole or not at all."""
        self._timing().save_trace(checked_path("path", path))

    def save_report(self, path: PathLike) -> None:
        """Writes a report as one HTML file that works offline, whole or not at all."""
        from tilecast._report.profile import report_page  # loads Plotly

        _core.write_file(checked_path("path", path), report_page(self._timing()).encode())

    def _repr_html_(self) -> str:
        """Shows the report in a notebook."""
        from tilecast._report.page import framed
        from tilecast._report.profile import report_page

        return framed(report_page(self._timing()))


def profile(executable: Executable, calls: int = 1, in_flight: int = 1) -> Profile:
    """Times `calls` calls, at most `in_flight` of them at once, without inputs and without computing values."""
    timing = _core.time_calls(
        core_of(executable), checked_integer("calls", calls, 1), checked_integer("in_flight", in_flight, 1)
    )
    return Profile(lambda: timing)
