"""Normalisations. Their statistics are never narrower than fp32, whatever stash_type says."""

from tilecast._core import Value
from tilecast._frontends.onnx.node import Node, op
from tilecast._frontends.onnx.tensors import dtype_of


@op("BatchNormalization")
def batch_normalization(node: Node) -> list[Value]:
    x, scale, shift, mean, variance = node.inputs()
    node.choice("spatial", {1: None}, 1)
    epsilon, momentum = node.get("epsilon"), float(node.get("momentum"))
    if not node.get("training_mode"):
        return [x.batch_norm(scale, shift, mean, variance, epsilon)]
    axes = [0, *range(2, x.rank)]
    standardised, batch_mean, _ = x.standardise(axes, epsilon)
    batch_variance = ((x - batch_mean) * (x - batch_mean)).mean(axes)
    running = [
        old * momentum + new.reshape(old.shape).convert(old.dtype) * (1 - momentum)
        for old, new in [(mean, batch_mean), (variance, batch_variance)]
    ]
    return [standardised.scale_channels(scale, shift), *running]


@op("InstanceNormalization")
def instance_normalization(node: Node) -> Value:
    x, scale, shift = node.inputs()
    return x.standardise_groups(x.extent(1), node.get("epsilon")).scale_channels(scale, shift)


@op("GroupNormalization")
def group_normalization(node: Node) -> Value:
    node.accept("stash_type")
    (x, scale, shift), groups = node.inputs(), node.get("num_groups")
    standardised = x.standardise_groups(groups, node.get("epsilon"))
    if node.version < 21:  # one scale and shift for each group
        scale, shift = (
            each.unsqueeze(1).broadcast([groups, x.extent(1) // groups]).reshape([x.extent(1)])
            for each in (scale, shift)
        )
    return standardised.scale_channels(scale, shift)


def _trailing_axes(node: Node) -> range:
    return range(node.input().axis(node.get("axis")), node.input().rank)


@op("LayerNormalization")
def layer_normalization(node: Node) -> list[Value]:
    x, shift, stash = node.input(), node.optional(2), dtype_of(node.get("stash_type"), "stash_type")
    standardised, *statistics = x.standardise(_trailing_axes(node), node.get("epsilon"))
    scaled = standardised * node.input(1).broadcast(x.shape)
    return [scaled + shift.broadcast(x.shape) if shift else scaled, *(each.convert(stash) for each in statistics)]


@op("RMSNormalization")
def rms_normalization(node: Node) -> Value:
    node.accept("stash_type")
    x, scale = node.inputs()
    return x.rms_normalise(_trailing_axes(node), node.get("epsilon")).convert(scale.dtype) * scale.broadcast(x.shape)


@op("LpNormalization")
def lp_normalization(node: Node) -> Value:
    return node.input().lp_normalise(node.get("axis"), node.choice("p", {1: 1, 2: 2}))


@op("LRN")
def lrn(node: Node) -> Value:
    return node.input().local_response_norm(node.get("size"), node.get("alpha"), node.get("beta"), node.get("bias"))
