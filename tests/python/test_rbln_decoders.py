"""optimum-rbln's language models, as PyPI has them, against transformers' values and `tilecast.LLM`'s times."""

import json

import numpy as np
import pytest

import tilecast
from language_models import SMOLLM2
from rbln_process import run_script

pytestmark = pytest.mark.models

# Each with the arguments of an LLM that is compiled alike.
CASES = {
    "llama": {"target": "rebel100"},
    "qwen3": {"max_len": 4096, "block_size": 1024, "devices": 2},
    "gemma": {},
    "gemma3": {},
    "mixtral": {},
    "gpt_oss": {},
}
CONTEXT = 50


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Importing is slow, so one process saves every model, and one more loads them."""
    folder = tmp_path_factory.mktemp("decoders")
    run_script("decoders.py", "save", folder, flags=["--precision", "f32"])
    run_script("decoders.py", "load", folder)
    return folder


def step_of(root, name):
    for step in ("save", "load"):
        failure = root / name / f"{step}.error"
        assert not failure.exists(), failure.read_text()
    return json.loads((root / name / "step.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_a_decoder_matches_after_saving_and_loading_in_a_new_process(root, name):
    step_of(root, name)
    expected, actual = np.load(root / name / "expected.npz"), np.load(root / name / "actual.npz")
    assert np.std(expected["logits"]) > 0.5
    np.testing.assert_allclose(actual["logits"], expected["logits"], atol=1e-4, strict=True)
    np.testing.assert_array_equal(actual["tokens"], expected["tokens"])
    tilecast.verify(tilecast.load(root / name / "compiled/prefill.rbln"))


@pytest.mark.parametrize("name", CASES)
def test_a_step_takes_the_time_of_an_llm_under_the_stack_and_keeps_its_cache_on_the_device(root, name):
    step = step_of(root, name)
    options = {"target": "atom", "batch": 2, "max_len": 128, "precision": "f32", "stack": "optimum-rbln"} | CASES[name]
    own = tilecast.LLM(root / name / "source", timing_only=True, **options).profile_step([CONTEXT] * 2).summary()
    assert step["summary"]["latency_us"] == pytest.approx(own["latency_us"], rel=0.1)
    assert step["summary"]["host_ops"] == []
    least_cache_bytes = min(np.sum(each) for each in step["caches"].values())
    assert 0 < step["link_bytes"] < least_cache_bytes / 2
    if name == "llama":  # whose weights are large enough to be worth sharding
        for key in ("device_us", "dram_bytes"):
            assert step["summary"][key] == pytest.approx(own[key], rel=0.1)


def test_a_step_reads_only_the_chosen_experts(root):
    """Two tokens choose two each, of 16."""
    expert_bytes = 3 * 64 * 512 * 4
    assert 2 * expert_bytes < step_of(root, "mixtral")["summary"]["dram_bytes"] < 5 * expert_bytes


def test_a_flash_cache_is_sized_then_resized_by_the_vendors_command_and_sharded_over_the_devices(root):
    assert json.loads((root / "qwen3/compiled/rbln_config.json").read_text())["kvcache_num_blocks"] == 8
    step, head_block_bytes = step_of(root, "qwen3"), 1024 * 16 * 4
    assert step["blocks"] == 5
    assert [path.name for path in root.glob("qwen3/*/*.pt")] == ["for_resizing_prefill.pt"] * 2
    assert step["caches"] == {f"past_key_values_{n}": [[5 * head_block_bytes]] * 2 for n in range(2)}
    assert step["summary"]["parallel"]["tensor"] == 2
    assert all(each["macs"] > 0 for each in step["summary"]["per_device"])


def test_smollm2_answers_as_an_llm_does_in_the_same_time_and_only_logits_cross_the_link():
    """It is deep enough that the device's time outweighs the stack's."""
    question = "What is the capital of France?"
    step = json.loads(run_script("chat.py", SMOLLM2, question).stdout)
    llm = tilecast.LLM(SMOLLM2, max_len=1024, stack="optimum-rbln")
    assert "Paris" in step["answer"]
    assert step["answer"] == llm.generate(question, 16, chat=True)
    own = llm.profile_step([step["context"]]).summary()
    for key in ("latency_us", "device_us", "dram_bytes"):
        assert step["summary"][key] == pytest.approx(own[key], rel=0.1)
    logits_bytes, token_cache_bytes = 49152 * 2, 30 * 2 * 3 * 64 * 2
    assert 0 <= step["link_bytes"] - logits_bytes < token_cache_bytes
