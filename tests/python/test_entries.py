"""Executables with several entries and buckets, and recordings of calls to several executables."""

import csv
import json

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import small_models
import tilecast
from command_line import run_tilecast
from small_models import Builder, seeded_inputs
from tilecast import _core
from traces import DecodedTrace

WIDTH = 32


def perceptron(*leading, width=WIDTH):
    net = Builder()
    hidden = net.op("Relu", net.linear(net.input("x", (*leading, width)), width, 2 * width))
    return net.model(net.linear(hidden, 2 * width, width))


def rows(*leading, width=WIDTH):
    return np.random.default_rng(leading).standard_normal((*leading, width), np.float32)


def assert_computes(outputs, model, x, tolerance=1e-4):
    (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    assert outputs[0].shape == expected.shape
    np.testing.assert_allclose(outputs[0], expected, atol=tolerance)


def weight_bytes(executable):
    return sum(dram.state_offset - dram.weights_offset for dram in executable._core.chiplets)


@pytest.fixture(scope="module")
def models():
    return {"wide": perceptron("batch", "length"), "flat": perceptron("batch"), "fixed": perceptron(3)}


@pytest.fixture(scope="module")
def executable(models, tmp_path_factory):
    path = tmp_path_factory.mktemp("entries") / "model.tcast"
    tilecast.compile(models, precision="f32", buckets={"batch": [1, 4], "length": [2, 8]}).save(path)
    return tilecast.load(path)


def test_each_entry_has_buckets_for_its_own_dimensions(executable):
    tilecast.verify(executable)
    assert executable.entries == ["wide", "flat", "fixed"]
    assert len(executable.buckets_of()) == 4
    assert executable.buckets_of("flat") == ["flat[batch=1]", "flat[batch=4]"]
    assert executable.buckets_of("fixed") == ["fixed"]
    assert executable.inputs == executable.inputs_of("wide[batch=1,length=2]")
    assert executable.outputs_of("flat[batch=4]")[0].shape == (4, WIDTH)


@pytest.mark.parametrize(("entry", "shape"), [(None, (1, 8)), ("wide", (4, 2)), ("flat", (4,)), ("fixed", (3,))])
def test_the_inputs_choose_the_bucket(executable, models, entry, shape):
    runtime, x = tilecast.Runtime(executable), rows(*shape)
    assert_computes(runtime.run(x, entry=entry), models[entry or "wide"], x)
    assert_computes(runtime.submit({"x": x}, entry=entry).result(), models[entry or "wide"], x)


def test_errors_list_the_choices(executable):
    runtime = tilecast.Runtime(executable)
    for ask in (
        lambda entry: runtime.run(rows(1), entry=entry),
        lambda entry: tilecast.profile(executable, entry=entry),
    ):
        with pytest.raises(tilecast.InputError, match="no entry 'flit'; choose from 'wide', 'flat', 'fixed'"):
            ask("flit")
        with pytest.raises(tilecast.InputError, match="entry must be one of the names"):
            ask(1)
    with pytest.raises(tilecast.InputError, match=r"\[2, 32\].*batch=1\] takes 'x' \[1, 32\].*batch=4\] takes"):
        runtime.submit(rows(2), entry="flat")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"buckets": {"bacth": [1]}, "shapes": {"batch": 1}}, "did you mean 'batch'"),
        ({"buckets": {"bacth": [1]}}, "did you mean 'batch'"),
        ({"buckets": {"batch": []}}, "must be a list"),
        ({"buckets": {"batch": 4}}, "must be a list"),
        ({"buckets": {"batch": [1.5]}}, "whole number"),
        ({"buckets": {"batch": range(1, 10**9)}}, "more than 256"),
        ({"buckets": [1, 4]}, "must map names"),
        ({"buckets": {"batch": [1]}, "shapes": {"batch": 1}}, "both shapes and buckets"),
    ],
)
def test_bad_buckets_are_refused(options, message):
    with pytest.raises(tilecast.InputError, match=message):
        tilecast.compile(perceptron("batch"), **options)


def test_an_input_may_have_whole_shapes_for_buckets():
    model = perceptron(None, None)
    executable = tilecast.compile(model, precision="f32", buckets={"x": [(1, 2, WIDTH), (3, 5, WIDTH)]})
    assert executable.buckets_of() == ["main[x=1x2x32]", "main[x=3x5x32]"]
    assert_computes(tilecast.Runtime(executable).run(rows(3, 5)), model, rows(3, 5))


@pytest.mark.parametrize(("target", "devices"), [("atom", 1), ("atom", 4), ("rebel100", 1), ("rebel100", 2)])
@pytest.mark.parametrize(
    ("model", "options"),
    [
        (perceptron("batch", width=1024), {}),
        (perceptron("batch", width=1024), {"weights": "int8"}),
        (small_models.cnn("batch", 20, 64), {}),
    ],
    ids=["perceptron", "int8", "cnn"],
)
def test_buckets_store_the_weights_once(model, options, target, devices):
    def compiled(**sizes):
        return tilecast.compile(model, target, devices=devices, **options, **sizes)

    alone = [weight_bytes(compiled(shapes={"batch": batch})) for batch in (1, 8, 64)]
    assert weight_bytes(compiled(buckets={"batch": [1, 8, 64]})) <= 1.02 * max(alone)


def test_samples_of_one_size_calibrate_every_bucket():
    model, x = perceptron("batch"), rows(4)
    executable = tilecast.compile(model, precision="int8", buckets={"batch": [1, 8]}, calibration=iter([{"x": x}]))
    for given in (x[3:], np.tile(x, (2, 1))):
        assert_computes(tilecast.Runtime(executable).run(given), model, given, tolerance=0.06)


def test_a_profile_times_the_bucket_that_it_names(executable):
    runtime = tilecast.Runtime(executable)
    with runtime.profile() as real:
        runtime.run(rows(4), entry="flat")
    assert real.summary() == tilecast.profile(executable, entry="flat[batch=4]").summary()
    first = tilecast.profile(executable, entry="flat").summary()
    assert 4 * first["macs"] == real.summary()["macs"]
    assert "flat[batch=1]" in first["assumptions"][0]


def test_check_covers_every_bucket_or_the_one_of_its_inputs():
    def checked(**options):
        result = tilecast.check(perceptron("batch"), buckets={"batch": [1, 4]}, **options)
        assert result.first_fault is None
        return {layer.name.partition(": ")[0] for layer in result.layers}

    assert checked() == {"main[batch=1]", "main[batch=4]"}
    assert checked(inputs=[rows(4)]) == checked(entry="main[batch=4]") == {"main[batch=4]"}


def test_the_command_line_takes_buckets_and_entries(tmp_path):
    model = perceptron("batch")
    onnx.save(model, tmp_path / "m.onnx")
    np.savez(tmp_path / "x.npz", x=rows(4))
    run_tilecast("compile", "m.onnx", "-o", "m.tcast", "--buckets", "batch=1,4", "--precision", "f32", cwd=tmp_path)
    assert "[4, 32]" in run_tilecast("run", "m.tcast", "--input", "x.npz", "-o", "y.npz", cwd=tmp_path)
    assert_computes(list(np.load(tmp_path / "y.npz").values()), model, rows(4))
    summary = json.loads(run_tilecast("profile", "m.tcast", "--entry", "main[batch=4]", "--json", cwd=tmp_path))
    assert summary["macs"] == 4 * 4 * WIDTH**2
    listing = run_tilecast("inspect", "m.tcast", "--entry", "main[batch=4]", cwd=tmp_path)
    assert "main[batch=4]" in listing
    assert "main[batch=1]" not in listing


def test_io_on_the_device_changes_time_but_not_values(tmp_path):
    model = perceptron("batch")
    onnx.save(model, tmp_path / "m.onnx")
    executable = tilecast.compile(model, precision="f32", buckets={"batch": [1, 4]}, io="device")
    assert_computes(tilecast.Runtime(executable).run(rows(4)), model, rows(4))
    flags = ["--buckets", "batch=1,4", "--io", "host,device", "--precision", "f32", "--jobs", 1]
    run_tilecast("sweep", "m.onnx", *flags, cwd=tmp_path)
    table = {
        (row["io"], row["entry"]): row for row in csv.DictReader((tmp_path / "sweep.csv").read_text().splitlines())
    }
    for bucket in executable.buckets_of():
        latency_us = tilecast.profile(executable, entry=bucket).summary()["latency_us"]
        assert float(table["device", bucket]["latency_us"]) == pytest.approx(latency_us)
        assert float(table["device", bucket]["host_us"]) == 0 < float(table["", bucket]["host_us"])
    assert "Resuming: 4 of 4" in run_tilecast("sweep", "m.onnx", *flags, cwd=tmp_path)


def counter(step):
    builder = _core.GraphBuilder()
    total = builder.state("total", np.float32, [2], builder.constant(np.float32([10, 20])))
    total_after = total + builder.input("x", np.float32, [2]) * step
    builder.update(total, total_after)
    builder.output("total", total_after)
    return builder.finish()


def test_entries_share_the_state_of_their_own_runtime_until_it_is_reset():
    executable, x = tilecast.compile({"up": counter(1), "down": counter(-3)}), np.float32([1, 2])
    runtime, other = tilecast.Runtime(executable), tilecast.Runtime(executable)
    runtime.submit(x, entry="up")
    assert runtime.run(x, entry="down")[0].tolist() == [8, 16]
    assert other.run(x)[0].tolist() == [11, 22]
    futures = [runtime.submit(x) for _ in range(5)]
    runtime.reset()
    assert futures[-1].result(timeout=0)[0].tolist() == [13, 26]
    assert runtime.run(x)[0].tolist() == [11, 22]


@pytest.mark.parametrize("other_target", ["atom", "rebel100"])
def test_a_record_holds_the_calls_of_every_executable_in_order(other_target, tmp_path):
    a, b = tilecast.compile(perceptron(2)), tilecast.compile(small_models.matmul(), other_target)
    tilecast.Runtime(a).run(rows(2))
    with tilecast.record(in_flight=1) as profile:
        tilecast.Runtime(a).run(rows(2))
        tilecast.compile(perceptron(2), precision="int8", calibration=[rows(2)])
        tilecast.Runtime(b).submit(seeded_inputs(b, 0))
        tilecast.Runtime(a).submit(rows(2))
    tilecast.Runtime(a).run(rows(2))
    alone = [tilecast.profile(each) for each in (a, b, a)]
    summary, summaries = profile.summary(), [each.summary() for each in alone]
    assert summary["calls"] == 3
    for key in ("latency_us", "device_us", "macs", "dram_bytes", "bound_us"):
        assert 3 * summary[key] == pytest.approx(sum(each[key] for each in summaries))
    assert summary["calls_per_s"] == pytest.approx(1e6 / summary["latency_us"])
    layers_us = sum(layer["time_us"] for layer in summary["layers"])
    assert summary["driver_us"] + layers_us == pytest.approx(summary["latency_us"])

    starts_us = np.cumsum([0, *(each["latency_us"] for each in summaries)])
    expected = [(call, start["start_us"] + starts_us[call]) for call in range(3) for start in alone[call].commands()]
    np.testing.assert_allclose([(each["call"], each["start_us"]) for each in profile.commands()], expected)
    trace = DecodedTrace(profile, tmp_path)
    assert len(trace.roots) == len({"atom", other_target})
    assert {each["name"] for each in profile.commands()} <= {each.name for each in trace.slices}
    assert 0 < profile.findings()[0]["latency_us"] < summary["latency_us"]
    profile.save_report(tmp_path / "report.html")


@pytest.mark.models
def test_a_module_is_traced_for_each_bucket():
    import torch

    module = torch.nn.Sequential(torch.nn.Linear(WIDTH, 256), torch.nn.ReLU(), torch.nn.Linear(256, 8)).eval()
    options = {"example_inputs": (torch.zeros(2, WIDTH),), "precision": "f32"}
    for buckets in ({"batch": [1, 5]}, {"input": [(1, WIDTH), (5, WIDTH)]}):
        executable = tilecast.compile(module, buckets=buckets, **options)
        assert weight_bytes(executable) == weight_bytes(tilecast.compile(module, **options))
        for x in map(torch.from_numpy, (rows(1), rows(5))):
            torch.testing.assert_close(tilecast.Runtime(executable).run(x)[0], module(x))
