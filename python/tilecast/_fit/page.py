"""The results of a comparison, as a table and as a page of Markdown."""

import re
from collections.abc import Iterable, Sequence
from statistics import fmean

import tilecast
from tilecast._fit.search import Result
from tilecast._wording import printable

COLUMNS = ("Measurement", "Figure", ">Measured", ">Simulated", ">Error", "Source")


def row_of(result: Result) -> tuple[str, ...]:
    point, simulated = result.measurement, float(f"{result.simulated:.4g}")
    return point.name, point.figure, f"{point.value:,g}", f"{simulated:,g}", f"{result.error:+.1%}", point.source


def verdict(results: Sequence[Result]) -> str:
    errors = [abs(each.error) for each in results]
    of_models = [abs(each.error) for each in results if each.measurement.is_whole_model]
    models = f" ({fmean(of_models):.1%} over the whole models)" if of_models else ""
    return f"The mean absolute error is {fmean(errors):.1%}{models}, and the largest is {max(errors):.1%}."


def _escaped(text: str) -> str:
    return re.sub(r"([\\|<>*`\[\]&])", r"\\\1", printable(text))


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [[title.removeprefix(">") for title in columns], ["--:" if ">" in title else "---" for title in columns]]
    lines += [list(map(_escaped, row)) for row in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def page(results: Sequence[Result], target: tilecast.Target) -> str:
    fitted = [
        (key, str(each.value), each.source) for key, each in target.settings.items() if each.provenance == "fitted"
    ]
    parts = [
        f"# Agreement of {_escaped(target.name)} with measurements",
        verdict(results),
        _table(COLUMNS, map(row_of, results)),
    ]
    if fitted:
        parts += ["## What was fitted", _table(("Key", ">Value", "From"), fitted)]
    return "\n\n".join(parts) + "\n"
