"""The networks that published measurements ran, as graphs that can be timed."""

import math
from functools import cache

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._demo.data import seeded_images
from tilecast._demo.resnet import build_resnet50
from tilecast._frontends import import_model
from tilecast._llm.blocks import Blocks
from tilecast._llm.weights import Weights


@cache
def resnet50(batch: int, *, takes_int8: bool) -> _core.Graph:
    model, _ = build_resnet50(seeded_images(2, seed=0, size=32))
    graph = model.graph
    element = onnx.TensorProto.INT8 if takes_int8 else onnx.TensorProto.FLOAT
    name = "codes" if takes_int8 else "image"
    graph.input[0].CopyFrom(helper.make_tensor_value_info(name, element, (batch, 3, 224, 224)))
    graph.output[0].ClearField("type")
    if takes_int8:
        graph.initializer.append(numpy_helper.from_array(np.array(1 / 32, np.float32), "step"))
        graph.node.insert(0, helper.make_node("DequantizeLinear", ["codes", "step"], ["image"]))
    return import_model(model, None, None)


def bert_base(tokens: int) -> _core.Graph:
    """The encoder of Devlin et al. (2019), from one sequence's token ids and mask to its last hidden states."""
    layers, heads, width, vocabulary = 12, 12, 768, 30522
    by_heads = [1, tokens, heads, width // heads]
    blocks = Blocks(Weights(None), 1, tokens, tokens)

    def norm(name: str, x: Value) -> Value:
        blocks.builder.set_layer(name)
        return x.standardise([1], 1e-12)[0] * blocks.weight(f"{name}.weight", width) + blocks.weight(name, width)

    x = norm("embeddings", blocks.embed("words", vocabulary, width) + blocks.weight("positions", tokens, width))
    mask = blocks.builder.input("mask", np.float32, [1, 1, 1, tokens])
    for layer in range(layers):
        q, k, v = (
            blocks.linear(f"{layer}.{name}", x, width, bias=True).reshape(by_heads).transpose([0, 2, 1, 3])
            for name in ("query", "key", "value")
        )
        blocks.builder.set_layer(f"{layer}.attention")
        mixed = q.attention(k, v, mask, None, math.sqrt(heads / width)).transpose([0, 2, 1, 3]).reshape([tokens, width])
        x = norm(f"{layer}.first_norm", x + blocks.linear(f"{layer}.output", mixed, width, bias=True))
        inner = blocks.linear(f"{layer}.up", x, 4 * width, bias=True).apply(Arithmetic.GELU)
        x = norm(f"{layer}.second_norm", x + blocks.linear(f"{layer}.down", inner, width, bias=True))
    blocks.builder.output("states", x)
    return blocks.builder.finish()
