"""If and Loop as branches on the Command Processor."""

import numpy as np
import pytest

import tilecast
from onnx_text import interpret, parse
from reference import reference_outputs

RANDOM = np.random.default_rng(0)
W = RANDOM.normal(0, 0.1, (128, 128)).astype(np.float32)
X = RANDOM.normal(size=(64, 128)).astype(np.float32)

BRANCH = """branch (float[64,128] x) => (float[64,128] y) {
    before = Tanh (x)
    total = ReduceSum <keepdims = 0> (x)
    positive = Greater (total, nought)
    [choice] z = If (positive) <
        then_branch = a () => (float[64,128] p) { q = MatMul (before, w) \n p = MatMul (q, w) },
        else_branch = b () => (float[64,128] r) { r = Neg (x) }>
    y = Add (z, before)
}"""
# The two carried values swap places, and a branch lies inside.
COUNTED = """counted (float[64,128] x) => (float[64,128] y, float[64,128] z, float[n,1,128] sums) {
    [steps] y, z, sums = Loop (five, yes, x, x) <body = step (int64 i, bool c, float[64,128] a, float[64,128] b)
            => (bool d, float[64,128] e, float[64,128] f, float[1,128] sum) {
        d = Identity (c)
        e = Identity (b)
        early = Less (i, two)
        f = If (early) <
            then_branch = t () => (float[64,128] p) { p = MatMul (a, w) },
            else_branch = u () => (float[64,128] r) { r = Add (a, x) }>
        sum = ReduceSum (a, first)
    }>
}"""
WHILE = """halving (float[64,128] x) => (float[64,128] y, float[n] peaks) {
    [steps] y, peaks = Loop (ten, yes, x) <body = step (int64 i, bool c, float[64,128] a)
            => (bool d, float[64,128] e, float peak) {
        e = Mul (a, half)
        peak = ReduceMax <keepdims = 0> (e)
        d = Greater (peak, half)
    }>
}"""
NESTED = """nested (int64 m) => (int64 y) {
    y = Loop (three, yes, zero) <body = outer (int64 i, bool c, int64 a) => (bool d, int64 e) {
        d = Identity (c)
        f = Loop (two, yes, a) <body = fixed (int64 j, bool g, int64 b) => (bool h, int64 k) {
            h = Identity (g) \n k = Add (b, i) }>
        e = Loop (m, yes, f) <body = given (int64 l, bool n, int64 o) => (bool p, int64 q) {
            p = Identity (n) \n q = Add (o, big) }>
    }>
}"""
WITH_HOST_OP = """sorting (float[64,128] x) => (float[64,128] y) {
    y = Loop (two, yes, x) <body = step (int64 i, bool c, float[64,128] a) => (bool d, float[64,128] e) {
        d = Identity (c)
        sorted, places = TopK (a, all)
        e = MatMul (sorted, w)
    }>
}"""
GROWING = """growing (float[64,128] x) => (float[n,128] y) {
    y = Loop (two, yes, x) <body = step (int64 i, bool c, float[r,128] a) => (bool d, float[s,128] e) {
        d = Identity (c) \n e = Concat <axis = 0> (a, x) }>
}"""
ENDLESS = """endless (float[64,128] x) => (float[64,128] y) {
    [steps] y = Loop ("", yes, x) <body = step (int64 i, bool c, float[64,128] a) => (bool d, float[64,128] e) {
        e = Mul (a, half) \n peak = ReduceMax <keepdims = 0> (e) \n d = Greater (peak, half) }>
}"""


def model(text):
    numbers = {"zero": 0, "two": 2, "three": 3, "five": 5, "ten": 10, "big": 2**40 + 1, "first": [0], "all": [128]}
    arrays = {name: np.array(number) for name, number in numbers.items()}
    return parse(text, w=W, yes=np.array(True), nought=np.float32(0), half=np.float32(0.5), **arrays)


@pytest.mark.parametrize(("chip", "devices"), [("atom", 1), ("rebel100", 1), ("atom", 2)])
@pytest.mark.parametrize(
    ("text", "input_sets"),
    [
        (BRANCH, [{"x": X + 1}, {"x": X - 1}]),
        (COUNTED, [{"x": X}]),
        (WHILE, [{"x": X}, {"x": X * 1e6}, {"x": X * 0}]),
        (NESTED, [{"m": np.array(trips)} for trips in (4, 0, -1)]),
        (WITH_HOST_OP, [{"x": X}]),
        (GROWING, [{"x": X}]),
        (ENDLESS, [{"x": X * 1e3}]),
    ],
    ids=lambda each: each.split()[0] if isinstance(each, str) else "",
)
def test_values(text, input_sets, chip, devices):
    executable = tilecast.compile(model(text), chip, precision="f32", devices=devices)
    tilecast.verify(executable)
    runtime = tilecast.Runtime(executable, shuffle_seed=3)
    for inputs, expected in zip(input_sets, reference_outputs(model(text), *input_sets), strict=True):
        for outputs in (runtime.run(inputs), interpret(model(text), *inputs.values())):
            for output, right in zip(outputs, expected, strict=True):
                tolerance = 1e-4 if right.dtype.kind == "f" else 0
                np.testing.assert_allclose(output, right, rtol=tolerance, atol=tolerance, strict=True)


def test_a_call_is_timed_along_the_branch_that_it_took(tmp_path):
    tilecast.compile(model(BRANCH)).save(tmp_path / "branch.tcast")
    executable = tilecast.load(tmp_path / "branch.tcast")
    runtime, summaries = tilecast.Runtime(executable), []
    for x in (X + 1, X - 1):
        with runtime.profile() as profile:
            runtime.run(x)
        summaries.append(profile.summary())
    assert [summary["macs"] for summary in summaries] == [2 * 64 * 128 * 128, 0]
    assert summaries[0]["commands"]["General Compute Engine"] == 1
    assert summaries[0]["host_ops"] == summaries[0]["assumptions"] == []
    assumed = tilecast.profile(executable).summary()
    assert assumed["latency_us"] == pytest.approx(summaries[1]["latency_us"])
    assert assumed["assumptions"] == [
        "The condition of layer 'choice' depends on data: assumed false, which takes the else branch."
    ]


@pytest.mark.parametrize(("text", "trips"), [(WHILE, 10), (ENDLESS, 63)], ids=["bounded", "endless"])
def test_timing_says_which_trip_count_it_assumed(text, trips):
    assumptions = tilecast.profile(tilecast.compile(model(text))).summary()["assumptions"]
    sizes = ["The size of 'steps' (at most 10) depends on data: assumed to be at that bound."] if text == WHILE else []
    assert assumptions == [*sizes, f"The trip count of layer 'steps' depends on data: assumed to be {trips}."]


def test_a_fixed_trip_count_is_no_assumption():
    summary = tilecast.profile(tilecast.compile(model(WITH_HOST_OP)), calls=3, in_flight=2).summary()
    assert (summary["assumptions"], summary["macs"]) == ([], 2 * 64 * 128 * 128)


def _nested_branches(depth):
    inner = "Neg (x)"
    for level in range(depth):
        inner = f"""If (c) <then_branch = t () => (float[1] a{level}) {{ a{level} = {inner} }},
            else_branch = e () => (float[1] b{level}) {{ b{level} = Abs (x) }}>"""
    return f"deep (bool c, float[1] x) => (float[1] y) {{ y = {inner} }}"


def test_deep_branches():
    runtime = tilecast.Runtime(tilecast.compile(model(_nested_branches(20))))
    assert [runtime.run(np.array(c), np.float32([2]))[0].item() for c in (True, False)] == [-2, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (WITH_HOST_OP.replace("Loop (two", "Loop (big"), "limit of 100000 trips"),
        (WHILE.replace("Loop (ten", "Loop (big"), "has no bound.*bounds="),
        (BRANCH.replace("Neg (x)", "ReduceSum <keepdims = 0> (x)"), r"branches give f32\[64, 128\] and f32\[\]"),
        (ENDLESS.replace("Mul (a, half)", "Concat <axis = 0> (a, a)"), "has no bound.*bounds="),
    ],
    ids=["trips", "stack", "branch ranks", "loop shapes"],
)
def test_refusals(text, message):
    with pytest.raises(tilecast.UnsupportedError, match=message):
        tilecast.compile(model(text))
