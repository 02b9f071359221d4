"""`python -m tilecast.rbln` and `install`, as far as they need no PyTorch."""

import pytest

import tilecast
from command_line import run_python
from tilecast._rbln import machine

FINDS_REBEL = "import importlib.util as util; print(getattr(util.find_spec('rebel'), 'origin', None))\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "script.py").write_text(FINDS_REBEL)
    return tmp_path


def test_a_script_runs_as_main_with_its_arguments_and_its_neighbours_after_one_notice(tmp_path):
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/neighbour.py").write_text(FINDS_REBEL)
    (tmp_path / "scripts/main.py").write_text(
        "import subprocess, sys, neighbour, tilecast\n"
        "tilecast.rbln.install()\n"
        "print(__name__, sys.argv, flush=True)\n"
        "subprocess.run([sys.executable, neighbour.__file__])\n"
        "sys.exit(3)\n"
    )
    done = run_python("-m", "tilecast.rbln", "scripts/main.py", "--npu", "its own", "--help", cwd=tmp_path)
    assert done.stdout.splitlines() == [
        "tilecast",
        "__main__ ['scripts/main.py', '--npu', 'its own', '--help']",
        "None",
    ]
    assert done.returncode == 3
    assert len(done.stderr.splitlines()) == 1
    assert "simulated" in done.stderr


def test_another_rebel_is_refused_unless_forced_and_never_imported(folder):
    (folder / "rebel").mkdir()
    (folder / "rebel/__init__.py").write_text("raise SystemExit('imported')")
    refused = run_python("-m", "tilecast.rbln", "script.py", cwd=folder)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert refused.stderr.startswith("error: Rebellions' SDK is installed")
    assert "--force" in refused.stderr
    assert run_python("-m", "tilecast.rbln", "--force", "script.py", cwd=folder).stdout == "tilecast\n"


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("TILECAST_NPU", "RBLN-XY99", "RBLN-XY99"),
        ("TILECAST_NPU", "tpu-v3", "not one of Rebellions' chips"),
        ("TILECAST_NPU_DEVICES", "many", "whole number"),
        ("TILECAST_NPU_PRECISION", "int8", "choose from"),
    ],
)
def test_a_bad_variable_is_named_before_anything_is_installed(monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(tilecast.Error, match=f"{variable}: .*{message}"):
        tilecast.rbln.install()


def test_the_machine_follows_the_environment(monkeypatch):
    assert machine.get_npu_name() == "RBLN-CA22"
    monkeypatch.setenv("TILECAST_NPU", "rebel100")
    monkeypatch.setenv("TILECAST_NPU_DEVICES", "2")
    assert [machine.get_npu_name(device) for device in range(3)] == ["RBLN-CR03", "RBLN-CR03", None]
    assert (machine.device_count(), machine.npu_is_available(1), machine.npu_is_available(2)) == (2, True, False)
    assert (machine.chip_for(None).name, machine.chip_for("RBLN-CA12").name) == ("rebel100", "atom")


def test_a_file_from_the_vendors_compiler_is_called_that(tmp_path):
    (tmp_path / "model.rbln").write_bytes(bytes(range(256)))
    done = run_python("-m", "tilecast", "inspect", "model.rbln", cwd=tmp_path)
    assert done.returncode == 1
    assert "probably a real one, from Rebellions' compiler" in done.stderr
