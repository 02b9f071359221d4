"""The flags that say what a service gets and must achieve. They have the names of `vllm bench serve`'s."""

import math
import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import typer

from tilecast._cli.flag_groups import with_flag_group
from tilecast._errors import InputError
from tilecast._serving.traffic import Request, traffic

GOALS = ("ttft", "tpot", "e2el")
_NOT_OF_REQUESTS = ("max_concurrency", "prefix_cache", "goodput")


def _flag(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description)


@dataclass(frozen=True)
class TrafficFlags:
    """None stands for a flag that was not given."""

    requests: Annotated[Path | None, _flag("FILE", "A trace: Azure, BurstGPT, Mooncake, Vidur or Tilecast's.")] = None
    request_rate: Annotated[float | None, _flag("R", "Requests a second, or inf. A trace is scaled to it.")] = None
    rate_scale: Annotated[float | None, _flag("F", "Make the trace F times as fast.")] = None
    burstiness: Annotated[float | None, _flag("B", "Of drawn arrivals: 1 is Poisson, and less is burstier.")] = None
    num_prompts: Annotated[int | None, _flag("N", "Draw N requests (1000), or keep a trace's first N.")] = None
    random_input_len: Annotated[int | None, _flag("N", "The mean tokens of a drawn prompt (1024).")] = None
    random_output_len: Annotated[int | None, _flag("N", "The mean new tokens of a drawn request (128).")] = None
    random_range_ratio: Annotated[float | None, _flag("F", "Lengths vary by this share of their means (0).")] = None
    random_prefix_len: Annotated[int | None, _flag("N", "More tokens before each prompt, the same for all.")] = None
    seed: Annotated[int, _flag("N", "Of all that is drawn.")] = 0
    max_concurrency: Annotated[int | None, _flag("N", "The client keeps at most N requests open.")] = None
    prefix_cache: Annotated[bool, typer.Option("--prefix-cache", help="Reuse the cache of shared prefixes.")] = False
    goodput: Annotated[list[str] | None, _flag("KEY:MS", f"A goal for {', '.join(GOALS)}, such as ttft:2000.")] = None

    def read(self) -> list[Request]:
        arguments = {each.name: getattr(self, each.name) for each in fields(self) if each.name not in _NOT_OF_REQUESTS}
        if self.requests is None and self.request_rate is None and self.num_prompts is None:
            raise InputError("there is no traffic; give --requests FILE, or --request-rate R and --num-prompts N")
        try:
            return traffic(**arguments)
        except InputError as error:
            names = "|".join(name for name in arguments if name != "requests")
            raise InputError(re.sub(names, lambda name: f"--{name[0].replace('_', '-')}", str(error))) from None

    def goals_ms(self) -> dict[str, float]:
        goals: dict[str, float] = {}
        for text in " ".join(self.goodput or ()).replace(",", " ").split():
            name, _, value = text.lower().partition(":")
            try:
                limit = float(value)
            except ValueError:
                limit = math.nan
            if name not in GOALS or not 0 < limit < math.inf:
                raise InputError(
                    f"cannot read --goodput {text!r}; give one of {', '.join(GOALS)} and milliseconds, like ttft:2000"
                )
            if name in goals:
                raise InputError(f"--goodput names {name} twice; give it once")
            goals[name] = limit
        return goals

    def simulate_arguments(self) -> dict[str, Any]:
        """The keywords of `LLM.simulate`, but for the requests."""
        return {
            "max_concurrency": self.max_concurrency,
            "prefix_cache": self.prefix_cache,
            "seed": self.seed,
            "goodput": self.goals_ms() or None,
        }


with_traffic_flags = with_flag_group(TrafficFlags, "traffic")
