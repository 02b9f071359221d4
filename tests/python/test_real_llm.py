"""Language models against transformers."""

import pytest

import tilecast
from language_models import FAMILIES, SMOLLM2, assert_generates_like, seeded_prompts, write_checkpoint

pytestmark = pytest.mark.models
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def peer_of(source):
    import torch
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32).requires_grad_(False)


def logits_of(peer):
    import torch

    return lambda tokens: peer(torch.tensor([tokens])).logits[0].numpy()


@pytest.mark.parametrize(("target", "devices"), [("atom", 1), ("rebel100", 2)])
@pytest.mark.parametrize("family", FAMILIES)
def test_small_models_match_at_every_step(tmp_path, family, target, devices):
    peer = peer_of(write_checkpoint(tmp_path / "ours", FAMILIES[family]))
    peer.save_pretrained(tmp_path / "theirs", max_shard_size="100KB")  # in today's spelling of the keys
    for folder in ("ours", "theirs"):
        llm = tilecast.LLM(
            tmp_path / folder, target, devices, batch=2, max_len=160, precision="f32", parallel={"tensor": devices}
        )
        assert_generates_like(llm, logits_of(peer), seeded_prompts(140, 9), 6)


def test_smollm2_gives_the_same_greedy_tokens():
    import transformers

    tokenizer, peer, llm = (
        transformers.AutoTokenizer.from_pretrained(SMOLLM2),
        peer_of(SMOLLM2),
        tilecast.LLM(SMOLLM2, max_len=256, precision="f32"),
    )
    story = tokenizer("Once upon a time", return_tensors="pt")
    wanted = peer.generate(**story, max_new_tokens=32, do_sample=False)[0, story.input_ids.shape[1] :].tolist()
    assert len(wanted) == 32
    assert llm.generate(story.input_ids) == [wanted]
    assert llm.generate("Once upon a time") == tokenizer.decode(wanted)

    chat = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    answer = peer.generate(**chat, max_new_tokens=32, do_sample=False)[0, chat.input_ids.shape[1] :]
    assert llm.generate(QUESTION) == tokenizer.decode(answer, skip_special_tokens=True)


def test_smollm2_talks_sense_in_dlf16():
    assert "capital of France is Paris" in tilecast.LLM(SMOLLM2, max_len=256, precision="dlf16").generate(QUESTION)
