"""From a model to an executable."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeAlias, TypeVar

from tilecast import _core, _target
from tilecast._arguments import PathLike, check_choice, checked_integer, checked_path
from tilecast._calibration import Samples, StandIn, calibration_on, check_samples
from tilecast._decisions import read_decisions
from tilecast._executable import Executable
from tilecast._frontends import import_model
from tilecast._frontends.buckets import Buckets
from tilecast._frontends.entries import import_entries, module_of
from tilecast._frontends.files import unchanged_files
from tilecast._frontends.given_bounds import Bounds, bounding_by
from tilecast._frontends.labels import model_name, noting_modules
from tilecast._frontends.shapes import Shapes
from tilecast._parallel import Parallel, checked_mesh
from tilecast._passes import Pass, checked_passes, lowering_by, run_passes

if TYPE_CHECKING:
    import onnx
    import torch

    Model: TypeAlias = PathLike | onnx.ModelProto | torch.nn.Module | torch.export.ExportedProgram

NARROW_PRECISIONS = ("int8", "fp8")
PRECISIONS = ("dlf16", "f16", "bf16", "f32", *NARROW_PRECISIONS)
WEIGHT_FORMATS = ("int8", "int4", "fp8")
HOST_USES = {use.name.lower(): use for use in _core.HostUse}
IO_PLACES = {place.name.lower(): place for place in _core.Io}
_P = ParamSpec("_P")
_T = TypeVar("_T")


def compile(
    model: Model | Mapping[str, Model],
    target: PathLike | _target.Target = "atom",
    *,
    precision: str | None = None,
    weights: str | None = None,
    calibration: Samples | None = None,
    devices: int = 1,
    parallel: Parallel | None = None,
    shapes: Shapes | None = None,
    buckets: Buckets | None = None,
    bounds: Bounds | None = None,
    example_inputs: Any = None,
    host: str = "needed",
    io: str = "host",
    dump: PathLike | None = None,
    decisions: PathLike | None = None,
    passes: Sequence[Pass] | None = None,
) -> Executable:
    """Compiles a model.

    Args:
        model: The path of an .onnx or .pt2 file, an `onnx.ModelProto`, a `torch.nn.Module` or an `ExportedProgram`.
            Or a pretrained model's name on the Hugging Face hub, or its folder. Or a dict of these by name, which
            become entries that share their weights and state.
        target: "atom", "rebel100", or anything that `tilecast.target` takes or returns.
        precision: "dlf16", "f16", "bf16", "f32", "int8" or "fp8". By default, the chip's own 16-bit type.
        weights: "int8", "int4" or "fp8", to store only the weights of matmuls and convolutions narrow.
        calibration: For "int8" and "fp8", an iterable of input dicts. Without it the result can only be timed.
        devices: How many devices to spread the model over.
        parallel: How: `{"tensor": 2, "pipeline": 2, "data": 2}`, whose product is `devices`. By default they share out
            each op, as far as that makes a call faster.
        shapes: Sizes for dynamic dimensions: `{"input": (1, 3, 224, 224)}` or `{"batch": 1}`.
        buckets: Several sizes for a dimension, `{"batch": [1, 4, 8]}`, or shapes for an input. Each is compiled, over
            one copy of the weights, and a call's inputs choose among them.
        bounds: The most that sizes which depend on data may be, by layer or tensor: `{"NonZero_3": 512}`. A call that
            exceeds one traps.
        example_inputs: For a `torch.nn.Module`: a tuple of its arguments, or a dict of its keywords. For a dict of
            modules: a dict of those, by entry. For a pretrained model, optionally a dict of arrays.
        host: Which ops run on the host: "never", "needed" (those that the engines lack), or "faster" (also small
            work where the cost model favours the host).
        io: Where inputs and outputs lie when a call is timed: on the "host", or in the DRAM of the "device", as in a
            kernel benchmark. Values are the same.
        dump: A folder that receives one text file per stage.
        decisions: A file from `Executable.save_decisions`, perhaps edited, to follow in place of the searches.
        passes: Functions from one `tilecast.graph.Graph` to another, which run in order on each imported graph. A
            `tilecast.graph.Lowering` among them builds an op of your own.
    """
    with noting_modules() as modules:
        executable = compile_graph(
            lambda: module_of(import_graphs(model, shapes, example_inputs, buckets, passes, bounds)),
            target,
            precision=precision,
            weights=weights,
            calibration=calibration,
            devices=devices,
            parallel=parallel,
            host=host,
            io=io,
            dump=dump,
            decisions=decisions,
        )
    return labelled(executable, model, modules)


def labelled(executable: Executable, model: Any, modules: dict[str, str]) -> Executable:
    executable._core.model_name, executable._core.modules = model_name(model), modules
    return executable


def import_graphs(
    model: Any,
    shapes: Shapes | None,
    example_inputs: Any,
    buckets: Buckets | None,
    passes: Sequence[Pass] | None,
    bounds: Bounds | None,
) -> dict[str, _core.Graph]:
    passes = checked_passes(passes)
    with lowering_by(passes), bounding_by(bounds):
        graphs = import_entries(model, shapes, example_inputs, buckets)
    return {name: run_passes(passes, graph) for name, graph in graphs.items()}


def with_compile_options(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Makes a function's `**options` stand for the keywords of `compile`: in its signature, and with their defaults."""
    own = [each for each in inspect.signature(function).parameters.values() if each.kind != each.VAR_KEYWORD]
    options = [each for each in inspect.signature(compile).parameters.values() if each.kind == each.KEYWORD_ONLY]
    signature = inspect.signature(function).replace(parameters=own + options)

    @functools.wraps(function)
    def call(*arguments: _P.args, **keywords: _P.kwargs) -> _T:
        bound = signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        return function(*bound.args, **bound.kwargs)

    vars(call)["__signature__"] = signature
    return call


def compile_without(
    optimisations: Iterable[str], model: Model, *, shapes: Shapes | None = None, **options: Any
) -> Executable:
    """Turns off some members of `_core.Optimisations`, to measure what they gain."""
    return compile_graph(lambda: import_model(model, shapes, None), "atom", without=optimisations, **options)


@unchanged_files()
def compile_graph(
    make_graph: Callable[[], _core.Graph | _core.Module],
    target: PathLike | _target.Target,
    *,
    precision: str | None = None,
    weights: str | None = None,
    calibration: Samples | None = None,
    devices: int = 1,
    parallel: Parallel | _core.Mesh | None = None,
    workload: _core.Workload | None = None,
    host: str = "needed",
    io: str = "host",
    dump: PathLike | None = None,
    decisions: PathLike | None = None,
    timing_only: bool = False,
    shares_samples: bool = False,
    stand_in: StandIn | None = None,
    int4: _core.Int4Recipe | None = None,
    without: Iterable[str] = (),
) -> Executable:
    """Checks the options before it makes the graph, which is slower."""
    enabled = _core.Optimisations()
    for name in without:
        setattr(enabled, name, False)
    chip = _target.target(target)
    check_choice("precision", precision, PRECISIONS)
    check_choice("weights", weights, WEIGHT_FORMATS)
    check_choice("host", str(host), tuple(HOST_USES))
    check_choice("io", str(io), tuple(IO_PLACES))
    if calibration is not None:
        check_samples(calibration)
    devices, mesh = checked_integer("devices", devices, 1), checked_mesh(parallel)
    folder = None if dump is None else checked_path("dump", dump)
    given = None if decisions is None else read_decisions(Path(checked_path("decisions", decisions)))
    taken = _core.TakenDecisions()
    graphs = make_graph()
    is_shared = shares_samples or (isinstance(graphs, _core.Module) and graphs.entry_count > 1)
    calibrate = None if calibration is None else calibration_on(calibration, is_shared=is_shared)
    return Executable(
        _core.compile(
            graphs,
            chip._core,
            precision,
            devices,
            folder,
            enabled,
            timing_only,
            weights,
            calibrate if stand_in is None else stand_in.calibrate,
            HOST_USES[host],
            IO_PLACES[io],
            given,
            taken,
            None if stand_in is None else stand_in.make_graph().optimised(),
            int4,
            mesh,
            workload,
        ),
        taken,
    )
