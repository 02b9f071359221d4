"""Weights that are used again and again cross from DRAM once, if the scratchpads can hold them."""

import numpy as np
import onnxruntime
import pytest

import tilecast
from onnx_text import parse, single_node
from released_targets import REBEL100

STEPS, SIZE = 40, 256
RNG = np.random.default_rng(0)
X = RNG.normal(size=(STEPS, 1, SIZE)).astype(np.float32)


def weights(*shape):
    return RNG.normal(0, SIZE**-0.5, shape).astype(np.float32)


def recurrent(op, gates, directions=1):
    shape = (directions, gates * SIZE, SIZE)
    direction = "forward" if directions == 1 else "bidirectional"
    return single_node(op, X, weights(*shape), weights(*shape), hidden_size=SIZE, direction=direction)


CELL = "a = MatMul(h, u) b = MatMul(row, v) c = Add(a, b) next = Tanh(c)"
START = {"start": np.zeros((1, SIZE), np.float32), "u": weights(SIZE, SIZE), "v": weights(SIZE, SIZE)}


def scan():
    body = f"step (float[1, {SIZE}] h, float[1, {SIZE}] row) => (next, out) {{ {CELL} out = Identity(next) }}"
    return parse(
        f"g (float{list(X.shape)} x) => (y) {{ last, y = Scan <num_scan_inputs = 1, body = {body}> (start, x) }}",
        **START,
    )


def loop(cell=CELL):
    body = f"""step (int64 i, bool on, float[1, {SIZE}] h) => (again, next, out) {{
        again = Identity(on) row = Gather(x, i) {cell} out = Identity(next) }}"""
    text = f"g (float{list(X.shape)} x) => (y) {{ last, y = Loop <body = {body}> (trips, yes, start) }}"
    return parse(text, trips=np.array(STEPS), yes=np.array(True), half=np.array(STEPS // 2), **START)


def loop_with_branch():
    early, late = "early () => (p) { p = MatMul(h, u) }", "late () => (q) { q = MatMul(h, v) }"
    return loop(
        f"s = Less(i, half) a = If <then_branch = {early}, else_branch = {late}> (s) c = Add(a, row) next = Tanh(c)"
    )


def profiled(model, target, **options):
    executable = tilecast.compile(model, target, precision="f32", **options)
    tilecast.verify(executable)
    runtime = tilecast.Runtime(executable)
    with runtime.profile() as profile:
        (result,) = runtime.run(X)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X})
    np.testing.assert_allclose(result, expected, atol=1e-4)
    return profile.summary()


MODELS = {
    "lstm": lambda: recurrent("LSTM", 4),
    "gru": lambda: recurrent("GRU", 3, directions=2),
    "rnn": lambda: recurrent("RNN", 1),
    "scan": scan,
    "loop": loop,
    "loop-with-branch": loop_with_branch,
}


@pytest.mark.parametrize("name", MODELS)
def test_traffic_is_near_the_compulsory(name):
    summary = profiled(MODELS[name](), "atom")
    assert summary["compulsory_bytes"] <= summary["dram_bytes"] <= 1.1 * summary["compulsory_bytes"]


@pytest.mark.parametrize(("name", "chip"), [("lstm", "tpu-v5e"), ("loop", "tpu-v5e"), ("loop", REBEL100)])
def test_other_chips_keep_weights_too(name, chip):
    target = tilecast.target(chip, {"engine.f32_as_bf16": False})
    summary = profiled(MODELS[name](), target)
    assert summary["dram_bytes"] <= 1.1 * summary["compulsory_bytes"]


@pytest.mark.parametrize("name", ["scan", "loop"])
def test_scratchpads_that_cannot_hold_all_keep_some(name):
    summary = profiled(MODELS[name](), tilecast.target("atom", {"engine.scratchpad_kib": 64}))
    assert 2 < summary["dram_bytes"] / summary["compulsory_bytes"] < 0.5 * STEPS
