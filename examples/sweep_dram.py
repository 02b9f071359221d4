"""Sweeps a model over DRAM rates and batches, and reads the result back."""

import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

model = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["" : 20]>
    linear (float[batch, 2048] x) => (float[batch, 2048] y) { y = MatMul(x, weight) }
""")
model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(2048, dtype=np.float32), "weight"))
onnx.save(model, "linear.onnx")

command = "tilecast sweep linear.onnx -o sweep.csv --set dram.gb_per_s=64,128,256 --batch 1,64"
subprocess.run([sys.executable, "-m", *command.split()], check=True)

with Path("sweep.csv").open(encoding="utf-8") as file:
    best = max(csv.DictReader(file), key=lambda row: float(row["samples_per_s"]))
print(f"Most samples per second: batch {best['batch']} at {best['dram.gb_per_s']} GB/s")
