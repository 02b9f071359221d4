"""Asks why a model is slow, tries the best remedy, and writes a report."""

import numpy as np
import onnx

import tilecast

model = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["" : 20]>
    matvec (float[1, 4096] x) => (float[1, 4096] y) { [projection] y = MatMul(x, weight) }
""")
model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(4096, dtype=np.float32), "weight"))

profile = tilecast.profile(tilecast.compile(model, "atom"))
profile.save_report("report.html")
best = profile.findings()[0]
print(f"{profile.summary()['latency_us']:.0f} us. {best['cause']}: {best['change']} saves {best['gain']:.0%}")

# A finding keeps the schedule as it is. Compiling for the changed chip can adapt it too.
faster = tilecast.compile(model, tilecast.target("atom", best["overrides"]))
print(f"Compiled for that chip: {tilecast.profile(faster).summary()['latency_us']:.0f} us")
