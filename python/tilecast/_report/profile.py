"""The data of a profile's report."""

from collections import defaultdict
from collections.abc import Sequence

from tilecast._analysis.nodes import Outline
from tilecast._analysis.saved import Timing, settings_of
from tilecast._frontends.entries import MAIN_ENTRY
from tilecast._report.page import build_page
from tilecast._report.structure import layer_labels, structure_data
from tilecast._trust import trust_sentences
from tilecast._wording import Record, finding_text, heading, headline_rows, is_advice, printable

PROFILE_SCRIPTS = ("tables.js", "timeline.js", "roofline.js", "graph.js", "profile.js")
_COMMAND_FIELDS = ("call", "kind", "chiplet", "layer", "start_us", "duration_us", "bytes", "macs", "critical")
_ENGINE_FIELDS = ("chiplet", "first_engine", "engines", "layer", "start_us", "duration_us", "tensor_us", "vector_us")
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


def profile_data(timing: Timing, findings: Sequence[Record] | None = None) -> Record:
    summary, commands, settings = timing.summary(), timing.commands(), settings_of(timing)
    findings = timing.findings() if findings is None else findings
    entries = timing.entries()
    outline, active_us = Outline(summary, entries), _active_us(commands)
    called = ", ".join(dict.fromkeys(entry["entry"] for entry in entries))
    labels = layer_labels(outline, [layer["name"] for layer in summary["layers"]])
    for layer, label in zip(summary["layers"], labels, strict=True):
        layer.update(layer.pop("split"), **label, active_us=active_us[layer["name"]] / summary["calls"])
        layer["name"] = printable(layer["name"])
        layer["energy_uj"] = "" if layer["energy_j"] is None else layer["energy_j"] * 1e6
    names: dict[str, int] = {}
    return {
        "name": printable(outline.model if called == MAIN_ENTRY else f"{outline.model}: {called}".removeprefix(": ")),
        "heading": printable(heading(summary)),
        "headlines": [list(map(printable, row)) for row in headline_rows(summary)],
        "findings": [printable(finding_text(finding)) for finding in findings if not is_advice(finding)],
        "advice": [printable(finding_text(finding)) for finding in findings if is_advice(finding)],
        "trust": list(map(printable, trust_sentences(summary))),
        "summary": summary,
        "shared_kib": settings["shared_memory.size_kib"],
        "scratchpad_kib": settings.get("engine.scratchpad_kib"),
        "commands": _packed(commands, _COMMAND_FIELDS, names),
        "blocks": _packed(timing.sram_blocks(), _BLOCK_FIELDS, names),
        "engines": _packed(timing.engines(), _ENGINE_FIELDS, names),
        "names": list(map(printable, names)),
        "labels": layer_labels(outline, list(names)),
        "structure": structure_data(outline),
    }


def report_page(timing: Timing, findings: Sequence[Record]) -> str:
    scripts = [*PROFILE_SCRIPTS, "report.js"]
    return build_page("Tilecast report", ["report.html", "profile.html"], scripts, profile_data(timing, findings))
