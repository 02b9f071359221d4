"""Small networks from both of PyTorch's exporters: the right numbers, and the patterns that the optimiser must find."""

import re
from collections import Counter

import numpy as np
import pytest

from real_models import minilm
from reference import assert_matches, reference_outputs
from tilecast._frontends.onnx import import_onnx

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore")]


def _check(path, inputs, other_inputs):
    """Returns how often each primitive occurs in the optimised graph."""
    graph = import_onnx(path, {name: array.shape for name, array in inputs.items()}).optimised()
    graph.verify()
    outputs = graph.interpret([inputs[name] for name in graph.input_names])
    assert_matches(outputs, *reference_outputs(path, inputs, other_inputs), "f32")
    return Counter(re.findall(r"\] = (\w+)", str(graph)))


def _export(path, module, inputs, **options):
    import torch

    example = tuple(torch.from_numpy(array) for array in inputs.values())
    torch.onnx.export(module.eval(), example, path, input_names=list(inputs), verbose=False, **options)
    return path


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("family", ["resnet", "mobilenet"])
def test_batch_norms_vanish_from_a_cnn(tmp_path, family, dynamo):
    import torch
    import torchvision

    torch.manual_seed(0)
    if family == "resnet":
        module = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1, 1, 1, 1], num_classes=10)
    else:
        module = torchvision.models.MobileNetV2(10, 0.25, [[1, 16, 1, 1], [6, 24, 2, 2]])
    with torch.no_grad():
        for _ in range(20):
            module(torch.randn(4, 3, 33, 33))
    inputs, other = ({"image": torch.randn(2, 3, 33, 33).numpy()} for _ in range(2))
    options = {"optimize": False} if dynamo else {"do_constant_folding": False}
    counts = _check(_export(tmp_path / "cnn.onnx", module, inputs, dynamo=dynamo, **options), inputs, other)
    assert counts["conv"] == sum(isinstance(layer, torch.nn.Conv2d) for layer in module.modules())
    assert counts["mul"] == 1  # the mean over the last image


@pytest.mark.parametrize(("dynamo", "opset"), [(False, 14), (False, 17), (True, 18), (True, 23)])
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_attention_and_gelu_are_found_in_bert(tmp_path, attention, dynamo, opset):
    import torch
    import transformers

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            sizes = {"vocab_size": 50, "hidden_size": 24, "num_attention_heads": 3, "intermediate_size": 40}
            config = transformers.BertConfig(
                num_hidden_layers=2, initializer_range=0.3, attn_implementation=attention, **sizes
            )
            self.bert = transformers.BertModel(config)

        def forward(self, ids, mask):
            return self.bert(input_ids=ids, attention_mask=mask).last_hidden_state

    torch.manual_seed(0)
    ids = np.random.default_rng(0).integers(0, 50, (2, 7))
    inputs, other = ({"ids": ids, "mask": (np.arange(7) < [[6], [used]]).astype(np.int64)} for used in (3, 7))
    counts = _check(
        _export(tmp_path / "bert.onnx", Encoder(), inputs, dynamo=dynamo, opset_version=opset), inputs, other
    )
    assert (counts["attention"], counts["gelu"], counts["exp"], counts["erf"]) == (2, 2, 0, 0)


def test_minilm_as_published():
    workload = minilm(tokens=12)
    counts = _check(workload.path(), workload.inputs(0), workload.inputs(1))
    assert (counts["attention"], counts["gelu"], counts["matmul"]) == (6, 6, 36)
