"""Files that ONNX Runtime's optimisers and quantisers write give what ONNX Runtime computes from them."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import GraphOptimizationLevel, quantization

import tilecast
from onnx_text import parse
from runtime_tools import assert_matches, error_of, ops_of, optimised


def seeded(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def saved(folder, text, opset=18, **shapes):
    weights = {name: seeded(*shape, seed=len(name)) / np.float32(shape[-1] ** 0.5) for name, shape in shapes.items()}
    model = parse(text, opset, **weights)
    del model.opset_import[1:]
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


@pytest.fixture
def network(tmp_path):
    text = """network (float[2, 8, 9, 9] x) => (float[2, 6] y, float[2, 6] logits) {
        a = Conv<pads=[1, 1, 1, 1]>(x, first, bias)  b = Relu(a)
        c = Conv(b, second)  d = LeakyRelu<alpha=0.2>(c)
        e = Add(b, d)  gate = Sigmoid(c)  f = Mul(e, gate)
        g = Concat<axis=1>(f, d)  h = AveragePool<kernel_shape=[3, 3], strides=[2, 2]>(g)
        i = GlobalAveragePool(h)  j = Flatten(i)
        k = Gemm<transB=1>(j, hidden, bias)  l = Tanh(k)  logits = Gemm(l, head)  y = Softmax(logits)
    }"""
    return saved(tmp_path, text, first=(16, 8, 3, 3), bias=(16,), second=(16, 16, 1, 1), hidden=(16, 32), head=(16, 6))


@pytest.fixture
def block(tmp_path):
    """In an opset that has neither LayerNormalization nor Gelu."""
    text = """block (float[2, 5, 64] x) => (float[2, 5, 64] y)
    <float two = {2}, float one = {1}, float half = {0.5}, float root = {1.4142135}, float tiny = {0.00001}> {
        a = MatMul(x, up)  b = Add(a, bias)
        c = Div(b, root)  d = Erf(c)  e = Add(d, one)  f = Mul(b, e)  g = Mul(f, half)
        h = MatMul(g, down)  gate = Sigmoid(h)  i = Mul(h, gate)  sum = Add(i, x)
        mean = ReduceMean<axes=[-1]>(sum)  j = Sub(sum, mean)  k = Pow(j, two)  l = ReduceMean<axes=[-1]>(k)
        m = Add(l, tiny)  n = Sqrt(m)  o = Div(j, n)  p = Mul(o, scale)  normed = Add(p, shift_)
        q = Pow(normed, two)  r = ReduceMean<axes=[-1]>(q)  s = Add(r, tiny)  t = Sqrt(s)  u = Div(normed, t)
        v = Mul(u, scale)  turned = Transpose<perm=[0, 2, 1]>(v)  w = MatMul(v, turned)  y = MatMul(w, x)
    }"""
    return saved(tmp_path, text, 14, up=(64, 96), bias=(96,), down=(96, 64), scale=(64,), shift_=(64,))


class Samples(quantization.CalibrationDataReader):
    def __init__(self, *shape):
        self.samples = ({"x": seeded(*shape, seed=seed)} for seed in range(4))

    def get_next(self):
        return next(self.samples, None)


def test_optimised_graphs(network):
    assert_matches(optimised(network), {"x": seeded(2, 8, 9, 9)}, {"FusedConv", "FusedGemm"})


def test_optimised_transformer_blocks(block):
    ops = {"SkipLayerNormalization", "QuickGelu", "FusedMatMul", "SimplifiedLayerNormalization"}
    assert_matches(optimised(block), {"x": seeded(2, 5, 64)}, ops)


def test_a_layout_for_one_processor_is_refused_with_the_remedy(network):
    model = onnx.load(optimised(network, GraphOptimizationLevel.ORT_ENABLE_ALL))
    if "ReorderInput" not in ops_of(model):  # not every processor has such a layout
        model.graph.node[0].domain = "com.microsoft.nchwc"
    with pytest.raises(tilecast.UnsupportedError, match="save the model at ORT_ENABLE_EXTENDED"):
        tilecast.compile(model)


@pytest.mark.parametrize("level", [GraphOptimizationLevel.ORT_DISABLE_ALL, GraphOptimizationLevel.ORT_ENABLE_ALL])
@pytest.mark.parametrize("per_channel", [False, True])
def test_static_quantisation(network, level, per_channel):
    path, codes = network.with_name("static.onnx"), quantization.QuantType
    quantization.quantize_static(
        network,
        path,
        Samples(2, 8, 9, 9),
        quantization.QuantFormat.QOperator,
        per_channel=per_channel,
        reduce_range=True,  # without it, ONNX Runtime's sums saturate on some processors
        activation_type=codes.QUInt8,
        weight_type=codes.QInt8,
    )
    names = ("Add", "Mul", "Sigmoid", "LeakyRelu", "Concat", "Softmax", "AveragePool", "GlobalAveragePool")
    ops = {"QGemm", *(f"QLinear{name}" for name in names)}
    assert_matches(optimised(path, level), {"x": seeded(2, 8, 9, 9)}, ops, 0.02)


def test_dynamic_quantisation(block):
    path = block.with_name("dynamic.onnx")
    quantization.quantize_dynamic(block, path, per_channel=True, reduce_range=True)
    assert_matches(optimised(path), {"x": seeded(2, 5, 64)}, {"DynamicQuantizeMatMul"}, 0.005)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantised_lstm(tmp_path, per_channel):
    text = """lstm (float[6, 2, 10] x) => (float[6, 2, 2, 8] y) {
        y = LSTM<hidden_size=8, direction="bidirectional">(x, W, R, B)
    }"""
    path, inputs = tmp_path / "dynamic.onnx", {"x": seeded(6, 2, 10)}
    original = saved(tmp_path, text, W=(2, 32, 10), R=(2, 32, 8), B=(2, 64))
    quantization.quantize_dynamic(original, path, per_channel=per_channel, reduce_range=True)
    assert_matches(path, inputs, {"DynamicQuantizeLSTM"}, 0.015)


@pytest.mark.models
@pytest.mark.parametrize("is_symmetric", [False, True])
def test_weights_of_four_bits_stay_so_in_dram(tmp_path, is_symmetric):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    text = "head (int64[1, 2] ids) => (float[1, 2, 768] y) { x = Gather(table, ids)  y = MatMul(x, weights) }"
    original, path = saved(tmp_path, text, 21, table=(2000, 512), weights=(512, 768)), tmp_path / "narrow.onnx"
    quantiser = MatMulNBitsQuantizer(
        str(original), block_size=32, is_symmetric=is_symmetric, op_types_to_quantize=("MatMul", "Gather")
    )
    quantiser.process()
    quantiser.model.save_model_to_file(str(path))
    inputs = {"ids": np.array([[1999, 7]])}
    assert_matches(path, inputs, {"MatMulNBits", "GatherBlockQuantized"})
    executable = tilecast.compile(path)
    assert 0.5 < tilecast.profile(executable).summary()["dram_bytes"] / (512 * 768) < 0.7
    executable.save(tmp_path / "narrow.tcast")
    assert (tmp_path / "narrow.tcast").stat().st_size / (512 * 2768) < 0.7
    expected = onnxruntime.InferenceSession(path).run(None, inputs)
    assert error_of(tilecast.Runtime(executable).run(inputs), expected) < 0.005
