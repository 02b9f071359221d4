"""Agreement with measurements on TPUs, and whole models on chips with one SRAM."""

from pathlib import Path

import pytest

import small_models
import tilecast
from reference import assert_matches, reference_outputs
from small_models import seeded_inputs
from tilecast._compile import compile_graph
from tilecast._fit import measurements, networks, page, search

EDGE = Path(__file__).parents[2] / "examples" / "edge-npu.toml"


@pytest.mark.parametrize(("chip", "points", "most"), [("tpu-v5e", 20, (0.06, 0.3)), ("tpu-v3", 4, (0.115, 0.5))])
def test_agreement_with_measurements(chip, points, most):
    target = tilecast.target(chip)
    results = search.compare(measurements.read_measurements(measurements.published_for(chip)), target)
    median, p90 = page.median_and_p90(results)
    assert (len(results), target.calibrated) == (points, True)
    assert median <= most[0]
    assert p90 <= most[1]


def test_v6e_takes_the_fitted_figures_of_v5e_and_claims_no_calibration():
    v5e, v6e = tilecast.target("tpu-v5e").settings, tilecast.target("tpu-v6e").settings
    fitted = {key: each.value for key, each in v5e.items() if each.provenance == "fitted"}
    assert len(fitted) == 4
    assert {key: v6e[key].value for key in fitted} == fitted
    assert not v6e["calibrated"].value


@pytest.mark.parametrize(
    ("chip", "precision", "most"),
    [("tpu-v5e", None, 1.5), ("tpu-v6e", None, 1.7), ("tpu-v3", None, 3.4), (EDGE, "int8", 1.4)],
)
def test_resnet50_is_near_its_reference(chip, precision, most):
    executable = compile_graph(
        lambda: networks.resnet50(1, takes_int8=False), chip, precision=precision, io="device", timing_only=True
    )
    tilecast.verify(executable)
    summary = tilecast.profile(executable).summary()
    assert 1 <= summary["device_us"] / summary["reference_us"] <= most


def test_an_image_that_stays_in_dram_is_not_transposed_there():
    model = small_models.convolution(28, 128, 128)
    executable = tilecast.compile(model, "tpu-v5e", io="device")
    inputs = seeded_inputs(executable, 1)
    outputs = tilecast.Runtime(executable).run(inputs)
    assert_matches(outputs, *reference_outputs(model, inputs, seeded_inputs(executable, 2)), "bf16")
    # The bias takes one pass of the 1024 lanes. A strided copy would take four more.
    pass_us = outputs[0].size / 1024 / 1500
    assert tilecast.profile(executable).summary()["per_chiplet"][0]["vector_us"] < 3 * pass_us
