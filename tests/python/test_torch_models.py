"""Well-known architectures give eager PyTorch's values on both chips, from PyTorch and from both its ONNX exporters."""

from types import SimpleNamespace

import pytest
import torch

import tilecast
import torch_models
from reference import assert_matches
from tilecast._frontends import import_model
from torch_eager import eager

pytestmark = pytest.mark.models


@pytest.fixture(scope="module", params=torch_models.MODELS)
def case(request):
    module, inputs = torch_models.build(request.param)
    references = [[each.numpy() for each in eager(module, inputs(seed))] for seed in (1, 2)]
    return SimpleNamespace(
        name=request.param, module=module, examples=inputs(0), inputs=inputs(1), references=references
    )


@pytest.mark.parametrize("source", ["pytorch", "onnx", "torchscript_onnx"])
def test_values(case, source):
    if source == "pytorch":
        graph = import_model(case.module, None, case.examples)
    else:
        path = torch_models.exported_to_onnx(case.name, case.module, case.examples, dynamo=source == "onnx")
        graph = import_model(path, None, None)
    for chip in ("atom", "rebel100"):
        for precision in ("f32", "dlf16"):
            executable = tilecast.compile(graph, chip, precision=precision)
            outputs = tilecast.Runtime(executable).run(*map(torch.Tensor.numpy, case.inputs))
            assert_matches(outputs, *case.references, precision)
            assert bool(tilecast.profile(executable).summary()["host_ops"]) == (case.name == "detector")
