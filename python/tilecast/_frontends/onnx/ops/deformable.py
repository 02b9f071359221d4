"""DeformConv."""

from tilecast._core import Value
from tilecast._frontends.deformable import deformable_conv
from tilecast._frontends.onnx.node import Node, op


@op("DeformConv")
def deform_conv(node: Node) -> Value:
    node.accept("kernel_shape", "group", "offset_group")  # the operands' shapes say the same
    count = node.input().rank - 2
    return deformable_conv(
        node.builder,
        node.input(0),
        node.input(1),
        node.input(2),
        node.optional(3),
        node.optional(4),
        strides=node.get("strides", [1] * count),
        dilations=node.get("dilations", [1] * count),
        pads=node.get("pads", [0] * 2 * count),
    )
