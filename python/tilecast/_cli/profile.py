"""The command that times a model, and the flags that say which calls to time."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import tilecast
from tilecast._analysis.saved import PROFILE_SUFFIX, is_saved_profile
from tilecast._cli.compile_flags import CompileFlags, with_compile_flags
from tilecast._cli.flag_groups import with_flag_group
from tilecast._cli.options import Entry, Model, Report, Trace
from tilecast._cli.paths import is_executable, refuse_overwriting
from tilecast._cli.summary import print_summary
from tilecast._cli.terminal import print_line
from tilecast._wording import is_advice

SavedProfile = Annotated[
    Path | None, typer.Option("--save-profile", metavar="FILE", help="Write the profile, for `diff`.")
]


@dataclass(frozen=True)
class CallFlags:
    calls: Annotated[int, typer.Option(metavar="N", help="How many calls to time.")] = 1
    in_flight: Annotated[int, typer.Option(metavar="N", help="How many of them may be under way at once.")] = 1
    entry: Entry = None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value != getattr(CallFlags, name)}


with_call_flags = with_flag_group(CallFlags, "call_flags")


def profile_of(model: Path, flags: CompileFlags, call_flags: CallFlags) -> tilecast.Profile:
    if not is_saved_profile(model):
        return tilecast.profile(flags.load_or_compile(model), **call_flags.given())
    if flags != CompileFlags() or call_flags.given():
        raise tilecast.InputError(
            f"{model} is a saved profile, so flags cannot change what it timed; drop them, or give the model"
        )
    return tilecast.load_profile(model)


def save_views(timing: tilecast.Profile, trace: Path | None, report: Path | None, saved: Path | None) -> None:
    if trace is not None:
        timing.save_trace(trace)
    if report is not None:
        timing.save_report(report)
    if saved is not None:
        timing.save(saved)


@with_compile_flags()
@with_call_flags
def profile(
    model: Model,
    trace: Trace = None,
    report: Report = None,
    save: Annotated[
        Path | None,
        typer.Option(
            "--save",
            "--save-profile",
            metavar="FILE",
            help=f"Write a {PROFILE_SUFFIX} file, for `diff` or this command.",
        ),
    ] = None,
    advise: Annotated[
        bool,
        typer.Option("--advise", help="Compile again with another batch, precision and so on, and give the gains."),
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
    *,
    call_flags: CallFlags,
    flags: CompileFlags,
) -> None:
    """Time a model on the simulated chip, without inputs."""
    refuse_overwriting([model, *flags.files()], trace, report, save)
    is_source = not is_saved_profile(model) and not is_executable(model)
    if advise and not is_source:
        raise tilecast.InputError(f"--advise compiles the model again, which {model} does not hold; give the source")
    if advise:
        timing = tilecast.advise(model, **call_flags.given(), **flags.arguments())
    else:
        timing = profile_of(model, flags, call_flags)
    save_views(timing, trace, report, save)
    if as_json:
        print(json.dumps(timing.summary() | ({"findings": timing.findings()} if advise else {}), indent=2))
        return
    findings = timing.findings()
    print_summary(timing.summary(), findings)
    if is_source and not advise:
        print_line()
        print_line("To see what another batch, precision or size would gain, add --advise.")
    elif advise and not any(map(is_advice, findings)):
        print_line()
        print_line("No change of batch, precision, size or ops on the host that was tried gains 1%.")
