"""Each finding for a model's owner gives the figure that they get by making the change themselves."""

import json

import numpy as np
import onnx
import pytest

import tilecast
from command_line import run_python, run_tilecast
from released_targets import ATOM
from small_models import Builder, cnn, encoder, matmul
from tilecast import _core
from tilecast._compile import compile_graph
from tilecast._frontends import import_model


def summary_of(model, target=ATOM, **options):
    return tilecast.profile(tilecast.compile(model, target, **options)).summary()


def advice_on(subject, model, **options):
    return [each for each in tilecast.advise(model, ATOM, **options).findings() if each.get("subject") == subject]


def mlp(width, rows=512):
    net = Builder()
    return net.model(net.linear(net.op("Relu", net.linear(net.input("x", (rows, 512)), 512, width)), width, 512))


def recurrent(batch):
    net = Builder()
    weights = [net.random(1, 4 * 64, size) for size in (32, 64)]
    return net.model(net.op("LSTM", net.input("x", (5, batch, 32)), *weights, hidden_size=64))


@pytest.mark.parametrize(
    ("model", "change", "expected"),
    [
        (cnn(), (1, 4, 0), cnn(batch=4)),
        (encoder(batch=1), (1, 4, 0), encoder(batch=4)),
        (encoder(batch=2), (2, 8, 0), encoder(batch=8)),
        (encoder(tokens=19), (19, 16, None), encoder(tokens=16)),
        (encoder(tokens=19), (19, 32, None), encoder(tokens=32)),
        (recurrent(1), (1, 4, 1), recurrent(4)),
        (recurrent(2), (2, 8, 1), recurrent(8)),
        (mlp(100, 7), (100, 128, None), mlp(128, 7)),
    ],
)
def test_a_resized_graph_times_as_the_model_built_in_that_size(model, change, expected):
    graph = _core.change_size(import_model(model, None, None), *change)
    resized, built = tilecast.profile(compile_graph(lambda: graph, ATOM)).summary(), summary_of(expected)
    for key in ("macs", "compulsory_bytes", "latency_us"):
        assert resized[key] == built[key]


def test_channels_change_through_residuals_and_depthwise_convolutions():
    graph = _core.change_size(import_model(cnn(width=24), None, None), 24, 32, None)
    executable = compile_graph(lambda: graph, ATOM)
    by_name = {layer["name"]: layer["macs"] for layer in tilecast.profile(executable).summary()["layers"]}
    built = summary_of(cnn(width=32))["layers"]
    assert [by_name[layer["name"]] == layer["macs"] for layer in built if layer["macs"]] == [True] * 4 + [False] * 2


def test_an_axis_that_ops_mix_is_not_the_batch():
    net = Builder()
    assert advice_on("batch", net.model(net.op("Softmax", net.input("x", (8, 64)), axis=0))) == []


def test_the_steps_of_a_recurrent_layer_are_not_the_batch():
    assert [each["change"] for each in advice_on("batch", recurrent(1))] == ["a batch of 4 in place of 1"]


def test_a_larger_batch_shares_the_weights():
    (finding,) = advice_on("batch", matmul(1, 1024, 1024))
    before, after = (summary_of(matmul(rows, 1024, 1024))["latency_us"] for rows in (1, 4))
    assert (finding["latency_us"], finding["gain"]) == (after, pytest.approx(1 - after / 4 / before))


def test_each_precision_gives_what_its_options_do():
    model = matmul(1, 2048, 2048)
    findings = advice_on("precision", model)
    assert findings[0]["options"] == {"weights": "int4"}
    for finding in findings:
        assert finding["latency_us"] == summary_of(model, **finding["options"])["latency_us"]
        assert finding["layer"] == "product"
    assert advice_on("precision", model, weights="int4") == []


def test_a_width_just_past_the_array_is_awkward():
    finding = advice_on("size", mlp(129), io="device")[0]
    assert finding["change"] == "128 in place of 129"
    assert finding["latency_us"] == summary_of(mlp(128), io="device")["latency_us"]
    assert advice_on("size", mlp(128), io="device") == []


def sorting(has_sort):
    net = Builder()
    x = net.linear(net.input("x", (64, 256)), 256, 256)
    if has_sort:
        net.graph.node.append(onnx.helper.make_node("TopK", [x, net.constant(np.array([256]))], ["top", "at"], "sort"))
    return net.model(net.linear("top" if has_sort else x, 256, 256))


def test_an_op_on_the_host_costs_what_the_model_gains_without_it():
    (finding,) = (each for each in advice_on("host", sorting(True)) if not each["options"])
    assert (finding["change"], finding["layer"]) == ("doing without sort", "sort")
    assert finding["latency_us"] == pytest.approx(summary_of(sorting(False))["latency_us"], rel=0.02)
    assert finding["gain"] > 0.2


def test_only_advise_compiles_again(monkeypatch):
    executable = tilecast.compile(matmul())
    monkeypatch.setattr(_core, "compile", None)
    assert all(finding["overrides"] for finding in tilecast.profile(executable).findings())


def test_the_command_line(tmp_path):
    onnx.save(matmul(1, 1024, 1024), tmp_path / "model.onnx")
    printed = json.loads(run_tilecast("profile", "model.onnx", "--advise", "--json", "--save", "a.tprof", cwd=tmp_path))
    assert printed["latency_us"] == summary_of(tmp_path / "model.onnx", "atom")["latency_us"]
    assert printed["findings"] == tilecast.load_profile(tmp_path / "a.tprof").findings()
    assert printed["findings"][0]["subject"] == "batch"
    assert "give the source" in run_python("-m", "tilecast", "profile", "a.tprof", "--advise", cwd=tmp_path).stderr
