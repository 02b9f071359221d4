"""A user's passes and lowerings."""

import numpy as np
import pytest

import tilecast
from onnx_text import parse
from small_models import encoder, matmul
from tilecast.graph import Lowering

X = np.linspace(-2, 2, 12, dtype=np.float32).reshape(3, 4)
TANH = parse("g (float[3, 4] x) => (float[3, 4] y) { [squash] y = Tanh(x) }")


def run(model, passes, *inputs):
    return tilecast.Runtime(tilecast.compile(model, precision="f32", passes=passes)).run(X, *inputs)


def rewriting(rule):
    return lambda graph: graph.rewrite(rule)


def tanh_as_double(node):
    return 2 * node.inputs[0].value if node.op == "tanh" else None


def test_passes_that_change_nothing_give_the_same_executable():
    same = tilecast.compile(encoder(), passes=[lambda graph: graph, rewriting(lambda _: None)])
    assert same.describe(full=True) == tilecast.compile(encoder()).describe(full=True)


def test_passes_run_in_order_and_see_the_layers():
    seen = []

    def look(graph):
        seen.append([(node.op, node.layers, node.shape) for node in graph.nodes if node.inputs])
        return graph

    np.testing.assert_array_equal(run(TANH, [look, rewriting(tanh_as_double), look])[0], 2 * X)
    assert seen == [[("tanh", ["squash"], (3, 4))], [("mul", ["squash"], (3, 4))]]


def test_a_rule_reaches_into_branches():
    model = parse("""
        g (float[3, 4] x, bool c) => (float[3, 4] y) {
            y = If(c) <then_branch = a () => (float[3, 4] t) { t = Tanh(x) },
                       else_branch = b () => (float[3, 4] e) { e = Neg(x) }>
        }""")
    np.testing.assert_array_equal(run(model, [rewriting(tanh_as_double)], np.array(True))[0], 2 * X)


def test_a_lowering_builds_an_unknown_op():
    model = parse("g (float[3, 4] x) => (float[3, 2] y, float[3, 1] z) { y, z = local.Mix<gain = 3.0>(x, w) }", w=X[:2])

    def mix(x, w, gain):
        assert w.contents().tolist() == X[:2].tolist()
        return (1 - x @ w.transpose([1, 0])) * gain, x.where(x.apply("less", 0), 0).reduce("add", [1])

    with pytest.raises(tilecast.UnsupportedError, match=r"(?s)local\.Mix.*Lowering"):
        run(model, [])
    y, z = run(model, [Lowering("local.Mix", mix)])
    np.testing.assert_allclose(y, (1 - X @ X[:2].T) * 3, rtol=1e-6)
    np.testing.assert_allclose(z, np.minimum(X, 0).sum(1, keepdims=True), rtol=1e-6)
    assert tilecast.check(model, inputs={"x": X}, passes=[Lowering("local.Mix", mix)]).first_fault is None


@pytest.mark.parametrize(
    ("passes", "message"),
    [
        (tanh_as_double, "must be a list"),
        ([lambda _: None], "must return its graph"),
        ([rewriting(lambda node: node.inputs[0].value.reshape([12]))], "shape and dtype"),
        ([rewriting(lambda node: node.value)], "nodes before its own"),
        ([rewriting(lambda node: node.inputs[0].value.apply("swish"))], "the choices are"),
        ([lambda graph: graph.nodes[0].value], "only while a rule"),
        ([Lowering("Tanh", lambda _: X)], "must give a Value"),
    ],
)
def test_a_mistake_is_named(passes, message):
    with pytest.raises(tilecast.InputError, match=message):
        run(TANH, passes)


def test_a_value_kept_from_another_graph_is_refused():
    kept = []
    tilecast.compile(matmul(), passes=[rewriting(lambda node: kept.extend(each.value for each in node.inputs))])
    with pytest.raises(tilecast.InputError, match="another graph"):
        run(TANH, [rewriting(lambda node: node.inputs[0].value + kept[0])])
