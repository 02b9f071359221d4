"""Transformers and U-Nets as onnxruntime.transformers leaves them."""

import warnings

import numpy as np
import onnx
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.onnx_model import OnnxModel
from onnxruntime.transformers.optimizer import optimize_model

from onnx_text import run_on_chip
from runtime_tools import assert_matches, optimised

pytestmark = pytest.mark.models

IDS = np.random.default_rng(0).integers(1000, 9000, (2, 12))
TOKENS = {"input_ids": IDS, "attention_mask": np.int64(np.arange(12) < [[12], [7]]), "token_type_ids": IDS % 2}


def fused(source, path, kind, *sizes, **settings):
    options = FusionOptions(kind)
    vars(options).update(settings)
    optimize_model(str(source), kind, *sizes, optimization_options=options, opt_level=0).save_model_to_file(str(path))
    return path


def exported(module, inputs, path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tensors = tuple(map(torch.from_numpy, inputs.values()))
        torch.onnx.export(module.eval(), tensors, path, input_names=list(inputs), opset_version=14, dynamo=False)
    return path


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """Its first layer. Over all six, roundings that fall the other way in a quantised one would hide any fault."""
    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    result = [node for node in model.graph.node if "/layer.0/output/LayerNorm" in node.name][-1].output[0]
    model.graph.output[0].name = result
    pruned = OnnxModel(model)
    pruned.prune_graph()
    onnx.save(pruned.model, path := tmp_path_factory.mktemp("encoder") / "model.onnx")
    return path


def test_an_encoder_in_the_default_precision(encoder, tmp_path):
    ops = {"EmbedLayerNormalization", "Attention", "SkipLayerNormalization", "BiasGelu"}
    assert_matches(fused(encoder, tmp_path / "fused.onnx", "bert", 12, 384), TOKENS, ops, 0.01, precision=None)


def test_an_encoder_with_separate_projections(encoder, tmp_path):
    path = fused(
        encoder, tmp_path / "fused.onnx", "bert", 12, 384, use_multi_head_attention=True, enable_gelu_approximation=True
    )
    assert_matches(path, TOKENS, {"MultiHeadAttention", "FastGelu"})


def test_an_encoder_that_is_then_quantised(encoder, tmp_path):
    path, extra = tmp_path / "narrow.onnx", {"DefaultTensorType": 1}
    source = fused(encoder, tmp_path / "fused.onnx", "bert", 12, 384)
    quantization.quantize_dynamic(source, path, reduce_range=True, extra_options=extra)
    assert_matches(optimised(path), TOKENS, {"QAttention", "QEmbedLayerNormalization", "DynamicQuantizeMatMul"}, 0.005)


@pytest.mark.parametrize("is_decoder", [False, True])
def test_the_position_bias_of_t5(is_decoder):
    config = transformers.T5Config(d_model=8, d_kv=4, num_heads=2, is_decoder=is_decoder)
    layer = transformers.models.t5.modeling_t5.T5Attention(config, True, 0).requires_grad_(False)
    table = layer.relative_attention_bias.weight.numpy()
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]>
        bias (float[32, 2] table) => (float[1, 2, 150, 150] y) <int64 n = {{150}}> {{
            y = com.microsoft.RelativePositionBias<max_distance=128, is_bidirectional={1 - is_decoder}>(table, n, n)
        }}
    """)
    (bias,) = run_on_chip(model, table.T.reshape(table.shape))
    np.testing.assert_array_equal(bias, layer.compute_bias(150, 150))


def test_a_unet_whose_ops_only_a_gpu_has(tmp_path):
    import diffusers

    torch.manual_seed(0)
    unet = diffusers.UNet2DConditionModel(
        block_out_channels=(32,),
        down_block_types=("CrossAttnDownBlock2D",),
        up_block_types=("CrossAttnUpBlock2D",),
        mid_block_type=None,
        layers_per_block=1,
        cross_attention_dim=16,
        attention_head_dim=2,
        norm_num_groups=8,
    )
    for name, weight in unet.named_parameters():
        if "norm" in name:
            torch.nn.init.normal_(weight, 0.7, 0.3)
    shapes = {"sample": (2, 4, 6, 6), "timestep": (1,), "text": (2, 5, 16)}
    inputs = {name: torch.randn(shape).numpy() for name, shape in shapes.items()}
    source = exported(unet, inputs, tmp_path / "unet.onnx")
    ops = {"NhwcConv", "GroupNorm", "SkipGroupNorm", "BiasSplitGelu", "BiasAdd"}
    assert_matches(fused(source, tmp_path / "fused.onnx", "unet"), inputs, ops, reference=source)
