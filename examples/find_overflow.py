"""Finds the layer at which a model leaves the range of f16."""

import numpy as np
import onnx

import tilecast

model = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["" : 20]>
    chain (float[8, 64] x) => (float[8, 64] y) {
        [embed] a = MatMul(x, usual)
        [amplify] b = MatMul(a, huge)
        [project] y = MatMul(b, usual)
    }
""")
weights = np.random.default_rng(0).standard_normal((64, 64), np.float32) / 8
model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "usual"))
model.graph.initializer.append(onnx.numpy_helper.from_array(weights * 50_000, "huge"))

for precision in ("f16", "bf16"):
    fault = tilecast.check(model, "atom", precision=precision).first_fault
    print(f"{precision}: {fault.status} at {fault.name}" if fault else f"{precision}: no fault")
