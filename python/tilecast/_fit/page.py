"""The results of a comparison or a fit, as tables, sentences and a page of Markdown."""

import re
from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np

import tilecast
from tilecast._fit.search import Fit, Result
from tilecast._wording import printable

Table = tuple[Sequence[str], list[Sequence[str]]]


def comparison(results: Sequence[Result], found: Fit | None = None) -> Table:
    held_out = [] if found is None else found.held_out
    rows: list[Sequence[str]] = []
    for at, result in enumerate(results):
        point, simulated = result.measurement, float(f"{result.simulated:.4g}")
        errors = (f"{each.error:+.1%}" for each in (result, *held_out[at : at + 1]))
        rows.append((point.name, point.figure, f"{point.value:,g}", f"{simulated:,g}", *errors, point.source))
    errors_of = (">Error", ">Held out") if held_out else (">Error",)
    return ("Measurement", "Figure", ">Measured", ">Simulated", *errors_of, "Source"), rows


def fitted_values(found: Fit) -> Table:
    rows: list[Sequence[str]] = [
        (key, f"{value:,g}", f"{found.doubts[key]:.2f}") for key, value in found.trial.values.items()
    ]
    return ("Key", ">Value", ">Within a factor of"), rows


def median_and_p90(results: Sequence[Result]) -> tuple[float, float]:
    """Of the absolute errors. At least nine in ten are within the second."""
    errors = [abs(each.error) for each in results]
    return float(np.median(errors)), float(np.quantile(errors, 0.9, method="inverted_cdf"))


def _spread(results: Sequence[Result]) -> str:
    median, p90 = median_and_p90(results)
    return f"the median error is {median:.1%}, and nine points in ten are within {p90:.1%}"


def verdict(results: Sequence[Result], found: Fit | None = None) -> list[str]:
    errors = [abs(each.error) for each in results]
    of_models = [abs(each.error) for each in results if each.measurement.is_whole_model]
    models = f" ({fmean(of_models):.1%} over the whole models)" if of_models else ""
    sentences = [
        f"The mean absolute error is {fmean(errors):.1%}{models}, and the largest is {max(errors):.1%}.",
        f"Over all {len(results)} points, {_spread(results)}.",
    ]
    if found is None:
        return sentences
    if found.held_out:
        sentences.append(f"With each group held out of the fit in turn, {_spread(found.held_out)}.")
    return sentences + [f"The measurements cannot tell {one} from {other}." for one, other in found.alike]


def _escaped(text: str) -> str:
    return re.sub(r"([\\|<>*`\[\]&])", r"\\\1", printable(text))


def markdown(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [[title.removeprefix(">") for title in columns], ["--:" if ">" in title else "---" for title in columns]]
    lines += [list(map(_escaped, row)) for row in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def page(results: Sequence[Result], target: tilecast.Target, found: Fit | None = None) -> str:
    parts = [
        f"# Agreement of {_escaped(target.name)} with measurements",
        " ".join(verdict(results, found)),
        markdown(*comparison(results, found)),
    ]
    marked = [(key, str(x.value), x.source) for key, x in target.settings.items() if x.provenance == "fitted"]
    if found is not None:
        parts += ["## What was fitted", markdown(*fitted_values(found))]
    elif marked:
        parts += ["## What was fitted", markdown(("Key", ">Value", "From"), marked)]
    return "\n\n".join(parts) + "\n"
