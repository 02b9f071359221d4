"""Writes model.onnx, a small image classifier with seeded weights and a dynamic batch, to try the tools on."""

import numpy as np
import onnx

model = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["" : 20]>
    classifier (float[batch, 3, 224, 224] image) => (float[batch, 10] logits) {
        [conv1] a = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(image, filters1)
        [relu1] b = Relu(a)
        [conv2] c = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(b, filters2)
        [relu2] d = Relu(c)
        [pool] e = GlobalAveragePool(d)
        [flatten] f = Flatten(e)
        [classify] logits = Gemm<transB = 1>(f, classes)
    }
""")
random = np.random.default_rng(0)
for name, shape in {"filters1": (64, 3, 3, 3), "filters2": (128, 64, 3, 3), "classes": (10, 128)}.items():
    weights = random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights.astype(np.float32), name))
onnx.save(model, "model.onnx")
