"""ResNet-50 v1.5 with seeded weights, written as ONNX and computed in NumPy at the same time.

The NumPy pass gives each batch norm its statistics, and its result is a reference that owes nothing to Tilecast.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

from tilecast._demo.data import Floats

_STAGES = ((3, 64, 1), (4, 128, 2), (6, 256, 2), (3, 512, 2))  # blocks, width, stride
_CLASSES = 1000
_EPSILON = 1e-5
# With branches as strong as their shortcuts, a seeded network magnifies rounding far more than a trained one does.
_BRANCH_GAIN = 0.2


@dataclass(frozen=True)
class _Tensor:
    name: str
    values: Floats  # channels last, while the ONNX model has them first


def _windows(values: Floats, kernel: int, stride: int, fill: float) -> Floats:
    """[batch, rows, columns, channels, kernel, kernel], padded by half a kernel."""
    pad = (kernel // 2, kernel // 2)
    padded = np.pad(values, ((0, 0), pad, pad, (0, 0)), constant_values=fill)
    return sliding_window_view(padded, (kernel, kernel), axis=(1, 2))[:, ::stride, ::stride]


def _window_attributes(kernel: int, stride: int) -> dict[str, list[int]]:
    return {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [kernel // 2] * 4}


class _Network:
    """Each layer method adds a node to the model and computes that node's result."""

    def __init__(self, seed: int) -> None:
        self.model = helper.make_model(onnx.GraphProto(name="resnet50"), opset_imports=[helper.make_opsetid("", 17)])
        self.model.ir_version = 8
        self._rng = np.random.default_rng(seed)

    def _node(self, op: str, name: str, inputs: list[str], values: Floats, **attributes: Any) -> _Tensor:
        self.model.graph.node.append(helper.make_node(op, inputs, [name], name, **attributes))
        return _Tensor(name, values)

    def _constants(self, layer: str, **arrays: Floats) -> list[str]:
        tensors = [numpy_helper.from_array(array, f"{layer}.{role}") for role, array in arrays.items()]
        self.model.graph.initializer.extend(tensors)
        return [tensor.name for tensor in tensors]

    def _uniform(self, shape: tuple[int, ...], low: float, high: float) -> Floats:
        return self._rng.random(shape, np.float32) * np.float32(high - low) + np.float32(low)

    def _weights(self, *shape: int) -> Floats:
        limit = float(np.sqrt(3 / np.prod(shape[1:])))
        return self._uniform(shape, -limit, limit)

    def conv(self, name: str, x: _Tensor, channels: int, kernel: int, stride: int = 1) -> _Tensor:
        weight = self._weights(channels, x.values.shape[-1], kernel, kernel)
        values = np.tensordot(_windows(x.values, kernel, stride, 0), weight, ((3, 4, 5), (1, 2, 3)))
        inputs = [x.name, *self._constants(name, weight=weight)]
        return self._node("Conv", name, inputs, values, **_window_attributes(kernel, stride))

    def batch_norm(self, name: str, x: _Tensor, gain: float = 1) -> _Tensor:
        mean, variance = x.values.mean(axis=(0, 1, 2)), x.values.var(axis=(0, 1, 2))
        scale = self._uniform(mean.shape, 0.75 * gain, 1.25 * gain)
        bias = self._uniform(mean.shape, 0, 0.5 * gain)
        values = (x.values - mean) * (scale / np.sqrt(variance + np.float32(_EPSILON))) + bias
        inputs = [x.name, *self._constants(name, scale=scale, bias=bias, mean=mean, variance=variance)]
        return self._node("BatchNormalization", name, inputs, values, epsilon=_EPSILON)

    def relu(self, name: str, x: _Tensor) -> _Tensor:
        return self._node("Relu", name, [x.name], np.maximum(x.values, np.float32(0)))

    def add(self, name: str, x: _Tensor, y: _Tensor) -> _Tensor:
        return self._node("Add", name, [x.name, y.name], x.values + y.values)

    def max_pool(self, name: str, x: _Tensor) -> _Tensor:
        values = _windows(x.values, 3, 2, -np.inf).max(axis=(4, 5))
        return self._node("MaxPool", name, [x.name], values, **_window_attributes(3, 2))

    def head(self, x: _Tensor) -> _Tensor:
        x = self._node("GlobalAveragePool", "avgpool", [x.name], x.values.mean(axis=(1, 2)))
        x = self._node("Flatten", "flatten", [x.name], x.values)
        weight, bias = self._weights(_CLASSES, x.values.shape[-1]), self._uniform((_CLASSES,), -0.1, 0.1)
        inputs = [x.name, *self._constants("fc", weight=weight, bias=bias)]
        return self._node("Gemm", "fc", inputs, x.values @ weight.T + bias, transB=1)


def _bottleneck(net: _Network, name: str, x: _Tensor, width: int, stride: int) -> _Tensor:
    y = net.relu(f"{name}.relu1", net.batch_norm(f"{name}.bn1", net.conv(f"{name}.conv1", x, width, 1)))
    y = net.relu(f"{name}.relu2", net.batch_norm(f"{name}.bn2", net.conv(f"{name}.conv2", y, width, 3, stride)))
    y = net.batch_norm(f"{name}.bn3", net.conv(f"{name}.conv3", y, 4 * width, 1), _BRANCH_GAIN)
    if x.values.shape != y.values.shape:
        x = net.batch_norm(f"{name}.down_bn", net.conv(f"{name}.down", x, 4 * width, 1, stride))
    return net.relu(f"{name}.relu3", net.add(f"{name}.add", y, x))


def build_resnet50(images: Floats, seed: int = 0) -> tuple[onnx.ModelProto, Floats]:
    """A model for one image at a time, calibrated on `images`, and its logits for each of them."""
    net = _Network(seed)
    x = _Tensor("image", images.transpose(0, 2, 3, 1))
    x = net.max_pool("maxpool", net.relu("relu", net.batch_norm("bn1", net.conv("conv1", x, 64, 7, 2))))
    for stage, (blocks, width, stride) in enumerate(_STAGES, 1):
        for block in range(blocks):
            x = _bottleneck(net, f"layer{stage}.{block}", x, width, stride if block == 0 else 1)
    logits = net.head(x)
    net.model.graph.input.append(helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, (1, *images.shape[1:])))
    net.model.graph.output.append(helper.make_tensor_value_info(logits.name, onnx.TensorProto.FLOAT, (1, _CLASSES)))
    return net.model, logits.values
