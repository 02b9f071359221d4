"""Chips of other kinds than ATOM, each from a target file alone."""

from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import small_models
import tilecast
from language_models import (
    FAMILIES,
    assert_generates_like,
    reference_logits,
    seeded_prompts,
    seeded_weights,
    write_checkpoint,
)
from onnx_text import parse
from reference import assert_matches, assert_same_bits, reference_outputs
from small_models import seeded_inputs
from tilecast._demo.data import relative_error
from traces import DecodedTrace, assert_holds_every_command

EDGE = Path(__file__).parents[2] / "examples" / "edge-npu.toml"
CHIPS = {"tpu-v3": "tpu-v3", "tpu-v5e": "tpu-v5e", "tpu-v6e": "tpu-v6e", "edge": EDGE}
SLOW = {"clock_ghz": 0.001}  # so that a small model is worth sharding
SYSTEMS = {name: (chip, {}, 1) for name, chip in CHIPS.items()} | {
    "one small SRAM": ("tpu-v5e", {"shared_memory.size_kib": 96}, 1),
    "a row of cores": ("tpu-v3", SLOW | {"chiplets": 4, "mesh_width": 4}, 1),
    "torus": ("tpu-v5e", SLOW, 6),
    "ring": ("atom", SLOW | {"device_link.topology": "ring"}, 5),
    "two levels, output-stationary": ("atom", {"engine.dataflow": "output-stationary", "engine.arrays": 2}, 1),
}


@pytest.mark.parametrize("build", [small_models.cnn, small_models.encoder])
@pytest.mark.parametrize("system", SYSTEMS)
def test_values_match_in_any_order(system, build):
    (chip, overrides, devices), model = SYSTEMS[system], build()
    executable = tilecast.compile(model, tilecast.target(chip, overrides), devices=devices)
    tilecast.verify(executable)
    inputs = seeded_inputs(executable, 1)
    outputs = tilecast.Runtime(executable).run(inputs)
    assert_matches(outputs, *reference_outputs(model, inputs, seeded_inputs(executable, 2)), executable.precision)
    assert_same_bits(tilecast.Runtime(executable, shuffle_seed=1).run(inputs), outputs)
    summary = tilecast.profile(executable).summary()
    assert summary["device_us"] >= summary["bound_us"] > 0


@pytest.mark.parametrize("chip", CHIPS)
def test_traces_reports_findings_and_files(chip, tmp_path):
    target = tilecast.target(CHIPS[chip])
    (tmp_path / "copy.toml").write_text(target.to_toml())
    assert tilecast.target(tmp_path / "copy.toml").settings == target.settings
    assert {each.provenance for key, each in target.settings.items() if key.startswith("energy.")} == {"assumed"}

    tilecast.compile(small_models.cnn(), target).save(tmp_path / "cnn.tcast")
    profile = tilecast.profile(tilecast.load(tmp_path / "cnn.tcast"))
    trace = DecodedTrace(profile, tmp_path)
    assert_holds_every_command(trace, profile, 1)
    assert not any("scratchpad" in str(track) for track in trace.tracks(0))
    assert profile.findings()
    assert profile.summary()["energy_j"] > 0
    profile.save_report(tmp_path / "report.html")


@pytest.mark.parametrize("chip", CHIPS)
def test_a_language_model_generates(chip, tmp_path):
    config = FAMILIES["llama"]
    llm = tilecast.LLM(write_checkpoint(tmp_path, config), CHIPS[chip], batch=2, max_len=64, chunk=16)
    reference = partial(reference_logits, config, seeded_weights(config))
    assert_generates_like(llm, reference, seeded_prompts(21, 3), 3, tolerance=0.1)
    assert llm.estimate(20, 4)["decode_step_ms"] > 0


def test_f32_is_multiplied_as_bf16_in_values_and_in_time():
    model = small_models.matmul(512, 512, 256)
    weights = np.frombuffer(model.graph.initializer[0].raw_data, np.float32).reshape(512, 256)
    executable = tilecast.compile(model, "tpu-v3", precision="f32")
    ((name, x),) = seeded_inputs(executable, 1).items()
    (y,) = tilecast.Runtime(executable).run({name: x})
    rounded = x.astype(ml_dtypes.bfloat16).astype(np.float64) @ weights.astype(ml_dtypes.bfloat16).astype(np.float64)
    assert relative_error(y, rounded) < 1e-5
    assert relative_error(y, x @ weights) > 1e-3
    wide, narrow = (
        tilecast.profile(each).summary()["peak_macs_per_us"] for each in (executable, tilecast.compile(model, "tpu-v3"))
    )
    assert wide == narrow == pytest.approx(2 * 128 * 128 * 940)


@pytest.mark.parametrize("precision", ["bf16", "f32"])
def test_angles_are_not_rounded_by_the_array(precision):
    model = parse("""angles (int64[3, 1] positions) => (float[3, 4] y) <float[1, 4] rates = {1, 0.317, 0.101, 0.0313}> {
        steps = Cast<to = 1>(positions)
        angles = MatMul(steps, rates)
        y = Sin(angles)
    }""")
    inputs = {"positions": np.array([[1001], [2047], [3333]])}
    (y,) = tilecast.Runtime(tilecast.compile(model, "tpu-v5e", precision=precision)).run(inputs)
    np.testing.assert_allclose(y, reference_outputs(model, inputs)[0][0], atol=0.01)


@pytest.mark.parametrize(
    ("chip", "options", "key"),
    [
        ("tpu-v5e", {"precision": "f16"}, "engine.f16_rate"),
        ("tpu-v3", {"precision": "int8"}, "engine.int8_rate"),
        (EDGE, {"precision": "f32"}, "engine.f32_rate"),
        (EDGE, {"weights": "fp8"}, "engine.fp8_rate"),
    ],
)
def test_a_format_that_the_chip_lacks_is_refused(chip, options, key):
    with pytest.raises(tilecast.Error, match=key):
        tilecast.compile(small_models.matmul(), chip, **options)


def test_an_int8_array_leaves_floats_to_the_vector_unit():
    model = small_models.matmul(64, 256, 64)
    floats = tilecast.compile(model, EDGE)
    inputs = seeded_inputs(floats, 1)
    codes = tilecast.compile(model, EDGE, precision="int8", calibration=[inputs])
    tilecast.verify(codes)
    assert relative_error(tilecast.Runtime(codes).run(inputs)[0], reference_outputs(model, inputs)[0][0]) < 0.03
    slow, fast = (tilecast.profile(each).summary() for each in (floats, codes))
    assert slow["per_chiplet"][0]["tensor_us"] == 0 < fast["per_chiplet"][0]["tensor_us"]
    assert fast["peak_macs_per_us"] == 256_000
    assert slow["device_us"] >= 64 * 256 * 64 / 16_000


def test_without_a_host_a_call_is_the_device_alone():
    summary = tilecast.profile(tilecast.compile(small_models.cnn(), EDGE)).summary()
    assert summary["latency_us"] == pytest.approx(summary["device_us"])
    assert not {"Host", "External HDMA"} & set(summary["commands"])
    with pytest.raises(tilecast.Error, match=r"(?s)has_host is false.*layer 'Det_y'"):
        tilecast.compile(parse("determinant (float[3, 3] x) => (float y) { y = Det(x) }"), EDGE)


@pytest.mark.parametrize(
    ("chip", "overrides", "keys"),
    [
        ("tpu-v5e", {"engine.scratchpad_kib": 64}, ["engine.scratchpad_kib", "sram_levels"]),
        ("tpu-v5e", {"clusters": 2}, ["sram_levels", "clusters", "engines_per_cluster"]),
        ("tpu-v5e", {"sram_levels": 2}, ["engine.scratchpad_kib", "missing"]),
        ("tpu-v5e", {"float16": "f16"}, ["float16", "engine.f16_rate"]),
        ("tpu-v5e", {"engine.f32_rate": 0}, ["engine.f32_as_bf16", "engine.f32_rate"]),
        ("tpu-v5e", {"device_link.torus_width": 7}, ["device_link.torus_width", "device_link.max_devices"]),
        ("tpu-v5e", {"engine.dataflow": "sideways"}, ["engine.dataflow", "weight-stationary"]),
        ("atom", {"device_link.torus_width": 2}, ["device_link.torus_width", "device_link.topology"]),
        ("atom", {"engine.fill_cycles": 8}, ["engine.fill_cycles", "engine.dataflow"]),
        ("rebel100", {"mesh_width": 3}, ["mesh_width", "chiplets"]),
        (EDGE, {"engine.weight_load_cycles": 8}, ["engine.weight_load_cycles", "engine.dataflow"]),
        (EDGE, {"host.call_us": 5}, ["host.call_us", "has_host"]),
        (EDGE, {"engine.int8_rate": 0}, ["engine.int8_rate", "engine.f16_rate"]),
    ],
)
def test_a_contradiction_is_refused_with_its_keys(chip, overrides, keys):
    with pytest.raises(tilecast.TargetError) as refusal:
        tilecast.target(chip, overrides)
    assert all(key in str(refusal.value) for key in keys)


def test_a_chip_drops_the_keys_that_its_base_had_for_missing_parts(tmp_path):
    (tmp_path / "lean.toml").write_text(
        'base = "atom"\nsram_levels = 1\nhas_host = false\nclusters = 1\nengines_per_cluster = 1'
    )
    assert not any("scratchpad" in key or "host." in key for key in tilecast.target(tmp_path / "lean.toml").settings)
