"""Generation on the scheduler: places that are taken again, samples, Ctrl-C, and the files of other versions."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import tilecast
from language_models import FAMILIES, reference_logits, seeded_prompts, seeded_weights, write_checkpoint
from test_runtime import assert_ctrl_c_reaches

CONFIG = FAMILIES["qwen2"] | {"eos_token_id": list(range(0, 200, 6))}  # ends come often, and at unequal times
PROMPTS = seeded_prompts(21, 3, 9, 1, 17, 5, 30)
REFERENCE = partial(reference_logits, CONFIG, seeded_weights(CONFIG))


@pytest.fixture(scope="module")
def llm(tmp_path_factory):
    folder = write_checkpoint(tmp_path_factory.mktemp("llm"), CONFIG)
    return tilecast.LLM(folder, batch=2, max_len=64, precision="f32", chunk=8, block_size=5, decode_batches=[1])


def test_a_finished_sequences_place_is_taken_at_once(llm):
    order = []
    tokens, logits = llm.generate(PROMPTS, 12, return_logits=True, stream=lambda index, _: order.append(index))
    assert len(set(map(len, tokens))) > 2
    for prompt, new, got in zip(PROMPTS, tokens, logits, strict=True):
        np.testing.assert_allclose(got[: len(new)], REFERENCE(prompt + new[:-1])[-len(new) :], rtol=0, atol=1e-4)
    spans = [(order.index(index), len(order) - 1 - order[::-1].index(index)) for index in range(len(PROMPTS))]
    ends = sorted(end for _, end in spans)
    # At most the other sequence's token of the same step comes between.
    assert all(0 < start - end <= 2 for (start, _), end in zip(spans[2:], ends, strict=False))


def test_a_sample_does_not_depend_on_its_neighbours(llm):
    sample = partial(llm.generate, max_new_tokens=8, temperature=1, seed=5)
    together = sample(PROMPTS)
    assert together == [sample(prompt) for prompt in PROMPTS] == sample(PROMPTS[::-1])[::-1]
    assert together != llm.generate(PROMPTS, 8)
    copies = sample([PROMPTS[1]] * 3, ignore_eos=True)
    assert len(set(map(tuple, copies))) == 3


def test_without_a_seed_samples_differ(llm):
    first, second = (llm.generate([1], 20, temperature=2, ignore_eos=True) for _ in range(2))
    assert first != second


def test_forced_tokens_give_the_logits_of_that_text(llm):
    np.testing.assert_allclose(llm._forced_logits(PROMPTS[0], 10), REFERENCE(PROMPTS[0])[9:], rtol=0, atol=1e-4)


def test_ctrl_c_stops_generation_and_leaves_no_trace(llm):
    wanted = llm.generate(PROMPTS, 3)
    assert_ctrl_c_reaches(lambda: llm.generate([[1]] * 2000, 60, ignore_eos=True))
    assert llm.generate(PROMPTS, 3) == wanted


def test_a_model_of_the_first_ports_takes_more_prompts_than_its_batch():
    llm = tilecast.LLM.load(Path(__file__).parents[1] / "fixtures/executables-format-1/llama.tcast")
    prompts = seeded_prompts(9, 2, 5, 1)
    assert llm.generate(prompts, 4) == [llm.generate(prompt, 4) for prompt in prompts]
    assert llm.profile_step([3], tokens=2).summary()["latency_us"] > 0


@pytest.mark.parametrize(
    ("ports", "sizes", "message"),
    [(3, {}, "newer Tilecast"), (1, {"smaller_batches": []}, "damaged"), (2, {"vocabulary": 201}, "logits")],
)
def test_ports_that_are_newer_or_do_not_match_are_refused(llm, tmp_path, ports, sizes, message):
    llm.save(tmp_path / "model.tcast")
    executable = tilecast.load(tmp_path / "model.tcast")
    metadata = json.loads(executable._core.metadata)["llm"]
    executable._core.metadata = json.dumps({"llm": metadata | {"ports": ports, "sizes": metadata["sizes"] | sizes}})
    executable.save(tmp_path / "changed.tcast")
    with pytest.raises(tilecast.FileError, match=message):
        tilecast.LLM.load(tmp_path / "changed.tcast")
