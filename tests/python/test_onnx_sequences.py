"""Sequences and optionals inside a model, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest

import tilecast
from onnx_text import parse, run_on_chip

X = np.arange(20, dtype=np.float32).reshape(4, 5)
NUMBERS = {"zero": np.array(0), "two": np.array(2), "four": np.array(4), "last": np.array(-1), "yes": np.array(True)}
ROWS = "rows = SplitToSequence<keepdims = 0>(x)"
JOIN = "y = ConcatFromSequence<axis = -1, new_axis = 1>(s)"
MODELS = {
    "unbind": f"{ROWS} \n a = SequenceAt(rows, last) \n b = SequenceAt(rows, two) \n y = Mul(a, b)",
    "position from data": f"{ROWS} \n y = SequenceAt(rows, n)",
    "uneven chunks": """parts = SplitToSequence<axis = 1>(x, two) \n a = SequenceAt(parts, last)
        fewer = SequenceErase(parts, zero) \n s = SequenceInsert(fewer, a, last)
        y = ConcatFromSequence<axis = 1>(s)""",
    "map": f"""{ROWS} \n s = SequenceMap(rows, x) <body = f(float[5] r, float[4, 5] all) => (float[4, 5] o) {{
        o = Add(r, all) }}> \n {JOIN}""",
    "branch": f"""{ROWS} \n c = Less(n, two) \n s = If(c) <
        then_branch = t() => (seq(float[5]) a) {{ a = SequenceErase(rows) }},
        else_branch = e() => (seq(float[5]) b) {{ b = SequenceErase(rows, zero) }}> \n {JOIN}""",
    "steady loop": f"""{ROWS} \n s, total = Loop(n, yes, rows, x) <
        body = b(int64 i, bool c, seq(float[5]) q, float[4, 5] t) => (bool d, seq(float[5]) r, float[4, 5] u) {{
            d = Identity(c) \n a = SequenceAt(q, i) \n u = Add(t, a) \n m = ReduceMax<keepdims = 0, axes = [0]>(u)
            p = SequenceErase(q, zero) \n r = SequenceInsert(p, m) }}> \n {JOIN}""",
    "growing loop": f"""none = SequenceEmpty() \n s = Loop(four, yes, none) <
        body = b(int64 i, bool c, seq(float[5]) q) => (bool d, seq(float[5]) r) {{
            d = Less(i, two) \n a = Gather(x, i) \n r = SequenceInsert(q, a) }}> \n {JOIN}""",
    "optional": """o = Optional(x) \n c = OptionalHasElement(o) \n y = If(c) <
        then_branch = t() => (float[4, 5] a) { a = OptionalGetElement(o) },
        else_branch = e() => (float[4, 5] b) { b = Neg(x) }>""",
}


def model_of(nodes):
    model = parse(f"g(float[4, 5] x, int64 n) => (float[] y) {{ {nodes} }}", opset=17, **NUMBERS)
    model.graph.output[0].ClearField("type")
    return model


@pytest.mark.parametrize("name", MODELS)
def test_sequences(name):
    model = model_of(MODELS[name])
    executable = tilecast.compile(model, precision="f32", host="never")
    tilecast.verify(executable)
    runtime, session = tilecast.Runtime(executable), onnxruntime.InferenceSession(model.SerializeToString())
    for n in map(np.array, [1, 3]):
        np.testing.assert_array_equal(runtime.run(X, n)[0], session.run(None, {"x": X, "n": n})[0], strict=True)


def test_a_sequence_as_an_input_is_its_tensors():
    model = parse("g(seq(float[n, 5]) s) => (float[] y) { y = ConcatFromSequence<axis = 0>(s) }")
    np.testing.assert_array_equal(run_on_chip(model, X[:1], X[1:], shapes={"s_0": (1, 5), "s_1": (3, 5)}), [X])
    with pytest.raises(tilecast.InputError, match="'s_0', 's_1' and so on"):
        tilecast.compile(model)


def test_a_sequence_as_an_output_is_its_tensors():
    model = model_of("y = SplitToSequence(x, two)")
    assert [port.name for port in tilecast.compile(model).outputs] == ["y_0", "y_1"]
    np.testing.assert_array_equal(run_on_chip(model, X, np.array(0)), np.split(X, 2))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (MODELS["growing loop"].replace("Less(i, two)", "Less(i, n)"), "length of a sequence .* depends on data"),
        (MODELS["branch"].replace("SequenceErase(rows)", "Identity(rows)"), "a sequence of 4.*a sequence of 3"),
        (f"{ROWS} \n y = SequenceAt(rows, four)", "position 4 is outside a sequence of 4"),
        (f"{ROWS} \n y = Relu(rows)", "must be a tensor"),
    ],
)
def test_refusals(nodes, message):
    with pytest.raises(tilecast.Error, match=message):
        tilecast.compile(model_of(nodes))
