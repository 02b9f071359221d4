"""The README's tour, run as it is written."""

import re
import subprocess
from pathlib import Path

from command_line import run_python

ROOT = Path(__file__).parents[2]
ACTIVATE = "source .venv/bin/activate\n"


def test_the_tour(tmp_path):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (commands,) = (text for _, text in blocks if text.startswith(ACTIVATE))
    (script,) = (text for language, text in blocks if language == "python")
    for name in (".venv", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)

    result = subprocess.run(["bash", "-ec", commands], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    assert "Latency" in result.stdout
    assert {"trace.pb", "report.html"} <= {path.name for path in tmp_path.iterdir()}

    result = run_python("-c", script, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert re.fullmatch(r"\(1, 10\) \d+\.\d+\n", result.stdout)
