"""Calls that cover ATen, each a function of float tensors of the shapes that follow it."""

import math

import torch
import torchvision
from torch import nn
from torch.nn import functional

F = functional
M, IMAGE, SIGNAL, VOLUME = (3, 5), (2, 4, 7, 9), (2, 4, 11), (1, 2, 4, 5, 6)


def ints(x, scale=5):
    return (x * scale).long()


def places(x, count):
    """Indices from 0 to count - 1 that are known only at run time."""
    return ints(x, 100).abs() % count


def assigned(x, index, value):
    x = x.clone()
    x[index] = value
    return x


def each(names, *arguments, module=torch, **keywords):
    return [getattr(module, name)(*arguments, **keywords) for name in names.split()]


def resized(x, **options):
    sizes = [{"scale_factor": 2}, {"scale_factor": 1.7}, {"scale_factor": 0.6}, {"size": 13}, {"size": 3}, {"size": 1}]
    return [F.interpolate(x, **size, **options) for size in sizes]


ARITHMETIC = {
    "unary": (lambda x: each("abs neg exp exp2 expm1 sin cos tan atan sinh cosh tanh asinh erf erfc sigmoid", x), M),
    "positive": (lambda x: each("sqrt rsqrt log log2 log10 log1p reciprocal acosh", x.abs() + 1), M),
    "unit": (lambda x: each("asin acos atanh logit", x.sigmoid()), M),
    "rounding": (lambda x: [*each("floor ceil trunc round frac sign square sinc", x * 3), x.round(decimals=1)], M),
    "integer_unary": (lambda x: each("abs neg sign floor round exp sin bitwise_not logical_not isinf", ints(x)), M),
    "special_values": (lambda x: each("isnan isinf isfinite nan_to_num sign", (x / ints(x, 1)).sqrt().clamp(max=9)), M),
    "binary": (lambda x, y: each("add sub mul div maximum minimum atan2 hypot fmod remainder rsub", x, y), M, (5,)),
    "more_binary": (lambda x, y: each("logaddexp fmax floor_divide xlogy heaviside ldexp", x, y.abs()), M, M),
    "signs": (lambda x, y: [x.copysign(y), x.copysign(-0.0), (x * 0).signbit()], M, M),
    "alpha": (lambda x, y: [*each("add sub rsub", x, y, alpha=2.5), *each("add sub rsub", x, 3, alpha=-2)], M, M),
    "ternary": (lambda x, y: [*each("addcmul addcdiv", x, y, x, value=0.3), x.lerp(y, 0.2), x.clamp(y, y + 1)], M, M),
    "scalars": (lambda x: [2 - x, 2 / x, 2**x, x**2, x**3, x.abs() ** 0.5, x % 0.7, x // 0.3, x.clamp(max=0.1)], M),
    "comparisons": (lambda x, y: [*each("eq ne lt le gt ge", ints(x), y), *each("eq lt ge", ints(x), 0.5)], M, M),
    "logic": (lambda x, y: each("logical_and logical_or logical_xor", ints(x, 1), y > 0), M, M),
    "bits": (lambda x, y: [ints(x) & ints(y), ints(x) | 3, ints(x) ^ 5, ints(x) << 2, ints(x) >> 1, ~(x > y)], M, M),
    "integer_division": (
        lambda x: [ints(x) // -3, ints(x) % -3, ints(x).fmod(3), ints(x).div(3, rounding_mode="trunc"), ints(x) / 2],
        M,
    ),
    "large_integers": (lambda x: [ints(x) + (2**53 + 1), ints(x) * 16777217, ints(x) + 2**40 > 2**40], M),
    "promotion": (lambda x: [ints(x) * 0.5, ints(x).int() + ints(x), (x > 0) + (x > 1), (x > 0) * x, (x > 0) + 1], M),
    "where": (lambda x, y: [torch.where(x > 0, y, 2), torch.where(x > y, 1, 0.5), x.masked_fill(y > 0, -1e4)], M, M),
    "casts": (lambda x: [x.int(), x.bool(), (x > 0).float(), x.double(), x.abs().to(torch.uint8)], M),
    "activations": (
        lambda x: each("relu relu6 gelu silu elu selu celu mish hardswish hardsigmoid hardtanh", x * 4, module=F),
        M,
    ),
    "more_activations": (
        lambda x: each("leaky_relu softplus softsign logsigmoid softshrink hardshrink tanhshrink glu", x, module=F),
        (3, 6),
    ),
    "activation_options": (
        lambda x: [F.gelu(x * 30, approximate="tanh"), F.softplus(x, 2, 1), F.celu(x, 2), F.threshold(x, 0.1, 7)],
        M,
    ),
    "softmax": (lambda x: [x.softmax(0), x.log_softmax(-1), F.softmin(x, 1), x[0, 0].softmax(0)], M),
    "large_hypot": (lambda x: torch.hypot(x * 1e30, x * 2e30), M),
    "of_constants": (
        lambda x: x + torch.arange(1, 6).lgamma() + torch.hann_window(5) + torch.tril_indices(3, 3)[0, :5],
        M,
    ),
    "item": (lambda x: [x * x[0, 0].item(), x[places(x[0, 0], 3)]], M),
}

REDUCTIONS = {
    "whole": (lambda x: each("sum mean prod max min amax argmax argmin var std norm", x), M),
    "axis": (
        lambda x: each("sum mean prod max min amin argmax var std logsumexp cumsum cumprod cummax cummin", x, 1),
        SIGNAL,
    ),
    "axes": (lambda x: each("sum mean amax var std var_mean std_mean", x, (0, -1), keepdim=True), SIGNAL),
    "of_scalar": (lambda x: each("sum mean amax argmax max cumsum squeeze", x, 0), ()),
    "of_bools": (lambda x: [*each("any all sum count_nonzero", x > 1), *each("any all sum cumsum", x > -1, 1)], M),
    "corrections": (lambda x: [x.var(0, unbiased=False), x.var(1, correction=2), x.aminmax(dim=0), x.nansum()], M),
    "vector_norms": (lambda x: [*(x.norm(p, 1) for p in (0, 1, 2, 3, math.inf, -math.inf)), F.normalize(x)], M),
    "distances": (lambda x, y: [torch.cdist(x, y), torch.cdist(x, y, 1), F.pdist(x), F.cosine_similarity(x, y)], M, M),
    "losses": (
        lambda x, y: [*each("mse_loss l1_loss huber_loss", x, y, module=F), F.cross_entropy(x, places(y[:, 0], 5))],
        M,
        M,
    ),
    "norms": (lambda x: [F.layer_norm(x, (7, 9)), F.group_norm(x, 2), F.instance_norm(x), F.rms_norm(x, (9,))], IMAGE),
}

MOVEMENT = {
    "views": (lambda x: [x.view(-1, 9), x.flatten(1), x.mT.reshape(8, -1), x.movedim(0, 2), x[:1].squeeze()], IMAGE),
    "slices": (lambda x: [x[-1], x[..., 1::3], x[:, -3:99], x[:, 3:1], x[None, :, None], x.narrow(2, -3, 2)], IMAGE),
    "parts": (lambda x: [x.split(3, 2), x.chunk(3, 1), x.unbind(), x.tensor_split(4, -1), x.split([1, 3], 1)], IMAGE),
    "joins": (lambda x, y: [*each("cat stack hstack vstack", [x, ints(y)]), torch.cat([x, x.new_zeros(0)], 1)], M, M),
    "repeats": (lambda x: [x.repeat(2, 1, 2), x[:1].expand(2, 4, -1), x.repeat_interleave(2, 1), x.tile(2)], M),
    "turns": (lambda x: [x.flip(0, -1), x.roll((1, -7), (0, 1)), x.roll(4), x.rot90(), x.diff()], M),
    "diagonals": (
        lambda x: [
            x.diagonal(),
            x.diagonal(-1),
            x.diagonal(3),
            x[0].diag(),
            x.tril(-1),
            x.triu(1),
            x.diagonal_scatter(x[:, 0], 1),
        ],
        M,
    ),
    "strides": (lambda x: [x.as_strided((2, 3), (1, 4), 1), x.T.as_strided((4,), (3,)), x.unfold(1, 2, 2)], M),
    "pads": (lambda x: [F.pad(x, (1, 2, -1, 3), mode) for mode in ("constant", "reflect", "replicate")], IMAGE),
    "more_pads": (lambda x: [F.pad(x, (2, 1), "circular"), F.pad(x, (0, 1, 1, 0), value=-2.5)], SIGNAL),
    "shuffles": (lambda x: [F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2), F.channel_shuffle(x, 2)], (1, 4, 4, 6)),
    "new": (
        lambda x: [x + torch.arange(1, 3.2, 0.5), x + torch.linspace(0, 1, 5), x @ torch.eye(5), torch.ones_like(x)],
        M,
    ),
    "lookups": (
        lambda x, y: [F.embedding(places(y, 3), x), x.gather(1, places(y, 5)), x.index_select(1, places(y[0], 5))],
        M,
        (2, 4),
    ),
    "searches": (
        lambda x, y: [
            torch.bucketize(x, torch.tensor([-1, 0, 0.5])),
            torch.searchsorted(y.abs().cumsum(1), x, right=True),
        ],
        M,
        M,
    ),
    "bags": (
        lambda x, y: [
            F.embedding_bag(places(y, 3), x, torch.tensor([0, 2, 2]), mode=mode) for mode in ("sum", "mean", "max")
        ],
        M,
        (6,),
    ),
    "one_hot": (lambda x: F.one_hot(places(x, 4), 4), M),
    "indices": (
        lambda x, y: [x[:, places(y, 4) - 4], x[:, places(y, 4), places(y[0], 7)], x[places(y, 2), :, [1, 2, 3]]],
        IMAGE,
        (2, 3),
    ),
    "constant_mask": (lambda x: x[:, torch.tensor([True, False, True, True, False])], M),
    "assignments": (
        lambda x, y: [assigned(x, 1, y[0]), assigned(x, (..., slice(1, None, 2)), 7), assigned(x, y > 0, 0.5)],
        M,
        M,
    ),
    "indexed_assignments": (
        lambda x, y: [assigned(x, [2, 0], y[:2]), assigned(x, y[:, 0] > 0, y[0]), x.masked_scatter(y > 0, y)],
        M,
        M,
    ),
}

WINDOWS = {
    "max_pools": (
        lambda x: [F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 2, ceil_mode=True), F.max_pool2d(x[0], (2, 3), 1, 0, 2)],
        IMAGE,
    ),
    "max_pool_indices": (lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True), IMAGE),
    "average_pools": (
        lambda x: [F.avg_pool2d(x, 4, 3, 1, *options) for options in [(), (True,), (True, False), (True, True, 5)]],
        IMAGE,
    ),
    "pools_1d": (
        lambda x: each("max_pool1d avg_pool1d adaptive_avg_pool1d adaptive_max_pool1d", x, 3, module=F),
        SIGNAL,
    ),
    "pools_3d": (
        lambda x: each("max_pool3d avg_pool3d adaptive_avg_pool3d adaptive_max_pool3d", x, 2, module=F),
        VOLUME,
    ),
    "adaptive": (lambda x: [F.adaptive_avg_pool2d(x, size) for size in (1, (None, 3), (3, 1), (10, 4))], IMAGE),
    "other_pools": (lambda x: [F.lp_pool2d(x, 2, 2), F.local_response_norm(x, 3, 0.5)], IMAGE),
    "nearest": (lambda x: [resized(x, mode="nearest"), resized(x, mode="nearest-exact")], IMAGE),
    "bilinear": (lambda x: [resized(x, mode="bilinear"), resized(x, mode="bilinear", align_corners=True)], IMAGE),
    "bicubic": (lambda x: [resized(x, mode="bicubic"), resized(x, mode="bicubic", align_corners=True)], IMAGE),
    "antialias": (lambda x: [resized(x, mode=mode, antialias=True) for mode in ("bilinear", "bicubic")], IMAGE),
    "linear_1d_3d": (lambda x, y: [resized(x, mode="linear"), resized(y, mode="trilinear")], SIGNAL, VOLUME),
    "patches": (lambda x: F.unfold(x, 3, padding=1, stride=2), IMAGE),
}

PRODUCTS = {
    "matmuls": (lambda x, y: [x @ y, x[0] @ y, x @ y[0, :, 0], x[0] @ x[1], x[0].outer(x[1])], M, (2, 5, 4)),
    "alpha_and_beta": (
        lambda x, y: [
            torch.addmm(x[0, :3], x, x.T, beta=0.5, alpha=-2),
            torch.addmm(x[:, :3] * math.nan, x, x.T, beta=0),
            torch.addmv(x[:, 0], x, x[0], beta=2, alpha=3),
            *each("baddbmm addbmm", y[0, :, :1], y, y.mT, beta=-1.5, alpha=0.25),
        ],
        M,
        (2, 5, 4),
    ),
    "einsum": (lambda x, y: [torch.einsum("ij,bjk->bki", x, y), torch.tensordot(x, y, ([1], [1]))], M, (2, 5, 4)),
    "attention": (
        lambda q, k, bias: [
            F.scaled_dot_product_attention(q, k, k, **options)
            for options in [{}, {"is_causal": True}, {"attn_mask": bias, "scale": 0.9}, {"attn_mask": bias > 0.8}]
        ],
        (2, 4, 3, 8),
        (2, 4, 5, 8),
        M,
    ),
    "attention_layouts": (
        lambda q, k: [
            F.scaled_dot_product_attention(q, k, k, enable_gqa=True),
            F.scaled_dot_product_attention(q[0, 0], k[0, 0], k[0, 1]),
            F.scaled_dot_product_attention(q[:, 0], k[:, 0], k[:, 1]),
            F.scaled_dot_product_attention(q.view(2, 2, 2, 3, 8), k[:, None], k[:, None]),
        ],
        (2, 4, 3, 8),
        (2, 2, 5, 8),
    ),
}

ON_HOST = {
    "sorting": (lambda x: [x.topk(2), x.topk(2, 0, False), x.sort(0), x.argsort(descending=True), x.kthvalue(2)], M),
    "ties": (lambda x: [ints(x, 1).sort(stable=True, descending=down) for down in (False, True)], M),
    "selections": (
        lambda x, y: [(x > 0).nonzero(), x[y > 0], x[:, y[0] > 0], x.masked_select(y[0] > 0), x[y > 9]],
        M,
        M,
    ),
    "after_selection": (
        lambda x: [
            (y := x[x[:, 0] > 0])[:2],
            y.sum(0),
            y.mean(),
            y.amax(0),
            y.max(1),
            y[-1],
            y.flatten(),
            y[:, 1].sort(),
        ],
        (9, 3),
    ),
    "sized_by_data": (
        lambda x: [
            torch.ones_like(y := x[x > 0]),
            torch.arange(y.shape[0]),
            y[:, None].expand(-1, 2),
            torch.cat([y, x[0]]),
        ],
        M,
    ),
    "filled_to_a_fixed_size": (
        lambda x: [
            torch.cat([y := x[x[:, 0] > 0], y.new_zeros(12 - y.shape[0], 3)]),
            F.pad(y, (1, 0, 0, 12 - y.shape[0]), value=-1),
            assigned(x, slice(y.shape[0]), y),
        ],
        (9, 3),
    ),
    "cut_to_a_count": (
        lambda x: [
            x[: (y := x[x > 0]).shape[0]],
            y.topk(torch.sym_min(y.shape[0], 20)),
            y.topk(2),
            y.argmin(),
            (top := y[:1]).view(top.shape[0], 1) + torch.ones_like(top)[:, None],
            x.scatter_add(0, places(y, 30), y),
        ],
        (30,),
    ),
    "unique": (lambda x: [ints(x, 2).unique(return_inverse=True, return_counts=True), ints(x, 1).unique()], M),
    "scatters": (
        lambda x, y: [
            x.scatter(1, y.argsort(1)[:, :2], y),
            x.scatter(0, places(y, 3)[:1], 2.5),
            x.scatter_add(1, places(y, 5), y),
            *(x.scatter_reduce(1, places(y, 5), y, how, include_self=False) for how in ("mean", "prod", "amax")),
        ],
        M,
        M,
    ),
    "puts": (
        lambda x, y: [
            assigned(x, (slice(None), y[0].argsort()[:2]), y[:, :2]),
            x.index_put((places(y, 3), places(x, 5)), y, accumulate=True),
            x.index_add(1, places(y[0], 5), y, alpha=2),
            assigned(x, y > 0, x[y > 0] * 2),
        ],
        M,
        M,
    ),
    "unpool": (lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape), IMAGE),
    "grid_sample": (
        lambda x, grid: [
            F.grid_sample(x, grid, *options)
            for options in [("bilinear", "zeros", False), ("nearest", "border", True), ("bicubic", "reflection", False)]
        ],
        IMAGE,
        (2, 3, 3, 2),
    ),
    "determinant": (lambda x: x.det(), (2, 3, 3)),
    "detection": (
        lambda x, y: [
            torchvision.ops.nms(boxes := torch.cat([y[:, :2], y[:, :2] + y[:, 2:4] + 2], 1), y[:, 4], 0.2),
            torchvision.ops.roi_align(x, [boxes[:3].abs().cumsum(1), boxes[3:].abs().cumsum(1)], 2, 0.5, aligned=True),
        ],
        IMAGE,
        (20, 5),
    ),
}

LAYERS = {
    "conv1d": (lambda: nn.Conv1d(4, 6, 4, padding="same", dilation=3), SIGNAL),
    "conv2d": (lambda: nn.Conv2d(4, 6, (3, 2), 2, 1, groups=2, padding_mode="reflect"), IMAGE),
    "conv2d_unbatched": (lambda: nn.Conv2d(4, 4, 3, groups=4, bias=False), IMAGE[1:]),
    "conv3d": (lambda: nn.Conv3d(2, 3, 2, (1, 2, 1), 1), VOLUME),
    "conv_transpose": (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2, dilation=(1, 2)), IMAGE),
    "batch_norm": (lambda: nn.BatchNorm2d(4), IMAGE),
    "batch_norm_plain": (lambda: nn.BatchNorm1d(5, affine=False), M),
    "batch_norm_untracked": (lambda: nn.BatchNorm1d(4, track_running_stats=False), SIGNAL),
    "instance_norm": (lambda: nn.InstanceNorm2d(4, affine=True, track_running_stats=True), IMAGE),
    "group_norm": (lambda: nn.GroupNorm(2, 4), IMAGE),
    "layer_norm": (lambda: nn.LayerNorm((7, 9)), IMAGE),
    "rms_norm": (lambda: nn.RMSNorm(9), IMAGE),
    "prelu": (lambda: nn.PReLU(4), IMAGE),
    "bilinear_layer": (lambda: nn.Bilinear(5, 5, 2), M, M),
    "weight_norm": (lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 3, 2)), SIGNAL),
    "lstm": (lambda: nn.LSTM(11, 6, 2, batch_first=True, bidirectional=True, dropout=0.5), SIGNAL),
    "gru": (lambda: nn.GRU(11, 6, 2), SIGNAL),
    "rnn": (lambda: nn.RNN(5, 6, nonlinearity="relu", bias=False), M),
    "lstm_cell": (lambda: nn.LSTMCell(5, 6), M),
    "gru_cell": (lambda: nn.GRUCell(5, 6), M),
    "multihead_attention": (lambda: nn.MultiheadAttention(8, 2, batch_first=True), *[(2, 3, 8)] * 3),
    "transformer": (lambda: nn.Transformer(8, 2, 1, 1, 16, batch_first=True), (2, 3, 8), (2, 4, 8)),
}

FUNCTIONS = ARITHMETIC | REDUCTIONS | MOVEMENT | WINDOWS | PRODUCTS | ON_HOST
