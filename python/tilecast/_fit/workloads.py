"""Simulates what was measured."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tilecast
from tilecast import _core
from tilecast._compile import compile_graph
from tilecast._files import read_json
from tilecast._fit import networks
from tilecast._fit.kernels import KERNELS, kernel_graph
from tilecast._fit.measurements import LLM_OPTIONS, Measurement
from tilecast._frontends import import_model
from tilecast._llm.build import open_stack
from tilecast._llm.source import open_source

STACK_PREFIX = "stack."
_COMPILE_OPTIONS = ("precision", "weights", "devices", "parallel")
_SHALLOW_LAYERS = 4
_DEEP_LAYERS = 12


@dataclass(frozen=True)
class Trial:
    """A target, and values to try for some of its keys and of its stacks'."""

    target: tilecast.Target
    values: Mapping[str, float]

    def with_value(self, key: str, value: float) -> "Trial":
        return replace(self, values={**self.values, key: value})

    @property
    def of_target(self) -> dict[str, float]:
        return {key: value for key, value in self.values.items() if not key.startswith(STACK_PREFIX)}

    @property
    def of_stack(self) -> dict[str, float]:
        return {key.removeprefix(STACK_PREFIX): self.values[key] for key in self.values if key not in self.of_target}

    def chip(self, point: Measurement) -> tilecast.Target:
        return tilecast.target(self.target, self.of_target | point.fields.get("set", {}))

    def stack(self, point: Measurement) -> _core.Stack | None:
        name = point.fields.get("stack")
        return None if name is None else open_stack(name, self.target).with_fitted(self.of_stack, "")


class Compiled:
    """The points' workloads, compiled for one trial. The same commands can be timed for another, which is cheap."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._made: dict[str, Any] = {}

    def figures(
        self, points: Sequence[Measurement], trial: Trial | None = None, *, roughly: bool = False
    ) -> list[float]:
        """`roughly` extrapolates a deep model's step from a few layers, which is enough to tell what it depends on."""
        llms: dict[int, tilecast.LLM] = {}
        trial = trial or self._trial

        def llm_of(point: Measurement, layers: int | None) -> tilecast.LLM:
            compiled = self._llm(point, layers)
            if id(compiled) not in llms:
                llms[id(compiled)] = _moved(compiled, trial.chip(point), trial.stack(point))
            return llms[id(compiled)]

        def figure(point: Measurement) -> float:
            if "config" not in point.fields:
                moved = _core.moved_to(self._executable(point)._core, trial.chip(point)._core)
                return _figure(point, tilecast.profile(tilecast.Executable(moved)).summary())
            if roughly and (layers := _deep_layers(point)):
                return _extrapolated(point, llm_of(point, _SHALLOW_LAYERS), layers)
            return _llm_figure(point, llm_of(point, None))

        return list(map(figure, points))

    def _once(self, key: object, make: Callable[[], Any]) -> Any:
        if repr(key) not in self._made:
            self._made[repr(key)] = make()
        return self._made[repr(key)]

    def _executable(self, point: Measurement) -> tilecast.Executable:
        options = _options(point, "io")
        made: tilecast.Executable = self._once(
            point.fields,
            lambda: compile_graph(lambda: _graph(point), self._trial.chip(point), timing_only=True, **options),
        )
        return made

    def _llm(self, point: Measurement, layers: int | None) -> tilecast.LLM:
        options, source = _options(point, *LLM_OPTIONS), _source(point)
        options.setdefault("parallel", {"tensor": options.get("devices", 1)})

        def make() -> tilecast.LLM:
            with TemporaryDirectory() as folder:
                config = source if layers is None else _shallow_config(source, layers, Path(folder))
                chosen: dict[str, Any] = options | {"stack": self._trial.stack(point)}
                return tilecast.LLM(config, self._trial.chip(point), timing_only=True, **chosen)

        made: tilecast.LLM = self._once((source, layers, options, point.fields.get("set")), make)
        return made


def may_depend(point: Measurement, key: str) -> bool:
    """False only where that is known without simulating."""
    sections = {
        "device_link.": point.fields.get("devices", 1) > 1,
        "energy.": point.is_power,
        STACK_PREFIX: "stack" in point.fields,
        f"{STACK_PREFIX}scheduler.": point.fields["workload"] == "serving",
    }
    return all(applies for section, applies in sections.items() if key.startswith(section))


def _deep_layers(point: Measurement) -> int | None:
    """How many layers its model has, if it is one step's time and they are many."""
    if point.fields["workload"] != "step" or point.is_power or "pipeline" in point.fields.get("parallel", {}):
        return None
    layers = read_json(open_source(_source(point)).config).get("num_hidden_layers")
    return layers if isinstance(layers, int) and layers >= _DEEP_LAYERS else None


def _source(point: Measurement) -> str:
    """A name that is no file is the hub's."""
    name: str = point.fields["config"]
    return str(point.folder / name) if (point.folder / name).exists() or name.endswith(".json") else name


def _shallow_config(source: str, layers: int, folder: Path) -> Path:
    config = read_json(open_source(source).config)
    deep = config["num_hidden_layers"]
    cut = {key: value[:layers] for key, value in config.items() if isinstance(value, list) and len(value) == deep}
    (folder / "config.json").write_text(json.dumps(config | cut | {"num_hidden_layers": layers}))
    return folder / "config.json"


def _options(point: Measurement, *names: str) -> dict[str, Any]:
    return {name: point.fields[name] for name in (*_COMPILE_OPTIONS, *names) if name in point.fields}


def _moved(llm: tilecast.LLM, chip: tilecast.Target, stack: _core.Stack | None) -> tilecast.LLM:
    executable = _core.moved_to(llm.executable._core, chip._core)
    if stack is not None:
        stack.charge_worker(executable)
        executable.metadata = json.dumps({"llm": json.loads(executable.metadata)["llm"] | {"stack": stack.to_toml()}})
    moved = tilecast.LLM.__new__(tilecast.LLM)
    moved._adopt(tilecast.Executable(executable))
    return moved


def _llm_figure(point: Measurement, llm: tilecast.LLM) -> float:
    fields = point.fields
    if fields["workload"] == "step":
        return _figure(point, llm.profile_step(fields["contexts"], fields.get("tokens")).summary())
    if fields["workload"] == "serving":
        return _figure(point, llm.simulate(fields["requests"], fields.get("max_concurrency")).summary())
    return _figure(point, llm.estimate(fields["prompt_tokens"], fields.get("new_tokens", 1)))


def _extrapolated(point: Measurement, shallow: tilecast.LLM, layers: int) -> float:
    summary = shallow.profile_step(point.fields["contexts"], point.fields.get("tokens")).summary()
    repeated_us: float = sum(each["time_us"] for each in summary["layers"] if ".layers." in each["name"])
    return _figure(point, summary) + repeated_us * (layers / _SHALLOW_LAYERS - 1)


def _figure(point: Measurement, summary: dict[str, Any]) -> float:
    is_derived = point.figure == "latency_without_host_us"
    value = summary["latency_us"] - summary["host_us"] if is_derived else summary[point.figure]
    if not value:
        cause = "the target has no energy figures" if point.is_power else "check that its requests fit the model"
        raise tilecast.InputError(f"{point.name}: the simulation gives no {point.figure}; {cause}")
    return float(value)


def _graph(point: Measurement) -> _core.Graph:
    fields = point.fields
    if fields["workload"] in KERNELS:
        return kernel_graph(fields)
    if fields["workload"] == "resnet50":
        return networks.resnet50(fields.get("batch", 1), takes_int8=fields.get("precision") == "int8")
    if fields["workload"] == "bert":
        return networks.bert_base(fields["tokens"])
    return import_model(point.folder / fields["path"], fields.get("shapes"), None)
