"""Whatever the scheduler does with a request, its tokens are those of its prompt alone."""

import numpy as np
import pytest

import tilecast
from language_models import FAMILIES, write_checkpoint
from tilecast import _core

NEW_TOKENS = 14


def prompts_with_shared_starts(random):
    stems = random.integers(0, 200, (2, 22)).tolist()
    return [stems[nth % 2][: random.integers(3, 23)] + random.integers(0, 200, nth % 3).tolist() for nth in range(8)]


def served(engine, prompts, arrivals_s, options):
    tokens = {engine.add(prompt, NEW_TOKENS, options, at): [] for prompt, at in zip(prompts, arrivals_s, strict=True)}
    while engine.next_s is not None:
        for request, token, _, _ in engine.step():
            tokens[request].append(token)
    return list(tokens.values())


@pytest.mark.parametrize(
    ("family", "arguments", "shares"),
    [
        ("llama", {"block_size": 4, "cache_blocks": 13}, True),
        ("llama", {"block_size": 12, "cache_blocks": 5, "stack": "vllm-rbln", "target": "rebel100"}, True),
        ("llama", {"block_size": 4, "cache_blocks": 13, "devices": 2, "parallel": {"pipeline": 2}}, True),
        ("llama", {"block_size": 4, "cache_blocks": 10, "devices": 2, "parallel": {"data": 2}}, True),
        ("qwen2", {"block_size": 4, "cache_blocks": 13, "stack": "vllm-rbln"}, False),
    ],
)
def test_preemption_sharing_and_order_change_no_token(tmp_path, family, arguments, shares):
    folder, random = write_checkpoint(tmp_path, FAMILIES[family]), np.random.default_rng(0)
    prompts = prompts_with_shared_starts(random)
    reference = tilecast.LLM(folder, precision="f32", max_len=40)
    alone = [reference.generate(prompt, NEW_TOKENS, temperature=0.7, seed=5) for prompt in prompts]
    llm = tilecast.LLM(folder, precision="f32", batch=4, max_len=40, chunk=4, **arguments)
    tilecast.verify(llm.executable)
    for spread_s in (0, 0.01):
        engine = llm._engine(values=True, prefix_cache=True)
        options = _core.GenerateOptions(temperature=0.7, seed=5)
        assert served(engine, prompts, random.uniform(0, spread_s, len(prompts)), options) == alone
        counts = engine.counts()
        assert counts["preemptions"] > 0
        assert (counts["prefix_hit_tokens"] > 0, counts["used_blocks"]) == (shares, 0)
    assert llm.generate(prompts, NEW_TOKENS) == [reference.generate(prompt, NEW_TOKENS) for prompt in prompts]


@pytest.mark.parametrize("kv_precision", ["int8", "fp8"])
def test_a_narrow_cache_is_copied_whole(tmp_path, kv_precision):
    folder, prompt = write_checkpoint(tmp_path, FAMILIES["llama"]), list(range(14))
    llm = tilecast.LLM(folder, "rebel100", batch=2, max_len=32, chunk=4, kv_precision=kv_precision, stack="vllm-rbln")
    engine = llm._engine(values=True, prefix_cache=True)
    first, second = served(engine, [prompt, prompt], [0, 0], _core.GenerateOptions())
    assert (first, engine.counts()["prefix_hit_tokens"]) == (second, 12)


def test_an_end_token_stops_a_request_and_cancelling_frees_its_blocks(tmp_path):
    plain = tilecast.LLM(write_checkpoint(tmp_path / "plain", FAMILIES["llama"]), max_len=32)
    end = plain.generate([1, 2], 3)[-1]
    llm = tilecast.LLM(write_checkpoint(tmp_path / "ends", FAMILIES["llama"] | {"eos_token_id": end}), max_len=32)
    engine, made = llm._engine(values=True), []
    cancelled, _ = (engine.add([1, 2], 20, _core.GenerateOptions(ignore_eos=each), 0) for each in (True, False))
    while engine.counts()["steps"] < 6:
        engine.step()
    engine.cancel(cancelled)
    assert engine.counts()["used_blocks"] == 0
    while engine.next_s is not None:
        made += engine.step()
    assert [token for _, token, _, _ in made] == llm.generate([1, 2], 20)
    assert (made[-1][1], made[-1][3]) == (end, "stop")
