"""Prints the CPU seconds of one estimate from a config, without and with Python's start-up, and the peak megabytes.

Its one argument is JSON: the config, and the arguments of `LLM`.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import tilecast
from growth import peak_mb


def main() -> None:
    settings, arguments = json.loads(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.json")
        config.write_text(json.dumps(settings))
        model = tilecast.LLM  # loads the modules
        start_s = time.process_time()
        model(config, **arguments).estimate()
    print(json.dumps([time.process_time() - start_s, time.process_time(), peak_mb()]))


if __name__ == "__main__":
    main()
