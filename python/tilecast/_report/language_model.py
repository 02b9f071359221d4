"""The data of a language model's report, which keeps prefill and decode apart."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tilecast import _core
from tilecast._analysis.nodes import sources_in
from tilecast._llm.estimate import Run
from tilecast._llm.wording import counted, figure_rows, size_text, workload_text
from tilecast._report.page import build_page
from tilecast._report.profile import PROFILE_SCRIPTS, profile_data
from tilecast._wording import Record, bytes_text, heading, printable

_US_PER_MS = 1000
_LEAST_SHOWN_SHARE = 0.01
_NUMBERED = re.compile(r"^.*?\.\d+(\.|$)")


@dataclass
class _Group:
    names: set[str] = field(default_factory=set)
    time_us: float = 0
    dram_bytes: float = 0
    us_by_limit: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, layer: Record, weight: float) -> None:
        self.names.add(layer["name"])
        self.time_us += weight * layer["time_us"]
        self.dram_bytes += weight * layer["dram_bytes"]
        self.us_by_limit[layer["limit"]] += weight * layer["time_us"]

    def cells(self, title: str, whole_us: float) -> list[str]:
        limit = max(self.us_by_limit, key=self.us_by_limit.__getitem__)
        time_ms, share = f"{self.time_us / _US_PER_MS:,.3f}", f"{self.time_us / whole_us:.1%}"
        return [printable(title), str(len(self.names)), time_ms, share, bytes_text(self.dram_bytes), limit]


def _block(name: str) -> str:
    numbered = _NUMBERED.match(name)
    return numbered[0].rstrip(".") if numbered else ""


def _role(name: str) -> str:
    """What the layers of every block share: "model.layers.3.mlp.up_proj" is an "mlp.up_proj".

    A joined layer that runs on past its block's end goes by the parts in its own, so that the last block's is like the
    others'.
    """
    parts = sources_in(name)
    own = [part for part in parts if _block(part) == _block(parts[0])] if _block(parts[0]) else parts
    return " + ".join(dict.fromkeys(_NUMBERED.sub("", part) or "block" for part in own))


def _kinds(weighted: Iterable[tuple[float, Record]]) -> list[Record]:
    """Of summaries, each of which stands for so many calls. Slowest first."""
    kinds: dict[str, _Group] = defaultdict(_Group)
    roles: dict[str, dict[str, _Group]] = defaultdict(lambda: defaultdict(_Group))
    for weight, summary in weighted:
        kinds["driver"].add({"name": "", "time_us": summary["driver_us"], "dram_bytes": 0, "limit": "driver"}, weight)
        for layer in summary["layers"]:
            kinds[layer["kind"]].add(layer, weight)
            roles[layer["kind"]][_role(layer["name"])].add(layer, weight)
    whole_us = sum(group.time_us for group in kinds.values())

    def rows(groups: dict[str, _Group], least_us: float) -> dict[str, list[str]]:
        ordered = sorted(groups.items(), key=lambda item: -item[1].time_us)
        return {title: group.cells(title, whole_us) for title, group in ordered if group.time_us > least_us}

    return [
        {"cells": cells, "roles": list(rows(roles[kind], _LEAST_SHOWN_SHARE * whole_us).values())}
        for kind, cells in rows(kinds, 0).items()
    ]


def _call_text(contexts: Sequence[int], tokens: int | None) -> str:
    low, high = min(contexts), max(contexts)
    cached = f"{low:,} cached" if low == high else f"{low:,} to {high:,} cached"
    if tokens is None:
        return f"a decode step of {counted(len(contexts), 'sequence')}, with {cached} tokens"
    return f"a prefill chunk of {counted(tokens, 'token')}, after {cached}"


def _page(
    metadata: Record, system: str, figures: Iterable[Sequence[str]], assumptions: Sequence[str], phases: list[Record]
) -> str:
    data = {
        "name": printable(metadata.get("name") or "A language model"),
        "system": printable(system),
        "figures": list(figures),
        "assumptions": list(map(printable, assumptions)),
        "phases": phases,
    }
    scripts = [*PROFILE_SCRIPTS, "language_model.js"]
    return build_page("Tilecast report", ["language_model.html", "profile.html"], scripts, data)


def run_page(run: Run) -> str:
    """Its figures are the estimate's. The call that it shows in detail is from the middle of each phase."""
    figures, phases = run.estimate(), []
    for phase, title in ((run.prefill, "Prefill: all calls"), (run.decode, "Decode: the mean step")):
        middle = phase.samples[(len(phase.samples) - 1) // 2]
        tokens = min(run.model.chunk, run.prompt_tokens - middle.cached_tokens) if phase is run.prefill else None
        phases.append(
            {
                "title": title,
                "kinds": _kinds((sample.weight, sample.summary) for sample in phase.samples),
                "call": _call_text([middle.cached_tokens] * run.decode_sequences, tokens),
                "profile": profile_data(_core.time_planned_calls(run.executable, [middle.call])),
            }
        )
    rows = [
        *figure_rows(figures),
        ("DRAM in use", bytes_text(figures["device_bytes"]), "on the fullest device"),
    ]
    system = f"{heading(figures)}. {size_text(figures)}. {workload_text(figures)}."
    return _page(run.metadata, system, rows, figures["assumptions"], phases)


def step_page(metadata: Record, timing: _core.Profile, contexts: Sequence[int], tokens: int | None) -> str:
    summary, title = timing.summary(), "Decode step" if tokens is None else "Prefill chunk"
    call = _call_text(contexts, tokens)
    phase = {"title": title, "kinds": _kinds([(1, summary)]), "call": call, "profile": profile_data(timing)}
    row = title, f"{summary['latency_us'] / _US_PER_MS:,.2f} ms", call
    return _page(metadata, f"{heading(summary)}.", [row], metadata.get("notes", []), [phase])
