"""The scripts of examples/."""

import re
from pathlib import Path

import pytest

from command_line import run_python

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("script", "printed", "files"),
    [
        ("why_slow.py", "Waiting for DRAM: twice the DRAM rate", {"report.html"}),
        ("find_overflow.py", "f16: overflow at amplify\nbf16: no fault", set()),
        ("sweep_dram.py", "batch 64 at 256 GB/s", {"linear.onnx", "sweep.csv", "sweep.html"}),
    ],
)
def test_example(script, printed, files, tmp_path):
    result = run_python(EXAMPLES / script, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert printed in result.stdout
    assert {path.name for path in tmp_path.iterdir()} == files


@pytest.mark.parametrize(("script", "least", "most"), [("pin_tiling.py", 1.3, 4), ("add_pass.py", 0.3, 0.95)])
def test_an_example_shows_its_effect(script, least, most, tmp_path):
    result = run_python(EXAMPLES / script, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    before_us, after_us = map(float, re.findall(r"([\d.]+) us", result.stdout))
    assert least < after_us / before_us < most
