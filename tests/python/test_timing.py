"""Simulated time follows the hardware: its rates, its links and its memory sizes."""

import json
import re

import pytest

import small_models
import tilecast
from reference import assert_matches, reference_outputs
from released_targets import REBEL100
from small_models import seeded_inputs


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    return small_models.save_matvec_chain(tmp_path_factory.mktemp("chain"), 8192, 4)


def device_us(model, chip, overrides=None, devices=1):
    executable = tilecast.compile(model, tilecast.target(chip, overrides), devices=devices)
    return tilecast.profile(executable).summary()["device_us"]


def test_the_summary_of_a_matmul():
    rows, depth, columns = 256, 1024, 512
    profile = tilecast.profile(tilecast.compile(small_models.matmul(rows, depth, columns)))
    summary = profile.summary()
    assert json.loads(json.dumps(summary, allow_nan=False)) == summary
    assert summary["macs"] == rows * depth * columns
    assert summary["compulsory_bytes"] == 2 * (rows * depth + depth * columns + rows * columns)
    assert summary["dram_bytes"] >= summary["compulsory_bytes"]
    assert summary["bound_us"] == pytest.approx(max(summary["macs"] / 16.384e6, summary["compulsory_bytes"] / 256e3))
    assert summary["bound_us"] < summary["device_us"] < summary["latency_us"] - summary["host_us"]
    assert summary["calls_per_s"] == pytest.approx(1e6 / summary["latency_us"])
    assert sum(summary["commands"].values()) == len(profile.commands())
    assert [layer["name"] for layer in summary["layers"] if layer["macs"]] == ["product"]


def test_half_the_dram_rate_doubles_a_matrix_vector_product(tmp_path):
    model = small_models.save_matvec_chain(tmp_path, 8192, 1)
    assert device_us(model, "atom", {"dram.gb_per_s": 128}) / device_us(model, "atom") == pytest.approx(2, rel=0.15)


def test_four_chiplets_speed_up_a_chain(chain):
    assert device_us(chain, "rebel100", {"chiplets": 1}) / device_us(chain, "rebel100") >= 3.4


def test_four_atoms_speed_up_a_chain(chain):
    assert device_us(chain, "atom") / device_us(chain, "atom", devices=4) >= 3


@pytest.mark.parametrize(("chip", "devices", "key"), [(REBEL100, 1, "die_link"), ("atom", 4, "device_link")])
def test_a_slower_link_slows_a_sharded_model(chain, chip, devices, key):
    # At ten times this rate, the exchanges can still hide behind the stream of weights.
    assert device_us(chain, chip, {f"{key}.gb_per_s": 0.02}, devices) > 1.2 * device_us(chain, chip, devices=devices)


def test_the_summary_divides_work_among_chiplets_and_devices(chain):
    summary = tilecast.profile(tilecast.compile(chain, REBEL100, devices=2)).summary()
    for key, count in [("per_chiplet", 8), ("per_device", 2)]:
        assert [record["macs"] for record in summary[key]] == pytest.approx([summary["macs"] / count] * count, rel=0.1)
        assert sum(record["dram_bytes"] for record in summary[key]) == summary["dram_bytes"]


@pytest.mark.parametrize(("chip", "size_gib"), [("atom", 0.012), ("rebel100", 0.003)])
def test_a_model_too_large_for_one_device_runs_on_the_number_advised(chip, size_gib):
    model, target = small_models.matmul_chain(4, 1024, 8), tilecast.target(chip, {"dram.size_gib": size_gib})
    with pytest.raises(tilecast.CapacityError, match=r"\d (bytes|MiB)") as refusal:
        tilecast.compile(model, target, precision="f32")
    advised = re.search(r"devices[= ](\d+)|(\d+) devices", str(refusal.value))
    executable = tilecast.compile(model, target, precision="f32", devices=int(advised[1] or advised[2]))
    inputs = seeded_inputs(executable, 1)
    expected = reference_outputs(model, inputs, seeded_inputs(executable, 2))
    assert_matches(tilecast.Runtime(executable).run(inputs), *expected, "f32")
