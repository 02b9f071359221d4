"""Writes matrices in each format, a number at a time, from what its makers say of it."""

import ml_dtypes
import numpy as np

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def words(fields, bits, places=None):
    """Along the last axis. The field that `places` names first takes the lowest bits."""
    count = 32 // bits
    fields = np.pad(fields, [(0, 0), (0, -fields.shape[1] % count)]).astype(np.uint32)
    parts = [fields[:, place::count] << (bits * at) for at, place in enumerate(places or range(count))]
    return np.bitwise_or.reduce(parts).view(np.int32)


def _integers(random, shape, bits, group, *, symmetric, shuffled=False):
    """Unsigned codes, their zero points and scales [outputs, groups], each input's group, and what they are worth."""
    outputs, inputs = shape
    groups = np.arange(inputs) // (group if group > 0 else inputs)
    groups = random.permutation(groups) if shuffled else groups
    grid, middle = (outputs, groups.max() + 1), 1 << bits - 1
    codes = random.integers(2 * middle, size=shape)
    zero_points = np.full(grid, middle) if symmetric else random.integers(2 * middle, size=grid)
    scales = (random.uniform(0.5, 1.5, grid) / middle / inputs**0.5).astype(np.float16)
    worth = (codes - zero_points[:, groups]) * scales[:, groups].astype(np.float64)
    return codes, zero_points, scales, groups.astype(np.int32), worth


def awq(random, shape, group):
    codes, zero_points, scales, _, worth = _integers(random, shape, 4, group, symmetric=False)
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    return {"qweight": words(codes.T, 4, order), "qzeros": words(zero_points.T, 4, order), "scales": scales.T}, worth


def gptq(random, shape, bits, group, less=1, **kinds):
    codes, zero_points, scales, groups, worth = _integers(random, shape, bits, group, **kinds)
    stored = words((zero_points.T - less) % (1 << bits), bits)
    return {"qweight": words(codes, bits).T, "qzeros": stored, "scales": scales.T, "g_idx": groups}, worth


def packed(random, shape, bits, group, **kinds):
    codes, zero_points, scales, groups, worth = _integers(random, shape, bits, group, **kinds)
    tensors = {"weight_packed": words(codes, bits), "weight_scale": scales, "weight_shape": np.array(shape)}
    if not kinds["symmetric"]:
        tensors["weight_zero_point"] = words(zero_points.T, bits).T
    return tensors | ({"weight_g_idx": groups} if kinds.get("shuffled") else {}), worth


def int8(random, shape):
    codes, _, scales, _, worth = _integers(random, shape, 8, -1, symmetric=True)
    return {"weight": (codes - 128).astype(np.int8), "weight_scale": scales}, worth


def fp8(random, shape, block, scale_name="weight_scale"):
    """A block of None is the whole tensor, and 0 all of one axis."""
    rows, columns = (np.arange(size) // (each or size) for size, each in zip(shape, block or (0, 0), strict=True))
    codes = (100 * random.standard_normal(shape)).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn)
    scales = (random.uniform(0.5, 1.5, (rows[-1] + 1, columns[-1] + 1)) / 100 / shape[1] ** 0.5).astype(np.float32)
    worth = codes.astype(np.float64) * scales[rows][:, columns]
    return {"weight": codes, scale_name: scales if block else scales.reshape(1)}, worth


def mxfp4(random, shape):
    codes = random.integers(16, size=shape).astype(np.uint8)
    exponents = random.integers(121, 124, (shape[0], shape[1] // 32)).astype(np.uint8)
    worth = E2M1[codes] * 2.0 ** (exponents.repeat(32, 1).astype(int) - 127)
    return {"weight_packed": codes[:, ::2] | codes[:, 1::2] << 4, "weight_scale": exponents}, worth


def compressed(packing, **weights):
    group = {"targets": ["Linear"], "weights": weights}
    return {
        "quant_method": "compressed-tensors",
        "format": packing,
        "config_groups": {"group_0": group},
        "ignore": ["lm_head", r"re:.*mlp\.gate$"],
    }


def _gptq(bits, group, **more):
    return {"quant_method": "gptq", "bits": bits, "group_size": group, **more}


# Each one's quantization_config, its codes, and how to write a matrix.
FORMATS = {
    "fp8 blocks": (
        {"quant_method": "fp8", "weight_block_size": [48, 64]},
        "fp8",
        lambda *at: fp8(*at, (48, 64), "weight_scale_inv"),
    ),
    "fp8 channels": ({"quant_method": "fbgemm_fp8"}, "fp8", lambda *at: fp8(*at, (1, 0))),
    "fp8 tensors": ({"quant_method": "fp8", "activation_scheme": "static"}, "fp8", lambda *at: fp8(*at, None)),
    "awq": ({"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm"}, "int4", lambda *at: awq(*at, 32)),
    "gptq": (_gptq(4, 64), "int4", lambda *at: gptq(*at, 4, 64, symmetric=True)),
    "gptq channels": (_gptq(4, -1, sym=False), "int4", lambda *at: gptq(*at, 4, -1, symmetric=False)),
    "gptq v2 in 8 bits": (
        _gptq(8, 32, sym=False, checkpoint_format="gptq_v2"),
        "int8",
        lambda *at: gptq(*at, 8, 32, less=0, symmetric=False),
    ),
    "gptq act-order": (
        _gptq(4, 32, sym=False, desc_act=True),
        "int4",
        lambda *at: gptq(*at, 4, 32, symmetric=False, shuffled=True),
    ),
    "compressed w4": (
        compressed("pack-quantized", num_bits=4, group_size=32, symmetric=False),
        "int4",
        lambda *at: packed(*at, 4, 32, symmetric=False),
    ),
    "compressed act-order": (
        compressed("pack-quantized", num_bits=4, group_size=16, actorder="group"),
        "int4",
        lambda *at: packed(*at, 4, 16, symmetric=True, shuffled=True),
    ),
    "compressed packed w8": (
        compressed("pack-quantized", strategy="channel"),
        "int8",
        lambda *at: packed(*at, 8, -1, symmetric=True),
    ),
    "compressed w8": (compressed("int-quantized", strategy="channel"), "int8", int8),
    "compressed fp8 blocks": (
        compressed("float-quantized", type="float", strategy="block", block_structure=[32, 32]),
        "fp8",
        lambda *at: fp8(*at, (32, 32)),
    ),
    "compressed mxfp4": (compressed("mxfp4-pack-quantized", type="float", num_bits=4, group_size=32), "fp4", mxfp4),
}


def quantised(weights, write):
    """The checkpoint's tensors with each projection written anew, and the weights that they stand for."""
    random, tensors, worth = np.random.default_rng(1), dict(weights), dict(weights)
    for name, matrix in weights.items():
        if name.endswith("_proj.weight"):
            del tensors[name]
            own, worth[name] = write(random, matrix.shape)
            tensors |= {name.removesuffix("weight") + key: np.ascontiguousarray(each) for key, each in own.items()}
    return tensors, worth
