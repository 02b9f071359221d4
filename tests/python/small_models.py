"""Seeded ONNX models that build in milliseconds."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Builder:
    """Writes a model node by node. An array among a node's inputs becomes an initialiser."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.graph = onnx.GraphProto(name="test")

    def input(self, name, shape, dtype=np.float32):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.graph.input.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def constant(self, array):
        name = f"constant{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def random(self, *shape, fan_in=1):
        return self.rng.standard_normal(shape, np.float32) / np.float32(np.sqrt(fan_in))

    def op(self, op_type, *inputs, name=None, **attributes):
        name = name or f"{op_type.lower()}{len(self.graph.node)}"
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.graph.node.append(helper.make_node(op_type, names, [name], name, **attributes))
        return name

    def conv(self, x, channels, outputs, kernel, stride=1, group=1):
        weight = self.random(outputs, channels // group, kernel, kernel, fan_in=channels // group * kernel**2)
        window = {"strides": [stride] * 2, "pads": [kernel // 2] * 4}
        return self.op("Conv", x, weight, self.random(outputs, fan_in=100), group=group, **window)

    def linear(self, x, inputs, outputs):
        product = self.op("MatMul", x, self.random(inputs, outputs, fan_in=inputs))
        return self.op("Add", product, self.random(outputs, fan_in=100))

    def layer_norm(self, x, width):
        return self.op("LayerNormalization", x, 1 + self.random(width, fan_in=100), self.random(width, fan_in=100))

    def model(self, *outputs):
        self.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        return helper.make_model(self.graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)


def matmul(rows=8, depth=48, columns=24, name="product"):
    net = Builder()
    return net.model(net.op("MatMul", net.input("x", (rows, depth)), net.random(depth, columns), name=name))


def convolution(size, channels, outputs):
    net = Builder()
    return net.model(net.conv(net.input("x", (1, channels, size, size)), channels, outputs, 3))


def matmul_chain(rows, width, length, *, shared=False):
    net = Builder()
    x, weight = net.input("x", (rows, width)), None
    for _ in range(length):
        weight = weight if shared and weight else net.constant(net.random(width, width, fan_in=width))
        x = net.op("MatMul", x, weight)
    return net.model(x)


def save_matvec_chain(folder, width, length):
    """For timing: the weights are zeros in a sparse file, which costs nothing to write."""
    net = Builder()
    x, weight_bytes = net.input("x", (1, width)), 4 * width * width
    for index in range(length):
        weight = net.graph.initializer.add(name=f"weight{index}", data_type=onnx.TensorProto.FLOAT, dims=(width, width))
        weight.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": "weights", "offset": index * weight_bytes, "length": weight_bytes}.items():
            weight.external_data.add(key=key, value=str(value))
        x = net.op("MatMul", x, weight.name)
    with (folder / "weights").open("wb") as file:
        file.truncate(length * weight_bytes)
    path = folder / "chain.onnx"
    path.write_bytes(net.model(x).SerializeToString())
    return path


def cnn(batch=1, size=45, width=24):
    """A stem, a residual block, a depthwise block and a head. No size divides evenly. Also outputs its features."""
    net = Builder()
    x = net.op("Relu", net.conv(net.input("image", (batch, 3, size, size)), 3, width, 5, stride=2))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = net.conv(net.op("Relu", net.conv(x, width, width, 3)), width, width, 3)
    scale, bias, mean, deviation = (net.random(width, fan_in=16) for _ in range(4))
    y = net.op("BatchNormalization", y, 1 + scale, bias, mean, 1 + deviation**2)
    x = net.op("Relu", net.op("Add", x, y))
    x = net.op("Clip", net.conv(x, width, width, 3, group=width), np.float32(0), np.float32(6))
    features = net.conv(x, width, 2 * width + 1, 1)
    pooled = net.op("Flatten", net.op("GlobalAveragePool", features))
    return net.model(net.op("Gemm", pooled, net.random(11, 2 * width + 1), net.random(11), transB=1), features)


VOCABULARY = 97


def encoder(batch=2, tokens=19, heads=3, head_size=16):
    """Embeddings and one transformer block, with a padding mask."""
    net, width = Builder(), heads * head_size
    ids, mask = net.input("ids", (batch, tokens), np.int64), net.input("mask", (batch, tokens), np.int64)
    x = net.layer_norm(
        net.op("Add", net.op("Gather", net.random(VOCABULARY, width), ids), net.random(tokens, width)), width
    )
    padding = net.op("Sub", np.float32(1), net.op("Cast", mask, to=onnx.TensorProto.FLOAT))
    bias = net.op("Mul", net.op("Unsqueeze", padding, np.array([1, 2])), np.finfo(np.float32).min)

    def by_head(order):
        split = net.op("Reshape", net.linear(x, width, width), np.array([0, 0, heads, head_size]))
        return net.op("Transpose", split, perm=order)

    scores = net.op("Div", net.op("MatMul", by_head([0, 2, 1, 3]), by_head([0, 2, 3, 1])), np.float32(head_size**0.5))
    context = net.op("MatMul", net.op("Softmax", net.op("Add", scores, bias)), by_head([0, 2, 1, 3]))
    context = net.op("Reshape", net.op("Transpose", context, perm=[0, 2, 1, 3]), np.array([0, 0, width]))
    x = net.layer_norm(net.op("Add", x, net.linear(context, width, width)), width)
    hidden = net.linear(net.op("Gelu", net.linear(x, width, 4 * width)), 4 * width, width)
    return net.model(net.layer_norm(net.op("Add", x, hidden), width))


def seeded_inputs(executable, seed):
    rng = np.random.default_rng(seed)

    def draw(port):
        if port.name == "mask":
            lengths = rng.integers(port.shape[1] // 2, port.shape[1], (port.shape[0], 1))
            return np.arange(port.shape[1]) < lengths
        if port.name == "ids":
            return rng.integers(0, VOCABULARY, port.shape)
        return rng.standard_normal(port.shape, np.float32) * rng.uniform(0.5, 2) + rng.uniform(-1, 1)

    return {port.name: draw(port).astype(port.dtype) for port in executable.inputs}
