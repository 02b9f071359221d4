"""Simulated times of language models over several devices, as rows for bench.py."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tilecast
from language_models import LLAMA_8B, LLAMA_70B, write_config
from released_targets import REBEL100
from tilecast._parallel import Parallel, count_devices, parallel_text

COLUMNS = ("Model and load", "Devices", "Layout", "TTFT ms", "/ first row", "Step ms")
# transformers' defaults are DeepSeek-V3's sizes.
DEEPSEEK_V3 = {
    "model_type": "deepseek_v3",
    "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]},
}


def rows_of(
    name: str, config: dict[str, Any], prompt_tokens: int, systems: Sequence[int | Parallel], **options: Any
) -> Iterator[Sequence[str]]:
    """A system is a layout, or a number of devices for which Tilecast chooses one."""
    first_ms = None
    with tempfile.TemporaryDirectory() as folder:
        path = write_config(Path(folder), config)
        for system in systems:
            devices, parallel = (system, None) if isinstance(system, int) else (count_devices(system), system)
            figures = tilecast.LLM(path, REBEL100, devices, parallel=parallel, **options).estimate(prompt_tokens, 2)
            ttft_ms, idle = figures["ttft_ms"], devices - count_devices(figures["parallel"])
            layout = f"`{parallel_text(figures['parallel'])}`{f', {idle} idle' if idle else ''}"
            yield (
                "" if first_ms else name,
                str(devices),
                layout if parallel is None else f"{layout}, given",
                f"{ttft_ms:,.1f}",
                f"{ttft_ms / (first_ms or ttft_ms):.2f}",
                f"{figures['decode_step_ms']:.2f}",
            )
            first_ms = first_ms or ttft_ms


def device_rows() -> Iterator[Sequence[str]]:
    layouts: list[Parallel] = [{"pipeline": 4}, {"tensor": 4}]
    yield from rows_of("Llama-3.1-8B, 8 x 1,024 tokens", LLAMA_8B, 1024, [1, 2, 3, 4, 6, *layouts], batch=8)
    name = "Llama-3.3-70B, fp8 weights, 32,768 tokens"
    yield from rows_of(name, LLAMA_70B, 32768, [1, 8], weights="fp8", max_len=32770)
    layouts = [{"tensor": 8}, {"tensor": 8, "expert": True}]
    yield from rows_of("DeepSeek-V3, 512 tokens", DEEPSEEK_V3, 512, layouts)
