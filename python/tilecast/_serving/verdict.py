"""A serving run's summary as plain text, for the terminal and for reports alike."""

from collections.abc import Iterator

from tilecast._llm.wording import counted
from tilecast._trust import trust_sentences
from tilecast._wording import Record, heading

LATENCIES = {
    "ttft": "Time to first token",
    "tpot": "Time per output token",
    "itl": "Time between tokens",
    "e2el": "Whole request",
    "wait": "Wait for the first step",
}
STATISTICS = ("mean", "median", "p99")
_MUCH_PADDING = 0.3
_MUCH_IDLE = 0.5


def system_text(summary: Record) -> str:
    replicas = "" if summary["replicas"] == 1 else f"{summary['replicas']} replicas, each of "
    sizes = "batch {batch}, max_len {max_len:,}, chunk {chunk:,}, a cache of {cache_tokens:,} tokens".format(**summary)
    scheduler = summary["stack"] or "Tilecast's own scheduler"
    return f"{heading(summary)}. Served by {scheduler}, with {replicas}{sizes}."


def notes(summary: Record) -> list[str]:
    trust = trust_sentences(summary) if summary["completed"] else ()
    return [*trust, *(f"Assumed: {each}" for each in summary["assumptions"])]


def step_text(number: int, step: Record) -> str:
    whose = counted(len(step["requests"]), "sequence") if step["kind"] == "decode" else f"request {step['requests'][0]}"
    return (
        f"Step {number}, at {step['start_s']:,.3f} s on replica {step['replica']}: a {step['kind']} of {whose}, "
        f"with {counted(sum(step['contexts']), 'token')} cached. Times are simulated."
    )


def latency_rows(summary: Record) -> Iterator[list[str]]:
    for key, title in LATENCIES.items() if summary["completed"] else ():
        yield [title, *(f"{summary[f'{statistic}_{key}_ms']:,.1f}" for statistic in STATISTICS)]


def figure_rows(summary: Record) -> Iterator[tuple[str, str, str]]:
    failed = f"; {summary['failed']:,} failed" if summary["failed"] else ""
    yield "Requests completed", f"{summary['completed']:,}", f"in {summary['duration']:,.1f} s{failed}"
    if not summary["completed"]:
        return
    offered = "all came at once" if summary["request_rate"] is None else f"{summary['request_rate']:,.2f} were sent"
    yield "Requests a second", f"{summary['request_throughput']:,.2f}", offered
    if summary["request_goodput"] is not None:
        share = summary["request_goodput"] * summary["duration"] / (summary["completed"] + summary["failed"])
        goals = " and ".join(f"{name.upper()} {limit:,g} ms" for name, limit in summary["goals_ms"].items())
        yield "Goodput", f"{summary['request_goodput']:,.2f}", f"{share:.1%} of the requests are within {goals}"
    with_prompts = f"{summary['total_token_throughput']:,.0f} with those of the prompts"
    yield "New tokens a second", f"{summary['output_throughput']:,.1f}", with_prompts
    yield "Steps", f"{summary['steps']:,}", f"{summary['timed_steps']:,} were timed from their commands"
    yield "Cache in use, at most", f"{summary['most_cache_used']:.0%}", counted(summary["preemptions"], "preemption")
    if summary["prefix_hit_rate"] is not None:
        yield "Prefix cache", f"{summary['prefix_hit_rate']:.1%}", "of the prompts' tokens were found"
    if summary["energy_j"] is not None:
        yield "Power", f"{summary['power_w']:,.0f} W", f"{summary['joules_per_token']:,.3g} J for each new token"
    if summary["cost_per_million_tokens"] is not None:
        yield "Cost", f"{summary['cost_per_million_tokens']:,.3g}", "for a million new tokens"


def verdict(summary: Record) -> Iterator[str]:
    """Sentences that say whether the service keeps up, and what limits it."""
    if summary["completed"]:
        yield _load(summary)
        yield _limit(summary)
        yield from _steps(summary)
        yield from _waste(summary)
        yield from _goals(summary)
    for reason, count in summary["failures"].items():
        yield f"{counted(count, 'request')} failed{'' if count == 1 else ', each'} because {reason}."


def _load(summary: Record) -> str:
    served, rate = summary["request_throughput"], summary["request_rate"]
    if not summary["overloaded"]:
        idle = f", and is idle {1 - summary['busy']:.0%} of the time" if summary["busy"] < _MUCH_IDLE else ""
        return f"The service keeps up with this traffic{idle}."
    sent = "all requests come at once" if rate is None else f"{rate:,.3g} requests come each second"
    return (
        f"The service is overloaded: {sent}, and it completes {served:,.3g} a second. The queue grows to "
        f"{counted(summary['most_waiting'], 'request')}, so waits say how long the run is rather than how fast it is."
    )


def _limit(summary: Record) -> str:
    limit, waits = summary["limit"], summary["wait_split"]
    if limit == "batch":
        places = counted(summary["batch"], "place")
        return (
            f"The batch limits it: {waits[limit]:.0%} of the waiting is for its {places}. Raise batch, or add replicas."
        )
    if limit == "cache":
        return (
            f"The cache limits it: {waits[limit]:.0%} of the waiting is for blocks, with at most "
            f"{counted(summary['most_running'], 'sequence')} running. Add devices, narrow the weights or the cache, "
            "or choose smaller blocks."
        )
    if limit == "scheduler":
        return "The host limits it."
    remedy = " Add devices, narrow the precision, or try a longer chunk." if limit == "prefill" else ""
    return f"{limit.title()} limits it.{remedy if summary['overloaded'] else ''}"


def _steps(summary: Record) -> Iterator[str]:
    for kind, what in (("prefill", "a chunk of {:,.0f} tokens"), ("decode", "a step of {:,.1f} sequences")):
        if steps := summary[kind]:
            yield (
                f"{kind.title()} takes {summary['time_split'][kind]:.0%} of the busy time: on average "
                f"{steps['mean_ms']:,.3g} ms for {what.format(steps['mean_tokens'])}, limited by {steps['limit']}."
            )
    if share := summary["time_split"].get("scheduler"):
        yield f"The stack's scheduler takes {share:.0%}, on the host."


def _waste(summary: Record) -> Iterator[str]:
    if summary["prefill"]["padding"] > _MUCH_PADDING:
        yield f"Chunks are {summary['prefill']['padding']:.0%} padding, so a shorter chunk may suit these prompts."
    if summary["preemptions"]:
        yield f"The cache ran out, and a request was computed again {counted(summary['preemptions'], 'time')}."


def _goals(summary: Record) -> Iterator[str]:
    for name, limit in summary["goals_ms"].items():
        p99 = summary[f"p99_{name}_ms"]
        result = "meets" if p99 <= limit else "misses"
        yield f"The p99 {name.upper()} of {p99:,.1f} ms {result} its goal of {limit:,g} ms."
