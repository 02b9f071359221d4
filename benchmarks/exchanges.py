"""How far tensor parallelism gets on a given link. All times are simulated."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tilecast
from language_models import LLAMA_8B, LLAMA_70B, write_config
from released_targets import ATOM, REBEL100

LAYERS, LONG_CONTEXT = 4, 32_768
PREFILL_COLUMNS = ("Model", "System", "Chunk", "Device us", "Engines us", "Link us", "/ the larger", "/ their sum")
CONTEXT_COLUMNS = ("System", "Step us, empty cache", f"Step us, {LONG_CONTEXT:,} tokens")
WEIGHTS_COLUMNS = ("Weights", "TTFT ms", "/ 16 bits")


def cut_model(config: dict[str, Any], target: Path, devices: int, layers: int, **options: Any) -> tilecast.LLM:
    """A few layers, with a small vocabulary."""
    sizes = {"num_hidden_layers": layers, "vocab_size": 4096, "max_position_embeddings": 4 * LONG_CONTEXT}
    with tempfile.TemporaryDirectory() as folder:
        source = write_config(Path(folder), config | sizes)
        return tilecast.LLM(source, target, devices, parallel={"tensor": devices}, **options)


def prefill_rows() -> Iterator[Sequence[str]]:
    for name, config, chip, chunk, counts in (
        ("Llama-3.3-70B", LLAMA_70B, REBEL100, 512, (1, 2, 4, 8)),
        ("Llama-3.1-8B", LLAMA_8B, REBEL100, 512, (1, 2, 4)),
        ("Llama-3.3-70B", LLAMA_70B, ATOM, 128, (8, 16)),
    ):
        target = tilecast.target(chip)
        gb_per_s, sustained, chiplets = (
            float(target.settings[key].value) for key in ("device_link.gb_per_s", "device_link.sustained", "chiplets")
        )
        for devices in counts:
            profile = cut_model(config, chip, devices, LAYERS, chunk=chunk).profile_step([0], chunk)
            first = [each for each in profile.commands() if each["chiplet"] < chiplets]
            engines_us = (
                sum(each["duration_us"] for each in first if each["kind"].startswith("Neural Engine")) / chiplets
            )
            link_us = (
                sum(each["bytes"] for each in first if each["kind"] == "Device HDMA") / gb_per_s / sustained / 1000
            )
            time_us = profile.summary()["device_us"]
            yield (
                name,
                f"{devices} x {target.name}",
                str(chunk),
                *(f"{each:,.0f}" for each in (time_us, engines_us, link_us)),
                *(f"{time_us / each:.2f}" for each in (max(engines_us, link_us), engines_us + link_us)),
            )


def context_rows() -> Iterator[Sequence[str]]:
    for devices in (2, 4, 8):
        llm = cut_model(LLAMA_70B, REBEL100, devices, LAYERS, max_len=LONG_CONTEXT + 1, chunk=16)
        times_us = (llm.profile_step([context]).summary()["device_us"] for context in (0, LONG_CONTEXT))
        yield f"{devices} x rebel100", *(f"{each:,.0f}" for each in times_us)


def weights_rows() -> Iterator[Sequence[str]]:
    times_ms: list[float] = []
    for weights in (None, "fp8", "int8", "int4"):
        llm = cut_model(LLAMA_70B, REBEL100, 1, 2, max_len=LONG_CONTEXT + 1, weights=weights)
        times_ms.append(llm.estimate(LONG_CONTEXT, 1)["ttft_ms"])
        yield weights or "16 bits", f"{times_ms[-1]:.1f}", f"{times_ms[-1] / times_ms[0]:.3f}"
