"""Graphs in all the forms that exporters leave them in, and the errors for those that cannot be imported."""

import numpy as np
import pytest

import tilecast
from onnx_text import parse, with_each_engine
from tilecast._backend import PreparedModel
from tilecast._frontends.onnx import import_onnx
from tilecast._frontends.shapes import FIRST_AXIS

X = np.array([1, -2], np.float32)
DYNAMIC = "g(float[batch,3] a, float[batch,n] b) => (float[] y) { y = Concat <axis = 1> (a, b) }"


def lists(arrays):
    return [array.tolist() for array in arrays]


@with_each_engine
def test_unsorted_nodes_stale_shapes_and_dead_ops(run):
    model = parse("g(float[2] x) => (float[9,9] y) { y = Neg(t) \n dead = NonZero(x) \n t = Relu(x) }")
    assert lists(run(model, X)) == [[-1, 0]]


@with_each_engine
def test_outputs_that_are_inputs_constants_or_repeated(run):
    model = parse(
        "g(float[2] x, float[2] w) => (float[2] x, float[2] w, float[2] y, float[2] y) { y = Mul(x, w) }", w=X
    )
    assert import_onnx(model).input_names == ["x"]
    assert lists(run(model, X)) == [[1, -2], [1, -2], [1, 4], [1, 4]]


@with_each_engine
def test_local_functions_take_attributes_and_leave_out_inputs(run):
    model = parse("""
        g(float[2] x) => (float[2] y, float[2] z) { [outer] y = local.F <slope = 0.5> (x) \n z = local.F(x, x) }
        <domain: "local", opset_import: ["": 18]>
        F <slope: float = 2.0> (a, most) => (c) {
            [inner] b = LeakyRelu <alpha: float = @slope> (a)
            c = Clip(b, , most)
        }""")
    assert lists(run(model, X)) == [[1, -1], [1, -4]]
    assert "# outer/inner" in str(import_onnx(model))


@with_each_engine
def test_if_on_a_shape_takes_one_branch(run):
    model = parse("""
        g(float[n] x) => (float[n] y) {
            size = Size(x)
            two = Constant <value_int = 2> ()
            c = Equal(size, two)
            y = If(c) <then_branch = a() => (float[n] p) { p = Neg(t) }, else_branch = b() => (float[n] t) {}>
            t = Abs(x)
        }""")
    assert lists(run(model, X, shapes={"n": 2})) == [[-1, -2]]
    assert lists(run(model, X[1:], shapes={"n": 1})) == [[2]]


def test_a_layer_without_a_name_is_named_after_its_op_and_output():
    assert "# Relu_y" in str(import_onnx(parse("g(float[2] x) => (float[2] y) { y = Relu(x) }")))


@pytest.mark.parametrize("shapes", [{"batch": 2, "n": 4}, {"b": (2, 4)}, {"a": [2, 3], "n": (4,)}])
def test_shapes_by_input_or_by_dimension(shapes):
    assert "f32[2, 7]" in str(import_onnx(parse(DYNAMIC), shapes))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (None, r"'a' \[batch, 3\].*--shape batch=1 --shape n=1"),
        ({"batch": 1}, r"'b' \[1, n\].*--shape n=1"),
        ({"bacth": 1}, "did you mean 'batch'"),
        ({"a": (1, 4)}, r"'a' has the shape \[batch, 3\], which \[1, 4\] does not fit"),
        ({"a": (1, 3), "batch": 2}, "does not fit"),
        ({"batch": (1, 2)}, "takes one size"),
        ({"batch": -1}, "whole numbers"),
        ({"batch": "1"}, "whole numbers"),
    ],
)
def test_wrong_shapes(shapes, message):
    with pytest.raises(tilecast.InputError, match=message):
        import_onnx(parse(DYNAMIC), shapes)


def test_the_batch_of_a_sweep_is_set_on_every_axis_of_its_name():
    model = parse("g(float[batch,3] x, float[2,batch,3] state) => (float[] y) { y = Add (x, state) }")
    assert "f32[2, 5, 3] = add" in str(import_onnx(model, {FIRST_AXIS: 5}))


def test_one_error_lists_every_unsupported_op():
    model = parse(
        "g(float[2] x) => (float[] y) { [first] a = ImageDecoder(x) \n b = ImageDecoder(a) \n y = local.Mine(b) }"
    )
    with pytest.raises(tilecast.UnsupportedError, match=r"(?s)ImageDecoder, in layer 'first' and 1 more.*local\.Mine"):
        import_onnx(model)


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("[r] y = Relu <slope = 1.0> (x)", tilecast.UnsupportedError, r"layer 'r' \(Relu\).*'slope'"),
        ("y = Constant <value_int = 1, value_float = 1.0> ()", tilecast.UnsupportedError, "value_int.*not supported"),
        ("y = Softmax <axis = 1.0> (x)", tilecast.ModelError, "'axis' must be of type INT"),
        ("y = Softmax <axis = 1> (x)", tilecast.ModelError, r"^layer 'Softmax_y' \(Softmax\): axis 1 is out of range"),
        ("y = Concat(x)", tilecast.ModelError, "'axis' is missing"),
        ("y = Scan <num_scan_inputs = 9, body = b(a) => (a) {}> (x)", tilecast.ModelError, "num_scan_inputs is 9"),
        ("y = Add(x)", tilecast.ModelError, "has 1 inputs"),
        ("y = Add(x, s)", tilecast.ModelError, "one type"),
        ("y = Add(x, nowhere)", tilecast.ModelError, "'nowhere'"),
        ("y = Relu(t) \n t = Relu(y)", tilecast.ModelError, "cycle"),
        ("y = Relu(x) \n y = Abs(x)", tilecast.ModelError, "both make"),
        ("y = Reshape(x, s)", tilecast.UnsupportedError, r"'shape' must be known when compiling.*\['s'\]"),
        (
            "c = Constant <value_ints = [1,1,1,1,1,1,1,1,2]> () \n y = Reshape(x, c)",
            tilecast.UnsupportedError,
            "9 axes",
        ),
        (
            "c = Constant <value_ints = [4611686018427387904, 2]> () \n y = Expand(x, c)",
            tilecast.UnsupportedError,
            "limit",
        ),
    ],
)
def test_bad_nodes(body, error, message):
    with pytest.raises(error, match=message) as raised:
        tilecast.compile(parse(f"g(float[2] x, int64[1] s) => (float[] y) {{ {body} }}"))
    assert raised.type is error


def test_functions_that_inline_to_too_many_nodes_are_refused():
    functions = "".join(
        f'<domain: "local"> F{n}(a) => (c) {{ b = local.F{n + 1}(a) \n c = local.F{n + 1}(b) }}' for n in range(30)
    )
    with pytest.raises(tilecast.UnsupportedError, match=r"limit of \d+ nodes"):
        import_onnx(parse("g(float[2] x) => (float[] y) { y = local.F0(x) }" + functions))


def test_an_error_from_a_standard_function_body_is_ours():
    with pytest.raises(tilecast.ModelError, match=r"\(Pack\).*bits"):
        import_onnx(parse("g(uint8[8] x) => (uint8[] y) { y = Pack <bits = 99> (x) }", 29))


def test_endless_recursion_is_refused():
    model = parse('g(float[2] x) => (float[] y) { y = local.F(x) } <domain: "local"> F(a) => (b) { b = local.F(a) }')
    with pytest.raises(tilecast.UnsupportedError, match="nest beyond"):
        import_onnx(model)


@pytest.mark.parametrize(("opset", "message"), [(6, "before opset 7"), (99, "newest supported")])
def test_opsets_out_of_range(opset, message):
    with pytest.raises(tilecast.UnsupportedError, match=message):
        import_onnx(parse("g(float[2] x) => (float[] y) { y = Add(x, x) }", opset))


def test_the_backend_fixes_only_shape_like_inputs():
    loaded = []

    def load(graph):
        loaded.append(graph.input_names)
        return graph.interpret

    prepared = PreparedModel(parse("g(float[2] x, int64[2] s) => (float[] y) { y = Reshape(x, s) }"), load)
    assert prepared.run([X, np.array([1, 2])])["y"].tolist() == [[1, -2]]
    assert prepared.run({"x": -X, "s": np.array([1, 2])})[0].tolist() == [[-1, 2]]
    assert prepared.run([X, np.array([2, 1])])[0].tolist() == [[1], [-2]]
    assert loaded == [["x"], ["x"]]


@with_each_engine
def test_an_initialiser_listed_as_an_input_and_shared_by_two_ops(run):
    model = parse(
        """g(float[2] x, float[2,2] w) => (float[2] y) {
            a = MatMul(x, w) \n b = MatMul(w, x) \n c = Mul(a, s) \n y = Add(c, b) }""",
        w=np.array([[1, 2], [3, 4]], np.float32),
        s=np.array(10, np.float32),
    )
    assert lists(run(model, X)) == [[-53, -65]]


@with_each_engine
def test_scalars_and_empty_tensors(run):
    model = parse(
        """g(float x, float[0,2] e) => (float y, float[0,2] z, float[1,2] w) {
            y = Neg(x) \n z = Add(e, x) \n row = Expand(x, shape) \n w = Concat <axis = 0> (z, row) }""",
        shape=np.array([1, 2]),
    )
    y, z, w = run(model, np.array(3, np.float32), np.zeros((0, 2), np.float32))
    assert (y.tolist(), z.shape, w.tolist()) == (-3, (0, 2), [[3, 3]])
