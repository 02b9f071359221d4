"""The C library, installed from the developer's build, and examples/c built against that copy."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tilecast
from command_line import run_python
from language_models import FAMILIES, seeded_prompts, write_checkpoint

ROOT = Path(__file__).parents[2]


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """The copy is moved once it is installed, so it can hold no absolute path."""
    folder = tmp_path_factory.mktemp("c")
    output_of("cmake", "--install", ROOT / "build/dev", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def example(prefix):
    source = shutil.copytree(ROOT / "examples/c", prefix.parent / "example")
    strict = "-DCMAKE_C_FLAGS=-std=c99 -Wall -Wextra -Wpedantic -Werror"
    flags = [strict, f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_NO_SYSTEM_FROM_IMPORTED=ON"]
    output_of("cmake", "-G", "Ninja", "-S", source, "-B", source / "build", *flags)
    output_of("cmake", "--build", source / "build")
    return source / "build/run_model"


def test_the_example_agrees_with_python(example, tmp_path):
    run_python(ROOT / "examples/make_model.py", cwd=tmp_path).check_returncode()
    executable = tilecast.compile(tmp_path / "model.onnx", "rebel100", shapes={"batch": 2})
    executable.save(tmp_path / "model.tcast")
    image = (np.arange(2 * 3 * 224 * 224) % 7 - 3).astype(np.float32).reshape(2, 3, 224, 224)
    (logits,) = tilecast.Runtime(executable).run(image)
    profile = tilecast.profile(executable, calls=2, in_flight=2)
    profile.save_trace(tmp_path / "python.pb")

    *lines, summary = output_of(example, "model.tcast", "c.pb", cwd=tmp_path, env={}).splitlines()
    assert lines == [
        "image: 2 3 224 224",
        "logits: 2 10",
        f"first output: {logits[0, 0]:.9g}",
        f"simulated latency: {profile.summary()['latency_us']:.1f} us",
    ]
    assert json.loads(summary) == profile.summary()
    assert (tmp_path / "c.pb").read_bytes() == (tmp_path / "python.pb").read_bytes()


def test_the_generating_example_agrees_with_python(example, tmp_path):
    write_checkpoint(tmp_path, FAMILIES["mistral"] | {"eos_token_id": [*range(0, 200, 9)], "repetition_penalty": 1.5})
    tilecast.LLM(tmp_path, batch=2, max_len=32, chunk=8, block_size=4).save(tmp_path / "model.tcast")
    prompts = seeded_prompts(13, 1, 5)
    for path in (tmp_path / "model.tcast", ROOT / "tests/fixtures/executables-format-1/llama.tcast"):
        printed = output_of(example.with_name("generate"), path, "9", *(",".join(map(str, each)) for each in prompts))
        assert [json.loads(f"[{line}]") for line in printed.splitlines()] == tilecast.LLM.load(path).generate(
            prompts, 9
        )


def test_the_example_prints_the_last_error(example):
    result = subprocess.run([example, __file__, "trace.pb"], capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert "is not a Tilecast executable" in result.stderr


def test_the_library_exports_its_header_and_needs_no_python(prefix):
    (library,) = prefix.rglob("libtilecast.so")
    declared = set(re.findall(r"\b(tilecast_\w+)\(", (prefix / "include/tilecast.h").read_text()))
    assert set(output_of("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()) == declared
    assert "python" not in output_of("ldd", library).replace(str(prefix), "")
