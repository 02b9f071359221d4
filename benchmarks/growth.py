"""Prints the seconds and the peak megabytes that each job takes on a chain of residual layers with this many nodes."""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tilecast

WIDTH = 64
NODES_PER_LAYER = 5


def chain(nodes: int) -> onnx.ModelProto:
    random = np.random.default_rng(0)
    body, weights = [], []
    layers = nodes // NODES_PER_LAYER
    for at in range(layers):
        weights.append(numpy_helper.from_array(random.normal(size=(WIDTH, WIDTH)).astype(np.float32), f"w{at}"))
        body += [
            helper.make_node("MatMul", [f"x{at}", f"w{at}"], [f"a{at}"]),
            helper.make_node("Tanh", [f"a{at}"], [f"b{at}"]),
            helper.make_node("Add", [f"b{at}", f"x{at}"], [f"c{at}"]),
            helper.make_node("Softmax", [f"c{at}"], [f"d{at}"]),
            helper.make_node("Mul", [f"d{at}", f"c{at}"], [f"x{at + 1}"]),
        ]
    first, last = (helper.make_tensor_value_info(f"x{at}", onnx.TensorProto.FLOAT, (8, WIDTH)) for at in (0, layers))
    return helper.make_model(helper.make_graph(body, "chain", [first], [last], weights))


def peak_mb() -> float:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def main() -> None:
    model = chain(int(sys.argv[1]))
    tilecast.compile(chain(NODES_PER_LAYER))  # loads the front end
    figures: dict[str, tuple[float, float]] = {}
    start_s = time.process_time()

    def record(job: str) -> None:
        nonlocal start_s
        figures[job] = time.process_time() - start_s, peak_mb()
        start_s = time.process_time()

    executable = tilecast.compile(model)
    record("Compile")
    tilecast.verify(executable)
    record("Verify")
    profile = tilecast.profile(executable)
    record("Timing")
    with tempfile.TemporaryDirectory() as folder:
        profile.save_trace(Path(folder, "trace.pb"))
        record("Trace")
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
