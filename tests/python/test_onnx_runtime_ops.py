"""The ops of com.microsoft one at a time, against ONNX Runtime, in forms that its tools write only for some models."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import tilecast
from onnx_text import run_on_chip

RNG = np.random.default_rng(0)


class Given:
    """An operand that is an input of the model. Others are initialisers."""

    def __init__(self, array):
        self.array = np.asarray(array)


def real(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def x(*shape):
    return Given(real(*shape))


def codes(*shape, dtype=np.uint8, least=0, most=256):
    return RNG.integers(least, most, shape).astype(dtype)


def int32(values):
    return np.array(values, np.int32)


def case(op, *operands, outputs=1, **attributes):
    names = [f"x{at}" if each is not None else "" for at, each in enumerate(operands)]
    given = {name: each.array for name, each in zip(names, operands, strict=True) if isinstance(each, Given)}
    results = [f"y{at}" if is_kept else "" for at, is_kept in enumerate(np.broadcast_to(*_kept(outputs)))]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain="com.microsoft", **attributes)],
        op,
        [helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape) for k, v in given.items()],
        [helper.make_empty_tensor_value_info(name) for name in results if name],
        [
            numpy_helper.from_array(np.asarray(each), name)
            for name, each in zip(names, operands, strict=True)
            if name and name not in given
        ],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return pytest.param(helper.make_model(graph, ir_version=10, opset_imports=opsets), given, id=op)


def _kept(outputs):
    return (True, outputs) if isinstance(outputs, int) else (outputs, len(outputs))


def grouped(tokens, past, lengths, total, *more, **attributes):
    caches = [x(2, 2, past, 16), x(2, 2, past, 16)] if past else [None, None]
    heads = x(2, tokens, 64), x(2, tokens, 32), x(2, tokens, 32)
    operands = *heads, *caches, Given(int32(lengths) - 1), int32(total), *more
    return case("GroupQueryAttention", *operands, num_heads=4, kv_num_heads=2, outputs=3, **attributes)


def n_bits(depth, bits, *more, **attributes):
    groups = -(-depth // 16)
    weights = codes(6, groups, 2 * bits), real(6, groups) / 2**bits
    return case("MatMulNBits", x(2, 3, depth), *weights, *more, K=depth, N=6, bits=bits, block_size=16, **attributes)


def quantised(*shape):
    return Given(codes(*shape)), np.float32(0.03), np.uint8(120)


RESULT = np.float32(0.021), np.uint8(100)
MASK = Given(int32([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]]))
MERGED = x(2, 5, 8), real(8, 24) / 2, real(24)
TABLES = real(20, 8), real(20, 8)
EMBEDDED = Given(codes(2, 5, dtype=np.int32, most=9)), Given(codes(2, 5, dtype=np.int32, most=2))
CASES = [
    case(
        "FusedConv",
        x(1, 2, 5, 5),
        real(3, 2, 3, 3),
        real(3),
        x(1, 3, 3, 3),
        activation="Clip",
        activation_params=[-1.0, 2.0],
    ),
    case(
        "FusedGemm",
        x(4, 3),
        real(5, 4),
        real(5),
        transA=1,
        transB=1,
        activation="Selu",
        activation_alpha=1.5,
        activation_gamma=2.0,
    ),
    case("FusedMatMul", x(4, 2, 3, 5), x(6, 2, 3, 4), alpha=0.5, transA=1, transB=1, transBatchA=1, transBatchB=1),
    case("FastGelu", x(2, 3, 4), real(4)),
    case("QuickGelu", x(3, 4)),
    case("NhwcMaxPool", Given(codes(1, 5, 6, 3)), kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
    case("SkipLayerNormalization", x(2, 3, 8), x(1, 3, 8), real(8), real(8), real(8), outputs=[1, 0, 0, 1]),
    case("SkipSimplifiedLayerNormalization", x(2, 3, 8), x(2, 3, 8), real(8), real(8), outputs=[1, 0, 0, 1]),
    case("EmbedLayerNormalization", *EMBEDDED, real(9, 8), real(7, 8), real(2, 8), real(8), real(8), MASK, outputs=3),
    case(
        "EmbedLayerNormalization",
        EMBEDDED[0],
        None,
        real(9, 8),
        real(9, 8),
        None,
        real(8),
        real(8),
        None,
        EMBEDDED[0],
        outputs=2,
    ),
    case("QLinearWhere", Given(real(3, 4) > 0), *quantised(3, 4), *quantised(3, 4), *RESULT),
    case("QLinearSoftmax", *quantised(2, 3, 4), np.float32(1 / 256), np.uint8(0), axis=1, opset=12),
    case(
        "QLinearAveragePool", *quantised(1, 5, 5, 2), *RESULT, kernel_shape=[2, 2], pads=[1, 0, 0, 1], channels_last=1
    ),
    case("QLinearGlobalAveragePool", *quantised(1, 2, 2, 6), *RESULT, channels_last=1),
    case(
        "QLinearConv",
        *quantised(1, 5, 5, 2),
        codes(3, 2, 2, 2),
        np.float32(0.002),
        np.uint8(128),
        *RESULT,
        channels_last=1,
    ),
    case(
        "QGemm",
        *quantised(4, 3),
        codes(5, 4),
        abs(real(5)) / 99,
        codes(5),
        int32(real(5) * 999),
        transA=1,
        transB=1,
        alpha=0.5,
    ),
    case("DynamicQuantizeMatMul", x(2, 3, 8), codes(8, 5), abs(real(5)) / 99, codes(5), real(5)),
    case(
        "MatMulIntegerToFloat",
        Given(codes(3, 8)),
        codes(8, 5),
        np.float32(0.01),
        abs(real(5)) / 99,
        np.uint8(9),
        codes(5),
        real(5),
    ),
    case(
        "QAttention",
        Given(codes(2, 5, 8)),
        codes(8, 24),
        real(24),
        np.float32(0.01),
        abs(real(24)) / 199,
        MASK,
        np.uint8(120),
        codes(24),
        num_heads=2,
    ),
    case(
        "QEmbedLayerNormalization",
        *EMBEDDED,
        codes(9, 8),
        codes(7, 8),
        codes(2, 8),
        codes(8),
        codes(8),
        MASK,
        *abs(real(5)) / 99,
        *codes(5),
        outputs=2,
    ),
    case("Attention", *MERGED, MASK, num_heads=2),
    case("Attention", *MERGED, Given(int32([3, 5])), None, x(1, 2, 5, 5), num_heads=2, scale=0.3),
    case("Attention", *MERGED, Given(int32([3, 5, 1, 2])), num_heads=2, qkv_hidden_sizes=[6, 6, 12]),
    case("Attention", *MERGED, Given(codes(2, 5, 5, dtype=np.int32, most=3).clip(0, 1)), num_heads=2),
    case("Attention", *MERGED, None, x(2, 2, 2, 3, 4), num_heads=2, unidirectional=1, outputs=2),
    case("MultiHeadAttention", x(2, 3, 8), x(2, 5, 8), x(2, 5, 12), real(28), MASK, x(2, 1, 3, 5), num_heads=2),
    case("MultiHeadAttention", x(2, 3, 8), x(2, 2, 5, 4), x(2, 2, 5, 4), real(24), num_heads=2),
    case(
        "MultiHeadAttention",
        *(x(2, 2, 8) for _ in "qkv"),
        None,
        None,
        None,
        x(2, 2, 3, 4),
        x(2, 2, 3, 4),
        num_heads=2,
        unidirectional=1,
        outputs=3,
    ),
    case("RotaryEmbedding", x(2, 3, 32), Given([4]), *TABLES),
    case(
        "RotaryEmbedding",
        x(2, 2, 3, 24),
        Given([[1, 5, 2], [0, 9, 3]]),
        *TABLES,
        interleaved=1,
        rotary_embedding_dim=16,
        num_heads=2,
    ),
    grouped(5, 0, [5, 5], 5, *TABLES, do_rotary=1),
    grouped(1, 6, [7, 7], 7, *TABLES, do_rotary=1, rotary_interleaved=1),
    grouped(1, 9, [7, 4], 7, local_window_size=3),
    grouped(1, 6, [7, 4], 7, *TABLES, Given([[9], [2]]), x(2, 1, 1, 7), do_rotary=1),
    grouped(4, 0, [4, 4], 4, None, None, None, None, real(4), softcap=1.5),
    grouped(4, 0, [4, 4], 4, smooth_softmax=1),
    case(
        "GroupQueryAttention",
        x(1, 3, 64),
        None,
        None,
        x(1, 1, 4, 16),
        x(1, 1, 4, 16),
        Given(int32([6])),
        int32(7),
        num_heads=2,
        kv_num_heads=1,
        outputs=3,
    ),
    n_bits(48, 4),
    n_bits(41, 4, codes(6, 2), None, real(6)),
    n_bits(48, 8, codes(6, 3)),
    n_bits(48, 2, codes(6, 1)),
    n_bits(48, 4, real(6, 3) + 8),
    n_bits(48, 4, None, int32(RNG.permutation(48) // 16)),
    *(
        case("MatMulBnb4", x(3, 24), codes(60), abs(real(8)), K=24, N=5, block_size=16, quant_type=kind)
        for kind in (0, 1)
    ),
    case("GatherBlockQuantized", codes(7, 24), Given([[1, -2, 6]]), real(7, 3), codes(7, 2), block_size=16),
    case("GatherBlockQuantized", codes(7, 32), Given([4, 0]), real(7, 2), block_size=16, bits=8),
    case(
        "GatherBlockQuantized",
        codes(7, 20, dtype=ml_dtypes.int4, least=-8, most=8),
        Given([4, 0]),
        real(7, 2),
        block_size=16,
    ),
    case(
        "GatherBlockQuantized",
        codes(20, 3, dtype=ml_dtypes.uint4, most=16),
        Given([19, 2]),
        real(2, 3),
        codes(2, 3, dtype=ml_dtypes.uint4, most=16),
        block_size=16,
        quantize_axis=0,
    ),
]


@pytest.mark.parametrize(("model", "inputs"), CASES)
def test_a_node_gives_what_onnx_runtime_does(model, inputs):
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    for actual, wanted in zip(run_on_chip(model, *inputs.values()), expected, strict=True):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
        if model.graph.name == "GroupQueryAttention" and wanted.ndim == 4:  # rows past the end may hold anything
            actual[wanted == 0] = 0
        if wanted.dtype == np.uint8:  # a tie may round either way
            assert abs(actual.astype(int) - wanted).max() <= 1
            assert (actual == wanted).mean() > 0.9
        else:
            np.testing.assert_allclose(actual, wanted, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (case("Tokenizer", x(2)), "Tokenizer.* as it was before optimising"),
        (case("Attention", *MERGED), "'num_heads' is missing"),
        (case("Attention", *MERGED, num_heads=2, do_rotary=1), "'do_rotary' is 1"),
        (case("Attention", *MERGED, num_heads=0), "malformed"),
        (case("Gelu", x(2), surprise=1), "'surprise'"),
        (grouped(1, 6, [7, 7], 7, *[None] * 5, real(1)), "'k_scale' is not supported"),
        (case("MatMulNBits", x(1, 32), codes(6, 1, 8), real(6, 2), K=32, N=6, block_size=16), "malformed"),
    ],
)
def test_a_refusal_names_its_cause(bad, message):
    with pytest.raises(tilecast.Error, match=message):
        tilecast.compile(bad.values[0])


def test_a_batch_of_caches_takes_no_more_commands_than_a_pair():
    def commands(batch):
        operands = [x(batch, 1, 32) for _ in range(3)] + [x(batch, 2, 8, 16) for _ in range(2)]
        lengths = Given(int32([4] * batch)), int32(8)
        model, _ = case("GroupQueryAttention", *operands, *lengths, outputs=3, num_heads=2, kv_num_heads=2).values
        return sum(tilecast.profile(tilecast.compile(model)).summary()["commands"].values())

    assert commands(16) <= commands(2)


@pytest.mark.parametrize(
    ("activation", "given", "defaults"),
    [
        ("HardSigmoid", {"beta": 0.1}, {"alpha": 0.2}),
        ("Selu", {"gamma": 2.0}, {"alpha": 1.67326319}),
        ("Selu", {"alpha": 1.5, "beta": 9.0, "gamma": 2.0}, {}),
    ],
)
def test_a_gemms_activation_takes_its_parameters_by_name(activation, given, defaults):
    """ONNX Runtime has no defaults, so it is given the standard's."""
    operands = x(3, 4), real(4, 5)
    (model, inputs), (whole, _) = (
        case("FusedGemm", *operands, activation=activation, **{f"activation_{k}": v for k, v in each.items()}).values
        for each in (given, given | defaults)
    )
    expected = onnxruntime.InferenceSession(whole.SerializeToString()).run(None, inputs)
    np.testing.assert_allclose(run_on_chip(model, *inputs.values()), expected, atol=1e-5)
