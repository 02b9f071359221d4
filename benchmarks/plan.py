"""Plans a chat service on both chips, and prints its CPU time beside that of one aiconfigurator estimate."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import against, peer_estimate_s, print_table

CONFIG = Path(__file__).parents[1] / "examples/llama-3.1-8b.json"
SERVICE = "--request-rate 20 --goodput ttft:2000 --goodput tpot:50 --target atom,rebel100 --json"
DRAWN = "--random-input-len 1000 --random-output-len 200 --random-range-ratio 0.5"
GOAL = 30


def plan_row(name: str, flags: list[str], peer_s: float) -> list[str]:
    command = [sys.executable, "-m", "tilecast", "plan", str(CONFIG), *SERVICE.split(), *flags]
    before = os.times()
    with tempfile.TemporaryDirectory() as folder:
        plan = json.loads(subprocess.check_output(command, cwd=folder))
    cpu_s = sum(os.times()[2:4]) - sum(before[2:4])  # with its workers'
    fewest = {each["target"]: each["devices"] for each in reversed(plan["candidates"]) if each["meets"]}
    answers = ", ".join(f"{devices} x {target}" for target, devices in fewest.items())
    return [name, answers, f"{cpu_s:.1f}", f"{peer_s:.1f}", *against(cpu_s / peer_s, GOAL, ".1f")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("aiconfigurator", help="the program, from an environment of its own")
    parser.add_argument("--trace", type=Path, help="such as Azure's conversation trace of 2023")
    arguments = parser.parse_args()
    peer_s = peer_estimate_s(arguments.aiconfigurator, 3)
    traffic = {"1,000 drawn requests": DRAWN.split()}
    if arguments.trace:
        traffic[arguments.trace.name] = ["--requests", str(arguments.trace.absolute())]
    columns = ("Traffic", "Fewest devices", "CPU s", "aiconfigurator", "Ratio", "Goal")
    print_table("Planning", columns, (plan_row(name, flags, peer_s) for name, flags in traffic.items()))


if __name__ == "__main__":
    main()
