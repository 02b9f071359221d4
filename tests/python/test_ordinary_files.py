"""Files as spreadsheets, editors and other programs save them."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import tilecast
from small_models import Builder, matmul
from tilecast._cli.commands import app
from tilecast._fit.measurements import read_measurements

FIXTURES = Path(__file__).parent.parent / "fixtures"
CLEAN = (FIXTURES / "sweep-format-1.csv").read_text()


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def resume(path, contents, *flags, rates="64,128"):
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return command("sweep", FIXTURES / "sweep.onnx", "-o", path, "--set", f"dram.gb_per_s={rates}", *flags)


def with_header(change):
    header, rows = CLEAN.split("\n", 1)
    return f"{change(header)}\n{rows}"


SAVED_AGAIN = {
    "upper-case header": with_header(str.upper),
    "padded header": with_header(lambda header: header.title().replace(",", " , ")),
    "decimals": re.sub(r"(?m)(^|,)(1|64|128|16896)(?=,)", r"\1\2.0", CLEAN),
    "exponents": CLEAN.replace(",128,", ",1.28E+02,").replace("262144", "2.62144E+05"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n" + "," * 19 + "\n\n"),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "trailing commas below the header": CLEAN.replace(",\n", ",,\n"),
    "no trailing commas": CLEAN.replace(",\n", "\n"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "upper-case status": CLEAN.replace(",ok,", ",OK,"),
}


@pytest.mark.parametrize("form", SAVED_AGAIN)
def test_a_sweep_resumes_from_a_spreadsheets_file(form, tmp_path):
    assert "Resuming: 2 of 2" in resume(tmp_path / "sweep.csv", SAVED_AGAIN[form])
    assert (tmp_path / "sweep.csv").read_text() == CLEAN


def test_a_sweep_reads_a_spreadsheets_booleans(tmp_path):
    contents = CLEAN.replace("target,", "target,device_link.collectives,").replace("atom,", "atom,TRUE,")
    assert "Resuming: 2 of 2" in resume(tmp_path / "sweep.csv", contents, "--set", "device_link.collectives=true")


def test_a_sweep_keeps_the_users_own_cells(tmp_path):
    header, first, second = CLEAN.splitlines()
    contents = (
        f'My study\nName,{header},Cost\n"slow, cheap",{first},=A1*2\nfast,{second},9\ntotal{"," * 21}=SUM(V3:V4)\n'
    )
    assert "Resuming: 2 of 3" in resume(tmp_path / "sweep.csv", contents, rates="32,64,128")
    title, *lines = (tmp_path / "sweep.csv").read_text().splitlines()
    assert title == "My study"
    assert [(row["dram.gb_per_s"], row["status"], row["Name"], row["Cost"]) for row in csv.DictReader(lines)] == [
        ("32", "ok", "", ""),
        ("64", "ok", "slow, cheap", "=A1*2"),
        ("128", "ok", "fast", "9"),
        ("", "", "total", "=SUM(V3:V4)"),
    ]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (CLEAN.replace(",", ";"), "semicolons"),
        (CLEAN.replace(",", "\t"), "tabs"),
        (CLEAN.replace("262144", '"262,144"'), "line 2 .* '262,144' for macs.*thousands commas"),
        (CLEAN.replace("262144", "262,144").replace("16896", "16,896"), "line 2 .*thousands commas"),
        (CLEAN.replace("262144", "262,144"), "line 2 .*thousands commas"),
        (CLEAN.replace(",64,", ',"64,0",'), "'64,0' for dram.gb_per_s.*decimal commas"),
        (CLEAN.encode("utf-16"), "UTF-8 encoding"),
        (CLEAN.encode("utf-16-le"), "UTF-8 encoding"),
        (CLEAN.replace("sweep.onnx", "mod\xe8le.onnx").encode("cp1252"), "UTF-8 encoding"),
    ],
    ids=range(9),
)
def test_an_ambiguous_sweep_names_the_cause_and_is_kept(contents, cause, tmp_path):
    with pytest.raises(tilecast.FileError, match=cause) as refusal:
        resume(tmp_path / "sweep.csv", contents)
    assert "--restart" not in str(refusal.value)
    assert (tmp_path / "sweep.csv").read_bytes() == (contents.encode() if isinstance(contents, str) else contents)


def test_a_swept_key_is_not_taken_for_the_users_column(tmp_path):
    (tmp_path / "sweep.csv").write_text(CLEAN)
    with pytest.raises(tilecast.FileError, match=r"another model or grid, since its dram\.gb_per_s is '64'"):
        command("sweep", FIXTURES / "sweep.onnx", "-o", tmp_path / "sweep.csv")


def test_measurements_take_whole_numbers_in_any_form(tmp_path):
    text = """{"measurements": [{"workload": "add", "elements": 1024.0, "devices": 1e0, "latency_us": 60.5},
        {"workload": "model", "path": "m.onnx", "shapes": {"x": [8.0, 48.0]}, "latency_us": 70}]}"""
    (tmp_path / "m.json").write_text(text)
    onnx.save(matmul("rows"), tmp_path / "m.onnx")
    first, second = read_measurements(tmp_path / "m.json").points
    assert (
        json.dumps([first.fields["elements"], first.value, second.fields["shapes"]]) == '[1024, 60.5, {"x": [8, 48]}]'
    )
    command("fit", tmp_path / "m.json", "--check")
    (tmp_path / "m.json").write_text(text.replace("1024.0", "1024.5"))
    with pytest.raises(tilecast.InputError, match="elements must be a positive whole number"):
        read_measurements(tmp_path / "m.json")


@pytest.mark.parametrize(
    "inputs",
    [["both.npz"], ["in_order.npz"], ["a.npz", "b=b.npy"], ["a=both.npz", "b=both.npz"], ["a=b=.npz", "b=b.npy"]],
)
def test_inputs_come_from_npz_files(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net, a, b = Builder(), np.float32([5, 7]), np.float32([1, 2])
    onnx.save(net.model(net.op("Sub", net.input("a", (2,)), net.input("b", (2,)), name="y")), "m.onnx")
    np.savez("both.npz", b=b, a=a)
    np.savez("in_order.npz", a, b)
    np.savez("a.npz", a=a)
    np.savez("b=.npz", a)
    np.save("b.npy", b)
    command("run", "m.onnx", "-o", "y.npz", *(f"--input={each}" for each in inputs))
    assert np.load("y.npz")["y"].tolist() == [4, 5]
