"""The onnx package's own node tests and light models, on the reference interpreter."""

import pytest

from node_cases import LIGHT_MODELS, UNMATCHABLE, run_cases
from tilecast._frontends.onnx import import_onnx


@pytest.mark.parametrize("engine", ["interpreter", "optimised"])
def test_most_node_tests_pass_and_the_rest_are_refused(engine):
    results = run_cases(engine)
    assert {name for name, (outcome, _) in results.items() if outcome not in {"passed", "refused"}} <= UNMATCHABLE
    assert sum(outcome == "passed" for outcome, _ in results.values()) >= 2154


def test_light_models_are_imported():
    assert len(LIGHT_MODELS) == 9
    for path in LIGHT_MODELS:
        graph = import_onnx(path)
        graph.optimised().verify()
        assert len(graph.input_names) == 1
