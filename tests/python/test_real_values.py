"""Real models give ONNX Runtime's values on every kind of system, with nothing on the host."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import real_models
import tilecast
from command_line import run_tilecast
from reference import SHARDED_SYSTEMS, SMALL_SRAM, assert_matches, assert_same_bits, reference_outputs

pytestmark = [pytest.mark.models, pytest.mark.parametrize("precision", ["f32", "dlf16"])]

WORKLOADS = {
    "resnet50": real_models.resnet50(),
    "mobilenetv2": real_models.mobilenetv2(),
    "bert-128": real_models.bert_base(128),
    "bert-384": real_models.bert_base(384),
    "minilm": real_models.minilm(),
}


@pytest.fixture(scope="module", params=WORKLOADS)
def case(request):
    workload = WORKLOADS[request.param]
    path, inputs = workload.path(), workload.inputs(1)
    references = reference_outputs(path, inputs, workload.inputs(2))
    return SimpleNamespace(path=path, shapes=workload.shapes, inputs=inputs, references=references)


def checked_outputs(case, executable, **options):
    tilecast.verify(executable)
    outputs = tilecast.Runtime(executable, **options).run(case.inputs)
    assert_matches(outputs, *case.references, executable.precision)
    assert tilecast.profile(executable).summary()["host_ops"] == []
    return outputs


def test_a_saved_executable_runs_in_a_new_process_without_its_model(case, precision, tmp_path):
    source = shutil.copy(case.path, tmp_path / "model.onnx")
    executable = tilecast.compile(source, precision=precision, shapes=case.shapes)
    executable.save(tmp_path / "model.tcast")
    source.unlink()
    for name, array in case.inputs.items():
        np.save(tmp_path / f"{name}.npy", array)
    flags = [f"--input={name}={name}.npy" for name in case.inputs]
    run_tilecast("run", "model.tcast", *flags, "--threads=2", "-o", "out.npz", cwd=tmp_path)
    (tmp_path / "model.tcast").unlink()
    with np.load(tmp_path / "out.npz") as saved:
        outputs = [saved[port.name] for port in executable.outputs]
    assert_same_bits(outputs, checked_outputs(case, executable, threads=1, shuffle_seed=5))


def test_small_sram(case, precision):
    executable = tilecast.compile(
        case.path, tilecast.target("atom", SMALL_SRAM), precision=precision, shapes=case.shapes
    )
    checked_outputs(case, executable, shuffle_seed=6)


@pytest.mark.parametrize(("chip", "devices"), SHARDED_SYSTEMS)
def test_chiplets_and_devices(case, precision, chip, devices):
    executable = tilecast.compile(case.path, chip, precision=precision, devices=devices, shapes=case.shapes)
    checked_outputs(case, executable, shuffle_seed=7)
