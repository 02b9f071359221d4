"""Comparing two profiles: what is matched, what adds up, and the gate."""

import json

import onnx
import pytest
from typer.testing import CliRunner

import tilecast
from command_line import run_python, run_tilecast
from language_models import FAMILIES, write_config
from onnx_text import parse
from released_targets import ATOM
from small_models import Builder, cnn, encoder, matmul, matmul_chain
from tilecast._cli.commands import app
from tilecast._compile import compile_without

FIGURES = ("time_us", "dram_bytes", "macs")


def profile_of(model, *arguments, **options):
    return tilecast.profile(tilecast.compile(model, *arguments, **options))


def blocks(widths, numbered_from=0):
    """As PyTorch's exporter writes a model: its nodes are numbered, and each names its module."""
    net = Builder()
    x = net.input("x", (64, 256))
    for block, width in enumerate(widths):
        for part, shape in (("up", (256, width)), ("down", (width, 256))):
            for op, weights in (("MatMul", [net.random(*shape)]), ("Relu", [])):
                x = net.op(op, x, *weights, name=f"node_{op}_{numbered_from + len(net.graph.node)}")
                scopes = ["", "blocks", f"blocks.{block}", f"blocks.{block}.{part}", op]
                net.graph.node[-1].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str(scopes))
    return net.model(net.op("Identity", x, name="y"))


def assert_adds_up(before, after):
    comparison = tilecast.diff(before, after).summary()
    for side, profile in (("before", before), ("after", after)):
        summary = profile.summary()
        assert sum(part[side] for part in comparison["split"].values()) == pytest.approx(summary["latency_us"])
        for rows in ("layers", "kinds"):
            for key in (*FIGURES, "energy_j"):
                whole = sum(layer[key] for layer in summary["layers"])
                assert sum(row[key][side] for row in comparison[rows]) == pytest.approx(whole)
    return comparison


def test_a_profile_does_not_differ_from_itself():
    comparison = assert_adds_up(profile_of(cnn()), profile_of(cnn()))
    assert comparison["differences"] == []
    assert {layer["status"] for layer in comparison["layers"]} == {"same"}
    assert {layer[key]["change"] for layer in comparison["layers"] for key in FIGURES} == {0}


def test_layers_match_across_fusions():
    apart = tilecast.profile(compile_without(["fusion"], blocks([128, 128])))
    comparison = assert_adds_up(profile_of(blocks([128, 128])), apart)
    products = [layer for layer in comparison["layers"] if layer["macs"]["before"]]
    assert len(products) == 4
    for layer in products:
        assert (layer["status"], len(layer["layers_before"]), layer["macs"]["change"]) == ("regrouped", 1, 0)
        assert [name.split("_")[1] for name in layer["layers_after"]] == ["MatMul", "Relu"]


def test_joined_layers_are_taken_apart():
    joined, other = profile_of(matmul_chain(8, 64, 40)), profile_of(matmul_chain(8, 64, 23))
    assert len(joined.summary()["layers"]) < 30
    layers = {layer["name"]: layer for layer in assert_adds_up(joined, other)["layers"]}
    for number in range(40):
        layer = layers[f"matmul{number}"]
        assert layer["status"] == ("same" if number < 23 else "removed")
        assert layer["macs"]["before"] == pytest.approx(8 * 64 * 64)
    assert layers["matmul9"]["is_shared_out"]


@pytest.mark.parametrize("numbered_from", [0, 2, 100])
def test_the_widened_block_is_found_however_nodes_are_numbered(numbered_from):
    comparison = assert_adds_up(profile_of(blocks([256] * 3)), profile_of(blocks([256, 4096, 256], numbered_from)))
    assert {layer["module"] for layer in comparison["layers"][:2]} == {"blocks.1.up", "blocks.1.down"}
    more_macs = {module["name"]: module["macs"]["change"] for module in comparison["modules"] if module["depth"] == 1}
    assert more_macs == {"blocks.0": 0, "blocks.1": 2 * 64 * 256 * (4096 - 256), "blocks.2": 0}
    assert {layer["status"] for layer in comparison["layers"] if layer["module"]} <= {"same", "renamed"}


@pytest.mark.parametrize("options", [{"precision": "int8"}, {"target": "rebel100", "devices": 2}, {"host": "faster"}])
def test_no_layer_is_lost_under_other_options(options):
    comparison = assert_adds_up(profile_of(encoder()), profile_of(encoder(), **options))
    assert [layer["name"] for layer in comparison["layers"] if layer["macs"]["change"]] == []


def test_a_target_without_energy_figures_gives_none():
    comparison = tilecast.diff(profile_of(matmul(), ATOM), profile_of(matmul())).summary()
    assert comparison["energy_j"]["before"] is comparison["layers"][0]["energy_j"]["change"] is None
    with pytest.raises(tilecast.InputError, match=r"expected a tilecast\.Profile"):
        tilecast.diff(tilecast.compile(matmul()), profile_of(matmul()))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("diff")
    onnx.save(matmul(1, 2048, 2048), folder / "model.onnx")
    executable = tilecast.compile(folder / "model.onnx")
    executable.save(folder / "model.tcast")
    tilecast.profile(executable).save(folder / "baseline")
    return folder


def test_each_side_takes_its_own_flags(folder):
    flags = ("--set", "dram.gb_per_s=100", "--set", "host.call_us=9", "--json")
    flags += ("--calls", 2, "--after", "--set dram.gb_per_s=50 --calls 1")
    comparison = json.loads(run_tilecast("diff", "model.onnx", *flags, cwd=folder))
    differences = [tuple(each.values()) for each in comparison["differences"]]
    assert differences == [("calls", 2, 1), ("dram.gb_per_s", 100, 50)]
    slower = tilecast.target("atom", {"dram.gb_per_s": 50, "host.call_us": 9})
    assert comparison["latency_us"]["after"] == profile_of(folder / "model.onnx", slower).summary()["latency_us"]
    assert comparison["layers"][0]["name"] == "product"


def test_a_sides_bound_keeps_the_other_shared_ones(tmp_path):
    model = parse("f (float[900] x) => (int64[1,n] a, int64[1,m] b) { a = NonZero (x) z = Relu (x) b = NonZero (z) }")
    onnx.save(model, tmp_path / "model.onnx")
    flags = ("--bound", "a=8", "--bound", "b=16", "--after", "--bound b=500", "--json")
    comparison = json.loads(run_tilecast("diff", "model.onnx", *flags, cwd=tmp_path))
    assert comparison["latency_us"]["after"] == profile_of(model, bounds={"a": 8, "b": 500}).summary()["latency_us"]


def test_two_estimates_of_a_language_model_compare(tmp_path, monkeypatch):
    monkeypatch.chdir(write_config(tmp_path, FAMILIES["llama"]).parent)
    for weights in ("int8", "int4"):
        flags = ["--weights", weights, "--prompt-tokens", "8", "--save-profile", weights]
        assert CliRunner().invoke(app, ["estimate", "config.json", *flags]).exit_code == 0
    comparison = assert_adds_up(tilecast.load_profile("int8"), tilecast.load_profile("int4"))
    assert comparison["after"]["model"] == tmp_path.name
    by_name = {module["name"]: module for module in comparison["modules"]}
    assert by_name["model.layers.1.mlp"]["dram_bytes"]["change"] < 0


def test_the_gate_fails_only_above_its_limit(folder, monkeypatch):
    assert "Latency is the same" in run_tilecast("diff", "baseline", "model.tcast", "--fail-above", 0, cwd=folder)
    command = ("-m", "tilecast", "diff", "baseline", "model.onnx", "--set", "dram.gb_per_s=64", "--json")
    failed = run_python(*command, "--fail-above", 5, "--report", "diff.html", cwd=folder)
    percent = json.loads(failed.stdout)["latency_us"]["percent"]
    assert (failed.returncode, (folder / "diff.html").exists()) == (1, True)
    assert failed.stderr == f"failed: latency grew by {percent:.4g}%, which is above the limit of 5%\n"
    monkeypatch.chdir(folder)
    for gate in ([str(percent + 0.01)], ["5", "--fail-on", "traffic"]):
        assert CliRunner().invoke(app, [*command[2:], "--fail-above", *gate]).exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["config.json", "baseline"], 1, "estimate MODEL --save-profile"),
        (["model.onnx"], 1, "nothing to compare with"),
        (["baseline", "model.tcast", "--precision", "f32"], 1, "baseline is a saved profile"),
        (["model.onnx", "--after", "--precison f32"], 2, "--precison"),
        (["baseline", "model.onnx", "--fail-above", "nan"], 1, "--fail-above must be a number"),
        (["baseline", "model.onnx", "--report", "baseline"], 1, "would replace a file that this command reads"),
    ],
)
def test_a_bad_command_line_says_what_is_wrong(folder, monkeypatch, arguments, status, message):
    monkeypatch.chdir(folder)
    result = CliRunner().invoke(app, ["diff", *arguments])
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in f"{result.exception} {result.stderr}"
