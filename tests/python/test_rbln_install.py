"""`python -m tilecast.rbln` and `install`, as far as they need no PyTorch."""

import pytest
from typer.testing import CliRunner

import tilecast
from command_line import run_python
from tilecast._cli.commands import app
from tilecast._rbln import machine

CARDS = [f"RBLN-{each}" for each in ("CA02", "CA12", "CA22", "CA25", "CR03", "CR13")]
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


@pytest.mark.parametrize("card", CARDS)
def test_the_machine_is_the_very_card_that_was_chosen_and_compiles_for_any_other(monkeypatch, card):
    monkeypatch.setenv("TILECAST_NPU", card.lower())
    assert machine.get_npu_name() == card
    assert [machine.chip_for(each).to_toml() for each in CARDS] == [tilecast.target(each).to_toml() for each in CARDS]


def test_optimums_check_of_the_devices_is_not_told_the_card_and_the_machine_answers_every_caller_alike(tmp_path):
    (tmp_path / "optimum/rbln/utils").mkdir(parents=True)
    (tmp_path / "optimum/rbln/utils/runtime_utils.py").write_text(
        "def tp_and_devices_are_ok(device=None, npu=None): return device, npu"
    )
    (tmp_path / "script.py").write_text(
        "from optimum.rbln.utils.runtime_utils import tp_and_devices_are_ok as check\n"
        "print(check(device=3, npu='RBLN-CR03'))"
    )
    assert run_python("-m", "tilecast.rbln", "script.py", cwd=tmp_path).stdout == "(3, None)\n"

    def tp_and_devices_are_ok(npu):
        return machine.get_npu_name() == npu

    assert not tp_and_devices_are_ok("RBLN-CR03")


def test_the_sdk_is_known_by_its_distribution_too(folder):
    (folder / "rebel_compiler-0.12.0.dist-info").mkdir()
    (folder / "rebel_compiler-0.12.0.dist-info/METADATA").write_text("Name: rebel-compiler\nVersion: 0.12.0\n")
    assert "installed here (rebel-compiler 0.12.0)" in run_python("-m", "tilecast.rbln", "script.py", cwd=folder).stderr


def test_a_scripts_error_keeps_its_traceback(tmp_path):
    (tmp_path / "script.py").write_text("raise EOFError('its own')")
    done = run_python("-m", "tilecast.rbln", "--trace", "trace.pb", "script.py", cwd=tmp_path)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, "EOFError: its own")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (bytes(range(256)), "probably a real one, from Rebellions' compiler"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"TILE", "cut short"),
        (b"", "empty"),
    ],
)
def test_a_rbln_file_that_is_not_ours_is_called_what_it_is(tmp_path, contents, message):
    (tmp_path / "model.rbln").write_bytes(contents)
    result = CliRunner().invoke(app, ["inspect", str(tmp_path / "model.rbln")])
    assert isinstance(result.exception, tilecast.FileError)
    assert message in str(result.exception)
