"""Prints the CPU seconds of one simulation, with Python's start-up and compiling, and the peak megabytes.

Its one argument is JSON: the config, the arguments of `LLM`, a trace's path, and how many times over it is played.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import tilecast
from growth import peak_mb


def main() -> None:
    settings, arguments, trace, times = json.loads(sys.argv[1])
    once = tilecast.traffic(trace)
    span_s = max(each.arrival_s for each in once)
    requests = [each._replace(arrival_s=each.arrival_s + turn * span_s) for turn in range(times) for each in once]
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.json")
        config.write_text(json.dumps(settings))
        summary = tilecast.LLM(config, **arguments).simulate(requests).summary()
    if summary["failed"]:
        sys.exit(summary["verdict"])
    print(json.dumps([time.process_time(), peak_mb()]))


if __name__ == "__main__":
    main()
