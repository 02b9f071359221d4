"""`floor_us`: never above the simulated time, and near it where the model is what is hard."""

import numpy as np
import pytest

import small_models
import tilecast
from random_systems import random_model, random_settings, summary_on
from small_models import Builder
from tilecast._wording import headline_rows


def test_no_schedule_beats_it_and_most_come_near():
    shares = []
    for seed in range(100, 160):
        summary = summary_on(random_model(seed), {**random_settings(seed), "chiplets": (1, 1, 2, 4)[seed % 4]})
        assert summary["floor_us"] <= summary["device_us"], seed
        shares.append(summary["floor_us"] / summary["device_us"])
    assert np.median(shares) > 0.45


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("chip", "options"),
    [
        ("tpu-v5e", {}),
        ("tpu-v3", {}),
        ("rebel100", {"devices": 2}),
        ("atom", {"precision": "int8"}),
        ("atom", {"weights": "int4"}),
    ],
)
def test_nor_on_other_chips_or_in_other_formats(seed, chip, options):
    summary = tilecast.profile(tilecast.compile(random_model(seed), chip, **options)).summary()
    assert summary["floor_us"] <= summary["device_us"]


def vector_work():
    net = Builder()
    x = net.input("x", (256, 1024))
    for _ in range(48):
        x = net.op("Softmax", net.op("Tanh", net.op("Erf", net.op("Sin", x))))
    return net.model(x), {}


def start_ups():
    return small_models.matmul_chain(4, 128, 20), {"engine.startup_ns": 5000}


def late_weights():
    """A long convolution, during which SRAM can take in few of the weights that follow."""
    net = Builder()
    x = net.op("GlobalAveragePool", net.conv(net.input("x", (1, 128, 40, 40)), 128, 256, 3))
    x = net.op("MatMul", net.op("Flatten", x), np.zeros((256, 2048), np.float32))
    for _ in range(2):
        x = net.op("MatMul", net.op("Tanh", x), np.full((2048, 2048), 0.5, np.float32) + net.random(2048))
    return net.model(x), {"engine.scratchpad_kib": 256, "shared_memory.size_kib": 2048, "dram.gb_per_s": 256}


@pytest.mark.parametrize("case", [vector_work, start_ups, late_weights])
def test_it_counts_what_the_reference_time_leaves_out(case):
    summary = summary_on(*case())
    assert 1.15 * summary["reference_us"] < summary["floor_us"] <= summary["device_us"] < 1.6 * summary["floor_us"]


def test_a_saved_executable_keeps_it_and_the_headlines_show_it(tmp_path):
    executable = tilecast.compile(start_ups()[0])
    executable.save(tmp_path / "chain.tcast")
    summary = tilecast.profile(tilecast.load(tmp_path / "chain.tcast")).summary()
    assert summary["floor_us"] == tilecast.profile(executable).summary()["floor_us"] > summary["reference_us"]
    assert "Lower bound" in [row[0] for row in headline_rows(summary)]
