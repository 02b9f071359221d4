"""The data of a serving run's report."""

import heapq
import math
from collections.abc import Sequence

from tilecast._report.page import build_page
from tilecast._serving.verdict import LATENCIES, figure_rows, latency_rows, notes, system_text, verdict
from tilecast._wording import Record, printable

_MOST_POINTS = 5000
_SLOWEST = 5


def serving_page(name: str | None, summary: Record, curves: Record, requests: Sequence[Record]) -> str:
    done = [(number, each) for number, each in enumerate(requests) if each["failure"] is None]
    slowest = {
        number: each
        for key in ("ttft_ms", "tpot_ms")
        for number, each in heapq.nlargest(_SLOWEST, done, key=lambda pair: pair[1][key])
    }
    points = dict(done[:: math.ceil(len(done) / _MOST_POINTS) or 1]) | slowest
    data = curves | {
        "name": printable(name or "A language model"),
        "system": printable(system_text(summary)),
        "verdict": list(verdict(summary)),
        "overloaded": summary["overloaded"],
        "figures": list(figure_rows(summary)),
        "latencies": list(latency_rows(summary)),
        "titles": LATENCIES,
        "goals_ms": summary["goals_ms"],
        "places": summary["batch"] * summary["replicas"],
        "notes": list(map(printable, notes(summary))),
        "points": {
            "number": list(points),
            **{key: [round(each[key], 3) for each in points.values()] for key in ("sent_s", "ttft_ms")},
        },
        "slowest": [_cells(number, each) for number, each in slowest.items()],
    }
    return build_page("Tilecast serving report", ["serving.html"], ["serving.js"], data)


def _cells(number: int, request: Record) -> list[str]:
    counts = (f"{request[key]:,}" for key in ("prompt_tokens", "new_tokens"))
    times = (f"{request[key]:,.1f}" for key in ("wait_ms", "ttft_ms", "tpot_ms"))
    return [str(number), f"{request['sent_s']:,.2f}", *counts, *times, "{first_step} to {last_step}".format(**request)]
