"""Runs scripts under `python -m tilecast.rbln`, in a process that has optimum-rbln and the versions that it pins."""

import os
import subprocess
import sys
from pathlib import Path

from command_line import environment

SCRIPTS = Path(__file__).parent / "rbln_scripts"
# `./dev test --all` fills it.
PACKAGES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tilecast/rbln-packages"


def run_script(script, *arguments, flags=(), cwd=None):
    """The finished process, which must succeed. `script` is a path, or a name in rbln_scripts."""
    assert (PACKAGES / "optimum/rbln").is_dir(), f"{PACKAGES} lacks optimum-rbln; run ./dev test --all"
    paths = [PACKAGES, environment()["PYTHONPATH"], os.environ.get("PYTHONPATH")]
    variables = environment() | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, paths)))}
    command = [sys.executable, "-m", "tilecast.rbln", *flags, SCRIPTS / script, *arguments]
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=variables, capture_output=True, text=True, timeout=900, check=False
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done
