"""The data of a plan's page: its answer, and a Pareto plot of its candidates."""

from tilecast._report.page import build_page
from tilecast._serving.planning import wording
from tilecast._serving.planning.candidates import GOAL_NAMES, Candidate, p99_key
from tilecast._serving.planning.planner import Plan
from tilecast._wording import printable

_STRAIN = "worst p99 / its goal"
_THROUGHPUT = "output_throughput"
_FIGURES = (*map(p99_key, GOAL_NAMES), _THROUGHPUT, "power_w", "cost_per_million_tokens")


def _values(candidate: Candidate) -> dict[str, float]:
    values = {"devices": candidate.devices, "cost_per_hour": candidate.cost_per_hour}
    values |= {_STRAIN: max(candidate.ratios.values())} | {name: candidate.summary[name] for name in _FIGURES}
    return {name: value for name, value in values.items() if value is not None}


def plan_page(model: str, plan: Plan) -> str:
    points = [
        {
            "label": printable(wording.candidate_text(each)),
            "group": printable(f"{each.replica.platform}: goals {'met' if each.meets else 'missed'}"),
            "is_hollow": not each.meets,
            "colour": printable(str(each.replica.platform)),
            "values": _values(each),
        }
        for each in plan.candidates
    ]
    names = dict.fromkeys(name for each in plan.candidates for name in _values(each))
    data = {
        "heading": printable(f"Plan for {model}"),
        "sentences": [printable(each) for each in (wording.question_text(plan.question), *wording.verdict(plan))],
        "points": points,
        "signs": {name: -1 if name == _THROUGHPUT else 1 for name in names},
        "limits": {_STRAIN: 1} | {p99_key(goal): limit for goal, limit in plan.question.goals_ms.items()},
        "x": "cost_per_hour" if plan.by_cost else "devices",
        "y": _STRAIN,
    }
    return build_page("Tilecast plan", ["pareto.html"], ["pareto.js"], data)
