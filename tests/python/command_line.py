"""Running the package under test in a new process."""

import os
import pty
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import tilecast

# What the extras and the tests install. Importing a name that is None in sys.modules fails.
_OPTIONAL = (
    "dask distributed huggingface_hub jinja2 onnxruntime safetensors sympy tokenizers torch transformers uvicorn"
)


def environment():
    return {**os.environ, "PYTHONPATH": str(Path(tilecast.__file__).parent.parent)}


@contextmanager
def started_python(*arguments, cwd):
    """A process that is killed when the block ends."""
    with subprocess.Popen([sys.executable, *map(str, arguments)], cwd=cwd, env=environment()) as process:
        try:
            yield process
        finally:
            process.kill()


def run_python(*arguments, cwd=None):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment(), capture_output=True, text=True, timeout=300, check=False)


def run_on_terminal(*arguments, cwd):
    """The standard output of a command that must succeed, and what it wrote to standard error, which is a terminal."""
    ours, theirs = pty.openpty()
    command, shown = [sys.executable, "-m", "tilecast", *map(str, arguments)], b""
    with subprocess.Popen(command, cwd=cwd, env=environment(), stdout=subprocess.PIPE, stderr=theirs) as process:
        os.close(theirs)
        with suppress(OSError):  # how Linux says that the other end has closed
            while piece := os.read(ours, 4096):
                shown += piece
        os.close(ours)
        printed, _ = process.communicate()
    assert process.returncode == 0
    return printed.decode(), shown.decode()


def run_tilecast_after(script, *arguments, cwd):
    """Runs a command in a process that has first run `script`."""
    return run_python("-c", f"{script}\nfrom tilecast.__main__ import main\nmain()", *arguments, cwd=cwd)


def run_without_extras(*arguments, cwd):
    return run_tilecast_after(f"import sys; sys.modules |= dict.fromkeys({_OPTIONAL.split()})", *arguments, cwd=cwd)


def run_tilecast(*arguments, cwd):
    """The standard output of a command that must succeed without a complaint."""
    result = run_python("-m", "tilecast", *arguments, cwd=cwd)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout
