"""Comparing two profiles."""

import copy
from typing import Any

from tilecast import _core
from tilecast._analysis.comparison import compare
from tilecast._analysis.wording import verdict
from tilecast._arguments import PathLike, checked_instance, checked_path
from tilecast._errors import InputError
from tilecast._profile import Profile
from tilecast._report.diff import diff_page
from tilecast._report.page import framed


class Diff:
    """What changed from one profile to another, from `tilecast.diff`."""

    def __init__(self, comparison: dict[str, Any]) -> None:
        if not isinstance(comparison, dict):
            raise InputError("a Diff is not made directly; get one from tilecast.diff")
        self._comparison = comparison

    def summary(self) -> dict[str, Any]:
        """Each figure before and after: in all, by module, by kind of layer and by layer. `json.dumps` accepts it."""
        return copy.deepcopy(self._comparison)

    def save_report(self, path: PathLike) -> None:
        """Writes a report as one HTML file that works offline, whole or not at all."""
        _core.write_file(checked_path("path", path), diff_page(self._comparison).encode())

    def _repr_html_(self) -> str:
        """Shows the report in a notebook."""
        return framed(diff_page(self._comparison))

    def __repr__(self) -> str:
        return f"<tilecast.Diff: {verdict(self._comparison)}>"


def diff(before: Profile, after: Profile) -> Diff:
    """Compares time, DRAM traffic and energy per call. Layers are matched by their names in the model."""
    source = "tilecast.profile or tilecast.load_profile"
    return Diff(compare(*(checked_instance(each, Profile, source)._timing() for each in (before, after))))
