"""Running the package under test in a new process."""

import os
import subprocess
import sys
from pathlib import Path

import tilecast


def run_python(*arguments, cwd=None):
    environment = {**os.environ, "PYTHONPATH": str(Path(tilecast.__file__).parent.parent)}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=300, check=False)


def run_tilecast(*arguments, cwd):
    """The standard output of a command that must succeed without a complaint."""
    result = run_python("-m", "tilecast", *arguments, cwd=cwd)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout
