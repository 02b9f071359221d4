"""Saves what the compiler decided, pins a worse tiling for one op, and shows what that costs."""

import json
from pathlib import Path

import numpy as np
import onnx

import tilecast

model = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["" : 20]>
    linear (float[256, 512] x) => (float[256, 512] y) { [projection] y = MatMul(x, weight) }
""")
model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(512, dtype=np.float32), "weight"))
path = Path("plan.json")


def show(executable: tilecast.Executable, tiling: dict[str, list[int]]) -> None:
    print(f"tiles of {tiling['tile']}: {tilecast.profile(executable).summary()['device_us']:.1f} us on the device")


searched = tilecast.compile(model, "atom")
searched.save_decisions(path)
plan = json.loads(path.read_text())
(tiling,) = plan["graphs"]["main"]["ops"]["projection"]["tiling"]
show(searched, tiling)

# The axes are rows, columns and depth. Sixteen columns use a quarter of the MAC array's 64.
tiling["tile"][1] = 16
path.write_text(json.dumps(plan))
show(tilecast.compile(model, "atom", decisions=path), tiling)
