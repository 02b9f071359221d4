"""One function per command. Its docstring is the command's help."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import tilecast
from tilecast import _core
from tilecast._cli.array_files import in_order, input_files, read_inputs, write_arrays
from tilecast._cli.check import report_agreement, report_check
from tilecast._cli.compile_flags import CompileFlags, with_compile_flags
from tilecast._cli.demo import run_demo
from tilecast._cli.diff import diff
from tilecast._cli.fit import fit
from tilecast._cli.language_models import estimate, generate
from tilecast._cli.model_flags import KvPrecision
from tilecast._cli.options import Entry, Inputs, Model, Overrides, Report, Source, Trace, chosen_target
from tilecast._cli.paths import refuse_compiled, refuse_overwriting
from tilecast._cli.plan import plan
from tilecast._cli.profile import SavedProfile, profile, save_views
from tilecast._cli.serve import serve
from tilecast._cli.simulate import simulate
from tilecast._cli.summary import print_target
from tilecast._cli.sweep import sweep
from tilecast._cli.terminal import print_line, print_listing
from tilecast._files import read_text
from tilecast._frontends.pretrained import examples_among
from tilecast._llm.agreement import is_language_model

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(asked: bool) -> None:
    if asked:
        print_line(f"tilecast {tilecast.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Compile a neural network for a scratchpad NPU, run it on a simulated chip, and see where the time goes."""


@app.command()
@with_compile_flags("target", "overrides", "precision", "devices", "parallel")
def demo(
    trace: Annotated[Path, typer.Option(metavar="FILE", help="Where the Perfetto trace goes.")] = Path("trace.pb"),
    *,
    flags: CompileFlags,
) -> None:
    """Compile, run, check and profile a seeded ResNet-50."""
    refuse_overwriting(flags.files(), trace)
    run_demo(trace, **flags.arguments())


@app.command()
@with_compile_flags()
def compile(
    model: Source,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The .tcast file to write.")],
    save_decisions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write what the searches decided, as JSON.")
    ] = None,
    *,
    flags: CompileFlags,
) -> None:
    """Compile a model into an executable file."""
    refuse_compiled(model)
    refuse_overwriting([model, *flags.files()], output, save_decisions)
    executable = tilecast.compile(model, **flags.arguments())
    executable.save(output)
    if save_decisions:
        executable.save_decisions(save_decisions)
    print_line(f"Wrote {output}, for {executable.devices} x {executable.target.name} in {executable.precision}")


@app.command()
@with_compile_flags()
def run(
    model: Model,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The .npz file for the outputs.")],
    inputs: Inputs = None,
    entry: Entry = None,
    trace: Trace = None,
    report: Report = None,
    saved: SavedProfile = None,
    threads: Annotated[int | None, typer.Option(metavar="N", help="By default, one per core.")] = None,
    shuffle_seed: Annotated[int | None, typer.Option(metavar="N", help="Run commands in a random legal order.")] = None,
    *,
    flags: CompileFlags,
) -> None:
    """Compute a model's outputs on the simulated chip."""
    refuse_overwriting(
        [model, *flags.files(), *(path for _, path in input_files(inputs))], output, trace, report, saved
    )
    arrays = read_inputs(inputs)
    executable = flags.load_or_compile(model, None if entry else examples_among(model, in_order(arrays)))
    runtime = tilecast.Runtime(executable, threads, shuffle_seed)
    with runtime.profile() as timing:
        outputs = runtime.run(*in_order(arrays), entry=entry)
    save_views(timing, trace, report, saved)
    ports = [
        replace(port, shape=array.shape) for port, array in zip(executable.outputs_of(entry), outputs, strict=True)
    ]
    write_arrays(output, {port.name: array for port, array in zip(ports, outputs, strict=True)})
    print_line(f"Wrote {output}, with {', '.join(map(str, ports))}")


app.command()(profile)
app.command()(diff)


@app.command()
@with_compile_flags()
def inspect(
    model: Model,
    full: Annotated[bool, typer.Option("--full", help="Also list every command and engine program.")] = False,
    entry: Entry = None,
    *,
    flags: CompileFlags,
) -> None:
    """Show an executable's target, entries, ports and memory use."""
    print_listing(flags.load_or_compile(model).describe(full=full, entry=entry))


@app.command()
@with_compile_flags()
def verify(model: Model, *, flags: CompileFlags) -> None:
    """Prove that an executable has no race or deadlock."""
    tilecast.verify(flags.load_or_compile(model))
    print_line(f"{model}: no race, no read of unwritten memory, no deadlock")


app.command()(generate)
app.command()(estimate)
app.command()(simulate)
app.command()(plan)
app.command()(serve)
app.command()(fit)


@app.command()
@with_compile_flags()
def check(
    model: Source,
    inputs: Inputs = None,
    entry: Entry = None,
    tolerance: Annotated[
        float | None,
        typer.Option(
            metavar="X",
            help="The relative error allowed; by default it suits the precision. For a language model, the KL.",
        ),
    ] = None,
    text: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A text for a language model to read.")
    ] = None,
    reference: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Compare a language model with this other checkpoint.")
    ] = None,
    *,
    flags: CompileFlags,
    kv_precision: KvPrecision = None,
) -> None:
    """Find the first layer that drifts from the fp32 reference, or how far a language model's next tokens do."""
    refuse_compiled(model)
    common: dict[str, Any] = {
        "tolerance": tolerance,
        "entry": entry,
        "reference": reference,
        "kv_precision": kv_precision,
    }
    if is_language_model(model):
        if inputs:
            raise tilecast.InputError("a language model reads text; give --text FILE in place of --input")
        texts = [read_text(path) for path in text] if text else None
        report_agreement(tilecast.check(model, inputs=texts, **common, **flags.language_model_arguments()))
        return
    if text:
        raise tilecast.InputError("--text is only for language models; give --input NAME=FILE")
    result = tilecast.check(model, inputs=in_order(read_inputs(inputs)) or None, **common, **flags.arguments())
    if not inputs:
        print_line("The inputs are seeded random numbers. Give real ones with --input NAME=FILE.")
    report_check(result)


app.command()(sweep)


@app.command()
def targets(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A chip, a card or a TOML file.")] = None,
    overrides: Overrides = None,
    toml: Annotated[bool, typer.Option("--toml", help="Print it as a target file.")] = False,
) -> None:
    """Show each number of a target, and where it comes from."""
    if toml:
        print_listing(chosen_target(name, overrides).to_toml())
        return
    chosen = {}  # by name, because several cards carry the same chip
    for each in _core.builtin_targets() if name is None else [name]:
        target = chosen_target(each, overrides)
        chosen[target.name] = target
    for target in chosen.values():
        print_target(target)
        print_line()
    if name is None:
        print_line(f"Built-in names: {', '.join(_core.builtin_targets())}")
