"""What changed between two profiles, as plain data. docs/comparing.md explains the keys."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilecast._analysis.matching import Match, match_nodes
from tilecast._analysis.modules import roll_up
from tilecast._analysis.nodes import FIGURES, Node, Outline
from tilecast._analysis.saved import Timing, settings_of
from tilecast._parallel import parallel_text
from tilecast._wording import Record

_TOTALS = ("latency_us", "device_us", "calls_per_s", "dram_bytes", "energy_j", "power_w", "macs")
_DESCRIPTION = ("target", "calibrated", "precision", "devices", "parallel", "calls", "in_flight")
_ROUNDING = 1e-9


@dataclass(frozen=True)
class _Side:
    summary: Record
    settings: Record
    outline: Outline
    entries: list[str]

    @staticmethod
    def of(timing: Timing) -> "_Side":
        summary, entries = timing.summary(), timing.entries()
        names = list(dict.fromkeys(entry["entry"] for entry in entries))
        return _Side(summary, settings_of(timing), Outline(summary, entries), names)

    def description(self) -> Record:
        return {"model": self.outline.model, "entries": self.entries} | {key: self.summary[key] for key in _DESCRIPTION}

    def conditions(self) -> Record:
        """All that may explain a change, as text."""
        formats = {layer["weights"] for layer in self.summary["layers"] if "weights" in layer}
        return {
            "model": self.outline.model or None,
            "entry": ", ".join(self.entries),
            **{key: self.summary[key] for key in ("target", "precision", "devices", "calls", "in_flight")},
            "weights": ", ".join(sorted(formats)) or None,
            "parallel": parallel_text(self.summary["parallel"]) if self.summary["devices"] > 1 else None,
        } | {f"shape of {name}": "x".join(map(str, shape)) for name, shape in self._inputs()}

    def _inputs(self) -> Iterator[tuple[str, list[int]]]:
        for node in self.outline.nodes:
            for tensor in (self.outline.tensors[at] for at in node.inputs if node.kind == "input"):
                yield tensor["name"], tensor["shape"]

    def total(self, nodes: Sequence[Node], figure: str) -> float | None:
        if figure == "energy_j" and self.summary["energy_j"] is None:
            return None
        return sum(node.figures[figure] for node in nodes)

    def parts_us(self) -> Record:
        return {**self.summary["split"], "driver_us": self.summary["driver_us"], "queued_us": self.summary["queued_us"]}


def change(before: float | None, after: float | None) -> Record:
    """`percent` is None if there was nothing before, and `change` too if a side lacks the figure."""
    if before is None or after is None:
        return {"before": before, "after": after, "change": None, "percent": None}
    difference = after - before if abs(after - before) > _ROUNDING * abs(before) else 0
    percent = 100 * difference / before if before else None if difference else 0
    return {"before": before, "after": after, "change": difference, "percent": percent}


def _figures(before: _Side, after: _Side, match: Match) -> Record:
    return {key: change(before.total(match.before, key), after.total(match.after, key)) for key in FIGURES}


def _slowest(nodes: Sequence[Node]) -> Node | None:
    return max(nodes, key=lambda node: node.figures["time_us"], default=None)


def _layer(before: _Side, after: _Side, match: Match) -> Record:
    old, new = _slowest(match.before), _slowest(match.after)
    nodes = [*match.before, *match.after]
    sources = list(dict.fromkeys(source for node in match.after or nodes for source in node.sources))
    main = new or old or nodes[0]
    return {
        "name": sources[0] if len(sources) == 1 else f"fused({'+'.join(sources)})",
        "kind": main.kind,
        "module": ".".join(main.module),
        "status": match.status,
        "sources": list(dict.fromkeys(source for node in nodes for source in node.sources)),
        "layers_before": [node.name for node in match.before],
        "layers_after": [node.name for node in match.after],
        "limit_before": old and old.limit,
        "limit_after": new and new.limit,
        "is_shared_out": any(node.join is not None for node in nodes),
        **_figures(before, after, match),
    }


def _modules(before: _Side, after: _Side, matches: Sequence[Match]) -> Iterator[Record]:
    """A match lies whole in one module, so that another fusion moves no time between modules."""
    tree = roll_up([(_slowest(match.after) or _slowest(match.before) or match.before[0]).module for match in matches])
    for depth, module in tree.walk(-1):
        inside = [matches[at] for at in module.members]
        both = Match(
            [node for each in inside for node in each.before], [node for each in inside for node in each.after]
        )
        if depth >= 0:
            yield {"name": module.name, "depth": depth, **_figures(before, after, both)}


def _kinds(before: _Side, after: _Side) -> Iterator[Record]:
    kinds: dict[str, Match] = defaultdict(Match)
    for node in before.outline.nodes:
        kinds[node.kind].before.append(node)
    for node in after.outline.nodes:
        kinds[node.kind].after.append(node)
    return ({"name": kind, **_figures(before, after, match)} for kind, match in kinds.items())


def _differences(before: _Side, after: _Side) -> Iterator[Record]:
    """Two chips differ in nearly every key, so keys are listed only for one chip."""
    old, new = before.conditions(), after.conditions()
    if old["target"] == new["target"]:
        old, new = old | before.settings, new | after.settings
    for key in old | new:
        if None not in (old.get(key), new.get(key)) and old[key] != new[key]:
            yield {"name": key, "before": old[key], "after": new[key]}


def compare(first: Timing, second: Timing) -> Record:
    before, after = _Side.of(first), _Side.of(second)
    matches = match_nodes(before.outline, after.outline)
    layers = [_layer(before, after, match) for match in matches]
    old_parts, new_parts = before.parts_us(), after.parts_us()
    return {
        "before": before.description(),
        "after": after.description(),
        "differences": list(_differences(before, after)),
        **{key: change(before.summary[key], after.summary[key]) for key in _TOTALS},
        "split": {key: change(old_parts[key], new_parts[key]) for key in old_parts},
        "kinds": list(_kinds(before, after)),
        "modules": list(_modules(before, after, matches)),
        "layers": sorted(layers, key=lambda layer: -abs(layer["time_us"]["change"])),
    }
