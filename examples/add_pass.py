"""Lowers an op that Tilecast does not know, then adds a pass that trades accuracy for speed."""

import numpy as np
import onnx

import tilecast
from tilecast.graph import Graph, Lowering, Node, Value

model = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["" : 20, "acme" : 1]>
    gate (float[512, 1024] x) => (float[512, 1024] y) { y = acme.Mish<beta = 1.0>(x) }
""")


def mish(x: Value, beta: float) -> Value:
    return x * ((x * beta).apply("exp") + 1).apply("log").apply("tanh")


def softplus_as_relu(graph: Graph) -> Graph:
    """log(exp(x) + c) becomes max(x, 0)."""

    def rule(node: Node) -> Value | None:
        if node.op == "log" and node.inputs[0].op == "add" and (exp := node.inputs[0].inputs[0]).op == "exp":
            return exp.inputs[0].value.apply("max", 0)
        return None

    return graph.rewrite(rule)


x = np.random.default_rng(0).standard_normal((512, 1024), np.float32)
exact = x * np.tanh(np.log1p(np.exp(x)))
for name, passes in {"lowered": [], "with the pass": [softplus_as_relu]}.items():
    executable = tilecast.compile(model, passes=[Lowering("acme.Mish", mish), *passes], io="device")
    (y,) = tilecast.Runtime(executable).run(x)
    print(f"{name}: {tilecast.profile(executable).summary()['latency_us']:.1f} us, off by {abs(y - exact).max():.2f}")
