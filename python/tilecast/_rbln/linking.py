"""Compiles a family's graphs into one executable. That waits until it is needed, since more graphs may come."""

import hashlib
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path

import torch

from tilecast import _core
from tilecast._compile import compile_graph
from tilecast._errors import InputError, UnsupportedError
from tilecast._executable import Executable
from tilecast._frontends.buckets import bucket_name
from tilecast._frontends.entries import module_of
from tilecast._frontends.torch import programs
from tilecast._frontends.torch.states import Program, name_states
from tilecast._frontends.torch.weights import checksum_of, identity_of
from tilecast._rbln import sources
from tilecast._rbln.custom_ops import schemas
from tilecast._rbln.family import Family
from tilecast._rbln.importing import import_with_statics
from tilecast._rbln.statics import Static
from tilecast._rbln.tracing import Input, trace
from tilecast._target import Target


@dataclass(frozen=True)
class Options:
    chip: Target
    devices: int
    precision: str | None

    def __str__(self) -> str:
        return f"{self.devices} x {self.chip.name}" + (f" in {self.precision}" if self.precision else "")

    def equals(self, other: "Options") -> bool:
        return str(self) == str(other) and self.chip.to_toml() == other.chip.to_toml()


@dataclass
class _Traced:
    program: Program
    inputs: Sequence[Input]
    statics: Mapping[int, str]  # their names, by their positions among the inputs
    graph: _core.Graph | None = None
    buffers: Mapping[Hashable, str] = field(default_factory=dict)  # those of its own that are state in `graph`

    @property
    def prefills(self) -> bool:
        return any(map(schemas.is_prefill, self.program.core.graph.nodes))

    def imported(self, known: Mapping[str, Static], buffers: Mapping[Hashable, str]) -> _core.Graph:
        if self.graph is None or buffers != self.buffers:
            names = self.program.core.graph_signature.user_inputs
            shapes = {names[at]: list(each.shape) for at, each in enumerate(self.inputs) if at not in self.statics}
            statics = {names[at]: known[name] for at, name in self.statics.items()}
            with programs.exclusively():
                self.graph, self.buffers = import_with_statics(self.program, shapes, statics, buffers), buffers
        return self.graph


class Linker(Family):
    """The family of graphs that this process traced. It borrows their modules' weights."""

    def __init__(self, identity: str | None) -> None:
        super().__init__(identity)
        self.statics: dict[str, Static] = {}
        self._options: Options | None = None
        self._traced: dict[str, _Traced] = {}  # by the name of its entry or bucket
        self._entries: list[str] = []
        self._checksums: dict[Hashable, tuple[str, torch.Tensor, int]] = {}  # of the borrowed weights, with their paths
        self._revision = 0
        self._is_resized = False
        self._executable: Executable | None = None

    def add(
        self, module: torch.nn.Module, buckets: Sequence[Sequence[Input]], statics: Mapping[int, str], options: Options
    ) -> str:
        """Returns the name of the graph's entry. A module that cannot be translated leaves the family as it was."""
        with self.lock:
            if self._options is not None and not options.equals(self._options):
                raise InputError(
                    f"this graph is for {options}, but others of its CompileContext are for {self._options}; give all "
                    "the same npu and num_devices, since they share the devices' memory"
                )
            entry = re.sub(r"\W", "_", type(module).__name__)
            entry += f"_{len(self._entries)}" if entry in self._entries else ""
            added = {
                bucket_name(entry, {"bucket": at} if len(buckets) > 1 else {}): self._trace(module, inputs, statics)
                for at, inputs in enumerate(buckets)
            }
            self._traced |= added
            if self.identity is not None:
                self.identity += self._digest(added, options)
            self._entries.append(entry)
            self._options, self._executable = options, None
            return entry

    def _trace(self, module: torch.nn.Module, inputs: Sequence[Input], statics: Mapping[int, str]) -> _Traced:
        traced = _Traced(trace(module, inputs), inputs, statics)
        program = traced.program
        if not (program.outputs or program.writes or program.changed_inputs or statics):
            raise UnsupportedError("the model returns no tensor, and changes no static tensor")
        traced.imported(self.statics, self._buffers(program))
        if self.identity is not None:
            for weight in program.held.values():
                if isinstance(weight, torch.Tensor) and identity_of(weight) not in self._checksums:
                    self._checksums[identity_of(weight)] = (program.path_of(weight), weight, checksum_of(weight))
        return traced

    def _digest(self, added: Mapping[str, _Traced], options: Options) -> str:
        """Of all that these graphs add to the executable, so that compiling again gives the same files."""
        parts: list[object] = [str(options), options.chip.to_toml()]
        buffers = self._buffers()
        for name, traced in added.items():
            weights = [identity_of(each) for each in traced.program.held.values() if isinstance(each, torch.Tensor)]
            initials = [self.statics[each].initial for each in traced.statics.values()]
            parts += [name, traced.inputs, traced.statics]
            parts += [getattr(each, "code", None) for each in traced.program.core.graph_module.modules()]
            parts += [(self._checksums[key][1].shape, self._checksums[key][2], buffers.get(key)) for key in weights]
            parts += [None if each is None else checksum_of(each) for each in initials]
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]

    def _buffers(self, *added: Program) -> dict[Hashable, str]:
        """A module's own tensor is state in every graph if any of them writes it."""
        names = name_states([*(each.program for each in self._traced.values()), *added])
        return {key: f"{name} (buffer)" if name in self.statics else name for key, name in names.items()}

    def static_shapes(self) -> dict[str, list[int]]:
        return {name: list(each.shape) for name, each in self.statics.items()}

    def resize(self, shapes: Mapping[str, Sequence[int]]) -> None:
        with self.lock:
            changed = {name: tuple(shape) for name, shape in shapes.items() if tuple(shape) != self.statics[name].shape}
            statics = self.statics | {name: replace(self.statics[name], shape=shape) for name, shape in changed.items()}
            stale = {name: each for name, each in self._traced.items() if changed.keys() & each.statics.values()}
            fresh, buffers = {name: replace(each, graph=None) for name, each in stale.items()}, self._buffers()
            for traced in fresh.values():
                traced.imported(statics, buffers)  # which refuses a tensor that cannot be resized
            self.statics, self._traced = statics, self._traced | fresh
            self._is_resized |= bool(shapes)
            if fresh:
                self._executable = None

    def save_source(self, beside: Path) -> str | None:
        with self.lock:
            if not self._is_resized or any(each.program.assignments for each in self._traced.values()):
                return None
            graphs = {
                name: (sources.stored_program(each.program), list(map(astuple, each.inputs)), dict(each.statics))
                for name, each in self._traced.items()
            }
            statics = {name: (each.dtype, each.initial) for name, each in self.statics.items()}
            path = beside.with_name(f"for_resizing_{beside.stem}.pt")  # so that a model replaces its forerunner's
            sources.write_source(path, self.identity, {"graphs": graphs, "statics": statics})
            return path.name

    @classmethod
    def from_source(cls, path: Path, saved: Family) -> "Linker":
        """Goes on from a family that was saved."""
        made = cls(saved.identity)
        made._revision, made._executable = saved.latest()
        made._options = Options(made._executable.target, made._executable.devices, made._executable.precision)
        with sources.reading_source(path, saved.identity) as source:
            for name, shape in saved.static_shapes().items():
                made.statics[name] = static = Static(name, tuple(shape), *source["statics"][name])
                if not (isinstance(static.dtype, torch.dtype) and isinstance(static.initial, torch.Tensor | None)):
                    raise TypeError(f"{name!r} is no tensor")
            for name, (program, inputs, statics) in source["graphs"].items():
                restored = sources.restored_program(program)
                made._traced[name] = _Traced(restored, [Input(*each) for each in inputs], statics)
            if {name.partition("[")[0] for name in made._traced} != set(made._executable.entries):
                raise ValueError("its graphs are not the model's")
            buffers = made._buffers()
            for traced in made._traced.values():
                traced.imported(made.statics, buffers)  # so that what is wrong with it is blamed on the file
        return made

    def latest(self) -> tuple[int, Executable]:
        with self.lock:
            if self._executable is None:
                self._check_weights()
                self._executable = self._compile()
                self._revision += 1
            return self._revision, self._executable

    def _check_weights(self) -> None:
        for path, weight, checksum in self._checksums.values():
            if checksum_of(weight) != checksum:
                raise InputError(
                    f"'{path}' has changed since compile_from_torch. Graphs that share a CompileContext are finished "
                    "together, when one is first saved or run; leave their modules as they are until then"
                )

    def _compile(self) -> Executable:
        """The vendor's devices share out each op. A language model's calls also take its software's time."""
        assert self._options is not None
        buffers = self._buffers()
        # The first entry chooses how weights are sharded. A prefill would rather copy them, which decoding pays for.
        ordered = sorted(self._traced.items(), key=lambda each: each[1].prefills)
        executable = compile_graph(
            lambda: module_of({name: traced.imported(self.statics, buffers) for name, traced in ordered}),
            self._options.chip,
            precision=self._options.precision,
            devices=self._options.devices,
            parallel=_core.Mesh(self._options.devices, 1, 1, False),
        )
        if any(each.prefills for each in self._traced.values()):
            _core.load_stack("optimum-rbln", self._options.chip._core).charge_worker(executable._core)
        return executable
