"""Figures and names as plain text, for the terminal and for reports alike."""

from collections.abc import Iterator
from typing import Any

from tilecast._parallel import count_devices, parallel_text

Record = dict[str, Any]
_LAYER_NAME_WIDTH = 56
_LAYER_NAME_START = 10


def printable(text: str, keep: str = "") -> str:
    """`text` with control and other invisible characters written as escapes, but for those in `keep`."""
    return "".join(each if each.isprintable() or each in keep else ascii(each)[1:-1] for each in text)


def _scaled(value: float, units: tuple[str, ...]) -> str:
    power = 0
    while value >= 1000 and power + 1 < len(units):
        value, power = value / 1000, power + 1
    return f"{value:.{1 if power else 0}f} {units[power]}".rstrip()


def bytes_text(value: float) -> str:
    return _scaled(value, ("B", "kB", "MB", "GB", "TB"))


def count_text(value: float) -> str:
    return _scaled(value, ("", "k", "M", "G", "T"))


def time_text(time_us: float) -> str:
    return f"{time_us:,.1f} us"


def energy_text(energy_j: float) -> str:
    return _scaled(energy_j * 1e9, ("nJ", "uJ", "mJ", "J", "kJ"))


def _ratio(value: float, base: float) -> str:
    return f"{value / base:.2f} x" if base else "n/a"


def shortened(name: str) -> str:
    """A long fused name keeps its first layer, whose end is what tells it from its neighbours."""
    if len(name) <= _LAYER_NAME_WIDTH:
        return name
    if name.startswith("fused(") and "+" in name:
        name = f"{name.removeprefix('fused(').partition('+')[0]} +{name.count('+')}"
    end = _LAYER_NAME_WIDTH - _LAYER_NAME_START - len("...")
    return name if len(name) <= _LAYER_NAME_WIDTH else f"{name[:_LAYER_NAME_START]}...{name[-end:]}"


def calibration_text(calibrated: bool) -> str:
    return "calibrated against real cards" if calibrated else "uncalibrated: not checked against real cards"


def _latency_parts(summary: Record) -> str:
    split = summary["split"]
    parts = {
        "compute": split["compute_us"],
        "exposed DMA": split["dma_us"],
        "sync": split["sync_us"],
        "host": split["host_us"],
        "driver": summary["driver_us"],
        "queued": summary["queued_us"],
    }
    return ", ".join(f"{name} {time_us:,.1f}" for name, time_us in parts.items() if round(time_us, 1))


def _energy_parts(summary: Record) -> str:
    names = {"dram_j": "DRAM", "sram_j": "SRAM", "link_j": "links"}
    shares = {key: energy_j / summary["energy_j"] for key, energy_j in summary["energy_split"].items() if energy_j}
    largest = sorted((key for key in shares if round(shares[key], 2)), key=lambda key: -shares[key])
    return ", ".join(f"{names.get(key, key.removesuffix('_j'))} {shares[key]:.0%}" for key in largest)


def headline_rows(summary: Record) -> Iterator[tuple[str, str, str]]:
    device_us, traffic, compulsory = summary["device_us"], summary["dram_bytes"], summary["compulsory_bytes"]
    of_peak, of_sustained = (_ratio(device_us, summary[key]) for key in ("bound_us", "reference_us"))
    commands = {name: count for name, count in summary["commands"].items() if count}
    by_kind = ", ".join(f"{name} {count:,.0f}" for name, count in commands.items())
    calls = f"{summary['calls']} timed, {summary['in_flight']} in flight"

    yield "Latency", time_text(summary["latency_us"]), _latency_parts(summary)
    yield "On the device", time_text(device_us), f"{summary['dma_hidden']:.0%} of DMA time is hidden behind compute"
    yield "Roofline", time_text(summary["bound_us"]), f"at peak rates; the device takes {of_peak} this"
    yield (
        "Reference time",
        time_text(summary["reference_us"]),
        f"at sustained rates; the device takes {of_sustained} this",
    )
    yield (
        "Lower bound",
        time_text(summary["floor_us"]),
        f"with vector work, start-ups and SRAM's size; the device takes {_ratio(device_us, summary['floor_us'])} this",
    )
    yield "Calls per second", f"{summary['calls_per_s']:,.1f}", calls
    yield "DRAM traffic", bytes_text(traffic), f"{_ratio(traffic, compulsory)} the compulsory {bytes_text(compulsory)}"
    if summary["energy_j"] is not None:
        yield "Energy", energy_text(summary["energy_j"]), f"at {summary['power_w']:,.1f} W; {_energy_parts(summary)}"
    yield "MACs", count_text(summary["macs"]), ""
    yield "Commands", f"{sum(commands.values()):,.0f}", by_kind
    yield "Ops on the host", str(len(summary["host_ops"])), ", ".join(summary["host_ops"])


def _layout_text(parallel: Record, devices: int) -> str:
    idle = devices - count_devices(parallel)
    return parallel_text(parallel) + (f" with {idle} idle" if idle else "")


def machine_text(summary: Record) -> str:
    system = summary["target"] if summary["devices"] == 1 else f"{summary['devices']} x {summary['target']}"
    if summary["devices"] > 1:
        system += f" as {_layout_text(summary['parallel'], summary['devices'])}"
    return f"{system} in {summary['precision']} ({calibration_text(summary['calibrated'])})"


def heading(summary: Record) -> str:
    return f"Simulated times on {machine_text(summary)}"


def is_advice(finding: Record) -> bool:
    """Whether it changes the model rather than the target."""
    return "subject" in finding


def finding_text(finding: Record) -> str:
    gain = f"the latency by {finding['gain']:.0%}, to {time_text(finding['latency_us'])}"
    if finding.get("subject") == "batch":
        gain = f"the time per sample by {finding['gain']:.0%}, with a latency of {time_text(finding['latency_us'])}"
    flags = "".join(f" (--{name} {value})" for name, value in finding.get("options", {}).items())
    layer = f" Layer {shortened(finding['layer'])} gains most." if finding["layer"] else ""
    return f"{finding['cause']}: {finding['change']}{flags} cuts {gain}.{layer} {finding.get('caveat', '')}".strip()
