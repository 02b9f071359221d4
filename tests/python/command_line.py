"""Running the package under test in a new process."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import tilecast


def _environment():
    return {**os.environ, "PYTHONPATH": str(Path(tilecast.__file__).parent.parent)}


@contextmanager
def started_python(*arguments, cwd):
    """A process that is killed when the block ends."""
    with subprocess.Popen([sys.executable, *map(str, arguments)], cwd=cwd, env=_environment()) as process:
        try:
            yield process
        finally:
            process.kill()


def run_python(*arguments, cwd=None):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=_environment(), capture_output=True, text=True, timeout=300, check=False
    )


def run_tilecast(*arguments, cwd):
    """The standard output of a command that must succeed without a complaint."""
    result = run_python("-m", "tilecast", *arguments, cwd=cwd)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout
