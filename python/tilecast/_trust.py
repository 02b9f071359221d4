"""What a figure rests on, and whether its like was measured: for figures made of several calls, and as text."""

from collections.abc import Iterable, Iterator

from tilecast._wording import Record

_LEAST_SHARE = 0.01
_MOST_SHOWN = 4
_WORSE = 0.1


def combined_trust(weighted: Iterable[tuple[float, Record]]) -> Record:
    """`rests_on` and `validation` of a total time, from summaries that each stand for so many calls."""
    calls = list(weighted)
    total_us = sum(weight * summary["latency_us"] for weight, summary in calls)
    by_key: dict[str, Record] = {}
    for weight, summary in calls:
        for each in summary["rests_on"]:
            entry = by_key.setdefault(each["key"], each | {"time_us": 0.0})
            entry["time_us"] += weight * each["time_us"]
            entry["share"] = entry["time_us"] / total_us if total_us else 0.0
    rests_on = [each for each in by_key.values() if each["share"] > _LEAST_SHARE]
    validations = [summary["validation"] for _, summary in calls if summary["validation"]]
    outside = list(dict.fromkeys(reason for each in validations for reason in each["outside"]))
    return {
        "rests_on": sorted(rests_on, key=lambda each: -each["share"]),
        "validation": validations[0] | {"outside": outside} if validations else None,
    }


def trust_sentences(figures: Record) -> Iterator[str]:
    """Of a summary, or of anything else with `rests_on` and `validation`."""
    if validation := figures["validation"]:
        yield (
            f"On {validation['points']} measurements left out of the fit, this target's median error is "
            f"{validation['median_error']:.0%}, and nine in ten are within {validation['p90_error']:.0%}."
        )
        if validation["outside"]:
            yield f"This case lies outside those measurements, in which {', and '.join(validation['outside'])}."
    else:
        yield "This target has no validated error."
    for each in figures["rests_on"][:_MOST_SHOWN]:
        yield (
            f"{each['key']} = {each['value']:g} is {each['provenance']}. "
            f"If it were {_WORSE:.0%} worse, the time would grow by about {_WORSE * each['share']:.1%}."
        )
