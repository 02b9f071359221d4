"""A profile's summary, and a target, for the terminal."""

from collections.abc import Iterator
from typing import Any

from tilecast._cli.terminal import print_line, print_table
from tilecast._target import Target, TargetValue

Record = dict[str, Any]
_SLOWEST_LAYERS = 8
_LAYER_NAME_WIDTH = 56


def _scaled(value: float, units: tuple[str, ...]) -> str:
    power = 0
    while value >= 1000 and power + 1 < len(units):
        value, power = value / 1000, power + 1
    return f"{value:.{1 if power else 0}f} {units[power]}".rstrip()


def _bytes(value: float) -> str:
    return _scaled(value, ("B", "kB", "MB", "GB", "TB"))


def _count(value: float) -> str:
    return _scaled(value, ("", "k", "M", "G", "T"))


def _time(time_us: float) -> str:
    return f"{time_us:,.1f} us"


def _ratio(value: float, base: float) -> str:
    return f"{value / base:.2f} x" if base else "n/a"


def _share(part: float, whole: float) -> str:
    return f"{part / whole:.0%}" if whole else "-"


def _shortened(name: str) -> str:
    half = (_LAYER_NAME_WIDTH - 3) // 2
    return name if len(name) <= _LAYER_NAME_WIDTH else f"{name[:half]}...{name[-half:]}"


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


def _headline_rows(summary: Record) -> Iterator[tuple[str, str, str]]:
    device_us, traffic, compulsory = summary["device_us"], summary["dram_bytes"], summary["compulsory_bytes"]
    of_peak, of_sustained = (_ratio(device_us, summary[key]) for key in ("bound_us", "reference_us"))
    commands = {name: count for name, count in summary["commands"].items() if count}
    by_kind = ", ".join(f"{name} {count:,.0f}" for name, count in commands.items())
    calls = f"{summary['calls']} timed, {summary['in_flight']} in flight"

    yield "Latency", _time(summary["latency_us"]), _latency_parts(summary)
    yield "On the device", _time(device_us), f"{summary['dma_hidden']:.0%} of DMA time is hidden behind compute"
    yield "Roofline", _time(summary["bound_us"]), f"at peak rates; the device takes {of_peak} this"
    yield "Reference time", _time(summary["reference_us"]), f"at sustained rates; the device takes {of_sustained} this"
    yield "Calls per second", f"{summary['calls_per_s']:,.1f}", calls
    yield "DRAM traffic", _bytes(traffic), f"{_ratio(traffic, compulsory)} the compulsory {_bytes(compulsory)}"
    yield "MACs", _count(summary["macs"]), ""
    yield "Commands", f"{sum(commands.values()):,.0f}", by_kind
    yield "Ops on the host", str(len(summary["host_ops"])), ", ".join(summary["host_ops"])


def _print_slowest_layers(summary: Record) -> None:
    layers = sorted(summary["layers"], key=lambda layer: -layer["time_us"])[:_SLOWEST_LAYERS]
    print_table(
        ("Slowest layers", ">Time", ">Share", ">MACs", ">DRAM", "Limited by"),
        (
            (
                _shortened(layer["name"]),
                _time(layer["time_us"]),
                _share(layer["time_us"], summary["latency_us"]),
                _count(layer["macs"]),
                _bytes(layer["dram_bytes"]),
                layer["limit"],
            )
            for layer in layers
        ),
    )


def _print_usage(title: str, records: list[Record], device_us: float) -> None:
    print_table(
        (title, ">MACs", ">DRAM", ">Engines busy", ">Tensor unit", ">Vector unit", ">DMA busy"),
        (
            (
                ".".join(str(record[key]) for key in ("device", "chiplet") if key in record),
                _count(record["macs"]),
                _bytes(record["dram_bytes"]),
                *(_share(record[key], device_us) for key in ("engines_us", "tensor_us", "vector_us", "dma_us")),
            )
            for record in records
        ),
    )


def print_summary(summary: Record) -> None:
    system = summary["target"] if summary["devices"] == 1 else f"{summary['devices']} x {summary['target']}"
    print_line(
        f"Simulated times on {system} in {summary['precision']} ({calibration_text(summary['calibrated'])})", "bold"
    )
    print_line()
    print_table(("Figure", ">Value", "Detail"), _headline_rows(summary), header=False)
    print_line()
    _print_slowest_layers(summary)
    if len(summary["per_device"]) > 1:
        print_line()
        _print_usage("Device", summary["per_device"], summary["device_us"])
    if len(summary["per_chiplet"]) > len(summary["per_device"]):
        print_line()
        _print_usage("Device.chiplet", summary["per_chiplet"], summary["device_us"])
    for assumption in summary["assumptions"]:
        print_line(f"Assumed: {assumption}")


def _setting_text(value: TargetValue) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def print_target(target: Target) -> None:
    print_line(f"{target.name} ({calibration_text(target.calibrated)})", "bold")
    print_table(
        ("Key", ">Value", "Status", "Source"),
        (
            (key, _setting_text(value), provenance, source)
            for key, (value, provenance, source) in target.settings.items()
        ),
    )
