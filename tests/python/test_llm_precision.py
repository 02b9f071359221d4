"""A language model in our own narrow formats, calibration on text, and what `check` says of them."""

import numpy as np
import pytest

import tilecast
from command_line import run_python, run_tilecast
from language_models import (
    reference_logits,
    seeded_prompts,
    seeded_weights,
    write_checkpoint,
    write_config,
    write_tokenizer,
)
from test_llm_quantised import DENSE, MIXTURE, SIZES, format_of, mixture_weights, write_quantised
from tilecast._demo.data import relative_error

TEXTS = seeded_prompts(70, 9, 40)
PROMPTS = seeded_prompts(11, 20)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("dense"), DENSE)


def error_of(llm, worth):
    tokens, logits = llm.generate(PROMPTS, 3, return_logits=True)
    expected = [reference_logits(DENSE, worth, old + new[:-1])[-3:] for old, new in zip(PROMPTS, tokens, strict=True)]
    return relative_error(logits, np.array(expected))


def precisions_of(llm, **step):
    layers = llm.profile_step([4], **step).summary()["layers"]
    return {layer["precision"] for layer in layers if layer["macs"] and "_proj" in layer["name"]}


@pytest.mark.parametrize(("precision", "tolerance"), [("int8", 0.04), ("fp8", 0.12)])
def test_calibration_serves_prefill_and_every_decode_batch(tmp_path, folder, precision, tolerance):
    options = {"batch": 3, "decode_batches": [1], "precision": precision, "calibration": iter(TEXTS)}
    tilecast.LLM(folder, "rebel100", **options, **SIZES).save(tmp_path / "model.tcast")
    llm = tilecast.LLM.load(tmp_path / "model.tcast")
    tilecast.verify(llm.executable)
    assert precisions_of(llm) == precisions_of(llm, tokens=8) == {precision}
    assert 1e-3 < error_of(llm, seeded_weights(DENSE)) < tolerance


@pytest.mark.parametrize(("name", "inputs"), [("compressed w8", "int8"), ("awq", "dlf16")])
def test_a_checkpoints_own_bytes_multiply_calibrated_inputs(tmp_path, name, inputs):
    checkpoint, worth = write_quantised(tmp_path, name)
    llm = tilecast.LLM(checkpoint, precision="int8", calibration=TEXTS, **SIZES)
    assert precisions_of(llm) == {inputs}
    assert error_of(llm, worth) < 0.04


def test_a_layer_whose_input_has_outliers_stays_wide(tmp_path):
    weights = seeded_weights(DENSE, np.float32)
    weights["model.layers.0.post_attention_layernorm.weight"][5] *= 300
    llm = tilecast.LLM(write_checkpoint(tmp_path, DENSE, weights), precision="int8", calibration=TEXTS, **SIZES)
    assert (format_of(llm, "q_proj"), format_of(llm, "gate_proj")) == ("int8", "dlf16")


def test_experts_are_calibrated(tmp_path):
    checkpoint, _ = write_quantised(tmp_path, "fp8 channels", MIXTURE, mixture_weights())
    llm = tilecast.LLM(checkpoint, "rebel100", precision="fp8", calibration=TEXTS, **SIZES)
    assert precisions_of(llm) == {"fp8"}
    assert 0 < tilecast.check(checkpoint, "rebel100", precision="fp8", inputs=PROMPTS).kl < 0.02


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibration": "some text"}, "must be a list of texts"),
        ({"calibration": []}, "calibration is empty"),
        ({"calibration": [[1], [1, 999]]}, "text 2 of calibration: a token id"),
        ({"calibration": ["text"]}, "has no tokenizer"),
        ({"calibration": TEXTS, "timing_only": True}, "needs weights"),
        ({"calibration": TEXTS, "precision": None}, "only for the precisions int8 and fp8"),
    ],
)
def test_wrong_calibration_is_refused(folder, options, message):
    with pytest.raises(tilecast.InputError, match=message):
        tilecast.LLM(folder, **{"precision": "int8"} | options, **SIZES)


def test_four_bits_keep_weights_that_lie_on_a_grid_for_each_32_inputs(tmp_path):
    random, weights = np.random.default_rng(0), seeded_weights(DENSE, np.float32)
    for name, matrix in weights.items():
        if name.endswith(("_proj.weight", "lm_head.weight")):
            codes = random.permuted(np.tile(np.arange(16), (matrix.size // 32, 2)), axis=1)
            groups = (codes - random.integers(4, 12, (len(codes), 1))) * random.uniform(0.01, 0.03, (len(codes), 1))
            weights[name] = (np.sign(matrix) / 8 if "v_proj" in name else groups.reshape(matrix.shape)).astype("f4")
    llm = tilecast.LLM(write_checkpoint(tmp_path, DENSE, weights), precision="f32", weights="int4", **SIZES)
    assert [format_of(llm, name) for name in ("v_proj", "down_proj", "lm_head")] == ["int8", "int4", "int4"]
    assert error_of(llm, weights) < 1e-5


def test_four_bits_spare_the_router(tmp_path):
    llm = tilecast.LLM(write_config(tmp_path, MIXTURE), weights="int4", **SIZES)
    assert (format_of(llm, "mlp.gate"), format_of(llm, "experts.")) == ("int8", "int4")


def test_check_gives_the_divergence_from_the_reference(tmp_path, folder):
    checkpoint, worth = write_quantised(tmp_path, "awq")
    text = PROMPTS[1]
    own, true = (reference_logits(DENSE, each, text)[7:] for each in (worth, seeded_weights(DENSE)))
    own_logs, true_logs = (each - np.log(np.exp(each).sum(-1, keepdims=True)) for each in (own, true))
    result = tilecast.check(checkpoint, precision="f32", inputs=[text], reference=folder, tolerance=0.01)
    assert result.tokens == len(true)
    assert result.kl == pytest.approx((np.exp(true_logs) * (true_logs - own_logs)).sum(-1).mean(), rel=1e-4)
    assert result.top_token_agreement == np.mean(own.argmax(-1) == true.argmax(-1))
    assert result.first_fault.status == "drift"


def test_check_ranks_the_formats(folder):
    options = [{"precision": "f32"}, {}, {"kv_precision": "int8"}, {"weights": "int4"}]
    results = [tilecast.check(folder, **each) for each in options]
    assert 0 == results[0].kl < results[1].kl < results[2].kl < results[3].kl
    assert results[0].top_token_agreement == 1 > results[3].top_token_agreement
    assert all(each.first_fault is None for each in results)


def test_check_refuses_what_does_not_suit_a_language_model(tmp_path, folder):
    with pytest.raises(tilecast.InputError, match="has no weights"):
        tilecast.check(write_config(tmp_path, DENSE))
    with pytest.raises(tilecast.InputError, match="buckets does not apply"):
        tilecast.check(folder, buckets={"batch": [1]})


@pytest.mark.models
def test_the_commands_take_text_files(tmp_path):
    write_tokenizer(write_checkpoint(tmp_path / "model", {**DENSE, "vocab_size": 257}))
    (tmp_path / "text.txt").write_text("The ferry crossed the river twice a day, and three times on Saturdays.")
    flags = ["--precision", "int8", "--calibration", "text.txt"]
    assert run_tilecast("generate", "model", "Hello", "--max-new-tokens", 3, *flags, cwd=tmp_path)
    result = run_python(
        "-m", "tilecast", "check", "model", "--text", "text.txt", "--tolerance", 0, *flags, cwd=tmp_path
    )
    assert all(words in result.stdout for words in ("Over 64 tokens", "KL divergence", "Top-token agreement"))
    assert (result.returncode, "KL divergence is beyond 0" in result.stderr) == (1, True)
