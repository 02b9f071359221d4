"""Compares each layer's result on the simulated chip with an fp32 reference."""

from __future__ import annotations

import inspect
import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilecast import _core, _target
from tilecast._arguments import PathLike, checked_number
from tilecast._calibration import check_samples
from tilecast._compile import NARROW_PRECISIONS, compile_graph, import_graphs, with_compile_options
from tilecast._errors import InputError
from tilecast._executable import Port
from tilecast._frontends.entries import module_of
from tilecast._frontends.files import unchanged_files
from tilecast._frontends.pretrained import examples_among
from tilecast._inputs import Binder, arguments_of
from tilecast._llm.agreement import is_language_model, measure_agreement
from tilecast._runtime import Runtime

if TYPE_CHECKING:
    from tilecast._compile import Model

Status = Literal["ok", "drift", "overflow", "nan"]
# Rounding alone leaves a sound ResNet-50's worst layer 2% off in dlf16, and 11% in bf16: ten times its output's error.
_TOLERANCES = {"f32": 1e-4, "f16": 0.05, "dlf16": 0.05}
_COARSE_TOLERANCE = 0.2
# Attention masks stand for minus infinity with the most negative float. Any other huge negative number does as well.
_MASK = -1e30


@dataclass(frozen=True)
class LayerCheck:
    name: str
    status: Status
    error: float  # the L2 norm of the difference over that of the reference
    largest: float  # magnitude, in the reference
    limit: float  # the largest magnitude that the chip can store there
    fails_in_fp32: bool  # the reference has NaN or an infinity too


@dataclass(frozen=True)
class Check:
    """The result of `tilecast.check`."""

    precision: str
    tolerance: float
    layers: list[LayerCheck]  # in the order in which they are computed, from the inputs to the outputs
    # A language model has only its logits as a layer, and these three.
    tokens: int | None = None  # how many next tokens were compared
    kl: float | None = None  # the mean KL divergence of their distributions from the reference's, in nats
    top_token_agreement: float | None = None  # the share of them for which both find the same token likeliest

    @property
    def first_fault(self) -> LayerCheck | None:
        return next((layer for layer in self.layers if layer.status != "ok"), None)


def _seeded(ports: Sequence[Port]) -> list[NDArray[Any]]:
    """Integers are 0 or 1, which suit both indices and masks."""
    rng = np.random.default_rng(0)
    return [
        np.asarray(
            rng.random(port.shape) < 0.9 if port.dtype.kind in "biu" else rng.standard_normal(port.shape), port.dtype
        )
        for port in ports
    ]


def _compare(name: str, on_chip: ArrayLike, reference: ArrayLike, limit: float, tolerance: float) -> LayerCheck:
    actual, expected = np.asarray(on_chip, np.float64), np.asarray(reference, np.float64)
    if actual.shape != expected.shape:  # a size that depends on data
        return LayerCheck(name, "drift", math.inf, float(np.abs(expected).max(initial=0)), limit, False)
    compared = ~((expected <= _MASK) & (actual <= max(_MASK, -limit)))
    actual, expected = actual[compared], expected[compared]
    with np.errstate(all="ignore"):
        difference = np.linalg.norm(actual - expected)
        error = float(difference / np.linalg.norm(expected)) if difference else 0.0
    # A format that saturates leaves its largest value in place of an infinity.
    saturates = (np.abs(actual) >= limit) & (np.abs(expected) > limit)
    status: Status = "ok" if error <= tolerance else "drift"
    if np.isinf(actual).any() or saturates.any():
        status = "overflow"
    elif np.isnan(actual).any():
        status = "nan"
    largest = float(np.abs(expected).max(initial=0, where=~np.isnan(expected)))
    return LayerCheck(name, status, error, largest, limit, not np.isfinite(expected).all())


def _one_per_name(results: Sequence[LayerCheck]) -> list[LayerCheck]:
    """A layer may store partial results first. They can overflow, but only its last result can be said to drift."""
    by_name: dict[str, LayerCheck] = {}
    for result in results:
        if result.name not in by_name or by_name[result.name].status in ("ok", "drift"):
            by_name.pop(result.name, None)
            by_name[result.name] = result
    return list(by_name.values())


def _check_graph(
    graph: _core.Graph, chip: _target.Target, arrays: list[NDArray[Any]], tolerance: float, options: dict[str, Any]
) -> list[LayerCheck]:
    is_narrow = options["precision"] in NARROW_PRECISIONS
    if is_narrow and options["calibration"] is None:
        options["calibration"] = [arrays]
    exposed = _core.expose_layers(graph, chip._core, None if is_narrow else options["precision"])
    executable = compile_graph(lambda: exposed.graph, chip, **options)
    actual = Runtime(executable).run(*arrays)
    # The outputs' reference is the model as it was imported, so that the optimiser is checked too.
    with ThreadPoolExecutor() as pool:
        of_outputs, of_layers = pool.map(lambda each: each.interpret(arrays), (graph, exposed.graph))
    count = len(of_outputs)
    layers = [
        _compare(layer.name, result, reference, layer.largest_value, tolerance)
        for layer, result, reference in zip(exposed.layers, actual[count:], of_layers[count:], strict=True)
    ]
    outputs = [
        _compare(f"output {name}", result, reference, math.inf, tolerance)
        for name, result, reference in zip(graph.output_names, actual[:count], of_outputs, strict=True)
    ]
    return _one_per_name(layers) + outputs


def _check_language_model(
    model: Any, chip: _target.Target, texts: Any, tolerance: float, reference: PathLike | None, options: dict[str, Any]
) -> Check:
    names = ("precision", "weights", "calibration", "devices", "parallel", "kv_precision")
    own = {name: options.pop(name) for name in names}
    defaults = inspect.signature(check).parameters
    for name, value in options.items():
        if value is not None and not (isinstance(value, str | bool) and value == defaults[name].default):
            raise InputError(f"{name} does not apply to a language model; leave it out")
    found = measure_agreement(model, chip, texts, reference, own)
    status: Status = "nan" if math.isnan(found.kl) else "drift" if found.kl > tolerance else "ok"
    logits = LayerCheck("output logits", status, found.error, found.largest, math.inf, not math.isfinite(found.largest))
    return Check(found.precision, tolerance, [logits], found.tokens, found.kl, found.top_token)


@with_compile_options
@unchanged_files()
def check(
    model: Model | Mapping[str, Model],
    target: PathLike | _target.Target = "atom",
    *,
    inputs: Mapping[str, ArrayLike] | Sequence[ArrayLike] | None = None,
    tolerance: float | None = None,
    entry: str | None = None,
    reference: PathLike | None = None,
    kv_precision: str | None = None,
    **options: Any,
) -> Check:
    """Runs a model on the simulated chip and in fp32, and compares the two after every layer.

    Of a language model, given as for `tilecast.LLM`, it compares the next tokens. Its `inputs` are a list of texts, and
    its `tolerance` bounds their KL divergence.

    It takes the arguments of `tilecast.compile`, and these.

    Args:
        inputs: Arrays by name or in order; by default, seeded random ones. They stand in for missing calibration data.
        tolerance: The relative error beyond which a layer drifts; by default, one that suits the precision.
        entry: The entry or bucket to check. By default every one, or with `inputs` the first entry.
        reference: For a language model, another checkpoint to run in fp32, such as the one that it was quantised from.
        kv_precision: As for `tilecast.LLM`.
    """
    tolerance = None if tolerance is None else checked_number("tolerance", tolerance)
    chip = _target.target(target)
    if is_language_model(model):
        options |= {"entry": entry, "kv_precision": kv_precision}
        return _check_language_model(
            model, chip, inputs, math.inf if tolerance is None else tolerance, reference, options
        )
    if reference is not None or kv_precision is not None:
        raise InputError("reference and kv_precision are only for language models; leave them out")
    if options["decisions"] is not None:
        raise InputError("check makes every layer an output, which changes the ops that decisions name; leave them out")
    if inputs is not None and entry is None and options["example_inputs"] is None:
        options["example_inputs"] = examples_among(model, arguments_of(inputs))
    graphs = import_graphs(model, *map(options.pop, ("shapes", "example_inputs", "buckets", "passes", "bounds")))
    for_ports: dict[str, Any] = options | {"calibration": None, "dump": None, "timing_only": True}
    whole = compile_graph(lambda: module_of(graphs), chip, **for_ports)
    if inputs is None:
        names = graphs if entry is None else whole.buckets_of(entry)
        calls = {name: _seeded(whole.inputs_of(name)) for name in names}
    else:
        bucket, arrays = Binder(whole._core).bind(entry, arguments_of(inputs), copy=False)
        calls = {whole._core.name(bucket): arrays}
    if tolerance is None:
        tolerance = _TOLERANCES.get(options["weights"] or whole.precision, _COARSE_TOLERANCE)
    if len(graphs) > 1 and options["calibration"] is not None:
        check_samples(options["calibration"])
        options["calibration"] = list(options["calibration"])
    layers = [
        replace(layer, name=f"{name}: {layer.name}") if len(graphs) > 1 else layer
        for name, arrays in calls.items()
        for layer in _check_graph(graphs[name], chip, arrays, tolerance, options | {"shares_samples": len(graphs) > 1})
    ]
    return Check(whole.precision, tolerance, layers)
