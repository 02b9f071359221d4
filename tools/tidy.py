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
# GoogleTest's and RapidCheck's macros expand to code that these two checks misread.
NOT_FOR_TESTS = "--checks=-bugprone-throw-keyword-missing,-misc-redundant-expression"
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tilecast" / "tidy"


@cache
def _settings() -> bytes:
    version = subprocess.run(["clang-tidy", "--version"], check=True, capture_output=True).stdout
    return version + (ROOT / ".clang-tidy").read_bytes() + NOT_FOR_TESTS.encode()


def _files_of(entry: dict[str, str]) -> list[Path]:
    """The project's sources and headers that a translation unit reads."""
    words = shlex.split(entry["command"])
    command = [*words[: words.index("-o")], "-MM", entry["file"]]
    rule = subprocess.run(command, cwd=entry["directory"], stdout=subprocess.PIPE, text=True, check=True).stdout
    return [Path(entry["directory"], name).resolve() for name in shlex.split(rule.replace("\\\n", " "))[1:]]


def _stamp(entry: dict[str, str], files: list[Path]) -> Path:
    """Its name covers the flags and the files' contents, but not where the checkout lies."""
    contents = b"".join([_settings(), entry["command"].encode(), *(file.read_bytes() for file in files)])
    return PASSED / hashlib.sha256(contents.replace(bytes(ROOT), b"")).hexdigest()


def _passes(entry: dict[str, str], build: Path, wanted: list[Path]) -> bool | None:
    """None, if the unit has no file under the wanted paths."""
    files = _files_of(entry)
    if not any(file.is_relative_to(path) for file in files for path in wanted):
        return None
    stamp = _stamp(entry, files)
    if stamp.exists():
        return True
    command = ["clang-tidy", "--quiet", "-p", str(build), "--extra-arg=-Wno-error", entry["file"]]
    if any(file.is_relative_to(ROOT / "tests") for file in files):
        command.append(NOT_FOR_TESTS)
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

    entries = json.loads((arguments.build / "compile_commands.json").read_text())
    wanted = [path.resolve() for path in arguments.paths]
    PASSED.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        outcomes = pool.map(lambda entry: _passes(entry, arguments.build, wanted), entries)
        checked = [outcome for outcome in outcomes if outcome is not None]
    print(f"clang-tidy: {sum(checked)} of {len(checked)} translation units are clean")
    sys.exit(0 if checked and all(checked) else 1)


if __name__ == "__main__":
    main()
