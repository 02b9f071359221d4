"""Host ops and sizes that depend on data, on the simulated chip."""

import numpy as np
import pytest

import tilecast
from onnx_text import parse, single_node
from reference import reference_outputs

SYSTEMS = [("atom", 1), ("rebel100", 1), ("atom", 2)]


def ints(*numbers):
    return np.array(numbers, np.int64)


def floats(*numbers):
    return np.array(numbers, np.float32)


def check(model, input_sets, *system, **options):
    """Compares with ONNX Runtime, and returns the executable."""
    executable = tilecast.compile(model, *system, precision="f32", **options)
    tilecast.verify(executable)
    runtime = tilecast.Runtime(executable, shuffle_seed=1)
    for inputs, expected in zip(input_sets, reference_outputs(model, *input_sets), strict=True):
        for output, right in zip(runtime.run(inputs), expected, strict=True):
            np.testing.assert_allclose(output, right, rtol=1e-4, atol=1e-5, strict=True)
    return executable


def detector():
    """A YOLO-style head on a 16 x 16 grid, with the tail that exporters put after its NMS."""
    random = np.random.default_rng(0)
    return parse(
        """detector (float[1,3,32,32] image) => (float[n,6] found, int64[n] classes) {
            hidden = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (image, w1)
            gate = Sigmoid (hidden)
            active = Mul (hidden, gate)
            head = Conv (active, w2)
            flat = Reshape (head, cells)
            squashed = Sigmoid (flat)
            raw, scores = Split <axis = 1> (squashed, parts)
            scaled = Mul (raw, scale)
            moved = Add (scaled, grid)
            boxes = Transpose <perm = [0, 2, 1]> (moved)
            [nms] kept = NonMaxSuppression <center_point_box = 1> (boxes, scores, most, overlap, least)
            [pick] box = Gather <axis = 1> (kept, two)
            classes = Gather <axis = 1> (kept, one)
            all_boxes = Squeeze (boxes, first)
            corners = Gather (all_boxes, box)
            score = GatherND (scores, kept)
            label = Cast <to = 1> (classes)
            score_column = Unsqueeze (score, last)
            label_column = Unsqueeze (label, last)
            found = Concat <axis = 1> (corners, score_column, label_column)
        }""",
        w1=random.normal(0, 0.3, (16, 3, 3, 3)).astype(np.float32),
        w2=random.normal(0, 0.3, (7, 16, 1, 1)).astype(np.float32),
        cells=ints(1, 7, -1),
        parts=ints(4, 3),
        scale=floats(2, 2, 16, 16).reshape(4, 1),
        grid=np.concatenate([2 * np.indices((16, 16)).reshape(2, -1), np.zeros((2, 256))]).astype(np.float32),
        most=ints(20),
        overlap=floats(0.3),
        least=floats(0.85),
        one=np.array(1),
        two=np.array(2),
        first=ints(0),
        last=ints(-1),
    )


def images():
    random = np.random.default_rng(1)
    return [{"image": random.normal(0, spread, (1, 3, 32, 32)).astype(np.float32)} for spread in (1, 0.7, 0)]


@pytest.mark.parametrize("host", ["needed", "faster"])
@pytest.mark.parametrize(("chip", "devices"), SYSTEMS)
def test_a_detector_with_its_nms(chip, devices, host):
    counts = [len(found) for found, _ in reference_outputs(detector(), *images())]
    assert 60 >= counts[0] > counts[1] > counts[2] == 0
    check(detector(), images(), chip, devices=devices, host=host)


def test_a_saved_detector_keeps_its_counts(tmp_path):
    tilecast.compile(detector(), precision="f32").save(tmp_path / "detector.tcast")
    executable = tilecast.load(tmp_path / "detector.tcast")
    assert executable.outputs[0].shape == (60, 6)
    (expected, _), *_ = reference_outputs(detector(), images()[1])
    assert tilecast.Runtime(executable).run(images()[1])[0].shape == expected.shape


def test_the_summary_says_what_is_on_the_host_and_why():
    summary = tilecast.profile(tilecast.compile(detector())).summary()
    assert summary["host_ops"] == ["nms"]
    assert "depends on data" in summary["host_reasons"]["nms"]


def test_a_tiny_tail_is_faster_on_the_host_and_large_work_is_not():
    model = parse(
        """classify (float[1000] x, float[512,512] image) => (int64[5] y, float[512,512] z) {
            e = Exp (x)
            [best] values, places = TopK (e, k)
            [label] y = Gather (labels, places)
            z = Tanh (image)
        }""",
        k=ints(5),
        labels=np.arange(1000) * 7 % 1000,
    )
    random = np.random.default_rng(3)
    inputs = {"x": random.normal(size=1000).astype(np.float32), "image": np.ones((512, 512), np.float32)}
    needed, faster = (tilecast.profile(check(model, [inputs], host=use)).summary() for use in ("needed", "faster"))
    assert (needed["host_ops"], faster["host_ops"]) == (["best"], ["best", "label"])
    assert "faster" in faster["host_reasons"]["label"]
    assert faster["latency_us"] < needed["latency_us"]


def test_host_never_names_the_op():
    with pytest.raises(tilecast.UnsupportedError, match="non_max_suppression, in layer 'nms'"):
        tilecast.compile(detector(), host="never")
    with pytest.raises(tilecast.InputError, match="never, needed, faster"):
        tilecast.compile(detector(), host="always")


def test_a_larger_sort_takes_longer():
    x = np.zeros(10_000, np.float32)
    few, all_ = (tilecast.profile(tilecast.compile(single_node("TopK", x, [k]))).summary() for k in (1, 10_000))
    assert all_["host_us"] > 10 * few["host_us"]


@pytest.mark.parametrize(("chip", "devices"), SYSTEMS)
def test_host_ops_between_device_ops(chip, devices):
    random = np.random.default_rng(2)
    model = parse(
        """mixed (float[64,96] x) => (float[64,96] y, int64[64,5] places) {
            product = MatMul (x, w)
            best, places = TopK (product, k)
            sparse = ScatterElements <axis = 1> (base, places, best)
            y = MatMul (sparse, w)
        }""",
        w=random.normal(0, 0.1, (96, 96)).astype(np.float32),
        k=ints(5),
        base=random.normal(size=(64, 96)).astype(np.float32),
    )
    check(model, [{"x": random.normal(size=(64, 96)).astype(np.float32)}], chip, devices=devices)


def test_values_on_the_host_stay_exact_in_a_narrow_precision():
    big = ints(2**62 + 1, 2**62 + 3, 2**62 + 2)
    assert tilecast.Runtime(tilecast.compile(single_node("TopK", big, [2]))).run(big)[0].tolist() == [big[1], big[2]]
    model = single_node("ScatterND", floats(0, 1.00001), [[0]], floats(1.00002))
    assert (tilecast.Runtime(tilecast.compile(model)).run(floats(0, 1.00001))[0] == floats(1.00002, 1.00001)).all()


def test_a_scatter_out_of_range_is_an_error_and_the_runtime_lives_on():
    model = parse("f (int64[1] i) => (float[3] y) { y = ScatterElements (x, i, u) }", x=floats(1, 2, 3), u=floats(9))
    runtime = tilecast.Runtime(tilecast.compile(model))
    with pytest.raises(tilecast.Error, match="index 3 is out of range"):
        runtime.run(ints(3))
    assert runtime.run(ints(-1))[0].tolist() == [1, 2, 9]


def masked(tail, output="float[n,m] y"):
    """`rows` are those of x whose first element is positive."""
    return parse(
        f"""masked (float[6,3] x) => ({output}) {{
            column = Gather <axis = 1> (x, zero)
            mask = Greater (column, nought)
            rows = Compress <axis = 0> (x, mask)
            count = Shape <end = 1> (rows)
            {tail}
        }}""",
        zero=np.array(0),
        one=np.array(1),
        nought=floats(0),
        three=floats(3),
        **{name: ints(number) for name, number in {"c0": 0, "c1": 1, "c2": 2, "c4": 4, "c9": 9, "back": -1}.items()},
    )


MASKS = [{"x": np.arange(18, dtype=np.float32).reshape(6, 3)[[3, 0, 5, 1, 4, 2]] - cut} for cut in (-1, 4, 13, 99)]


@pytest.mark.parametrize("host", ["needed", "faster"])
@pytest.mark.parametrize(
    "tail",
    [
        "y = Softmax (rows)",
        "y = Transpose (rows)",
        "square = Slice (x, c1, c4) \n y = MatMul (rows, square)",
        "y = Concat <axis = 0> (rows, x, rows)",
        "y = Slice (rows, c1, c9, c0, c2)",
        "y = Slice (x, c0, count)",
        "y = ReduceSum (rows, c0)",
        "shape = Concat <axis = 0> (back, c1) \n y = Reshape (rows, shape)",
        "shape = Concat <axis = 0> (count, c2) \n z = ConstantOfShape (shape) \n y = Concat <axis = 1> (rows, z)",
        "more = Sub (c9, count) \n pads = Concat <axis = 0> (c0, c0, more, c0) \n y = Pad (rows, pads)",
        "more = Sub (c9, count) \n shape = Concat <axis = 0> (more, c2) \n y = ConstantOfShape (shape)",
        "last = Sub (count, c1) \n end = Squeeze (last) \n i = Range (zero, end, one) \n y = Gather (x, i)",
        "top = Slice (rows, c0, c1) \n shape = Shape (top) \n y = Reshape <allowzero = 1> (top, shape)",
        "i = Cast <to = 7> (rows) \n j = Mod (i, c4) \n k = Sub (j, c2) \n y = ScatterElements (x, k, rows)",
        "k = Min (count, c2) \n y, places = TopK <axis = 0> (rows, k)",
        "second = Gather <axis = 1> (rows, zero) \n low = Less (second, three) \n y = Compress <axis = 0> (rows, low)",
        "hits = NonZero (mask) \n at = Transpose (hits) \n u = Neg (rows) \n y = ScatterND (x, at, u)",
    ],
)
def test_work_on_rows_whose_number_depends_on_data(tail, host):
    # ONNX Runtime refuses a k of 0.
    check(masked(tail), MASKS[:-1] if "TopK" in tail else MASKS, host=host)


def test_an_index_into_the_padding_is_an_error():
    runtime = tilecast.Runtime(tilecast.compile(masked("i = Squeeze (back) \n y = Gather (rows, i)", "float[3] y")))
    assert runtime.run(MASKS[2])[0].tolist() == [2, 3, 4]
    with pytest.raises(tilecast.Error, match=r"outside|out of range"):
        runtime.run(MASKS[3])


@pytest.mark.parametrize(
    "tail",
    [
        "y = ReduceMean (rows, c0)",
        "y, places = TopK <axis = 0> (rows, c1)",
        "negated = Neg (rows) \n at = ArgMax (negated) \n y = Cast <to = 1> (at)",
    ],
)
def test_work_that_needs_a_row(tail):
    runtime = tilecast.Runtime(check(masked(tail), MASKS[:-1]))
    if "Mean" in tail:
        assert np.isnan(runtime.run(MASKS[-1])[0]).all()
    else:
        with pytest.raises(tilecast.RunError, match="out of range"):
            runtime.run(MASKS[-1])


@pytest.mark.parametrize(
    "tail",
    [
        "y = ReduceL2 (rows, c0)",
        "y = Softmax <axis = 0> (rows)",
        "y = Slice (rows, back, c9)",
        "y = CumSum (rows, zero)",
        "times = Concat <axis = 0> (c2, c1) \n y = Tile (rows, times)",
    ],
)
def test_work_that_padding_could_spoil(tail):
    check(masked(tail), MASKS[:-1])
