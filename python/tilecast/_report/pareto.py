"""The data of a sweep's Pareto plot."""

from collections.abc import Mapping, Sequence

from tilecast._report.page import build_page
from tilecast._sweep.sheet import number_in
from tilecast._wording import printable

# Where a key is a delay, the chip with more of it is the cheaper one.
_MORE_IS_BETTER = ("samples_per_s", "tokens_per_s", "batch", "_ns", "_cycles", "call_us", "reserved_fraction")


def pareto_page(model: str, rows: Sequence[Mapping[str, str]], swept: Sequence[str], figures: Sequence[str]) -> str:
    """`swept` names the columns that vary. The first figure is a time, and one is a rate."""
    numeric = [column for column in swept if all(number_in(row[column]) is not None for row in rows)]
    figures = [figure for figure in figures if any(row.get(figure) for row in rows)]
    signs = {column: -1 if column.endswith(_MORE_IS_BETTER) else 1 for column in [*numeric, *figures]}
    points = [
        {
            "label": printable(", ".join(f"{column}={row[column]}" for column in swept) or model),
            "values": {column: value for column in signs if (value := number_in(row.get(column, ""))) is not None},
        }
        for row in rows
    ]
    rate = next(figure for figure in figures if signs[figure] < 0)
    x, y = (numeric[0], figures[0]) if numeric and "batch" not in swept else (figures[0], rate)
    data = {"heading": printable(f"Sweep of {model}"), "points": points, "signs": signs, "x": x, "y": y}
    return build_page("Tilecast sweep", ["pareto.html"], ["pareto.js"], data)
