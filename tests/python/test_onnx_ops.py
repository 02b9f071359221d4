"""What ops mean at their edges: values worked out from the standard, and seeded attributes against ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import tilecast
from onnx_text import interpret, parse, single_node, with_each_engine
from reference import reference_outputs

INT64 = np.iinfo(np.int64)
FIVE = np.arange(5, dtype=np.float32)


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("op", "x", "constants", "attributes", "expected"),
    [
        ("Slice", FIVE, ([-1], [INT64.min], [0], [-2]), {}, [4, 2, 0]),
        ("Slice", FIVE, ([INT64.max], [INT64.min], None, [INT64.min]), {}, [4]),
        ("Slice", FIVE, ([INT64.min], [INT64.max], None, [INT64.max]), {}, [0]),
        ("Slice", FIVE, ([3], [1]), {}, []),
        ("Slice", FIVE, (), {"starts": [1], "ends": [-1], "opset": 9}, [1, 2, 3]),
        ("Gather", FIVE, ([-1, 0, -3, 1],), {}, [4, 0, 2, 1]),
        ("Reshape", np.ones((2, 1, 2), np.float32), ([0, -1],), {}, [[1, 1], [1, 1]]),
        ("Div", np.array([-7, 7, INT64.min]), ([2, -2, -1],), {}, [-3, -3, INT64.min]),
        ("Mod", np.array([-7, 7]), ([2, -2],), {}, [1, -1]),
        ("Add", np.array([2**53]), ([1],), {}, [2**53 + 1]),
        ("Pad", np.array([1]), ([0, 1], 2**60 + 1), {}, [1, 2**60 + 1]),
        ("Pad", FIVE[:3], ([5, 0],), {"mode": "reflect"}, [1, 0, 1, 2, 1, 0, 1, 2]),
        ("Pad", FIVE[:2], (), {"pads": [1, 0], "value": 7.0, "opset": 10}, [7, 0, 1]),
        ("Clip", FIVE, (None, np.float32(2)), {}, [0, 1, 2, 2, 2]),
        ("Clip", FIVE, (), {"min": 3.0, "opset": 7}, [3, 3, 3, 3, 4]),
        ("Softmax", np.zeros((1, 2, 2), np.float32), (), {"opset": 11}, [[[0.25, 0.25], [0.25, 0.25]]]),
        ("Softmax", np.zeros((1, 2, 2), np.float32), (), {"opset": 13}, [[[0.5, 0.5], [0.5, 0.5]]]),
        ("Softmax", floats(-3.4e38, 1e30), (), {}, [0, 1]),
        ("Gelu", floats(-1e20, 1e20), (), {"opset": 20}, [0, np.float32(1e20)]),
        ("Gelu", floats(-1e20, 1e20), (), {"opset": 20, "approximate": "tanh"}, [0, np.float32(1e20)]),
        ("Softplus", floats(1000), (), {}, [1000]),
        ("ReduceMean", np.array([100, 100], np.int8), (), {}, [100]),
        ("ReduceSum", np.ones((2, 0), np.float32), ([1],), {}, [[0], [0]]),
        ("MatMul", np.ones((1, 0), np.float32), (np.ones((0, 2), np.float32),), {}, [[0, 0]]),
        ("LayerNormalization", np.array([-4e4, 4e4], np.float16), (np.ones(2, np.float16),), {}, [-1, 1]),
        ("Neg", np.array([1.5], ml_dtypes.bfloat16), (), {}, [-1.5]),
        ("CumSum", floats(1, np.inf, 2), (0,), {"exclusive": 1}, [0, 1, np.inf]),
        ("ArgMax", floats(1, 3, 3), (), {"select_last_index": 1}, [2]),
        ("Upsample", FIVE[:2], (), {"scales": [2.5], "opset": 7}, [0, 0, 0, 1, 1]),
        ("Resize", FIVE[:4], (floats(0.6),), {"opset": 10}, [0, 2]),
        ("Clip", np.array(3, np.float32), (floats(0), floats(1)), {}, 1),
        (
            "AffineGrid",
            floats(2, 0, 1, 0, 1, 3).reshape(1, 2, 3),
            ([1, 1, 1, 2],),
            {"opset": 20},
            [[[[0, 3], [2, 3]]]],
        ),
        (
            "AveragePool",
            np.full((1, 1, 4), 6, np.float32),
            (),
            {"kernel_shape": [3], "strides": [2], "pads": [1, 1], "ceil_mode": 1, "count_include_pad": 1},
            [[[4, 6, 3]]],
        ),
        ("MaxPool", FIVE[None, None, :2], (), {"kernel_shape": [3], "strides": [2], "ceil_mode": 1}, [[[1]]]),
        ("MaxPool", FIVE[None, None, :4], (), {"kernel_shape": [1], "strides": [2], "ceil_mode": 1}, [[[0, 2]]]),
    ],
)
@with_each_engine
def test_value_from_the_standard(run, op, x, constants, attributes, expected):
    assert run(single_node(op, x, *constants, **attributes), x)[0].tolist() == expected


@with_each_engine
def test_four_bit_weights_are_dequantised(run):
    model = parse("g() => (float[3] y) { y = DequantizeLinear(w, s) }", 21, s=np.array(0.5, np.float32))
    model.graph.initializer.append(onnx.helper.make_tensor("w", onnx.TensorProto.INT4, [3], [-8, 1, 7]))
    assert run(model)[0].tolist() == [-4, 0.5, 3.5]


@pytest.mark.parametrize("field", ["raw_data", "int32_data"])
@pytest.mark.parametrize(
    ("element_type", "stored"), [("FLOAT8E4M3FN", [56, 64, 184]), ("FLOAT8E5M2", [60, 64, 188]), ("INT4", [0x21, 0x0F])]
)
def test_narrow_weights_are_read_from_their_bits(element_type, stored, field):
    model = parse("g() => (float[3] y) { y = DequantizeLinear(w, s) }", 21, s=np.array(1, np.float32))
    data = {field: bytes(stored) if field == "raw_data" else stored}
    model.graph.initializer.add(name="w", data_type=getattr(onnx.TensorProto, element_type), dims=[3], **data)
    assert interpret(model)[0].tolist() == [1, 2, -1]


def test_bfloat16_weights_are_read_from_their_bits():
    model = parse("g() => (float[2] y) { y = Cast <to = 1> (w) }")
    model.graph.initializer.add(name="w", data_type=onnx.TensorProto.BFLOAT16, dims=[2], int32_data=[0x3F80, 0xC000])
    assert interpret(model)[0].tolist() == [1, -2]


@pytest.mark.parametrize(("op", "indices"), [("GatherElements <axis = 1>", [[2], [0]]), ("GatherND", [[0, 2], [0, 0]])])
@with_each_engine
def test_an_index_beyond_its_own_axis_traps(run, op, indices):
    indices = np.array(indices)
    model = parse(f"g(float[2,2] x, int64{list(indices.shape)} i) => (float[] y) {{ y = {op}(x, i) }}")
    with pytest.raises(tilecast.RunError, match=r"out of range|outside"):
        run(model, np.ones((2, 2), np.float32), indices)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("iji,kj,k->i", [(3, 2, 3), (4, 2), (4,)]),
        ("ab,cd->db", [(2, 3), (4, 5)]),
        ("bA", [(2, 3)]),
        (",i->", [(), (3,)]),
    ],
)
@with_each_engine
def test_einsum_matches_numpy(run, equation, shapes):
    arrays = [np.random.default_rng(0).integers(-5, 5, shape) for shape in shapes]
    (y,) = run(single_node("Einsum", *arrays, equation=equation), arrays[0])
    np.testing.assert_array_equal(y, np.einsum(equation, *arrays), strict=True)


def _normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def _window(rng):
    axes = rng.integers(1, 4)
    kernel = rng.integers(1, 4, axes)
    pads = rng.integers(0, np.tile(kernel, 2))
    attributes = {"kernel_shape": kernel.tolist(), "strides": rng.integers(1, 4, axes).tolist(), "pads": pads.tolist()}
    return _normal(rng, 2, 4, *rng.integers(5, 9, axes)), attributes


def _conv(rng):
    x, attributes = _window(rng)
    op, groups = rng.choice(["Conv", "ConvTranspose"]), int(rng.choice([1, 2]))
    weights = _normal(rng, *((6, 4 // groups) if op == "Conv" else (4, 6 // groups)), *attributes["kernel_shape"])
    attributes["dilations"] = rng.integers(1, 3, x.ndim - 2).tolist()
    if op == "ConvTranspose":
        attributes["output_padding"] = rng.integers(0, attributes["strides"]).tolist()
    return x, single_node(op, x, weights, _normal(rng, 6), group=groups, **attributes)


def _pool(rng):
    x, attributes = _window(rng)
    op = rng.choice(["MaxPool", "AveragePool"])
    if op == "AveragePool":
        attributes["count_include_pad"] = int(rng.integers(2))
    return x, single_node(op, x, opset=22, outputs=1 + (op == "MaxPool"), ceil_mode=int(rng.integers(2)), **attributes)


def _col2im(rng):
    image, block, strides, dilations = (rng.integers(*limits, 2) for limits in [(5, 9), (1, 4), (1, 4), (1, 3)])
    pads = rng.integers(0, 3, 4)
    blocks = (image + pads[:2] + pads[2:] - (block - 1) * dilations - 1) // strides + 1
    x = _normal(rng, 2, 3 * block.prod(), blocks.prod())
    return x, single_node("Col2Im", x, image, block, strides=strides, dilations=dilations, pads=pads)


def _resize(rng):
    x = _normal(rng, 1, 2, *rng.choice([4, 8], 2))
    attributes = {
        "mode": rng.choice(["nearest", "linear", "cubic"]),
        "coordinate_transformation_mode": rng.choice(
            ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
        ),
        "nearest_mode": rng.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
    }
    return x, single_node("Resize", x, None, floats(1, 1, *rng.choice([0.5, 2, 4], 2)), **attributes)


def _nearest_by_an_inexact_scale(rng):
    x = _normal(rng, 1, 1, *rng.choice([10, 30, 50], 2))
    attributes = {
        "coordinate_transformation_mode": rng.choice(["half_pixel", "pytorch_half_pixel", "asymmetric"]),
        "nearest_mode": rng.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
    }
    scales = rng.choice([0.3, 0.6, 0.7, 1.1, 1.2, 2.2, 1 / 3, 4 / 3], 2)
    return x, single_node("Resize", x, None, floats(1, 1, *scales), mode="nearest", **attributes)


def _recurrent(rng):
    op, gates, flag = [("RNN", 1, None), ("GRU", 3, "linear_before_reset"), ("LSTM", 4, "input_forget")][
        rng.integers(3)
    ]
    direction = rng.choice(["forward", "reverse", "bidirectional"])
    ways, x = 1 + (direction == "bidirectional"), _normal(rng, 5, 3, 2)
    operands = [_normal(rng, ways, gates * 4, 2), _normal(rng, ways, gates * 4, 4), _normal(rng, ways, gates * 8)]
    operands += [rng.integers(0, 6, 3, np.int32), _normal(rng, ways, 3, 4)]
    if op == "LSTM":
        operands += [_normal(rng, ways, 3, 4), _normal(rng, ways, 12)]
    attributes = {flag: int(rng.integers(2))} if flag else {}
    if rng.integers(2):
        attributes["clip"] = 0.7
    return x, single_node(
        op, x, *operands, outputs=2 + (op == "LSTM"), hidden_size=4, direction=direction, **attributes
    )


@pytest.mark.parametrize("make", [_conv, _pool, _col2im, _resize, _nearest_by_an_inexact_scale, _recurrent])
@with_each_engine
def test_seeded_attributes_match_onnx_runtime(run, make):
    for seed in range(60):
        x, model = make(np.random.default_rng(seed))
        for actual, expected in zip(run(model, x), reference_outputs(model, {"x": x})[0], strict=True):
            np.testing.assert_allclose(actual, expected, atol=2e-5, err_msg=str(model.graph.node), strict=True)


@pytest.mark.parametrize("precision", ["f16", "dlf16", "bf16"])
@pytest.mark.parametrize(
    ("body", "x", "expected"),
    [
        ("y = LayerNormalization(x, ones)", [-3e4, 3e4], [-1, 1]),
        ("y = LpNormalization(x)", [3e4, 4e4], [0.6, 0.8]),
        ("masked = Add(x, mask) \n y = Softmax(masked)", [1, 2], [1, 0]),
        ("y = Gelu(x)", [-3e4, 3e4], [0, 3e4]),
        ('y = Gelu <approximate = "tanh"> (x)', [-3e4, 3e4], [0, 3e4]),
        ("i = Cast <to = 7> (x) \n j = Add(i, big) \n k = Sub(j, near) \n y = Cast <to = 1> (k)", [0, 2], [1, 3]),
    ],
)
def test_range_in_sixteen_bits(body, x, expected, precision):
    constants = {"ones": floats(1, 1), "mask": floats(0, -3.4e38), "big": np.array(2**40 + 1), "near": np.array(2**40)}
    model = parse(f"g(float[2] x) => (float[2] y) {{ {body} }}", 20, **constants)
    (y,) = tilecast.Runtime(tilecast.compile(model, precision=precision)).run(floats(*x))
    np.testing.assert_allclose(y, expected, rtol=2**-7)


def test_a_cache_is_not_written_past_its_end():
    cache, new = np.zeros((2, 3, 4, 2), np.float32), np.ones((2, 3, 2, 2), np.float32)
    text = "g(float[2, 3, 4, 2] c, int64[2] at) => (float[] y) { y = TensorScatter(c, new, at) }"
    runtime = tilecast.Runtime(tilecast.compile(parse(text, 24, new=new), host="never"))
    assert runtime.run(cache, np.array([2, 1]))[0].mean((1, 3)).tolist() == [[0, 0, 1, 1], [0, 1, 1, 0]]
    with pytest.raises(tilecast.RunError):
        runtime.run(cache, np.array([3, 1]))
