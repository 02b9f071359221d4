"""Sweeps give the same rows wherever they run, and survive failures and kills."""

import csv
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

import onnx
import pytest

import tilecast
from command_line import run_python, run_tilecast, run_tilecast_after, started_python
from language_models import FAMILIES, write_config
from real_models import resnet50
from small_models import cnn

FIXTURES = Path(__file__).parent.parent / "fixtures"
GRID = ["--set", "dram.gb_per_s=16,32,64,128,256", "--set", "engines_per_cluster=1,2,3,4,8", "--batch", "1,2"]

# Kills the process that runs it, with no chance to clean up, when a function is called for the `count`th time.
KILL_AT_CALL = """
import itertools, os, signal
from tilecast._sweep import points, table

def fatal(*arguments, calls=itertools.count(1), function={function}):
    if next(calls) == {count}:
        os.kill(os.getpid(), signal.SIGKILL)
    return function(*arguments)

{function} = fatal
"""
TIMEOUT_S = 240


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def refusal(*arguments, cwd):
    result = run_python("-m", "tilecast", "sweep", *arguments, cwd=cwd)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    return result.stderr


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """With its weights in a second file, and a batch of another name."""
    path = tmp_path_factory.mktemp("model") / "cnn.onnx"
    onnx.save(cnn(batch="N"), path, save_as_external_data=True, location="cnn.weights")
    return path


@pytest.fixture(scope="module")
def local_csv(model):
    assert "[50/50]" in run_tilecast("sweep", model, *GRID, cwd=model.parent)
    return model.parent / "sweep.csv"


def test_rows_are_what_profile_gives(model, local_csv):
    rows = rows_of(local_csv)
    assert [row["status"] for row in rows] == ["ok"] * 50
    for row in rows[::17]:
        chip = tilecast.target("atom", {key: int(row[key]) for key in ("dram.gb_per_s", "engines_per_cluster")})
        summary = tilecast.profile(tilecast.compile(model, chip, shapes={"N": int(row["batch"])})).summary()
        assert float(row["latency_us"]) == pytest.approx(summary["latency_us"], rel=1e-10)
        assert float(row["samples_per_s"]) == pytest.approx(int(row["batch"]) * summary["calls_per_s"])


def test_narrow_weights_move_fewer_bytes(model, tmp_path):
    run_tilecast("sweep", model, "--batch", 1, "--weights", "default,int8", cwd=tmp_path)
    wide, narrow = rows_of(tmp_path / "sweep.csv")
    assert (wide["weights"], narrow["weights"]) == ("", "int8")
    assert int(narrow["dram_bytes"]) < int(wide["dram_bytes"])


def test_rows_of_a_language_model_are_its_estimates(tmp_path):
    config = write_config(tmp_path, FAMILIES["llama"])
    run_tilecast(
        "sweep", config, "--devices", "1,2", "--batch", "2", "--prompt-tokens", 16, "--new-tokens", 4, cwd=tmp_path
    )
    for devices, row in zip((1, 2), rows_of(tmp_path / "sweep.csv"), strict=True):
        estimate = tilecast.LLM(config, devices=devices, batch=2, max_len=20).estimate(16, 4)
        for figure in ("ttft_ms", "decode_step_ms", "tokens_per_s", "device_bytes"):
            assert float(row[figure]) == pytest.approx(estimate[figure], rel=1e-10)


def test_resumes_after_a_kill(model, local_csv, tmp_path):
    output = tmp_path / "sweep.csv"
    script = KILL_AT_CALL.format(function="table.Table.record", count=4)
    # This returns only when the sweep's workers have ended too, since they share its output.
    assert run_tilecast_after(script, "sweep", model, *GRID, cwd=tmp_path).returncode == -signal.SIGKILL
    assert len(rows_of(output)) == 3
    assert run_tilecast("sweep", model, *GRID, cwd=tmp_path).count("/50]") == 47
    assert output.read_bytes() == local_csv.read_bytes()


def test_records_failures_and_keeps_formulas_out(model, tmp_path):
    shutil.copy(model.with_name("cnn.weights"), tmp_path)
    shutil.copy(model, tmp_path / "=1+1.onnx")
    (tmp_path / "@chip.toml").write_text(tilecast.target("atom").to_toml())
    grid = [
        "=1+1.onnx",
        "--batch",
        "1",
        "--target",
        "@chip.toml",
        "--set",
        "dram.gb_per_s=-1,+x,64",
        "--devices",
        "99,1",
    ]
    assert "1 points timed, 5 failed" in run_tilecast("sweep", *grid, cwd=tmp_path)
    rows = rows_of(tmp_path / "sweep.csv")
    assert [row["status"] for row in rows] == ["failed"] * 5 + ["ok"]
    assert "devices is 99" in rows[4]["error"]
    assert [row["dram.gb_per_s"] for row in rows[::2]] == ["-1", "'+x", "64"]
    assert (rows[0]["model"], rows[0]["target"][:12]) == ("'=1+1.onnx", "'@chip.toml#")

    (tmp_path / "@chip.toml").write_text(tilecast.target("rebel100").to_toml())
    assert "another model or grid" in refusal(*grid, cwd=tmp_path)
    assert rows_of(tmp_path / "sweep.csv") == rows
    assert "every point failed" in refusal(*grid[:3], "--devices", "99", "--restart", cwd=tmp_path)


def test_failed_rows_do_not_stand_in_the_way_of_their_remedy(model, tmp_path):
    assert "--shape N=1" in refusal(model, cwd=tmp_path)
    assert "1 points timed, 0 failed" in run_tilecast("sweep", model, "--shape", "N=1", cwd=tmp_path)
    assert [row["shapes"] for row in rows_of(tmp_path / "sweep.csv")] == ["N=1"]


def test_resumes_a_file_of_the_first_format(tmp_path):
    """The fixture stands for users' files: never write it anew."""
    shutil.copy(FIXTURES / "sweep-format-1.csv", tmp_path / "sweep.csv")
    before = rows_of(tmp_path / "sweep.csv")
    output = run_tilecast("sweep", FIXTURES / "sweep.onnx", "--set", "dram.gb_per_s=64,128,256", cwd=tmp_path)
    assert "Resuming: 2 of 3" in output
    for old, new in zip(before, rows_of(tmp_path / "sweep.csv")[:2], strict=True):
        assert old.items() <= new.items()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--set", "dram.gb_per_sec=1,2"], "dram.gb_per_s"),
        (["--batch", "1,x"], "--batch must be a whole number"),
        (["--new-tokens", "4"], "not an LLM's config"),
        (["-o", "notes.csv"], "not a sweep's CSV"),
        (["-o", ".."], "cannot read ..: Is a directory"),
        (["-o", "newer.csv"], "format '2'"),
    ],
)
def test_refuses_before_it_starts(model, flags, message, tmp_path):
    (tmp_path / "notes.csv").write_text("a,b\n1,2\n")
    (tmp_path / "newer.csv").write_text("format,digest,status\n2,0,ok\n")
    assert message in refusal(model, *flags, cwd=tmp_path)
    assert {path.name: path.stat().st_size for path in tmp_path.iterdir()} == {"notes.csv": 8, "newer.csv": 28}


def sweep_with_a_worker_killed(model, flags, folder):
    """The only worker dies at its 20th point, and two others take over. The model's files are gone by then."""
    from distributed import Client

    output, copy, file = folder / "cluster.csv", folder / "model", folder / "scheduler.json"
    copy.mkdir()
    for each in model.parent.glob(f"{model.stem}.*"):
        shutil.copy(each, copy)
    (folder / "fatal.py").write_text(KILL_AT_CALL.format(function="points.measure", count=20))
    shared = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file]
    worker = ["distributed.cli.dask_worker", *shared, "--no-nanny", "--nthreads", 1, "--local-directory", folder]
    with ExitStack() as processes:

        def start(*arguments):
            return processes.enter_context(started_python("-m", *arguments, cwd=folder))

        start("distributed.cli.dask_scheduler", *shared, "--port", 0)
        victim = start(*worker, "--preload", folder / "fatal.py")
        with Client(scheduler_file=str(file), timeout=TIMEOUT_S, set_as_default=False) as client:
            address = client.scheduler.address
        sweep = start("tilecast", "sweep", copy / model.name, *flags, "-o", output, "--scheduler", address)
        assert victim.wait(TIMEOUT_S) == -signal.SIGKILL
        assert len(rows_of(output)) < 20
        shutil.rmtree(copy)
        start(*worker)
        start(*worker)
        assert sweep.wait(TIMEOUT_S) == 0
    return output.read_bytes()


def test_a_cluster_that_loses_a_worker_gives_the_same_rows(model, local_csv, tmp_path):
    assert sweep_with_a_worker_killed(model, GRID, tmp_path) == local_csv.read_bytes()


@pytest.mark.models
def test_the_same_on_resnet50(tmp_path):
    model, flags = resnet50().path(), [*GRID, "--shape", "image=1,3,224,224"]
    assert "50 points timed, 0 failed" in run_tilecast("sweep", model, *flags, cwd=tmp_path)
    assert sweep_with_a_worker_killed(model, flags, tmp_path) == (tmp_path / "sweep.csv").read_bytes()
