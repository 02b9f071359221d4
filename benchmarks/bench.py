"""Prints the figures of docs/performance.md as Markdown tables. Run it with `./dev bench`."""

import argparse
import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import onnxruntime

import exchanges
import real_models
import small_op_models
import tilecast
from devices import COLUMNS as DEVICE_COLUMNS
from devices import DEEPSEEK_V3, device_rows
from language_models import LLAMA_8B, LLAMA_70B, SMOLLM2
from real_models import Workload

Row = Sequence[str]

HAS_AVX512 = " avx512f " in Path("/proc/cpuinfo").read_text()
# Name, workload, and the goals for values and for timing only, as fractions of ONNX Runtime's inference.
TIMED = (
    ("ResNet-50", real_models.resnet50(), 1.2, 0.08 if HAS_AVX512 else 0.05),  # AVX-512 speeds only the peer's run
    ("BERT-base, 128 tokens", real_models.bert_base(128), 1.0, None),
    ("BERT-base, 384 tokens", real_models.bert_base(384), 1.0, None),
)
COMPILE_GOAL = 0.6
STORY, NEW_TOKENS = "Once upon a time", 64
GROWTH_NODES, GROWTH_GOAL = (5_000, 50_000), 12
DEPLOYMENTS = (("atom", 16), ("rebel100", 2))
PEER_ESTIMATE = (
    "cli estimate --model-path meta-llama/Meta-Llama-3.1-70B --system h200_sxm --tp-size 8 "
    "--isl 128 --osl 128 --batch-size 1"
)
SERVICES = (
    {"target": "rebel100", "batch": 32, "max_len": 16384},
    {"target": "atom", "devices": 4, "batch": 32, "max_len": 16384, "cache_blocks": "auto"},
)
SIMULATION_GOAL, SIMULATION_GOAL_MB = 3, 1000
SETTLE_S = 0.05  # lets the threads of one tool go to sleep before the other starts


def print_table(title: str, columns: Row, rows: Iterable[Row]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def against(value: float, goal: float | None, style: str = ".2f") -> Row:
    return f"{value:{style}}", "" if goal is None else f"{goal:{style}}{'' if value <= goal else ' (missed)'}"


def schedule_rows() -> Iterator[Row]:
    for name, workload, target, time_goal, traffic_goal in real_models.SCHEDULES:
        summary = tilecast.profile(workload.compile(target)).summary()
        yield (
            name,
            summary["target"],
            f"{summary['device_us']:,.0f}",
            *against(summary["device_us"] / summary["reference_us"], time_goal),
            *against(summary["dram_bytes"] / summary["compulsory_bytes"], traffic_goal),
            f"{summary['dma_hidden']:.0%}",
        )


def small_op_rows() -> Iterator[Row]:
    for name, figure, measure, goal in small_op_models.CASES:
        summary, value = measure()
        times = (f"{summary[key]:,.0f}" for key in ("device_us", "floor_us"))
        yield name, summary["target"], *times, figure, *against(value, goal)


def best_ms(jobs: Sequence[Callable[[], object]], repeats: int) -> list[float]:
    """The jobs take turns, so that a change in the machine's load meets them all."""
    best_s = [float("inf")] * len(jobs)
    for _ in range(repeats):
        for index, job in enumerate(jobs):
            time.sleep(SETTLE_S)
            start_s = time.perf_counter()
            result = job()
            best_s[index] = min(best_s[index], time.perf_counter() - start_s)
            del result  # freeing it is not part of the job
    return [1000 * each for each in best_s]


def peer_session(path: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Its threads spin during a run, as by default, but not after it.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def wall_time_rows(
    name: str, workload: Workload, values_goal: float, timing_goal: float | None, threads: int, repeats: int
) -> Iterator[Row]:
    def row(job: str, our_ms: float, peer_ms: float, goal: float | None) -> Row:
        return name, job, f"{our_ms:,.1f}", f"{peer_ms:,.1f}", *against(our_ms / peer_ms, goal)

    path, inputs, shapes = workload.path(), workload.inputs(0), workload.shapes
    executable, session = workload.compile("atom"), peer_session(path, threads)
    runtime = tilecast.Runtime(executable, threads)
    values_ms, timing_ms, inference_ms = best_ms(
        (
            lambda: runtime.run(inputs),
            lambda: tilecast.profile(executable).summary(),
            lambda: session.run(None, inputs),
        ),
        repeats,
    )
    yield row("Values / inference", values_ms, inference_ms, values_goal)
    yield row("Timing only / inference", timing_ms, inference_ms, timing_goal)
    compile_ms, creation_ms = best_ms(
        (lambda: tilecast.compile(path, shapes=shapes), lambda: peer_session(path, threads)), max(repeats // 3, 1)
    )
    yield row("Compile / session creation", compile_ms, creation_ms, COMPILE_GOAL)


def generation_rows(threads: int, repeats: int) -> Iterator[Row]:
    """Greedy, with the prompt's time included."""
    import torch
    import transformers

    torch.set_num_threads(threads)
    peer = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    prompt = transformers.AutoTokenizer.from_pretrained(SMOLLM2)(STORY, return_tensors="pt")
    precisions = ("dlf16", "f32")
    models = [tilecast.LLM(SMOLLM2, precision=precision) for precision in precisions]
    jobs = [partial(llm.generate, STORY, NEW_TOKENS, ignore_eos=True) for llm in models]
    jobs.append(partial(peer.generate, **prompt, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS, do_sample=False))
    *our_rates, peer_rate = (1000 * NEW_TOKENS / time_ms for time_ms in best_ms(jobs, max(repeats // 3, 2)))
    for precision, rate in zip(precisions, our_rates, strict=True):
        yield "SmolLM2-135M", precision, f"{rate:.1f}", f"{peer_rate:.1f}", *against(peer_rate / rate, 1)


def memory_row(name: str, workload: Workload) -> Row:
    """In a new process, whose VmHWM starts afresh; ru_maxrss would inherit this one's."""
    script = (
        f"import tilecast; tilecast.compile({str(workload.path())!r}, shapes={workload.shapes!r}); "
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    peak_mb = int(subprocess.check_output([sys.executable, "-c", script])) * 1024 / 1e6
    file_mb = workload.path().stat().st_size / 1e6
    return name, f"{file_mb:,.0f}", *against(peak_mb, 3 * file_mb + 300, ",.0f")


def in_new_process(script: str, *arguments: object) -> Any:
    command = [sys.executable, str(Path(__file__).with_name(script)), *map(str, arguments)]
    return json.loads(subprocess.check_output(command))


def estimate_cost(repeats: int, config: dict[str, Any], **arguments: object) -> list[float]:
    return min(in_new_process("estimate.py", json.dumps([config, arguments])) for _ in range(repeats))


def peer_estimate_s(program: str, repeats: int) -> float:
    def cpu_s() -> float:
        before = os.times()
        subprocess.run([program, *PEER_ESTIMATE.split()], check=True, capture_output=True)
        return sum(os.times()[2:4]) - sum(before[2:4])

    return min(cpu_s() for _ in range(repeats))


def estimate_rows(repeats: int, peer: str | None) -> Iterator[Row]:
    def row(name: str, more: list[float], less: list[float], goal: float) -> Row:
        return name, f"{more[1]:.2f}", f"{less[1]:.2f}", *against(more[1] / less[1], goal), f"{more[0] / less[0]:.2f}"

    batches = (estimate_cost(repeats, LLAMA_8B, target="rebel100", batch=each) for each in (64, 1))
    yield row("Llama-3.1-8B on Rebel100: batch 64 / batch 1", *batches, 2)
    for target, devices in DEPLOYMENTS:
        deep, shallow = (
            estimate_cost(repeats, LLAMA_70B | {"num_hidden_layers": each}, target=target, devices=devices)
            for each in (80, 8)
        )
        yield row(f"Llama-3.3-70B on {devices} x {target}: 80 layers / 8", deep, shallow, 3)
        if peer and (target, devices) == DEPLOYMENTS[0]:
            peer_s = peer_estimate_s(peer, repeats)
            yield (
                "The same 80 layers / aiconfigurator",
                f"{deep[1]:.2f}",
                f"{peer_s:.2f}",
                *against(deep[1] / peer_s, 1),
                "",
            )


def large_estimate_rows() -> Iterator[Row]:
    for devices in (8, 16):
        _, whole_s, peak_mb = estimate_cost(1, DEEPSEEK_V3, target="rebel100", devices=devices)
        yield f"{devices} x rebel100", f"{whole_s:.1f}", *against(peak_mb, 2000, ",.0f")


def simulation_rows(trace: str, repeats: int, peer: str | None) -> Iterator[Row]:
    peer_s = peer_estimate_s(peer, repeats) if peer else None
    for arguments in SERVICES:
        (once_s, once_mb), (tenfold_s, _) = (
            min(in_new_process("simulate.py", json.dumps([LLAMA_8B, arguments, trace, times])) for _ in range(repeats))
            for times in (1, 10)
        )
        yield (
            f"{arguments.get('devices', 1)} x {arguments['target']}, {arguments.get('stack', 'no stack')}",
            f"{once_s:.1f}",
            *(against(once_s / peer_s, SIMULATION_GOAL) if peer_s else ("", "")),
            *against(once_mb, SIMULATION_GOAL_MB, ",.0f"),
            *against(tenfold_s / once_s, GROWTH_GOAL, ".1f"),
        )


def growth_rows(repeats: int) -> Iterator[Row]:
    turns = [[in_new_process("growth.py", nodes) for nodes in GROWTH_NODES] for _ in range(repeats)]
    for job in turns[0][0]:
        few, many = ([run[job] for run in runs] for runs in zip(*turns, strict=True))
        (few_s, few_mb), (many_s, many_mb) = min(few), min(many)
        # On a shared machine, only a short run can fall wholly within a quiet spell.
        of_medians = median(time_s for time_s, _ in many) / median(time_s for time_s, _ in few)
        best, memory = (against(ratio, GROWTH_GOAL, ".1f") for ratio in (many_s / few_s, many_mb / few_mb))
        yield job, *best, f"{of_medians:.1f}", *memory


def processor_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())


def print_simulated(only: str | None) -> None:
    if only in (None, "schedules"):
        columns = ("Workload", "Target", "Device us", "/ reference", "Goal", "DRAM / compulsory", "Goal", "DMA hidden")
        print_table("Schedules (simulated, 16 bits)", columns, schedule_rows())
        print_table(
            "Small ops (simulated, 16 bits)",
            ("Workload", "Target", "Device us", "Lower bound us", "Figure", "Value", "Goal"),
            small_op_rows(),
        )
    if only in (None, "devices"):
        print_table("Several devices (simulated)", DEVICE_COLUMNS, device_rows())
        print_table("Exchanges in prefill (simulated)", exchanges.PREFILL_COLUMNS, exchanges.prefill_rows())
        print_table("A long context (simulated)", exchanges.CONTEXT_COLUMNS, exchanges.context_rows())
        print_table("Narrow weights and a long prompt (simulated)", exchanges.WEIGHTS_COLUMNS, exchanges.weights_rows())


def main() -> None:
    cores = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--threads", type=int, default=len(cores), choices=range(1, len(cores) + 1), metavar="N")
    parser.add_argument("--repeats", type=int, default=10, choices=range(1, 1001), metavar="N")
    parser.add_argument(
        "--only",
        choices=("schedules", "devices", "times", "generation", "memory", "growth", "estimates", "simulation", "tiles"),
    )
    parser.add_argument(
        "--aiconfigurator", metavar="PROGRAM", help="the peer for estimates, from an environment of its own"
    )
    parser.add_argument("--azure", metavar="FILE", help="Azure's conversation trace of 2023, for the simulation")
    arguments = parser.parse_args()
    if arguments.only == "simulation" and not arguments.azure:
        parser.error("the simulation needs --azure FILE")
    threads, repeats = arguments.threads, arguments.repeats
    os.sched_setaffinity(0, cores[:threads])  # the compiler uses every core that it may

    print_simulated(arguments.only)
    if arguments.only in (None, "times"):
        print_table(
            f"Wall time (best of {repeats}, {threads} threads of {processor_name()})",
            ("Model", "Job", "Tilecast ms", f"ONNX Runtime {onnxruntime.__version__} fp32 ms", "Ratio", "Goal"),
            (row for timed in TIMED for row in wall_time_rows(*timed, threads, repeats)),
        )
    if arguments.only in (None, "generation"):
        print_table(
            f"Generating {NEW_TOKENS} tokens (wall time, {threads} threads)",
            ("Model", "Precision", "Tilecast tokens/s", "transformers fp32 tokens/s", "Time ratio", "Goal"),
            generation_rows(threads, repeats),
        )
    if arguments.only in (None, "memory"):
        rows = (memory_row(name, workload) for name, workload, *_ in TIMED)
        print_table("Peak memory while compiling", ("Model", "File MB", "Peak MB", "Goal"), rows)
    if arguments.only in (None, "growth"):
        columns = ("Job", "CPU time ratio", "Goal", "Of the medians", "Peak memory ratio", "Goal")
        title = "Growth from {:,} to {:,} nodes (best of {})".format(*GROWTH_NODES, repeats)
        print_table(title, columns, growth_rows(repeats))
    if arguments.only in (None, "estimates"):
        columns = ("Estimate", "CPU s", "Against", "Ratio", "Goal", "Ratio without start-up")
        print_table(
            f"Estimates from a config (best of {repeats})", columns, estimate_rows(repeats, arguments.aiconfigurator)
        )
        print_table("Estimating DeepSeek-V3", ("System", "CPU s", "Peak MB", "Goal"), large_estimate_rows())
    if arguments.only in (None, "simulation") and arguments.azure:
        columns = ("Service", "CPU s", "/ aiconfigurator", "Goal", "Peak MB", "Goal", "Ten times the requests", "Goal")
        rows = simulation_rows(arguments.azure, max(repeats // 5, 1), arguments.aiconfigurator)
        print_table("Simulating Azure's conversations on Llama-3.1-8B", columns, rows)
    if arguments.only in (None, "tiles"):
        print("\n### Tile instructions\n", flush=True)
        subprocess.run([Path(__file__).parents[1] / "build/dev/benchmarks/tile_math_benchmark"], check=True)


if __name__ == "__main__":
    main()
