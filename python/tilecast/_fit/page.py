"""The results of a comparison, as a table and as a page of Markdown."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

import tilecast
from tilecast._fit.search import Result
from tilecast._wording import printable

COLUMNS = ("Measurement", "Figure", ">Measured", ">Simulated", ">Error", "Source")
_TEMPLATE = Path(__file__).with_name("data") / "page.md"


def rows_of(results: Sequence[Result]) -> list[tuple[str, ...]]:
    return [
        (
            point.name,
            point.figure,
            f"{point.value:,g}",
            f"{float(f'{each.simulated:.4g}'):,g}",
            f"{each.error:+.1%}",
            point.source,
        )
        for each in results
        for point in [each.measurement]
    ]


def verdict(results: Sequence[Result]) -> str:
    errors = [abs(each.error) for each in results]
    of_models = [abs(each.error) for each in results if each.measurement.is_whole_model]
    models = f" ({fmean(of_models):.1%} over the whole models)" if of_models else ""
    return f"The mean absolute error is {fmean(errors):.1%}{models}, and the largest is {max(errors):.1%}."


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [[title.removeprefix(">") for title in columns], ["--:" if ">" in title else "---" for title in columns]]
    lines += [[re.sub(r"([\\|<>*`\[\]&])", r"\\\1", printable(cell)) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def page(results: Sequence[Result], target: tilecast.Target) -> str:
    fitted = [
        (key, str(each.value), each.source) for key, each in target.settings.items() if each.provenance == "fitted"
    ]
    return _TEMPLATE.read_text(encoding="utf-8").format(
        verdict=verdict(results),
        results=_table(COLUMNS, rows_of(results)),
        parameters=_table(("Key", ">Value", "From"), fitted),
    )
