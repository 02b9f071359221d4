"""A plan as sentences, rows and JSON."""

from collections import Counter
from collections.abc import Iterator

from tilecast._llm.wording import counted
from tilecast._serving.planning.candidates import GOAL_NAMES, Candidate, p99_key
from tilecast._serving.planning.planner import Plan
from tilecast._serving.planning.question import Question
from tilecast._serving.planning.trials import Sizing, Trial
from tilecast._serving.planning.vendor import vllm_command
from tilecast._trust import trust_sentences
from tilecast._wording import Record

_CAUSES = {
    "memory": "by memory",
    "bound": "by a bound",
    "guess": "by a guess from their steps (--exhaustive sizes these too)",
    "unsupported": "as unsupported",
    "fault": "by a fault",
}


def question_text(question: Question) -> str:
    count = len(question.requests)
    pace = f"{(count - 1) / question.span_s:,.3g} a second" if question.span_s else "all at once"
    goals = ", ".join(f"{GOAL_NAMES[goal]} {limit:,g} ms" for goal, limit in question.goals_ms.items())
    return (
        f"{counted(count, 'request')}, {pace}, of {question.prompts.mean():,.0f} + {question.replies.mean():,.0f} "
        f"tokens on average. Goals for the p99: {goals}"
    )


def candidate_text(candidate: Candidate) -> str:
    replica = candidate.replica
    layout = f"{counted(candidate.replicas, 'replica')} of {replica.layout_text}"
    return f"{candidate.devices} x {replica.platform}: {layout}; {replica.sizes_text}"


def progress_text(trial: Trial, record: Record, question: Question) -> str:
    replica = trial.replica
    sizes = f"; {replica.sizes_text}" if isinstance(trial, Sizing) else ""
    if "refused" in record:
        outcome = record["reason"]
    elif "pace" in record:
        outcome = f"a lone decode step takes {record['pace']['step_us'] / 1000:,.1f} ms"
    else:
        replicas, summary = record["runs"][-1]
        last = Candidate(replica, replicas, summary, question.goals_ms)
        devices = counted(last.devices, "device")
        outcome = f"meets the goals on {devices}" if last.meets else f"on {devices}, {last.misses()[0]}"
    return f"{replica.platform}, {replica.layout_text}{sizes}: {outcome}"


def verdict(plan: Plan) -> list[str]:
    """The first sentence is the answer."""
    limit = f"Nothing on up to {counted(plan.question.max_devices, 'device')}"
    if not plan.candidates:
        return [
            f"{limit} holds the model.",
            next(each.reason for each in reversed(plan.pruned) if each.cause == "memory"),
        ]
    first = plan.candidates[0]
    if plan.best is None:
        misses = (f"There, {miss}." for miss in first.misses())
        return [f"{limit} meets the goals.", f"The nearest is {candidate_text(first)}.", *misses]
    sentences = [f"{'Lowest cost' if plan.by_cost else 'Fewest devices'}: {candidate_text(first)}"]
    fewer = [each for each in plan.candidates if (each.replica, each.replicas) == (first.replica, first.replicas - 1)]
    sentences += [f"With one replica fewer, {each.misses()[0]}." for each in fewer]
    if first.summary["overloaded"]:
        sentences.append("Its queue grows while this traffic lasts, so it would miss the goals if the traffic went on.")
    return sentences


def table(plan: Plan, candidates: list[Candidate]) -> tuple[list[str], list[list[str]]]:
    """The titles, as `print_table` takes them, and the rows."""
    goals = dict.fromkeys(["ttft", "tpot", *plan.question.goals_ms])
    rows = [
        {
            "Target": str(each.replica.platform),
            ">Devices": str(each.devices),
            ">Replicas": str(each.replicas),
            "Each": f"{each.replica.layout_text}; {each.replica.sizes_text}",
            **{f">p99 {GOAL_NAMES[goal]} ms": _figure(each.summary[p99_key(goal)], 1) for goal in goals},
            ">Watts": _figure(each.summary["power_w"], 0),
            ">Cost an hour": _figure(each.cost_per_hour, 2),
            "Goals": "met" if each.meets else "missed",
        }
        for each in candidates
    ]
    titles = [title for title in rows[0] if any(row[title] for row in rows)]
    return titles, [[row[title] for title in titles] for row in rows]


def _figure(value: float | None, decimals: int) -> str:
    return "" if value is None else f"{value:,.{decimals}f}"


def grounds_sentences(plan: Plan) -> Iterator[str]:
    yield from trust_sentences(plan.candidates[0].summary)
    yield from (f"Assumed: {each}" for each in plan.candidates[0].summary["assumptions"])
    platform = plan.candidates[0].replica.platform
    if platform.stack_name is None:
        yield "Tilecast's own scheduler takes no time on the host. For the vendor's software, add --stack vllm-rbln."
    if platform.formats:
        yield "Narrow formats change the model's answers; `tilecast check` measures by how much."
    yield "The goals are met or missed on these very requests, with no margin. --rate-scale or --request-rate adds one."


def search_sentences(plan: Plan) -> Iterator[str]:
    causes = Counter(each.cause for each in plan.pruned)
    ruled_out = ", ".join(f"{causes[cause]} {words}" for cause, words in _CAUSES.items() if causes[cause])
    replicas = len({each.replica for each in plan.candidates})
    yield f"Simulated {counted(replicas, 'kind')} of replica. Ruled out: {ruled_out or 'none'}."
    simulated = {each.replica.platform for each in plan.candidates}
    for platform, last in {each.replica.platform: each for each in plan.pruned}.items():
        if platform not in simulated:
            yield f"Nothing was simulated on {platform}: {last.reason}"
    for fault in dict.fromkeys(each.reason for each in plan.pruned if each.cause == "fault"):
        yield f"A better choice may have been missed, since a trial failed: {fault}"


def candidate_record(model: str, question: Question, candidate: Candidate) -> Record:
    replica = candidate.replica
    return {
        "target": replica.platform.name,
        "overrides": dict(replica.platform.overrides),
        "devices": candidate.devices,
        "options": replica.options(candidate.replicas, question.max_len),
        "summary": candidate.summary,
        "replicas": candidate.replicas,
        "cost_per_hour": candidate.cost_per_hour,
        "meets": candidate.meets,
        "misses": candidate.misses(),
        "vllm_command": vllm_command(model, replica, question),
    }


def plan_record(model: str, plan: Plan) -> Record:
    candidates = [candidate_record(model, plan.question, each) for each in plan.candidates]
    pruned = [
        {
            "target": each.replica.platform.name,
            "options": each.replica.options(1, plan.question.max_len),
            "cause": each.cause,
            "reason": each.reason,
        }
        for each in plan.pruned
    ]
    return {
        "best": candidates[0] if plan.best else None,
        "candidates": candidates,
        "verdict": verdict(plan),
        "pruned": pruned,
    }
