"""int8, fp8 and narrow weights: against the same arithmetic in NumPy, and against ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import small_models
import tilecast
from command_line import run_tilecast
from reference import SMALL_SRAM, assert_same_bits, reference_outputs
from small_models import Builder
from tilecast._demo.data import relative_error, seeded_images

SYSTEMS = {
    "one chiplet": ("rebel100", {"chiplets": 1}, 1),
    "small SRAM": ("rebel100", {"chiplets": 1, "engine.scratchpad_kib": 16, "shared_memory.size_kib": 64}, 1),
    "chiplets": ("rebel100", {}, 1),
    "devices": ("rebel100", {"chiplets": 1, "engines_per_cluster": 1, "dram.gb_per_s": 1}, 3),
}


def compile_on(system, model, **options):
    name, overrides, devices = SYSTEMS[system]
    executable = tilecast.compile(model, tilecast.target(name, overrides), devices=devices, **options)
    tilecast.verify(executable)
    return executable


def run(executable, inputs):
    outputs = tilecast.Runtime(executable).run(inputs)
    assert_same_bits(tilecast.Runtime(executable, shuffle_seed=1).run(inputs), outputs)
    return outputs[0]


def products_of(executable):
    return [layer for layer in tilecast.profile(executable).summary()["layers"] if layer["macs"]]


def rounded_weights(weights, storage):
    """What [K, N] weights are worth once they are stored narrow."""
    if storage == "int4":
        group = next(size for size in range(128, 0, -2) if len(weights) % size == 0)
        groups = weights.reshape(-1, group, weights.shape[1])
        scales = np.take_along_axis(groups, np.abs(groups).argmax(1, keepdims=True), 1) / -8
        return (np.round(groups * (1 / scales)).clip(-8, 7) * scales).reshape(weights.shape)
    scales = np.abs(weights).max(0) / (127 if storage == "int8" else 448)
    steps = weights * (1 / scales)
    return (np.round(steps) if storage == "int8" else steps.astype(ml_dtypes.float8_e4m3fn).astype(np.float32)) * scales


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("storage", ["int8", "int4", "fp8"])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 16384, 5), (3, 576, 301), (70, 48, 64)])
def test_narrow_weights_multiply_as_their_rounded_values(system, storage, rows, depth, columns):
    net = Builder()
    x, weights = net.random(2, rows, depth), net.random(depth, columns)
    model = net.model(net.op("MatMul", net.input("x", x.shape), weights))
    executable = compile_on(system, model, precision="f32", weights=storage)
    result = run(executable, x)
    assert relative_error(result, x @ rounded_weights(weights, storage)) < 1e-5
    assert relative_error(result, x @ weights) > 1e-3
    assert [layer["weights"] for layer in products_of(executable)] == [storage]


@pytest.mark.parametrize(("storage", "share"), [("int8", 1 / 2), ("int4", 1 / 4 + 1 / 128)])
def test_narrow_weights_cut_the_traffic_and_the_time_of_a_matrix_vector_product(storage, share):
    model = small_models.matmul(1, 2048, 4096)
    wide, narrow = (tilecast.profile(tilecast.compile(model, weights=each)).summary() for each in (None, storage))
    assert narrow["dram_bytes"] == pytest.approx(share * wide["dram_bytes"], rel=0.01)
    assert narrow["bound_us"] == pytest.approx(share * wide["bound_us"], rel=0.01)
    assert narrow["bound_us"] < narrow["device_us"] < (share + 0.1) * wide["device_us"]


def residual_network():
    """Five convolutions, of which one is grouped and one depthwise, and a linear head."""
    net = Builder()
    x = net.op("Relu", net.conv(net.input("x", (2, 3, 24, 24)), 3, 32, 3))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    branch = net.op("Relu", net.conv(x, 32, 48, 3, group=2))
    x = net.op("Relu", net.op("Add", x, net.conv(branch, 48, 32, 1)))
    x = net.op("Relu", net.conv(net.conv(x, 32, 32, 3, group=32), 32, 16, 3, stride=2))
    return net.model(net.linear(net.op("Flatten", x), 16 * 6 * 6, 10))


def images(seed):
    return {"x": seeded_images(2, seed, 24)}


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"precision": "int8"}, 0.04),
        ({"precision": "fp8"}, 0.12),
        ({"weights": "int8"}, 0.02),
        ({"weights": "int4"}, 0.25),
    ],
    ids=["int8", "fp8", "int8 weights", "int4 weights"],
)
def test_a_network_stays_close_to_fp32(system, options, tolerance):
    model = residual_network()
    calibration = map(images, range(4)) if "precision" in options else None
    result = run(compile_on(system, model, calibration=calibration, **options), images(10))
    (right,), (wrong,) = reference_outputs(model, images(10), images(11))
    assert relative_error(result, right) < tolerance < relative_error(result, wrong)


def test_the_summary_says_what_stays_in_16_bits_and_bounds_each_at_its_own_rate(tmp_path):
    net = Builder()
    calm, spiky = net.input("calm", (512, 1024)), net.input("spiky", (512, 1024))
    weights = net.random(1024, 1024)
    model = net.model(net.op("MatMul", calm, weights, name="narrow"), net.op("MatMul", spiky, weights, name="wide"))
    sample = {"calm": net.random(512, 1024), "spiky": net.random(512, 1024)}
    sample["spiky"][:, 7] *= 300
    tilecast.compile(model, precision="int8", calibration=[sample]).save(tmp_path / "model.tcast")
    summary = tilecast.profile(tilecast.load(tmp_path / "model.tcast")).summary()
    assert (summary["precision"], summary["unquantised_ops"]) == ("int8", ["wide"])
    peak_macs_per_us = 8 * 32 * 64 * 1000
    assert summary["bound_us"] == pytest.approx(512 * 1024 * 1024 * (1 + 1 / 4) / peak_macs_per_us)


def test_a_running_sum_written_as_a_product_stays_wide():
    net = Builder()
    sums = net.op("MatMul", net.input("x", (4, 32)), np.triu(np.ones((32, 32), np.float32)), name="sums")
    executable = tilecast.compile(net.model(net.op("MatMul", sums, net.random(32, 32))), precision="int8")
    assert tilecast.profile(executable).summary()["unquantised_ops"] == ["sums"]


def test_calibration_changes_no_time():
    model = residual_network()
    timed = tilecast.compile(model, precision="int8")
    calibrated = tilecast.compile(model, precision="int8", calibration=[images(0)])
    assert tilecast.profile(timed).summary() == tilecast.profile(calibrated).summary()
    assert [layer["precision"] for layer in products_of(timed)] == ["int8"] * 3 + ["dlf16"] + ["int8"] * 2
    with pytest.raises(tilecast.Error, match="without calibration data"):
        tilecast.Runtime(timed).run(images(0))


def dequantised_weights(net, shape, axis):
    codes = net.rng.integers(-100, 100, shape, np.int8)
    scales = net.rng.uniform(1e-4, 1e-3, shape[axis]).astype(np.float32)
    return net.op("DequantizeLinear", codes, scales, axis=axis)


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("zero_point", [np.int8(0), np.int8(-128), np.uint8(131)], ids=str)
def test_a_qdq_model_runs_on_integers_with_its_own_scales(system, zero_point):
    net = Builder()
    x = net.op("DequantizeLinear", net.input("x", (1, 16, 9, 9), zero_point.dtype), np.float32(0.02), zero_point)
    x = net.op(
        "Conv", x, dequantised_weights(net, (24, 16, 3, 3), 0), net.random(24), pads=[1, 1, 1, 1], strides=[2, 2]
    )
    x = net.op("QuantizeLinear", net.op("Relu", x), np.float32(0.03), zero_point)
    x = net.op("Flatten", net.op("DequantizeLinear", x, np.float32(0.03), zero_point))
    model = net.model(net.op("MatMul", x, dequantised_weights(net, (600, 5), 1)))
    inputs = {"x": net.rng.integers(0, 256, (1, 16, 9, 9), np.uint8).view(zero_point.dtype)}
    executable = compile_on(system, model, precision="int8")
    assert [layer["precision"] for layer in products_of(executable)] == ["int8", "int8"]
    assert relative_error(run(executable, inputs), reference_outputs(model, inputs)[0][0]) < 2e-3  # one dlf16 rounding


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("extreme", [np.int8(-128), np.uint8(255)], ids=str)
def test_integer_products_are_exact_at_the_extremes(system, extreme):
    net = Builder()
    x = net.rng.integers(0, 256, (4, 60001), np.uint8).view(extreme.dtype)
    weights = net.rng.integers(-128, 128, (60001, 3), np.int8)
    x[0], weights[:, 0], weights[:, 1] = extreme, -128, 127
    model = net.model(net.op("MatMulInteger", net.input("x", x.shape, x.dtype), weights))
    executable = compile_on(system, model)
    assert [layer["precision"] for layer in products_of(executable)] == ["int8"]
    np.testing.assert_array_equal(run(executable, x), x.astype(np.int64) @ weights)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "fp8"}, "atom has no fp8"),
        ({"weights": "fp8"}, "atom has no fp8"),
        ({"weights": "int2"}, "choose from int8, int4, fp8"),
        ({"precision": "int8", "weights": "int4"}, "weights cannot be int4"),
        ({"calibration": [images(0)]}, "only for the precisions int8 and fp8"),
        ({"precision": "int8", "calibration": []}, "calibration is empty"),
        ({"precision": "int8", "calibration": [{"x": images(0)["x"] * np.nan}]}, "sample 1: input 'x' holds NaN"),
        ({"precision": "int8", "calibration": images(0)}, "iterable of inputs"),
        ({"precision": "int8", "calibration": [images(0), {"y": 0}]}, "sample 2: there is no input named 'y'"),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(tilecast.Error, match=message):
        tilecast.compile(residual_network(), tilecast.target("atom", SMALL_SRAM), **options)


def test_the_command_line_takes_calibration_files(tmp_path):
    onnx.save(residual_network(), tmp_path / "model.onnx")
    for seed in range(2):
        np.savez(tmp_path / f"{seed}.npz", **images(seed))
    flags = ["--precision", "int8", "--calibration", "0.npz", "--calibration", "1.npz"]
    run_tilecast("compile", "model.onnx", "-o", "model.tcast", *flags, cwd=tmp_path)
    expected = tilecast.compile(residual_network(), precision="int8", calibration=map(images, range(2)))
    assert_same_bits([run(tilecast.load(tmp_path / "model.tcast"), images(5))], [run(expected, images(5))])
    assert "Kept in 16 bits: " in run_tilecast("profile", "model.tcast", cwd=tmp_path)
