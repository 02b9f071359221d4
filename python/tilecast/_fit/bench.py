"""Reads what `vllm bench serve --save-result` writes."""

from pathlib import Path
from typing import Any

from tilecast._errors import InputError
from tilecast._files import read_json
from tilecast._serving.traffic import Request, traffic

BENCH_FIGURES = ("mean_ttft_ms", "mean_tpot_ms")


def read_bench(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its traffic, as the fields of a measurement, and its figures."""
    result = read_json(path)
    try:
        fields: dict[str, Any] = {"requests": _requests(result)}
        figures = {name: result[name] for name in BENCH_FIGURES if result[name]}
    except KeyError as error:
        raise InputError(f"{path} lacks {error}, so it is not what `vllm bench serve --save-result` writes") from None
    except (InputError, TypeError, ValueError, ArithmeticError) as error:
        raise InputError(f"{path} does not describe a run that completed requests ({error}); run it again") from None
    if not figures:
        raise InputError(f"{path} has no time above 0; run the benchmark again")
    if result.get("max_concurrency") is not None:
        fields["max_concurrency"] = result["max_concurrency"]
    return fields, figures


def _requests(result: dict[str, Any]) -> list[Request]:
    """Without `--save-detailed`, each has the mean lengths. Arrivals that were not saved are drawn again."""
    count = result["completed"]
    drawn = traffic(
        num_prompts=len(result.get("input_lens", ())) or count,
        request_rate=None if (rate := float(result["request_rate"])) == float("inf") else rate,
        burstiness=None if rate == float("inf") else result.get("burstiness"),
        random_input_len=round(result["total_input_tokens"] / count),
        random_output_len=round(result["total_output_tokens"] / count),
    )
    if "input_lens" not in result:
        return drawn
    starts = result.get("start_times") or [each.arrival_s for each in drawn]
    first = min(start for start, made in zip(starts, result["output_lens"], strict=True) if made > 0)
    return [
        each._replace(arrival_s=start - first, prompt_tokens=prompt, new_tokens=made)
        for each, start, prompt, made in zip(drawn, starts, result["input_lens"], result["output_lens"], strict=True)
        if made > 0  # a request that failed has none
    ]
