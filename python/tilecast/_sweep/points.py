"""One point of a sweep, and how it is timed. This is what workers run."""

import io
import os
import tempfile
from contextlib import redirect_stderr
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tilecast
from tilecast import _core
from tilecast._compile import compile_graph, import_graphs
from tilecast._errors import explained
from tilecast._files import read_text
from tilecast._frontends.buckets import size_text
from tilecast._frontends.entries import module_of
from tilecast._frontends.pretrained import Store
from tilecast._frontends.shapes import FIRST_AXIS
from tilecast._llm.build import open_stack
from tilecast._parallel import Parallel, read_parallel
from tilecast._sweep.subject import Subject, digest_of
from tilecast._target import TargetValue

_US_PER_S = 1e6
_ROUNDS = 8  # of calls in flight
CHOSEN = "default"  # in place of a layout
# A file has these only if their flags were given.
OPTIONAL_COLUMNS = ("io", "buckets", "entry", "chunk", "block_size", "kv_precision", "parallel", "stack", "bounds")


@dataclass(frozen=True)
class Chip:
    """A target, in a form that can travel to a worker."""

    label: str
    toml: str

    @classmethod
    def open(cls, name: str) -> "Chip":
        """A file's label holds its digest, so that rows from before an edit are not taken for current ones."""
        toml, path = tilecast.target(name).to_toml(), Path(name)
        return cls(f"{path.name}#{digest_of(path)}" if path.is_file() else name, toml)

    def target(self) -> tilecast.Target:
        with tempfile.TemporaryDirectory(prefix="tilecast-") as folder:
            path = Path(folder, "target.toml")
            path.write_text(self.toml, encoding="utf-8")
            return tilecast.target(path)


@dataclass(frozen=True)
class Software:
    """A stack, in a form that can travel to a worker. A built-in one needs only its name."""

    label: str
    toml: str | None = None

    @classmethod
    def open(cls, name: str) -> "Software":
        open_stack(name, tilecast.target("atom"))  # a wrong one is refused before the sweep starts
        path = Path(name)
        return cls(f"{path.name}#{digest_of(path)}", read_text(path)) if path.is_file() else cls(name)

    def stack(self, target: tilecast.Target) -> _core.Stack:
        if self.toml is None:
            return open_stack(self.label, target)
        with tempfile.TemporaryDirectory(prefix="tilecast-") as folder:
            path = Path(folder, "stack.toml")
            path.write_text(self.toml, encoding="utf-8")
            return open_stack(path, target)


@dataclass(frozen=True)
class Lengths:
    prompt_tokens: int
    new_tokens: int
    max_len: int


@dataclass(frozen=True)
class Bucket:
    """One bucket of an executable that is compiled with all of `among`."""

    entry: str
    among: tuple[tuple[str, tuple[Any, ...]], ...]

    def columns(self) -> dict[str, str]:
        sizes = (f"{name}={'/'.join(map(size_text, choices))}" for name, choices in self.among)
        return {"buckets": " ".join(sizes), "entry": self.entry}


@dataclass(frozen=True)
class Point:
    """None leaves the choice to the target or the model."""

    chip: Chip
    overrides: tuple[tuple[str, TargetValue], ...]
    precision: str | None
    weights: str | None
    batch: int | None
    devices: int
    shapes: tuple[tuple[str, int | tuple[int, ...]], ...] = ()
    lengths: Lengths | None = None  # for a language model
    io: str | None = None
    bucket: Bucket | None = None
    llm_options: tuple[tuple[str, int | str | Software | None], ...] = ()  # further arguments of LLM
    parallel: str | None = None  # as its flag gives it
    bounds: tuple[tuple[str, int], ...] = ()

    def columns(self) -> dict[str, TargetValue | None]:
        shapes = (f"{name}={size_text(size)}" for name, size in sorted(self.shapes))
        return {
            "target": self.chip.label,
            **dict(self.overrides),
            "precision": self.precision,
            "weights": self.weights,
            "batch": self.batch,
            "devices": self.devices,
            **(vars(self.lengths) if self.lengths else {"shapes": " ".join(shapes)}),
            **({} if self.io is None else {"io": None if self.io == "host" else self.io}),
            **(self.bucket.columns() if self.bucket else {}),
            **{name: value.label if isinstance(value, Software) else value for name, value in self.llm_options},
            **({} if self.parallel is None else {"parallel": None if self.parallel == CHOSEN else self.parallel}),
            **({"bounds": " ".join(f"{name}={most}" for name, most in sorted(self.bounds))} if self.bounds else {}),
        }

    def layout(self) -> Parallel | None:
        return None if self.parallel in (None, CHOSEN) else read_parallel(str(self.parallel))


@dataclass(frozen=True)
class Outcome:
    figures: dict[str, float] = field(default_factory=dict)
    error: str = ""


def cost_per_million(target: tilecast.Target, devices: int, per_s: float) -> float | None:
    price = float(target.settings["price_per_hour"].value)
    return devices * price / 3600 / per_s * 1e6 if price else None


def _time_model(model: Path | Store, target: tilecast.Target, point: Point) -> dict[str, Any]:
    shapes = dict(point.shapes) | ({} if point.batch is None else {FIRST_AXIS: point.batch})
    entry, buckets = (point.bucket.entry, dict(point.bucket.among)) if point.bucket else (None, None)
    executable = compile_graph(
        lambda: module_of(import_graphs(model, shapes, None, buckets, None, dict(point.bounds))),
        target,
        precision=point.precision,
        devices=point.devices,
        parallel=point.layout(),
        weights=point.weights,
        io=point.io or "host",
        timing_only=True,
    )
    summary = tilecast.profile(executable, entry=entry).summary()
    samples = next((port.shape[0] for port in executable.inputs_of(entry) if port.shape), 1)
    rate = samples * _US_PER_S / summary["latency_us"]
    if (at_once := summary["parallel"]["pipeline"] * summary["parallel"]["data"]) > 1:
        flowing = tilecast.profile(executable, calls=_ROUNDS * at_once, in_flight=at_once, entry=entry)
        rate = samples * flowing.summary()["calls_per_s"]
    return summary | {"samples_per_s": rate, "cost_per_million_samples": cost_per_million(target, point.devices, rate)}


def _time_llm(path: Path, target: tilecast.Target, point: Point, lengths: Lengths) -> dict[str, Any]:
    batch = 1 if point.batch is None else point.batch
    options: dict[str, Any] = {"weights": point.weights, "parallel": point.layout(), **dict(point.llm_options)}
    if options.get("stack") is not None:
        options["stack"] = options["stack"].stack(target)
    with redirect_stderr(io.StringIO()):  # its progress bar would overwrite the sweep's lines
        llm = tilecast.LLM(path, target, point.devices, batch, lengths.max_len, point.precision, **options)
    figures = llm.estimate(lengths.prompt_tokens, lengths.new_tokens)
    return figures | {"cost_per_million_tokens": cost_per_million(target, point.devices, figures["tokens_per_s"])}


def measure(subject: Subject, point: Point) -> Outcome:
    try:
        target = tilecast.target(point.chip.target(), dict(point.overrides))
        if point.lengths:
            figures = _time_llm(subject.path, target, point, point.lengths)
        else:
            figures = _time_model(subject.model, target, point)
    except Exception as error:
        # The folder differs from worker to worker, and a row must not.
        message = explained(error).removeprefix("error: ").replace(f"{subject.folder}{os.sep}", "")
        return Outcome(error=message.replace("\n", ". "))
    return Outcome({name: figures[name] for name in subject.figures if figures[name] is not None})
