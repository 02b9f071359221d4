"""The examples of docs/analysis.md and docs/sweeps.md."""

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
