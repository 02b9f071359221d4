"""How good the schedules of real models are. Every figure is simulated, so it is the same on any machine."""

import pytest

import real_models
import tilecast
from reference import SMALL_SRAM, assert_matches, reference_outputs
from released_targets import REBEL100
from tilecast._compile import compile_without
from traces import DecodedTrace, assert_holds_every_command

pytestmark = pytest.mark.models

RESNET50 = real_models.resnet50()
# ATOM's published peaks, and ResNet-50's MACs at the rate that a card sustains.
PEAK_MACS_PER_US = 16.384e6
PEAK_BYTES_PER_US = 256e3
HOST_LINK_BYTES_PER_US = 64e3
RESNET50_REFERENCE_US = 409


def summary_of(workload, chip="atom", overrides=None):
    return tilecast.profile(workload.compile(tilecast.target(chip, overrides))).summary()


@pytest.fixture(scope="module")
def resnet50():
    return RESNET50.compile("atom")


def test_resnet50_is_near_the_roofline(resnet50):
    summary = tilecast.profile(resnet50).summary()
    assert summary["macs"] == pytest.approx(4.09e9, rel=0.01)
    assert summary["compulsory_bytes"] == pytest.approx(51.4e6, rel=0.01)
    assert summary["dram_bytes"] <= 1.15 * summary["compulsory_bytes"]
    assert summary["device_us"] <= 1.5 * RESNET50_REFERENCE_US
    assert summary["dma_hidden"] >= 0.5
    assert summary["commands"]["Neural DMA"] > 0
    assert summary["commands"]["Task DMA"] > 0


@pytest.mark.parametrize("schedule", real_models.SCHEDULES, ids=lambda schedule: schedule[0])
def test_a_schedule_meets_its_goals(schedule):
    _, workload, chip, time_goal, traffic_goal = schedule
    summary = summary_of(workload, chip)
    assert summary["device_us"] <= time_goal * summary["reference_us"]
    assert traffic_goal is None or summary["dram_bytes"] <= traffic_goal * summary["compulsory_bytes"]


def test_no_command_beats_a_peak_rate(resnet50, tmp_path):
    profile = tilecast.profile(resnet50)
    trace = DecodedTrace(profile, tmp_path)
    assert_holds_every_command(trace, profile, 1)
    for each in trace.slices:
        time_us, notes = (each.end_ns - each.start_ns + 1) / 1000, each.annotations
        assert notes.get("macs", 0) <= PEAK_MACS_PER_US * time_us
        if each.category == "External HDMA":
            assert notes["bytes"] <= HOST_LINK_BYTES_PER_US * time_us
        elif "src" in notes and any(notes[end].startswith("dram") for end in ("src", "dst")):
            assert notes["bytes"] <= PEAK_BYTES_PER_US * time_us


@pytest.mark.parametrize("optimisation", ["fusion", "unit_overlap", "prefetch"])
def test_an_optimisation_makes_resnet50_faster(resnet50, optimisation):
    without = compile_without([optimisation], RESNET50.path(), shapes=RESNET50.shapes)
    assert tilecast.profile(resnet50).summary()["device_us"] < tilecast.profile(without).summary()["device_us"]


@pytest.mark.parametrize("workload", [RESNET50, real_models.bert_base(384)], ids=["resnet50", "bert-384"])
def test_small_sram_costs_traffic_and_time(workload):
    usual, small = summary_of(workload), summary_of(workload, overrides=SMALL_SRAM)
    assert small["dram_bytes"] > usual["dram_bytes"]
    assert small["device_us"] > usual["device_us"]


@pytest.mark.parametrize(("batch", "gain"), [(8, 2.8), (1, 1.8)])
def test_four_chiplets_speed_up_bert(batch, gain):
    bert = real_models.bert_base(384, batch)
    assert summary_of(bert, REBEL100, {"chiplets": 1})["device_us"] >= gain * summary_of(bert, REBEL100)["device_us"]


@pytest.mark.parametrize(("chip", "devices", "key"), [(REBEL100, 1, "die_link"), ("atom", 4, "device_link")])
def test_a_link_of_a_quarter_the_rate_slows_bert(chip, devices, key):
    def device_us(overrides):
        executable = real_models.bert_base(384).compile(tilecast.target(chip, overrides), devices=devices)
        return tilecast.profile(executable).summary()["device_us"]

    quarter = {"die_link": 250, "device_link": 16}[key]
    assert device_us({f"{key}.gb_per_s": quarter}) > 1.05 * device_us(None)


@pytest.mark.parametrize("chip", ["atom", "rebel100"])
def test_two_calls_in_flight(chip, tmp_path):
    executable, inputs = RESNET50.compile(chip), [RESNET50.inputs(seed) for seed in range(4)]
    runtime = tilecast.Runtime(executable)
    with runtime.profile() as profile:
        futures = [runtime.submit(each) for each in inputs]
    references = reference_outputs(RESNET50.path(), *inputs)
    for index, future in enumerate(futures):
        assert_matches(future.result(), references[index], references[index - 1], "dlf16")
    assert profile.summary()["calls_per_s"] > tilecast.profile(executable, calls=4).summary()["calls_per_s"]
    if chip == "rebel100":
        first, second, *_ = DecodedTrace(profile, tmp_path).on("Device Workload")
        assert second.start_ns < first.end_ns
        assert second.track_uuid != first.track_uuid
