"""Models by their hub names and folders, as far as that needs no PyTorch."""

import csv
import json
import re

import numpy as np
import onnx
import pytest

import tilecast
from command_line import run_python, run_tilecast, run_without_extras
from mock_hub import NAME, serving
from tilecast._frontends.pretrained import is_pretrained
from tilecast._sweep.subject import open_subject

WEIGHTS = np.arange(40, dtype=np.float32).reshape(10, 4)


def write_encoder(path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 20]>
        encoder (int64[rows, tokens] input_ids) => (float[rows, tokens, 4] y) { y = Gather(table, input_ids) }
    """)
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "table"))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}_data", size_threshold=0)


@pytest.fixture
def folder(tmp_path):
    write_encoder(tmp_path / "encoder" / "onnx" / "model.onnx")
    write_encoder(tmp_path / "encoder" / "onnx" / "other.onnx")
    config = {"architectures": ["BertModel"], "max_position_embeddings": 48}
    (tmp_path / "encoder" / "config.json").write_text(json.dumps(config))
    return tmp_path / "encoder"


def test_names_are_told_from_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "here").mkdir()
    names = ["gpt2", "timm/resnet18.a1_in1k", "openai/whisper-tiny.en", "a/b/onnx/c.onnx", "here"]
    files = [
        "x.onnx",
        "models/x.onnx",
        "x.PT2",
        "here/x",
        "here/a/x.onnx",
        "./x",
        "/x/y",
        "a/b/c",
        "a b",
        "../x/y.onnx",
        "model.onx",
        "net.tflite",
        "out/x.rbln",
        "out/a.tprof",
    ]
    assert [each for each in names + files if is_pretrained(each)] == names


def test_sizes_are_the_usual_ones_unless_given(folder):
    def shapes(**options):
        executable = tilecast.compile(folder, **options)
        return [tuple(executable.inputs_of(each)[0].shape) for each in executable.buckets_of("main")]

    assert shapes() == [(1, 48)]
    assert shapes(shapes={"tokens": 7}) == [(1, 7)]
    assert shapes(buckets={"rows": [2, 3]}) == [(2, 48), (3, 48)]
    assert shapes(example_inputs={"input_ids": np.zeros((5, 6), np.int64)}) == [(5, 6)]
    with pytest.raises(tilecast.InputError, match="did you mean 'tokens'"):
        shapes(shapes={"token": 7})


def test_a_decoder_starts_with_an_empty_cache(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 20]>
        decoder (float[b, tokens] new, float[b, past_tokens] past, float[b, total] mask) => (float[b, total] y) {
            present = Concat<axis=1>(past, new)
            y = Mul(present, mask)
        }
    """)
    onnx.save(model, tmp_path / "decoder.onnx")
    assert [tuple(port.shape) for port in tilecast.compile(tmp_path).inputs] == [(1, 128), (1, 0), (1, 128)]


def test_commands_take_a_folder_and_print_its_inputs(folder):
    result = run_without_extras("profile", "encoder", "--json", cwd=folder.parent)
    assert json.loads(result.stdout)["latency_us"] > 0
    assert "input_ids: int64[1, 48] (--shape rows=1 --shape tokens=48)" in result.stderr
    assert "input_ids: int64[1, 48]" in run_tilecast("check", "encoder", cwd=folder.parent)
    run_tilecast("sweep", "encoder", "--batch", "1,2", "--jobs", "1", "-o", "sweep.csv", cwd=folder.parent)
    assert (folder.parent / "sweep.csv").read_text().count(",ok,") == 2


@pytest.mark.parametrize("name", [NAME, f"{NAME}/onnx/other.onnx"])
def test_a_repository_runs_on_the_inputs_given(folder, tmp_path, monkeypatch, name):
    ids = np.array([[3, 9, 0]])
    np.save(tmp_path / "ids.npy", ids)
    with serving([folder], tmp_path / "home", monkeypatch):
        result = run_python("-m", "tilecast", "run", name, "--input", "input_ids=ids.npy", "-o", "y.npz", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["y"], WEIGHTS[ids])


@pytest.mark.parametrize("name", [NAME, f"{NAME}/onnx/other.onnx"])
def test_a_sweep_sizes_a_repository_as_a_profile_does(folder, tmp_path, monkeypatch, name):
    with serving([folder], tmp_path / "home", monkeypatch):
        run_tilecast("sweep", name, "--jobs", "1", "-o", "sweep.csv", cwd=tmp_path)
        summary = json.loads(run_python("-m", "tilecast", "profile", name, "--json", cwd=tmp_path).stdout)
    (row,) = csv.DictReader((tmp_path / "sweep.csv").read_text().splitlines())
    assert float(row["dram_bytes"]) == summary["dram_bytes"]


@pytest.mark.parametrize("file", ["config.json", "preprocessor_config.json"])
def test_what_decides_the_usual_sizes_is_part_of_a_sweeps_subject(folder, file):
    before = open_subject(str(folder))
    (folder / file).write_text('{"architectures": ["BertModel"], "size": 32}')
    after = open_subject(str(folder))
    assert file in after.files
    assert after.digest != before.digest


@pytest.mark.parametrize(
    "arguments",
    [
        "profile model.onx",
        "profile a.tprof",
        "profile ./name",
        "inspect x.rbln",
        "check ./some/model",
        "compile name/ -o x.tcast",
        "diff ./name ./other",
        "sweep net.tflite",
        "estimate net.tflite",
    ],
)
def test_a_mistyped_path_does_not_go_to_the_hub(folder, tmp_path, monkeypatch, arguments):
    asked = []
    with serving([folder], tmp_path / "home", monkeypatch) as hub:
        hub.after_request = asked.append
        result = run_python("-m", "tilecast", *arguments.split(), cwd=tmp_path)
    assert re.match("error: .*(there is no file|does not exist|No such file)", result.stderr)
    assert not asked


def test_a_path_that_may_be_on_the_hub_is_first_said_to_be_missing(folder, tmp_path, monkeypatch):
    name = "out/models/net.onnx"
    with serving([folder], tmp_path / "home", monkeypatch):
        result = run_python("-m", "tilecast", "profile", name, cwd=tmp_path)
    assert result.stdout.startswith(f"There is no file {name} here")
    for each in (result, run_without_extras("profile", name, cwd=tmp_path)):
        assert each.stderr.startswith(f"error: the model '{name}' does not exist here")


def test_a_gated_model_says_how_to_get_access(folder, tmp_path, monkeypatch):
    with serving([folder], tmp_path / "home", monkeypatch) as hub:
        hub.failures["config.json"] = "gated"
        assert "is gated. Accept its licence" in run_python("-m", "tilecast", "profile", NAME, cwd=tmp_path).stderr


def test_a_missing_extra_is_named(tmp_path):
    (tmp_path / "config.json").write_text('{"architectures": ["BertModel"]}')
    (tmp_path / "model.safetensors").touch()
    for model in (".", NAME):
        assert "tilecast[hub]" in run_without_extras("profile", model, cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "has no config.json and no .onnx file"),
        (["config.json"], "has a config.json but no model.safetensors"),
        (["a.onnx", "b.onnx"], r"several ONNX files \(a.onnx, b.onnx\); name one"),
        (["model_index.json"], "load it with diffusers"),
    ],
)
def test_a_folder_without_one_model(tmp_path, files, message):
    for name in files:
        (tmp_path / name).write_text('{"model_type": "bert"}')
    with pytest.raises(tilecast.Error, match=message):
        tilecast.compile(tmp_path)
