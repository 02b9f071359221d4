"""The result of playing some traffic through a language model's service."""

import json
import reprlib
import warnings
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

from tilecast import _core
from tilecast._arguments import PathLike, checked_integer, checked_number, checked_path
from tilecast._errors import InputError
from tilecast._futures import raise_if_exiting
from tilecast._llm.estimate import cards
from tilecast._llm.pool import spare_blocks
from tilecast._parallel import parallel_of
from tilecast._profile import Profile
from tilecast._report.language_model import step_page
from tilecast._report.page import framed
from tilecast._report.serving import serving_page
from tilecast._serving.traffic import Requests, read_requests
from tilecast._serving.verdict import verdict
from tilecast._trust import combined_trust
from tilecast._wording import Record

GOALS = ("ttft", "tpot", "e2el")
_MAX_ROUTING_SKEW = 16
_MAX_REPLICAS = 1 << 16


class ServingRun:
    """From `LLM.simulate`. All times are simulated."""

    def __init__(
        self,
        timer: _core.StepTimer,
        metadata: Record,
        requests: Requests,
        max_concurrency: int | None = None,
        prefix_cache: bool = False,
        seed: int = 0,
        *,
        goodput: Mapping[str, float] | None = None,
        routing_skew: float = 0,
        replicas: int | None = None,
        times_every_step: bool = False,
    ) -> None:
        self._timer = timer
        self._metadata = metadata
        self._goals = _checked_goals(goodput)
        self._replicas = timer.replicas if replicas is None else checked_integer("replicas", replicas, 1, _MAX_REPLICAS)
        self._notes = list(metadata.get("notes", []))
        if prefix_cache and not timer.can_share_prefixes:
            self._notes.append("The prefix cache is off, since this model's state is not all in blocks of the cache.")
            warnings.warn(self._notes[-1], stacklevel=4)
        self._simulation = _core.Simulation(
            timer,
            read_requests(requests),
            self._replicas,
            0 if max_concurrency is None else checked_integer("max_concurrency", max_concurrency, 1),
            bool(prefix_cache),
            spare_blocks(timer.executable, metadata) if prefix_cache and timer.can_share_prefixes else 0,
            checked_number("routing_skew", routing_skew, _MAX_ROUTING_SKEW),
            checked_integer("seed", seed, 0, 2**64 - 1),
            times_every_step,
            raise_if_exiting,
        )

    def summary(self) -> dict[str, Any]:
        """The keys of `vllm bench serve`, energy and cost, and what limits the service, as plain data."""
        executable, sizes = self._timer.executable, self._metadata["sizes"]
        figures: Record = json.loads(self._simulation.summary_json(self._goals))
        phases = {name: figures[name] for name in ("prefill", "decode") if figures[name]}
        typical = {name: phase.pop("typical") for name, phase in phases.items()}
        assumed = [f"{name.title()}: {each}" for name, step in typical.items() for each in step["assumptions"]]
        figures |= combined_trust(
            (1000 * phases[name]["mean_ms"] * phases[name]["steps"] / step["latency_us"], step)
            for name, step in typical.items()
        )
        figures |= {
            "assumptions": self._notes + assumed,
            "target": executable.target.name,
            "calibrated": executable.target.calibrated,
            "precision": executable.precision,
            "stack": self._timer.stack,
            "cards": -(-figures["devices"] // cards(executable)["devices_per_card"]),
            "parallel": parallel_of(executable.mesh) | {"data": self._replicas},
            "replicas": self._replicas,
            **{key: sizes[key] for key in ("batch", "max_len", "chunk")},
            "goals_ms": dict(self._goals),
        }
        return figures | {"verdict": " ".join(verdict(figures))}

    @cached_property
    def requests(self) -> list[dict[str, Any]]:
        """In the order given. One that failed has the reason as its `failure`, and None for its times."""
        return [self._simulation.request(nth) for nth in range(len(self._simulation))]

    def step(self, number: int) -> dict[str, Any]:
        """What a step worked on, and when. Its number is in the trace, the report and `requests`."""
        return self._simulation.step(checked_integer("step", number, 0, 2**63 - 1))[0]

    def profile_step(self, number: int) -> Profile:
        """Opens a step down to its commands."""
        step, call = self._simulation.step(checked_integer("step", number, 0, 2**63 - 1))
        timing = _core.time_planned_calls(self._timer.executable, [call])
        if step["kind"] == "copy":
            return Profile(lambda: timing)
        tokens = step["tokens"] if step["kind"] == "prefill" else None
        return Profile(lambda: timing, partial(step_page, self._metadata, timing, step["contexts"], tokens))

    def save_trace(self, path: PathLike) -> None:
        """Writes a trace for https://ui.perfetto.dev, with a track for each request, whole or not at all."""
        self._simulation.save_trace(checked_path("path", path))

    def save_report(self, path: PathLike) -> None:
        """Writes a report as one HTML file that works offline, whole or not at all."""
        _core.write_file(checked_path("path", path), self._page().encode())

    def __repr__(self) -> str:
        return f"<tilecast.ServingRun of {len(self._simulation)} requests>"

    def _repr_html_(self) -> str:
        """Shows the report in a notebook."""
        return framed(self._page())

    def _page(self) -> str:
        curves = json.loads(self._simulation.curves_json())
        return serving_page(self._metadata.get("name"), self.summary(), curves, self.requests)


def _checked_goals(goodput: Mapping[str, float] | None) -> dict[str, float]:
    if goodput is None:
        return {}
    if not isinstance(goodput, Mapping) or not all(name in GOALS for name in goodput):
        raise InputError(
            f"goodput must give milliseconds for some of {', '.join(GOALS)}, like {{'ttft': 2000}}, "
            f"not {reprlib.repr(goodput)}"
        )
    return {name: checked_number(f"goodput[{name!r}]", limit) for name, limit in goodput.items()}
