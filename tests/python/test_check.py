"""`check` passes sound models, and finds planted faults at the right layer."""

import numpy as np
import onnx
import pytest

import tilecast
from command_line import run_python, run_tilecast
from real_models import resnet50
from small_models import Builder, cnn, encoder, seeded_inputs


def chain(factor=1.0, *, name="planted"):
    """Three products. The middle one's results are about `factor` in size, and the last brings them back."""
    net = Builder()
    x = net.op("MatMul", net.input("x", (16, 256)), net.random(256, 256, fan_in=256), name="first")
    x = net.op("MatMul", x, net.random(256, 256, fan_in=256) * np.float32(factor), name=name)
    return net.model(net.op("MatMul", x, net.random(256, 256, fan_in=256) / np.float32(factor), name="last"))


@pytest.mark.parametrize("precision", ["f32", "f16", "bf16", "dlf16"])
@pytest.mark.parametrize("build", [cnn, encoder])
def test_sound_models_pass_with_the_layers_that_a_profile_has(build, precision):
    executable = tilecast.compile(build(), precision=precision)
    result = tilecast.check(build(), precision=precision, inputs=seeded_inputs(executable, 0))
    assert result.first_fault is None
    assert max(layer.error for layer in result.layers) > 0
    products = {layer["name"] for layer in tilecast.profile(executable).summary()["layers"] if layer["macs"]}
    assert products <= {layer.name for layer in result.layers}


@pytest.mark.parametrize(("target", "devices"), [("atom", 1), ("rebel100", 2)])
@pytest.mark.parametrize(("precision", "factor"), [("f16", 4e4), ("dlf16", 3e9)])
def test_finds_an_overflow_also_where_the_format_saturates(precision, factor, target, devices):
    result = tilecast.check(chain(factor), target, precision=precision, devices=devices)
    fault = result.first_fault
    assert (fault.name, fault.status, fault.fails_in_fp32) == ("planted", "overflow", False)
    assert fault.largest > fault.limit
    assert tilecast.check(chain(factor), target, precision="bf16", devices=devices).first_fault is None


@pytest.mark.parametrize("options", [{"precision": "int8"}, {"weights": "int8"}])
def test_narrow_formats_pass_with_more_error(options):
    result = tilecast.check(chain(), **options)
    assert result.first_fault is None
    assert result.layers[-1].error > 3 * tilecast.check(chain()).layers[-1].error


def test_finds_where_calibration_was_too_narrow():
    quiet = [np.random.default_rng(1).standard_normal((16, 256), np.float32) / 10]
    fault = tilecast.check(chain(), precision="int8", calibration=quiet).first_fault
    assert (fault.name, fault.status) == ("first", "drift")


@pytest.mark.parametrize("form", [lambda x: {"x": x}, lambda x: (x,), lambda x: [x], lambda x: x])
def test_finds_an_input_that_overflows(form):
    fault = tilecast.check(chain(), precision="f16", inputs=form(np.full((16, 256), 1e5, np.float32))).first_fault
    assert (fault.name, fault.status) == ("x", "overflow")


def test_a_value_inside_a_fused_layer_cannot_overflow():
    net = Builder()
    x = net.op("MatMul", net.input("x", (16, 256)), net.random(256, 256) * np.float32(4e3))
    assert tilecast.check(net.model(net.op("Softsign", x)), precision="f16", tolerance=0.1).first_fault is None


def test_finds_drift_and_nan():
    fault = tilecast.check(chain(1e-10), precision="dlf16").first_fault  # the weights flush to zero
    assert (fault.name, fault.status) == ("planted", "drift")
    net = Builder()
    x = net.op("MatMul", net.input("x", (4, 32)), net.random(32, 32), name="first")
    x = net.op("Sqrt", net.op("MatMul", x, net.random(32, 32), name="second"), name="root")
    fault = tilecast.check(net.model(net.op("MatMul", x, net.random(32, 32)))).first_fault
    assert (fault.name, fault.status, fault.fails_in_fp32) == ("fused(second+root)", "nan", True)


@pytest.mark.parametrize("options", [{"tolerance": -1}, {"tolerance": "1"}, {"precision": "f8"}, {"inputs": {"y": 1}}])
def test_refuses_bad_arguments(options):
    with pytest.raises(tilecast.InputError):
        tilecast.check(chain(), **options)


def test_the_command_names_the_layer_and_fails(tmp_path):
    onnx.save(chain(4e4, name="[red]\x1b[2Jplanted"), tmp_path / "model.onnx")
    assert "every layer is within" in run_tilecast("check", "model.onnx", cwd=tmp_path)
    result = run_python("-m", "tilecast", "check", "model.onnx", "--precision", "f16", cwd=tmp_path)
    assert result.returncode == 1
    assert result.stderr.startswith(r"error: layer '[red]\x1b[2Jplanted' is the first that overflows")
    assert "\x1b" not in result.stdout


@pytest.mark.models
def test_finds_an_overflow_planted_in_resnet50():
    workload = resnet50()
    model, inputs = onnx.load(workload.path()), workload.inputs(0)
    conv = [node for node in model.graph.node if node.op_type == "Conv"][30]
    (weight,) = (tensor for tensor in model.graph.initializer if tensor.name == conv.input[1])
    array = onnx.numpy_helper.to_array(weight)
    weight.CopyFrom(onnx.numpy_helper.from_array(array * (6e4 / np.abs(array).max()), weight.name))
    fault = tilecast.check(model, precision="f16", shapes=workload.shapes, inputs=inputs).first_fault
    assert (conv.name in fault.name, fault.status) == (True, "overflow")
