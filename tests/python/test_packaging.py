"""Each way to install Tilecast, in a new environment outside the checkout."""

import ast
import os
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.packaging

ROOT = Path(__file__).parents[2]
# Between them these use every dependency: the command line, tokenizers, the hub, ONNX files, reports and Dask.
QUICK_TESTS = [
    "test_command_line.py",
    "test_inputs.py",
    "test_llm_hub.py",
    "test_llm_prompts.py",
    "test_onnx_files.py",
    "test_onnx_ops.py::test_value_from_the_standard",
    "test_ordinary_files.py",
    "test_sweep.py::test_a_cluster_that_loses_a_worker_gives_the_same_rows",
]


def lowest(*keys):
    """The requirements under these keys of pyproject.toml, each pinned to its lower bound."""
    text = (ROOT / "pyproject.toml").read_text()
    lists = [re.search(rf"^{key} = (\[.*?\])$", text, re.MULTILINE | re.DOTALL)[1] for key in keys]
    requirements = [each for found in lists for each in ast.literal_eval(found)]
    assert all(">=" in each for each in requirements), "each needs a lower bound"
    return [each.replace(">=", "==") for each in requirements]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """With CMake's own compiler and below CCACHE_BASEDIR, builds reuse the checkout's compiled files."""
    scratch = tmp_path_factory.getbasetemp()
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= {"CXX": os.environ.get("CXX", "c++"), "TMPDIR": str(scratch), "CCACHE_BASEDIR": str(scratch)}

    def run(*command, cwd=scratch, status=0):
        result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    return run


@pytest.fixture(scope="module")
def dist(run, tmp_path_factory):
    """An sdist, and a wheel built from it, by the oldest build tools. Installing from source uses the newest."""
    folder = tmp_path_factory.mktemp("dist")
    (folder / "pins.txt").write_text("\n".join(lowest("requires")))
    path = f"PATH={Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    run("env", f"PIP_CONSTRAINT={folder / 'pins.txt'}", path, ROOT / "tools/build-wheel", folder)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {"wheel": wheel, "sdist": sdist}


def test_the_wheel_runs_the_demo_with_no_compiler_and_no_library_of_the_system(run, dist, tmp_path):
    programs = tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", programs.parent)
    alone = ("env", f"PATH={programs}", "CC=false", "CXX=false")
    run(*alone, "pip", "install", "--no-compile", "--only-binary", ":all:", dist["wheel"])
    assert "The output matches the reference" in run(*alone, "tilecast", "demo", cwd=tmp_path)
    assert (tmp_path / "trace.pb").stat().st_size > 0

    (extension,) = programs.parent.rglob("tilecast/_core.abi3.so")
    found = dict(re.findall(r"(lib[^-.\s]+)\S* => (\S+)", run("ldd", extension)))
    from_system = {name for name, path in found.items() if not Path(path).is_relative_to(programs.parent)}
    assert "libhwy" in found
    assert from_system <= {"libc", "libm", "libgcc_s", "libstdc++"}

    (tmp_path / "model.pt2").touch()
    message = run(programs / "tilecast", "profile", "model.pt2", cwd=tmp_path, status=1)
    assert re.search(r"venv/bin/python\S* -m pip install 'torch>=", message)


@pytest.mark.parametrize("source", ["sdist", "git"])
def test_a_copy_built_from_source_runs_the_demo(source, run, dist, tmp_path):
    programs = tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", programs.parent)
    run(programs / "pip", "install", "--no-cache-dir", "--no-compile", dist.get(source, f"git+{ROOT.as_uri()}"))
    assert "The output matches the reference" in run(programs / "tilecast", "demo", cwd=tmp_path)
    assert (tmp_path / "trace.pb").stat().st_size > 0


def test_the_lowest_declared_versions_work(run, tmp_path):
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    for_tests = ["onnxruntime", "pytest", "safetensors"]
    run(python, "-m", "pip", "install", "--no-compile", *lowest("dependencies", "cluster", "llm"), *for_tests)
    run(python, "-m", "pytest", "-q", *(ROOT / "tests/python" / name for name in QUICK_TESTS), cwd=ROOT)


def test_what_the_wheel_and_the_sdist_hold(dist):
    assert re.fullmatch(r"tilecast-[\d.]+-cp310-abi3-manylinux_\w+\.whl", dist["wheel"].name)
    names = set(zipfile.ZipFile(dist["wheel"]).namelist())
    targets = {f"tilecast/targets/{path.name}" for path in (ROOT / "targets").iterdir()}
    assert names >= {"tilecast/py.typed", "tilecast/_core.pyi", "tilecast/_report/profile.js", *targets}
    assert "tilecast/notices/libfmt-dev" in names
    assert all(name.startswith("tilecast") for name in names)
    with tarfile.open(dist["sdist"]) as archive:
        assert not [name for name in archive.getnames() if re.search(r"\.so$|/(build|\.venv)/", name)]


def test_cmake_and_the_manual_give_one_command_for_missing_libraries(run, tmp_path):
    printed = run("cmake", "-G", "Ninja", "-S", ROOT, "-B", tmp_path, "-DCMAKE_DISABLE_FIND_PACKAGE_hwy=ON", status=1)
    (command,) = re.findall(r"sudo apt-get install .*libhwy-dev.*", printed)
    assert command in re.sub(r" \\\n +", " ", (ROOT / "docs/installing.md").read_text())
