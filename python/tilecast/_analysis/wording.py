"""A comparison as text, for the terminal and for its page alike."""

from collections import Counter
from collections.abc import Callable, Iterator

from tilecast._wording import Record, bytes_text, count_text, energy_text, machine_text, time_text

TEXTS: dict[str, Callable[[float], str]] = {
    "time_us": time_text,
    "dram_bytes": bytes_text,
    "energy_j": energy_text,
    "macs": count_text,
}
_TOTALS: dict[str, tuple[str, Callable[[float], str]]] = {
    "latency_us": ("Latency", time_text),
    "device_us": ("On the device", time_text),
    "calls_per_s": ("Calls per second", "{:,.1f}".format),
    "dram_bytes": ("DRAM traffic", bytes_text),
    "energy_j": ("Energy", energy_text),
    "power_w": ("Power", "{:,.1f} W".format),
    "macs": ("MACs", count_text),
}
_PARTS = {
    "compute_us": "Compute",
    "dma_us": "Exposed DMA",
    "sync_us": "Sync",
    "host_us": "Host",
    "driver_us": "Driver",
    "queued_us": "Queued",
}
SHARED_OUT_NOTE = (
    "A layer marked ~ ran in one command with others. Its part of that command's time and energy is an estimate."
)


def change_text(figure: Record, text: Callable[[float], str]) -> str:
    change = figure["change"]
    if change is None:
        return "n/a"
    return f"{'+' if change > 0 else '-'}{text(abs(change))}" if change else "0"


def percent_text(figure: Record) -> str:
    if figure["percent"] is None:
        return "" if figure["change"] is None else "new"
    return f"{figure['percent']:+,.{1 if abs(figure['percent']) >= 1 else 2}f}%" if figure["percent"] else ""


def _row(title: str, figure: Record, text: Callable[[float], str]) -> list[str]:
    sides = ("n/a" if figure[side] is None else text(figure[side]) for side in ("before", "after"))
    return [title, *sides, change_text(figure, text), percent_text(figure)]


def total_rows(comparison: Record) -> Iterator[list[str]]:
    return (_row(title, comparison[key], text) for key, (title, text) in _TOTALS.items())


def part_rows(comparison: Record) -> Iterator[list[str]]:
    for key, title in _PARTS.items():
        if (figure := comparison["split"][key])["before"] or figure["after"]:
            yield _row(title, figure, time_text)


def side_text(side: Record) -> str:
    return f"{side['model']} on {machine_text(side)}" if side["model"] else machine_text(side)


def verdict(comparison: Record) -> str:
    def clause(name: str, figure: Record) -> str:
        if not figure["change"]:
            return f"{name} is the same"
        by = f" by {percent_text(figure)[1:]}" if figure["percent"] else ""
        return f"{name} {'grows' if figure['change'] > 0 else 'falls'}{by}"

    names = {"latency_us": "Latency", "dram_bytes": "DRAM traffic", "energy_j": "energy"}
    *first, last = (
        clause(name, comparison[key]) for key, name in names.items() if comparison[key]["change"] is not None
    )
    return f"{', '.join(first)}, and {last}."


def difference_texts(comparison: Record) -> list[str]:
    return [f"{each['name']}: {each['before']} -> {each['after']}" for each in comparison["differences"]]


def matching_text(comparison: Record) -> str:
    counts = Counter(layer["status"] for layer in comparison["layers"])
    names = {
        "same": "alike",
        "regrouped": "fused otherwise",
        "renamed": "renamed",
        "added": "added",
        "removed": "removed",
    }
    return f"Layers: {', '.join(f'{counts[key]:,} {name}' for key, name in names.items() if counts[key]) or 'none'}."


def layer_note(layer: Record) -> str:
    old, new = layer["limit_before"], layer["limit_after"]
    notes = (
        [] if layer["status"] == "same" else ["fused otherwise" if layer["status"] == "regrouped" else layer["status"]]
    )
    return ", ".join([*notes, f"{old} -> {new}" if old and new and old != new else new or old or ""]).removesuffix(", ")
