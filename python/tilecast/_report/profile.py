"""The data of a profile's report."""

from collections import defaultdict
from collections.abc import Sequence

from tilecast import _core
from tilecast._report.page import build_page
from tilecast._target import Target
from tilecast._trust import trust_sentences
from tilecast._wording import Record, finding_text, heading, headline_rows, printable

_COMMAND_FIELDS = ("call", "kind", "chiplet", "layer", "start_us", "duration_us", "bytes", "macs", "critical")
_BLOCK_FIELDS = ("chiplet", "shared", "layer", "address", "bytes", "start_us", "duration_us")


def _packed(records: Sequence[Record], fields: Sequence[str], names: dict[str, int]) -> Record:
    """Rows of short numbers, since there may be millions. A string becomes its number in `names`."""

    def number(value: str | float) -> float:
        return names.setdefault(value, len(names)) if isinstance(value, str) else round(value, 4)

    return {"fields": fields, "rows": [[number(record[field]) for field in fields] for record in records]}


def _active_us(commands: Sequence[Record]) -> dict[str, float]:
    """By layer: how long at least one of its commands runs, in all calls together."""
    active_us: dict[str, float] = defaultdict(float)
    reached_us: dict[str, float] = defaultdict(float)
    for command in sorted(commands, key=lambda command: command["start_us"]):
        layer, end_us = command["layer"], command["start_us"] + command["duration_us"]
        active_us[layer] += max(0, end_us - max(command["start_us"], reached_us[layer]))
        reached_us[layer] = max(reached_us[layer], end_us)
    return active_us


def profile_data(timing: _core.Profile) -> Record:
    summary, commands, settings = timing.summary(), timing.commands(), Target(timing.target).settings
    active_us = _active_us(commands)
    for layer in summary["layers"]:
        layer.update(layer.pop("split"), active_us=active_us[layer["name"]] / summary["calls"])
        layer["name"] = printable(layer["name"])
        layer["energy_uj"] = "" if layer["energy_j"] is None else layer["energy_j"] * 1e6
    names: dict[str, int] = {}
    return {
        "heading": printable(heading(summary)),
        "headlines": [list(map(printable, row)) for row in headline_rows(summary)],
        "findings": [printable(finding_text(finding)) for finding in timing.findings()],
        "trust": list(map(printable, trust_sentences(summary))),
        "summary": summary,
        "shared_kib": settings["shared_memory.size_kib"].value,
        "scratchpad_kib": settings["engine.scratchpad_kib"].value if "engine.scratchpad_kib" in settings else None,
        "commands": _packed(commands, _COMMAND_FIELDS, names),
        "blocks": _packed(timing.sram_blocks(), _BLOCK_FIELDS, names),
        "names": list(map(printable, names)),
    }


def report_page(timing: _core.Profile) -> str:
    scripts = ["timeline.js", "profile.js", "report.js"]
    return build_page("Tilecast report", ["report.html", "profile.html"], scripts, profile_data(timing))
