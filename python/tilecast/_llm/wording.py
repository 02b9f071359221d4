"""An estimate as plain text, for the terminal and for reports alike."""

from collections.abc import Iterator

from tilecast._wording import Record, bytes_text, energy_text

_LEAST_SHOWN_SHARE = 0.03


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size_text(figures: Record) -> str:
    devices, cards = counted(figures["devices"], "device"), counted(figures["cards"], "card")
    system = f"{devices} on {cards} ({counted(figures['devices_per_card'], 'device')} a card)"
    return system if figures["parameters"] is None else f"{figures['parameters']:,} parameters; {system}"


def workload_text(figures: Record) -> str:
    text = "Batch {batch}, {prompt_tokens} prompt tokens, {new_tokens} new, max_len {max_len}, chunk {chunk}"
    is_padded = 2 * figures["prompt_tokens"] <= figures["chunk"]
    return text.format(**figures) + (" (a shorter chunk would suit this prompt)" if is_padded else "")


def _limits(shares: dict[str, float]) -> str:
    shown = (f"{limit} {share:.0%}" for limit, share in shares.items() if share >= _LEAST_SHOWN_SHARE)
    return f"limited by {', '.join(shown)}"


def figure_rows(figures: Record) -> Iterator[tuple[str, str, str]]:
    whose = "" if figures["batch"] == 1 else f"until all {figures['batch']} prompts have theirs; "
    yield "Time to first token", f"{figures['ttft_ms']:,.2f} ms", whose + _limits(figures["prefill_limits"])
    yield "Decode step", f"{figures['decode_step_ms']:,.2f} ms", _limits(figures["decode_limits"])
    yield "Tokens per second", f"{figures['tokens_per_s']:,.1f}", "" if figures["batch"] == 1 else "of the whole batch"
    yield "DRAM traffic of a step", bytes_text(figures["decode_step_bytes"]), ""
    if figures["energy_j"] is not None:
        whole = f"{energy_text(figures['energy_j'])} in all with the prefill, at {figures['power_w']:,.0f} W"
        yield "Energy of a decoded token", energy_text(figures["joules_per_token"]), whole
