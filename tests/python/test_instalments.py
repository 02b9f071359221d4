"""The first and last pieces of work on tensors in DRAM run in instalments, which hide most of their transfers."""

import json
import random

import pytest

import tilecast
from reference import assert_matches, reference_outputs
from small_models import Builder, seeded_inputs
from tilecast._compile import compile_graph
from tilecast._fit.kernels import kernel_graph

# Start-ups are so short and the arrays so slow that small ops are worth cutting.
QUICK = {"engine.startup_ns": 5, "dma.startup_ns": 5, "engine.mac_depth": 16, "engine.mac_columns": 16}


def _random_op(draw):
    net = Builder()
    rows, depth, columns = draw.choice([70, 192, 333]), draw.choice([96, 250, 512]), draw.choice([48, 130, 256])
    kind = draw.choice(["linear", "residual", "two inputs", "convolution", "norm"])
    if kind == "convolution":
        x = net.input("x", (1, 48, 30, 21))
        return net.model(net.conv(x, 48, columns, draw.choice([1, 3]), draw.choice([1, 2])))
    x = net.input("x", (rows, depth))
    if kind == "norm":
        return net.model(net.layer_norm(x, depth))
    if kind == "two inputs":
        return net.model(net.op("MatMul", x, net.input("y", (depth, columns))))
    y = net.op("Relu", net.linear(x, depth, columns))
    return net.model(net.op("Add", y, net.input("y", (rows, columns))) if kind == "residual" else y)


def _random_target(draw):
    rates = {"dram.gb_per_s": draw.choice([10, 40])}
    if draw.random() < 0.4:
        return tilecast.target("tpu-v5e", QUICK | rates | {"shared_memory.size_kib": draw.choice([1024, 16384])})
    sizes = {"engines_per_cluster": draw.choice([1, 3]), "engine.scratchpad_kib": draw.choice([128, 4096])}
    return tilecast.target("atom", QUICK | rates | sizes | {"chiplets": draw.choice([1, 1, 2])})


def test_instalments_keep_the_values(tmp_path):
    cut = 0
    for seed in range(20):
        draw = random.Random(seed)
        model, target = _random_op(draw), _random_target(draw)
        executable = tilecast.compile(model, target, io="device", precision="bf16", dump=tmp_path)
        tilecast.verify(executable)
        inputs = seeded_inputs(executable, 1)
        right, wrong = reference_outputs(model, inputs, seeded_inputs(executable, 2))
        assert_matches(tilecast.Runtime(executable).run(inputs), right, wrong, "bf16")
        cut += "instalment" in (tmp_path / "block-1" / "3-tile.txt").read_text()
    assert cut >= 10


@pytest.mark.parametrize("shape", [(1024, 2048, 8192), (4096, 8192, 2048), (3000, 1024, 1024)], ids=str)
def test_a_large_product_hides_nearly_all_of_its_transfers_and_makes_each_once(shape):
    fields = dict(zip(("rows", "depth", "columns"), shape, strict=True), workload="matmul")
    executable = compile_graph(lambda: kernel_graph(fields), "tpu-v5e", io="device", timing_only=True)
    tilecast.verify(executable)
    summary = tilecast.profile(executable).summary()
    assert summary["device_us"] <= 1.02 * summary["reference_us"] + 6
    assert summary["dram_bytes"] <= 1.01 * summary["compulsory_bytes"]
    assert summary["macs"] == shape[0] * shape[1] * shape[2]


def test_a_pinned_tiling_is_the_one_that_runs(tmp_path):
    net = Builder()
    model, path = net.model(net.linear(net.input("x", (1024, 2048)), 2048, 2048)), tmp_path / "decisions.json"

    def is_cut(**options):
        tilecast.compile(model, "tpu-v5e", io="device", dump=tmp_path, **options).save_decisions(path)
        return "instalment" in (tmp_path / "block-1" / "3-tile.txt").read_text()

    assert is_cut()
    assert is_cut(decisions=path)
    decisions = json.loads(path.read_text())
    for op in decisions["graphs"]["main/block-1"]["ops"].values():
        for tiling in op.get("tiling", []):
            tiling["tile"][1] = 16
    path.write_text(json.dumps(decisions))
    assert not is_cut(decisions=path)
