"""Prints the seconds that compiling and estimating Llama-3.3-70B's shape take, and the peak megabytes.

Its arguments are the target, the devices and the layers.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import tilecast
from growth import peak_mb
from language_models import FAMILIES, LLAMA_70B, write_config


def main() -> None:
    target, devices, layers = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    with tempfile.TemporaryDirectory() as folder:
        tilecast.LLM(write_config(Path(folder), FAMILIES["llama"]))  # loads the modules
        config = write_config(Path(folder), LLAMA_70B | {"num_hidden_layers": layers})
        start_s = time.perf_counter()
        llm = tilecast.LLM(config, target, devices)
        compiled_s = time.perf_counter()
        llm.estimate()
    print(json.dumps([compiled_s - start_s, time.perf_counter() - start_s, peak_mb()]))


if __name__ == "__main__":
    main()
