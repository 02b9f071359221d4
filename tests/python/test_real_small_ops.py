"""The goals for real models whose ops are small. Every figure is simulated."""

import pytest

import small_op_models
import tilecast
from real_models import minilm
from reference import assert_matches, reference_outputs
from released_targets import REBEL100

pytestmark = pytest.mark.models


@pytest.mark.parametrize("case", small_op_models.CASES, ids=lambda case: case[0])
def test_a_figure_holds(case):
    _, _, measure, goal = case
    summary, value = measure()
    assert value <= goal
    assert summary["reference_us"] <= summary["floor_us"] <= summary["device_us"]


def test_joined_commands_keep_minilms_values():
    workload = minilm()
    executable, inputs = workload.compile(REBEL100), [workload.inputs(seed) for seed in range(2)]
    tilecast.verify(executable)
    right, wrong = reference_outputs(workload.path(), *inputs)
    assert_matches(tilecast.Runtime(executable).run(inputs[0]), right, wrong, "dlf16")
