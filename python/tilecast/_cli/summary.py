"""A profile's summary, and a target, for the terminal."""

from collections.abc import Sequence

from tilecast._cli.terminal import print_line, print_table
from tilecast._target import Target, TargetValue
from tilecast._trust import trust_sentences
from tilecast._wording import (
    Record,
    bytes_text,
    calibration_text,
    count_text,
    finding_text,
    heading,
    headline_rows,
    is_advice,
    shortened,
    time_text,
)

_SLOWEST_LAYERS = 8
_LARGEST_FINDINGS = 4


def _share(part: float, whole: float) -> str:
    return f"{part / whole:.0%}" if whole else "-"


def _print_slowest_layers(summary: Record) -> None:
    layers = sorted(summary["layers"], key=lambda layer: -layer["time_us"])[:_SLOWEST_LAYERS]
    print_table(
        ("Slowest layers", ">Time", ">Share", ">MACs", ">DRAM", "Limited by"),
        (
            (
                shortened(layer["name"]),
                time_text(layer["time_us"]),
                _share(layer["time_us"], summary["latency_us"]),
                count_text(layer["macs"]),
                bytes_text(layer["dram_bytes"]),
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
                count_text(record["macs"]),
                bytes_text(record["dram_bytes"]),
                *(_share(record[key], device_us) for key in ("engines_us", "tensor_us", "vector_us", "dma_us")),
            )
            for record in records
        ),
    )


def _print_findings(findings: Sequence[Record]) -> None:
    of_target = [finding for finding in findings if not is_advice(finding)]
    for title, own in (
        ("What to change in the model (compiled again with each change)", list(filter(is_advice, findings))),
        ("Why it takes this long (the same commands, timed again on a changed target)", of_target[:_LARGEST_FINDINGS]),
    ):
        if own:
            print_line(title, "bold")
            for finding in own:
                print_line(f"- {finding_text(finding)}")
            print_line()


def print_trust(figures: Record) -> None:
    print_line("What this rests on", "bold")
    for sentence in trust_sentences(figures):
        print_line(f"- {sentence}")


def print_summary(summary: Record, findings: Sequence[Record] = ()) -> None:
    print_line(heading(summary), "bold")
    print_line()
    print_table(("Figure", ">Value", "Detail"), headline_rows(summary), header=False)
    print_line()
    _print_findings(findings)
    print_trust(summary)
    print_line()
    _print_slowest_layers(summary)
    if summary["host_ops"]:
        print_line()
        print_table(
            ("On the host", "Why"), ((shortened(name), summary["host_reasons"][name]) for name in summary["host_ops"])
        )
    if len(summary["per_device"]) > 1:
        print_line()
        _print_usage("Device", summary["per_device"], summary["device_us"])
    if len(summary["per_chiplet"]) > len(summary["per_device"]):
        print_line()
        _print_usage("Device.chiplet", summary["per_chiplet"], summary["device_us"])
    if summary["unquantised_ops"]:
        print_line(f"Kept in 16 bits: {', '.join(summary['unquantised_ops'])}")
    for assumption in summary["assumptions"]:
        print_line(f"Assumed: {assumption}")


def _setting_text(value: TargetValue) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def print_target(target: Target) -> None:
    print_line(f"{target.name} ({calibration_text(target.calibrated)})", "bold")
    print_table(
        ("Key", ">Value", "Status", "Source"),
        ((key, _setting_text(each.value), each.provenance, each.source) for key, each in target.settings.items()),
    )
