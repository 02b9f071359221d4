"""Runs clang-tidy on the project's sources in parallel, skipping each one that passed before and has not changed."""

import argparse
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCE_FOLDERS = ("src", "python", "tests", "benchmarks", "examples")
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tilecast" / "tidy"


@cache
def _settings() -> bytes:
    version = subprocess.run(["clang-tidy", "--version"], check=True, capture_output=True).stdout
    return version + b"".join(path.read_bytes() for path in (ROOT / ".clang-tidy", ROOT / "tests/cpp/.clang-tidy"))


def _fingerprint(entry: dict[str, str]) -> str:
    """Covers the flags, the source and the project's headers that it includes, but not where the checkout lies."""
    words = shlex.split(entry["command"])
    flags = words[: words.index("-o")]
    rule = subprocess.run(
        [*flags, "-MM", entry["file"]], cwd=entry["directory"], capture_output=True, text=True, check=False
    )
    digest = hashlib.sha256(_settings() + entry["command"].replace(str(ROOT), "").encode())
    for name in [entry["file"], *shlex.split(rule.stdout.replace("\\\n", " "))[1:]]:
        digest.update(Path(entry["directory"], name).read_bytes())
    return digest.hexdigest()


def _passes(entry: dict[str, str], build: Path) -> bool:
    stamp = PASSED / _fingerprint(entry)
    if stamp.exists():
        return True
    command = ["clang-tidy", "--quiet", "-p", str(build), "--extra-arg=-Wno-error", entry["file"]]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        stamp.touch()
    else:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that holds compile_commands.json")
    parser.add_argument("paths", type=Path, nargs="*", default=[ROOT / folder for folder in SOURCE_FOLDERS])
    parser.add_argument("-j", "--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()

    entries = [
        entry
        for entry in json.loads((arguments.build / "compile_commands.json").read_text())
        if any(Path(entry["file"]).resolve().is_relative_to(path.resolve()) for path in arguments.paths)
    ]
    PASSED.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        passed = sum(pool.map(lambda entry: _passes(entry, arguments.build), entries))
    print(f"clang-tidy: {passed} of {len(entries)} files are clean")
    sys.exit(0 if entries and passed == len(entries) else 1)


if __name__ == "__main__":
    main()
