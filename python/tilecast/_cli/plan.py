"""`tilecast plan`: from flags to a question, and from its answer to text, JSON and a plot."""

import itertools
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import tilecast
from tilecast import _core
from tilecast._arguments import check_choice, checked_integer, checked_number
from tilecast._cli.flag_groups import with_flag_group
from tilecast._cli.list_flags import Jobs, Scheduler, list_flag, listed_choices, listed_counts, listed_values
from tilecast._cli.model_flags import RoutingSkew, StackName
from tilecast._cli.options import DEFAULT_TARGET, Overrides, assignments, target_value
from tilecast._cli.paths import is_executable, refuse_overwriting
from tilecast._cli.terminal import print_line, print_table
from tilecast._cli.traffic_flags import TrafficFlags, with_traffic_flags
from tilecast._compile import PRECISIONS, WEIGHT_FORMATS
from tilecast._llm.build import open_stack
from tilecast._llm.cache import KV_PRECISIONS
from tilecast._report.plan import plan_page
from tilecast._serving.planning import wording
from tilecast._serving.planning.choices import choices_for, max_len_for
from tilecast._serving.planning.journal import Journal
from tilecast._serving.planning.planner import Plan, Trials, make_plan
from tilecast._serving.planning.question import Platform, Question
from tilecast._serving.planning.search import Search
from tilecast._serving.planning.trials import Trial, run_trial
from tilecast._serving.planning.vendor import vllm_command
from tilecast._sweep.points import Chip
from tilecast._sweep.subject import open_subject
from tilecast._sweep.workers import check_workers, open_workers
from tilecast._wording import Record

_OBJECTIVES = ("devices", "cost")
_PRICE = "price_per_hour"
_MOST_ROWS = 8
Listed = list[str] | None


@dataclass(frozen=True)
class SpaceFlags:
    """What the search may choose from."""

    targets: Annotated[Listed, list_flag("--target", "NAME", "Chips, cards or TOML files; by default atom.")] = None
    overrides: Overrides = None
    prices: Annotated[Listed, typer.Option("--price", metavar="TARGET=P", help="Of one device for an hour.")] = None
    stack: StackName = None
    precisions: Annotated[Listed, list_flag("--precision", "P", "Precisions to allow, or `default`.")] = None
    weights: Annotated[Listed, list_flag("--weights", "W", "Formats of the weights to allow, or `default`.")] = None
    kv_precisions: Annotated[Listed, list_flag("--kv-precision", "P", "Formats of the cache, or `default`.")] = None
    tensors: Annotated[Listed, list_flag("--tensor", "N", "Try only these widths of tensor parallelism.")] = None
    pipelines: Annotated[Listed, list_flag("--pipeline", "N", "Try only these numbers of stages.")] = None
    batches: Annotated[Listed, list_flag("--batch", "N", "Try only these batches of a decode step.")] = None
    chunks: Annotated[Listed, list_flag("--chunk", "N", "Try only these chunks.")] = None
    block_sizes: Annotated[Listed, list_flag("--block-size", "N", "Try only these sizes of a block.")] = None

    def names(self) -> list[str]:
        return listed_values("--target", self.targets, str, DEFAULT_TARGET)

    def platforms(self) -> Iterator[Platform]:
        changes = {key: target_value(text) for key, text in assignments("--set", "dram.gb_per_s=128", self.overrides)}
        prices = {name: target_value(text) for name, text in assignments("--price", "atom=0.4", self.prices)}
        if unknown := sorted(prices.keys() - self.names()):
            raise tilecast.InputError(f"--price names {unknown[0]!r}, and --target does not; use the same name")
        axes = {
            "precision": listed_choices("--precision", self.precisions, PRECISIONS),
            "weights": listed_choices("--weights", self.weights, WEIGHT_FORMATS),
            "kv_precision": listed_choices("--kv-precision", self.kv_precisions, KV_PRECISIONS),
        }
        for name in self.names():
            own = changes | ({_PRICE: checked_number("--price", prices[name])} if name in prices else {})
            target, chip = tilecast.target(name, own), Chip.open(name)
            price = float(target.settings[_PRICE].value)
            stack_toml = None if self.stack is None else open_stack(self.stack, target).to_toml()
            for values in itertools.product(*axes.values()):
                formats = tuple((axis, value) for axis, value in zip(axes, values, strict=True) if value)
                yield Platform(name, chip, tuple(own.items()), formats, price, self.stack, stack_toml)

    def listed(self) -> dict[str, list[int]]:
        """By the fields of a replica."""
        flags = {
            "tensor": ("--tensor", self.tensors),
            "pipeline": ("--pipeline", self.pipelines),
            "stage_batch": ("--batch", self.batches),
            "chunk": ("--chunk", self.chunks),
            "block_size": ("--block-size", self.block_sizes),
        }
        return {name: listed_counts(flag, texts, 1) for name, (flag, texts) in flags.items() if texts}


@with_traffic_flags
@with_flag_group(SpaceFlags, "space")
def plan(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A config.json, a checkpoint's folder or a hub name.")],
    *,
    traffic: TrafficFlags,
    space: SpaceFlags,
    objective: Annotated[
        str | None, typer.Option(metavar="WHAT", help="devices or cost; by default cost, if each target has a price.")
    ] = None,
    max_devices: Annotated[int, typer.Option(metavar="N", help="The most devices in all.")] = 128,
    max_len: Annotated[int | None, typer.Option(metavar="N", help="By default, enough for each request.")] = None,
    routing_skew: RoutingSkew = 0,
    exhaustive: Annotated[bool, typer.Option("--exhaustive", help="Simulate all that no bound rules out.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the plan as JSON.")] = False,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The record of trials, to resume from.")
    ] = Path("plan.jsonl"),
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="The plot; by default the output's .html.")] = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    restart: Annotated[bool, typer.Option("--restart", help="Replace the output rather than resume it.")] = False,
) -> None:
    """Find the fewest devices, or the cheapest, on which a language model serves some traffic within p99 goals."""
    check_workers(jobs, scheduler)
    if is_executable(Path(model)) or not (subject := open_subject(model)).is_llm:
        raise tilecast.InputError(f"{model} is not a language model's config; give a config.json, a folder or a name")
    platforms, listed = list(space.platforms()), space.listed()
    by_cost = _is_by_cost(objective, platforms)
    plot = plot or output.parent / f"{output.stem}.html"
    refuse_overwriting([subject.path, traffic.requests, space.stack, *space.names()], output, plot)
    question = _question(traffic, max_len, max_devices, routing_skew, has_stack=space.stack is not None)
    searches = [
        Search(question, each, choices_for(each, question, listed), is_exhaustive=exhaustive) for each in platforms
    ]

    say = _say_beside_json if as_json else print_line
    journal = Journal(output, subject, question, restart=restart)
    say(wording.question_text(question))
    with open_workers(subject, partial(run_trial, question), jobs, scheduler, say) as run:
        answer = make_plan(question, searches, Trials(run, journal, _progress(question, say)), by_cost=by_cost)
    if answer.candidates:
        _core.write_file(plot, plan_page(subject.name, answer).encode())
    if as_json:
        print(json.dumps(wording.plan_record(model, answer), indent=2))
    else:
        _print_plan(model, answer)
        print_line(f"Wrote {output}{f' and {plot}' if answer.candidates else ''}")


def _is_by_cost(objective: str | None, platforms: list[Platform]) -> bool:
    check_choice("--objective", objective, _OBJECTIVES)
    unpriced = [each.name for each in platforms if not each.price_per_hour]
    if objective == "cost" and unpriced:
        raise tilecast.InputError(f"{unpriced[0]} has no price; give one for an hour, like --price {unpriced[0]}=0.4")
    return objective != "devices" and not unpriced


def _question(
    traffic: TrafficFlags, max_len: int | None, max_devices: int, skew: float, *, has_stack: bool
) -> Question:
    if not (goals_ms := traffic.goals_ms()):
        raise tilecast.InputError("a plan needs goals; give them like --goodput ttft:2000 --goodput tpot:50")
    requests, concurrency = traffic.read(), traffic.max_concurrency
    return Question(
        requests,
        goals_ms,
        max_len_for(requests, has_stack=has_stack) if max_len is None else checked_integer("--max-len", max_len, 2),
        checked_integer("--max-devices", max_devices, 1, _core.MAX_DEVICES),
        None if concurrency is None else checked_integer("--max-concurrency", concurrency, 1),
        traffic.prefix_cache,
        traffic.seed,
        checked_number("--routing-skew", skew),
    )


def _say_beside_json(text: str) -> None:
    if sys.stderr.isatty():
        with redirect_stdout(sys.stderr):
            print_line(text)


def _progress(question: Question, say: Callable[[str], None]) -> Callable[[Trial, Record, bool], None]:
    numbers = itertools.count(1)

    def tell(trial: Trial, record: Record, is_resumed: bool) -> None:
        say(f"[{next(numbers)}{', resumed' if is_resumed else ''}] {wording.progress_text(trial, record, question)}")

    return tell


def _print_plan(model: str, answer: Plan) -> None:
    headline, *details = wording.verdict(answer)
    print_line()
    print_line(headline, "bold")
    for sentence in details:
        print_line(sentence)
    if answer.candidates:
        print_line()
        shown = answer.best_of_each_layout()
        firsts = {each.replica.platform: each for each in reversed(shown)}.values()  # each platform has a row
        print_table(
            *wording.table(answer, [each for at, each in enumerate(shown) if at < _MOST_ROWS or each in firsts])
        )
        print_line()
        print_line("These times are simulated, and rest on:", "bold")
        for sentence in wording.grounds_sentences(answer):
            print_line(f"- {sentence}")
    if (best := answer.best) and (command := vllm_command(model, best.replica, answer.question)):
        print_line()
        print_line(
            f"With vllm-rbln, run this{'' if best.replicas == 1 else ' for each replica, behind a router'}:", "bold"
        )
        print_line(command)
        if dict(best.replica.platform.formats).keys() - {"kv_precision"}:
            print_line("It needs a checkpoint that is quantised to the same formats.")
    print_line()
    for sentence in wording.search_sentences(answer):
        print_line(sentence)
