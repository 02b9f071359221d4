"""The command line, run as a user runs it."""

import json
import re

import numpy as np
import onnx
import pytest

import small_models
import tilecast
from command_line import run_python, run_tilecast, run_without_extras
from language_models import FAMILIES, write_checkpoint
from reference import assert_matches, reference_outputs

X = np.random.default_rng(0).standard_normal((8, 48), np.float32)
HOSTILE_NAME = "[/bold][red]\x1b[2J\x07:smile:"


def unsupported_model():
    net = small_models.Builder()
    x = net.op("Frobnicate", net.input("x", (2, 3)), name="first", domain="com.example")
    model = net.model(net.op("Twiddle", x, name=HOSTILE_NAME, domain="com.example"))
    model.opset_import.add(domain="com.example", version=1)
    return model


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A folder of good and bad files, which no test may change."""
    folder = tmp_path_factory.mktemp("files")
    onnx.save(small_models.matmul(), folder / "model.onnx")
    onnx.save(small_models.matmul(rows="batch"), folder / "dynamic.onnx")
    onnx.save(small_models.matmul(name=HOSTILE_NAME), folder / "hostile.onnx")
    onnx.save(small_models.matmul(1, 1024, 1024), folder / "large.onnx")
    onnx.save(unsupported_model(), folder / "unsupported.onnx")
    tilecast.compile(folder / "model.onnx").save(folder / "model.tcast")
    for suffix in ("onnx", "tcast"):
        whole = (folder / f"model.{suffix}").read_bytes()
        (folder / f"empty.{suffix}").touch()
        (folder / f"truncated.{suffix}").write_bytes(whole[: len(whole) // 2])
        (folder / f"text.{suffix}").write_text("This is no model.\n" * 10)
    for name, array in {"x": X, "transposed": X.T, "integers": X.astype(np.int32)}.items():
        np.save(folder / f"{name}.npy", array)
    np.savez(folder / "sample.npz", x=X)
    (folder / "chip.toml").write_text(tilecast.target("atom").to_toml())
    write_checkpoint(folder, FAMILIES["llama"])
    (folder / "truncated.npy").write_bytes((folder / "x.npy").read_bytes()[:200])
    return folder


def test_compile_then_run_without_the_model(files, tmp_path):
    model = small_models.matmul(rows="batch", name="file")
    onnx.save(model, tmp_path / "model.onnx")
    run_tilecast("compile", "model.onnx", "-o", "m.tcast", "--shape", "x=8,48", "--precision", "f32", cwd=tmp_path)
    (tmp_path / "model.onnx").unlink()
    run_tilecast("run", "m.tcast", "--input", f"x={files}/x.npy", "-o", "out.npz", "--trace", "t.pb", cwd=tmp_path)
    with np.load(tmp_path / "out.npz") as outputs:
        assert_matches([outputs["file"]], *reference_outputs(model, {"x": X}, {"x": -X}), "f32")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.tcast", "out.npz", "t.pb"]


def test_compile_flags_reach_the_compiler(files, tmp_path):
    flags = (
        "--target rebel100 --set dram.gb_per_s=100 --precision bf16 --devices 2 --shape batch=5 --calls 3 --in-flight 2"
    )
    printed = run_tilecast("profile", files / "dynamic.onnx", "--json", "--dump", "dump", *flags.split(), cwd=tmp_path)
    target = tilecast.target("rebel100", {"dram.gb_per_s": 100})
    executable = tilecast.compile(files / "dynamic.onnx", target, precision="bf16", devices=2, shapes={"batch": 5})
    assert json.loads(printed) == tilecast.profile(executable, 3, 2).summary()
    stages = [path for path in (tmp_path / "dump").rglob("*") if path.is_file()]
    assert len(stages) >= 9
    assert all(stage.read_text() for stage in stages)


def test_the_summary_says_what_was_simulated(files):
    printed = run_tilecast("profile", "model.onnx", "--target", "rebel100", "--devices", "2", cwd=files)
    changed = run_tilecast("profile", "model.onnx", "--target", "rebel100", "--set", "clusters=1", cwd=files)
    assert changed.startswith("Simulated times on rebel100 in dlf16 (uncalibrated")
    latency_us = tilecast.profile(tilecast.compile(files / "model.onnx", "rebel100", devices=2)).summary()["latency_us"]
    assert printed.startswith("Simulated times on 2 x rebel100")
    assert "uncalibrated" not in printed
    for part in (f"{latency_us:,.1f} us", "Roofline", "DRAM traffic", "Limited by", "product", "Device.chiplet", "1.3"):
        assert part in printed


def test_inspect_and_verify(files):
    brief, full = (run_tilecast("inspect", "model.tcast", *flags, cwd=files) for flags in ([], ["--full"]))
    assert all(part in brief for part in ("atom", "product", "[8, 48]"))
    assert len(full) > len(brief)
    assert "no race" in run_tilecast("verify", "model.tcast", cwd=files)


def test_targets_marks_each_number(tmp_path):
    printed = run_tilecast("targets", cwd=tmp_path)
    for chip in ("atom", "rebel100"):
        for key, setting in tilecast.target(chip).settings.items():
            assert re.search(rf"^ *{re.escape(key)} +\S+ +{setting.provenance}", printed, re.MULTILINE)
    (tmp_path / "mine.toml").write_text(run_tilecast("targets", "atom", "--set", "clusters=1", "--toml", cwd=tmp_path))
    assert tilecast.target(tmp_path / "mine.toml").settings["clusters"].value == 1


@pytest.mark.parametrize("command", ["profile", "inspect"])
def test_names_stay_text(files, command):
    printed = run_tilecast(command, "hostile.onnx", cwd=files)
    assert re.search(r"\[/bold\]\[red\]\\\w+\[2J\\\w+:smile:", printed)
    assert not re.search(r"[\x00-\x09\x0b-\x1f]", printed)


def test_a_malformed_command_line_is_named(tmp_path):
    result = run_python("-m", "tilecast", "profile", cwd=tmp_path)
    assert (result.returncode, result.stderr.splitlines()[-1]) == (2, "Error: Missing argument 'MODEL'.")
    assert " [default: 1]" in run_tilecast("profile", "--help", cwd=tmp_path)


def test_the_demo_needs_no_extra(tmp_path):
    result = run_without_extras("demo", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    printed = result.stdout
    error, limit, of_other_image = map(float, re.findall(r"\de[-+]\d+|\d\.\de[-+]\d+", printed))
    assert error <= limit == 2e-2 < of_other_image
    assert "Simulated times on atom in dlf16" in printed
    assert (tmp_path / "trace.pb").stat().st_size > 0


@pytest.mark.parametrize(
    ("command", "parts"),
    [
        *(
            (f"{verb} {kind}.{suffix} -o out", [f"{kind}.{suffix}"])
            for verb, suffix in [("compile", "onnx"), ("run", "tcast")]
            for kind in ("missing", "empty", "truncated", "text")
        ),
        ("compile .. -o out", ["..", "no .onnx file"]),
        ("compile model.tcast -o out", ["already compiled"]),
        ("compile unsupported.onnx -o out", ["Frobnicate", "first", "Twiddle"]),
        ("compile dynamic.onnx -o out", ["batch", "x", "--shape"]),
        ("compile dynamic.onnx -o out --shape y=8,48", ["y", "x"]),
        ("compile dynamic.onnx -o out --shape x=8x48", ["8x48", "1,3,224,224"]),
        ("compile model.onnx -o out --target atmo", ["atmo", "atom"]),
        ("compile model.onnx -o out --set dram.gb_per_sec=1", ["dram.gb_per_sec", "dram.gb_per_s"]),
        ("compile model.onnx -o out --set clusters", ["--set", "="]),
        ("compile large.onnx -o out --set dram.size_gib=0.001", ["DRAM", "devices"]),
        ("compile model.onnx -o missing/out", ["missing/out"]),
        ("compile model.onnx -o model.onnx", ["replace a file that this command reads"]),
        ("compile model.onnx -o chip.toml --target chip.toml", ["chip.toml", "replace a file"]),
        ("compile model.onnx -o sample.npz --precision int8 --calibration sample.npz", ["replace a file"]),
        ("run model.tcast -o x.npy --input x=x.npy", ["x.npy", "replace a file"]),
        ("run model.tcast -o out --input x=x.npy --trace out", ["replace another output"]),
        ("sweep model.onnx --target atom,chip.toml --plot chip.toml", ["replace a file"]),
        ("generate . hi --save model.safetensors", ["replace a file"]),
        ("estimate . --trace config.json", ["replace a file"]),
        ("estimate model.tcast --batch 2", ["already compiled"]),
        ("run model.tcast -o out --input y=x.npy", ["'y'", "'x'"]),
        ("run model.tcast -o out --input x=transposed.npy", ["[48, 8]", "[8, 48]"]),
        ("run model.tcast -o out --input x=integers.npy", ["int32", "float32"]),
        ("run model.tcast -o out --input x=missing.npy", ["missing.npy"]),
        ("run model.tcast -o out --input x=truncated.npy", ["truncated.npy", "numpy.save"]),
        ("run model.tcast -o out --input x=x.npy --trace missing/t.pb", ["missing/t.pb"]),
        ("profile model.tcast --devices 2", ["already compiled"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_is_one_message_and_leaves_no_file(files, command, parts):
    before = {path: path.read_bytes() for path in files.iterdir()}
    result = run_python("-m", "tilecast", *command.split(), cwd=files)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("error: ")
    assert not re.search(r"Traceback|\nerror: |[\x00-\x09\x0b-\x1f]", result.stderr)
    assert all(part in result.stderr for part in parts), result.stderr
    assert {path: path.read_bytes() for path in files.iterdir()} == before
