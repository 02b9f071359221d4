"""Pipeline, data and expert parallelism. All times are simulated."""

import csv
import json
from functools import partial
from itertools import pairwise

import pytest

import small_models
import tilecast
from command_line import run_tilecast
from language_models import (
    FAMILIES,
    LLAMA_8B,
    assert_generates_like,
    reference_logits,
    seeded_prompts,
    seeded_weights,
    write_checkpoint,
    write_config,
)
from reference import assert_matches
from released_targets import REBEL100
from tilecast import _core
from tilecast._parallel import count_devices
from traces import DecodedTrace

DEEP = FAMILIES["llama"] | {"num_hidden_layers": 4}
MIXTURE = DEEP | {"model_type": "mixtral", "num_local_experts": 6, "num_experts_per_tok": 2}
ALL_AXES = {"tensor": 2, "pipeline": 2, "data": 2}


def whole(**axes):
    return {"tensor": 1, "pipeline": 1, "data": 1, "expert": False} | axes


def compiled(model, parallel, target="atom", **options):
    return tilecast.compile(model, target, devices=count_devices(parallel), parallel=parallel, **options)


def language_model(source, parallel, target="atom", **options):
    return tilecast.LLM(source, target, count_devices(parallel), parallel=parallel, **options)


@pytest.mark.parametrize("model", [small_models.cnn, small_models.encoder])
@pytest.mark.parametrize(
    ("target", "parallel", "io"),
    [("atom", {"pipeline": 4}, "host"), ("atom", {"pipeline": 3}, "device"), ("rebel100", ALL_AXES, "host")],
)
def test_a_layout_gives_the_values_of_one_device(tmp_path, model, target, parallel, io):
    compiled(model(), parallel, target, precision="f32", io=io).save(tmp_path / "model.tcast")
    executable = tilecast.load(tmp_path / "model.tcast")
    assert executable.parallel == tilecast.profile(executable).summary()["parallel"] == whole(**parallel)
    tilecast.verify(executable)
    one = tilecast.Runtime(tilecast.compile(model(), precision="f32"))
    inputs, others = (small_models.seeded_inputs(executable, seed) for seed in (0, 1))
    assert_matches(tilecast.Runtime(executable).run(inputs), one.run(inputs), one.run(others), "f32")


@pytest.mark.parametrize(
    ("family", "target", "parallel"),
    [("llama", "atom", {"pipeline": 4}), ("qwen2", "rebel100", ALL_AXES), ("mistral", "atom", {"data": 3})],
)
def test_a_language_model_generates_alike_in_every_layout(tmp_path, family, target, parallel):
    config = FAMILIES[family] | {"num_hidden_layers": 4}
    options = {"batch": 3, "max_len": 64, "precision": "f32", "chunk": 16}
    language_model(write_checkpoint(tmp_path, config), parallel, target, **options).save(tmp_path / "llm.tcast")
    llm = tilecast.LLM.load(tmp_path / "llm.tcast")
    tilecast.verify(llm.executable)
    assert_generates_like(llm, partial(reference_logits, config, seeded_weights(config)), seeded_prompts(40, 3, 17), 3)
    figures = llm.estimate(20, 4)
    assert (figures["parallel"], figures["batch"]) == (whole(**parallel), 3)
    assert len(figures["memory"]) == count_devices(parallel)


def test_a_model_in_stages_is_calibrated_as_a_whole():
    model = small_models.cnn()
    samples = [small_models.seeded_inputs(tilecast.compile(model), seed) for seed in range(3)]
    one, staged = (
        tilecast.Runtime(compiled(model, parallel, precision="int8", calibration=samples))
        for parallel in ({}, {"pipeline": 3})
    )
    assert_matches(staged.run(samples[0]), one.run(samples[0]), one.run(samples[1]), "dlf16")


def test_devices_that_a_small_model_cannot_use_become_replicas():
    executable = tilecast.compile(small_models.encoder(batch=1), devices=3)
    assert executable.parallel == whole(data=3)
    macs = [device["macs"] for device in tilecast.profile(executable, calls=3, in_flight=3).summary()["per_device"]]
    assert macs == pytest.approx([tilecast.profile(executable).summary()["macs"] / 3] * 3)


def test_whole_experts_send_less_between_devices(tmp_path):
    sizes = {"num_hidden_layers": 1, "hidden_size": 512, "intermediate_size": 1024, "num_local_experts": 16}
    config = write_config(tmp_path, MIXTURE | sizes | {"num_experts_per_tok": 8, "num_key_value_heads": 4})

    def sent_bytes(parallel):
        commands = language_model(config, parallel, max_len=128).profile_step([0], 128).commands()
        return sum(each["bytes"] for each in commands if each["kind"] == "Device HDMA" and "experts" in each["layer"])

    # Three of the four devices get each token, and three give back their sums.
    rows_bytes = 2 * 3 * 128 * 512 * 2
    assert sent_bytes({"tensor": 4, "expert": True}) < 1.2 * rows_bytes < sent_bytes({"tensor": 4}) / 2


@pytest.mark.parametrize("axis", ["pipeline", "data"])
def test_calls_in_flight_keep_every_device_busy(tmp_path, axis):
    model = small_models.matmul_chain(64, 1024, 32)
    one, four = (
        tilecast.profile(each, calls=48, in_flight=12) for each in (compiled(model, {}), compiled(model, {axis: 4}))
    )
    assert 3 < four.summary()["calls_per_s"] / one.summary()["calls_per_s"] < 4.1
    macs = [device["macs"] for device in four.summary()["per_device"]]
    assert macs == [one.summary()["macs"] / 4] * 4

    engines = DecodedTrace(four, tmp_path).on("Neural Engine Clusters")
    for device in range(4):
        calls = [
            int(each.name.split("_")[0])
            for each in sorted(engines, key=lambda each: each.start_ns)
            if each.device == device
        ]
        assert calls == sorted(calls), "a device works on one call at a time"
        assert set(calls) == set(range(48) if axis == "pipeline" else range(device, 48, 4))


def test_a_lone_call_gains_nothing_from_a_pipeline_and_pays_for_its_hand_overs():
    model = small_models.matmul_chain(64, 1024, 16)
    one, four = (tilecast.profile(compiled(model, parallel)).summary() for parallel in ({}, {"pipeline": 4}))
    assert one["latency_us"] < four["latency_us"]
    assert four["commands"]["Device HDMA"] == 3
    assert max(four["stage_us"]) < 1.2 * min(four["stage_us"])
    assert sum(four["stage_us"]) < four["device_us"]


@pytest.mark.parametrize("parallel", [{"pipeline": 3}, {"data": 2}, {"pipeline": 2, "data": 2}])
def test_an_estimate_agrees_with_timing_every_call(tmp_path, parallel):
    config = LLAMA_8B | {"num_hidden_layers": 6, "hidden_size": 1024, "intermediate_size": 2048, "vocab_size": 2048}
    llm = language_model(write_config(tmp_path, config), parallel, batch=6, max_len=1024)
    figures = llm.estimate(500, 17)
    prefill_ms, whole_ms = (
        1000 * each["calls"] / each["calls_per_s"] for each in (llm.profile(500, new).summary() for new in (1, 17))
    )
    assert figures["ttft_ms"] == pytest.approx(prefill_ms, rel=0.03)
    assert figures["decode_step_ms"] == pytest.approx((whole_ms - prefill_ms) / 16, rel=0.06)
    assert figures["tokens_per_s"] == pytest.approx(6000 / figures["decode_step_ms"])


def test_more_devices_are_never_slower(tmp_path):
    config = write_config(tmp_path, LLAMA_8B)
    found = [tilecast.LLM(config, REBEL100, devices, batch=8).estimate(1024, 2) for devices in (1, 2, 3, 4, 6)]
    for figure in ("ttft_ms", "decode_step_ms"):
        times = [each[figure] for each in found]
        assert all(time <= 1.03 * min(times[:at]) for at, time in enumerate(times) if at), times
    assert found[-1]["ttft_ms"] < 0.3 * found[0]["ttft_ms"]
    staged = language_model(config, {"pipeline": 4}, REBEL100, batch=8).estimate(1024, 2)
    assert staged["ttft_ms"] <= 0.35 * found[0]["ttft_ms"]
    assert all(abs(a["weights_bytes"] / b["weights_bytes"] - 1) < 0.4 for a, b in pairwise(staged["memory"]))


@pytest.mark.parametrize(
    ("config", "devices", "parallel", "message"),
    [
        (
            DEEP,
            4,
            {"pipeline": 3},
            "takes 3 devices, but devices is 4.*tensor=4; tensor=2,pipeline=2; tensor=2,data=2;",
        ),
        (DEEP, 8, {"pipeline": 8}, "the model has 4 layers.*pipeline=4,data=2$"),
        (DEEP, 4, {"data": 4}, "batch is 2.*pipeline=2,data=2$"),
        (DEEP, 2, {"tensor": 2, "expert": True}, "has no experts.*tensor=2; pipeline=2; data=2$"),
        (MIXTURE, 4, {"tensor": 4, "expert": True}, "6 experts do not divide.*tensor=2,pipeline=2,expert"),
        (DEEP, 64, {"tensor": 32, "data": 2}, "links at most 16"),
        (DEEP, 2, {"layers": 2}, "no axis 'layers'"),
        (DEEP, 2, {"tensor": 0}, "at least 1"),
        (DEEP, 2, {"expert": 2}, "True or False"),
        (DEEP, 2, "tensor", "must be a dict"),
    ],
)
def test_a_layout_that_does_not_fit_is_refused_with_those_that_would(tmp_path, config, devices, parallel, message):
    with pytest.raises(tilecast.InputError, match=message):
        tilecast.LLM(write_config(tmp_path, config), devices=devices, batch=2, max_len=64, parallel=parallel)


def test_replicas_that_overflow_are_told_what_would_fit(tmp_path):
    with pytest.raises(tilecast.CapacityError, match=r"does not fit DRAM.*tensor=4; tensor=2,data=2$"):
        language_model(write_config(tmp_path, LLAMA_8B | {"num_hidden_layers": 40}), {"data": 4}, batch=4)


def test_a_choice_that_overflows_gives_way_to_the_tensor_axis(tmp_path, monkeypatch):
    monkeypatch.setattr(_core, "choose_layout", lambda *_: _core.Mesh(1, 1, 2, False))
    config = write_config(tmp_path, FAMILIES["llama"] | {"intermediate_size": 8192})
    for size_gib, layout in ((1, whole(data=2)), (0.0055, whole(tensor=2))):
        target = tilecast.target("atom", {"dram.size_gib": size_gib})
        assert tilecast.LLM(config, target, devices=2, batch=2, max_len=64).executable.parallel == layout


def test_a_model_too_short_for_its_stages_is_refused():
    with pytest.raises(tilecast.InputError, match=r"at most 2.*tensor=3; data=3$"):
        compiled(small_models.matmul_chain(8, 64, 2), {"pipeline": 3})


def test_the_command_line_takes_a_layout_and_shows_it(tmp_path):
    config = write_config(tmp_path, DEEP)
    flags = ("--devices", 4, "--batch", 2, "--parallel", "pipeline=2,data=2")
    figures = json.loads(run_tilecast("estimate", config, *flags, "--json", cwd=tmp_path))
    assert figures == language_model(config, {"pipeline": 2, "data": 2}, batch=2).estimate()
    assert "4 x atom as pipeline=2,data=2" in run_tilecast("estimate", config, *flags, cwd=tmp_path)


def test_a_sweep_tries_layouts_and_resumes(tmp_path):
    command = ("sweep", write_config(tmp_path, DEEP), "--batch", 2, "--jobs", 1, "--parallel", "pipeline=2,data=2")
    run_tilecast(*command, cwd=tmp_path)
    assert "Resuming: 1 of 2" in run_tilecast(*command, "--parallel", "tensor=2", cwd=tmp_path)
    rows = list(csv.DictReader((tmp_path / "sweep.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [(row["devices"], row["parallel"]) for row in rows] == [("4", "pipeline=2,data=2"), ("2", "tensor=2")]
    figures = language_model(tmp_path / "config.json", {"tensor": 2}, batch=2, max_len=256).estimate()
    assert float(rows[1]["ttft_ms"]) == pytest.approx(figures["ttft_ms"], rel=1e-3)
