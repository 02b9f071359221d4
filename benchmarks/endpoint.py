"""Compares what guidellm measures on `tilecast serve --timing-only` with `simulate` on the same requests.

Its one argument is the program guidellm, from an environment of its own.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import tilecast
from language_models import SMOLLM2

CONFIG = Path(__file__).parents[1] / "examples/llama-3.1-8b.json"
SYSTEM = {"devices": 2, "batch": 8, "max_len": 2048}
LOAD = (
    "--profile kind=poisson,rate=0.7 --constraint kind=max_requests,count=40 "
    f"--data kind=synthetic_text,prompt_tokens=700,output_tokens=64 --tokenizer kind=huggingface_auto,model={SMOLLM2}"
)
# guidellm's own "TPOT" also counts the time to the first token.
KEYS = {"ttft_ms": "time_to_first_token_ms", "tpot_ms": "inter_token_latency_ms"}


def measured_requests(program: str) -> list[dict[str, Any]]:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in SYSTEM.items()]
    serve = [sys.executable, "-m", "tilecast", "serve", CONFIG, "--timing-only", "--port=0", f"--tokenizer={SMOLLM2}"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([*serve, *flags], stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            url = next(line.split()[-1] for line in server.stdout if line.startswith("Serving")).removesuffix("/v1")
            command = [program, "run", "--backend", f"kind=openai_http,target={url}", *LOAD.split()]
            command += ["--output", "kind=json,path=result.json", "--disable-console"]
            subprocess.run(command, cwd=folder, check=True)
        finally:
            server.terminate()
        requests = json.loads(Path(folder, "result.json").read_text())["benchmarks"][0]["requests"]
    if requests["errored"] or requests["incomplete"]:
        sys.exit(f"some requests did not complete: {requests['errored'] or requests['incomplete']}")
    return requests["successful"]


def main() -> None:
    measured = measured_requests(sys.argv[1])
    trace = [
        {
            "arrival_s": each["request_start_time"],
            "prompt_tokens": each["prompt_tokens"],
            "new_tokens": each["output_tokens"],
        }
        for each in measured
    ]
    simulated = tilecast.LLM(CONFIG, **SYSTEM).simulate(trace).requests
    print(f"| Of {len(trace)} requests | guidellm | simulate | Ratio |\n|---|---|---|---|")
    for ours, theirs in KEYS.items():
        for figure in (statistics.mean, max):
            seen, wanted = figure(each[theirs] for each in measured), figure(each[ours] for each in simulated)
            print(f"| {figure.__name__} {ours} | {seen:.1f} | {wanted:.1f} | {seen / wanted:.3f} |")


if __name__ == "__main__":
    main()
