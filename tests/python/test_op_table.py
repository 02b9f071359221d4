"""docs/ops.md says what the code does."""

import runpy
from pathlib import Path

import pytest

TOOL = runpy.run_path(str(Path(__file__).parents[2] / "tools/op_table.py"))


@pytest.mark.parametrize("part", ["onnx_part", pytest.param("torch_part", marks=pytest.mark.models)])
def test_the_page_is_current(part):
    assert TOOL[part]() in TOOL["PAGE"].read_text(), "run tools/op_table.py"
