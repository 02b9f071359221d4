"""Findings for a model's owner. Each is measured by compiling the model again with one change."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tilecast import _core, _target
from tilecast._analysis import variants
from tilecast._analysis.comparison import compare
from tilecast._analysis.nodes import Outline
from tilecast._analysis.saved import Timing, settings_of
from tilecast._arguments import PathLike, checked_integer
from tilecast._compile import compile_graph, import_graphs, labelled, with_compile_options
from tilecast._errors import CapacityError, InputError, ModelError, UnsupportedError
from tilecast._frontends.entries import module_of
from tilecast._frontends.files import unchanged_files
from tilecast._frontends.labels import noting_modules
from tilecast._profile import Profile, profile
from tilecast._wording import Record

if TYPE_CHECKING:
    from tilecast._compile import Model


def _finding(variant: variants.Variant, before: Timing, after: Timing) -> Record:
    comparison = compare(before, after)
    latency_us = comparison["latency_us"]

    def saved_us(figure: Record) -> float:
        return float(figure["before"] - figure["after"] / variant.samples)

    most = max(comparison["layers"], key=lambda layer: saved_us(layer["time_us"]), default=None)
    is_in_layers = most is not None and saved_us(most["time_us"]) > saved_us(comparison["split"]["driver_us"])
    return {
        "cause": variant.cause,
        "change": variant.change,
        "overrides": {},
        "latency_us": latency_us["after"],
        "gain": saved_us(latency_us) / latency_us["before"] if latency_us["before"] else 0,
        "layer": most["name"] if most and is_in_layers else "",
        "subject": variant.subject,
        "options": variant.options,
        "caveat": variant.caveat,
    }


@with_compile_options
@unchanged_files()
def advise(
    model: Model | Mapping[str, Model],
    target: PathLike | _target.Target = "atom",
    *,
    calls: int = 1,
    in_flight: int = 1,
    entry: str | None = None,
    **options: Any,
) -> Profile:
    """Profiles a model, and adds findings that its owner can act on: batch, precision, sizes and ops on the host.

    It takes the arguments of `tilecast.compile` and of `tilecast.profile`, and compiles about ten times.
    """
    chip = _target.target(target)
    calls, in_flight = checked_integer("calls", calls, 1), checked_integer("in_flight", in_flight, 1)
    with noting_modules() as modules:
        graphs = import_graphs(model, *map(options.pop, ("shapes", "example_inputs", "buckets", "passes", "bounds")))
    executable = labelled(compile_graph(lambda: module_of(graphs), chip, timing_only=True, **options), model, modules)
    timing = profile(executable, calls, in_flight, entry=entry)._timing()
    graph = graphs[executable.buckets_of(entry)[0]]

    def measure(graph: _core.Graph, changed: Mapping[str, Any]) -> Timing:
        own = {**options, "calibration": None, "dump": None, "decisions": None, **changed}
        return profile(compile_graph(lambda: graph, chip, timing_only=True, **own), calls, in_flight)._timing()

    # A change is compiled alone and by the searches, so it is compared with the model compiled likewise.
    is_plain = len(graphs) == 1 and options["decisions"] is None and options["calibration"] is None
    before = timing if is_plain else measure(graph, {})
    summary = before.summary()
    sources = {node.name: node.sources for node in Outline(summary, before.entries()).nodes}
    findings = []
    for variant in itertools.chain(
        variants.batch_variants(graph),
        variants.precision_variants(graph, summary, options),
        variants.size_variants(graph, settings_of(before)),
        variants.host_variants(graph, summary, sources, options),
    ):
        try:
            finding = _finding(variant, before, measure(variant.graph, variant.options))
        except (CapacityError, InputError, ModelError, UnsupportedError):
            continue  # the change is not open to this model on this target
        if finding["gain"] >= variant.least_gain:
            findings.append(finding)
    return Profile(lambda: timing, advice=sorted(findings, key=lambda finding: -finding["gain"]))
