"""Token ids and text against AutoTokenizer, in each layout that a checkpoint's tokenizer comes in."""

import io
import json
import subprocess
import sys

import numpy as np
import pytest
import sentencepiece
import tokenizers
from transformers import AutoTokenizer

import tilecast
from command_line import environment
from language_models import FAMILIES, write_checkpoint, write_config, write_tokenizer
from tilecast._llm.source import open_source
from tilecast._llm.text import TextStream, Tokenizer

CORPUS = ["the quick brown fox jumps over the lazy dog", "hello world, said the dog to the fox"] * 20
PROMPTS = ["hello world", " the  fox\n", "héllo 日本 <s> </s>"]
MESSAGES = [{"role": "user", "content": "hello world"}]
TEMPLATE = (
    "{{ bos_token }}{% if tools is not none %}TOOLS{% endif %}{% if documents is not none %}DOCUMENTS{% endif %}"
    "{% for m in messages %}{% generation %}{{ m | tojson }}{% endgeneration %}{{ eos_token }}{% endfor %}"
)


def write_json(folder, name, contents):
    (folder / name).write_text(json.dumps(contents))


def with_begin_only_in_the_map(folder):
    write_tokenizer(folder)
    write_json(folder, "tokenizer_config.json", {"chat_template": TEMPLATE})
    write_json(folder, "special_tokens_map.json", {"bos_token": "<s>"})


def with_sentencepiece_alone(folder):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        vocab_size=330,
        model_type="bpe",
        byte_fallback=True,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    write_json(folder, "tokenizer_config.json", {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True})
    (folder / "chat_template.jinja").write_text(TEMPLATE)


def with_vocabulary_and_merges(folder):
    codec = tokenizers.ByteLevelBPETokenizer()
    codec.train_from_iterator(CORPUS, vocab_size=290, show_progress=False)
    codec.save_model(str(folder))
    write_json(folder, "added_tokens.json", {"<s>": codec.get_vocab_size()})
    named = [{"name": "tool_use", "template": "TOOLS"}, {"name": "default", "template": TEMPLATE}]
    write_json(folder, "tokenizer_config.json", {"tokenizer_class": "GPT2Tokenizer", "chat_template": named})


@pytest.mark.parametrize("layout", [with_begin_only_in_the_map, with_sentencepiece_alone, with_vocabulary_and_merges])
def test_prompts_give_the_ids_of_transformers(tmp_path, layout):
    layout(write_checkpoint(tmp_path, FAMILIES["llama"] | {"vocab_size": 340}))
    peer = AutoTokenizer.from_pretrained(tmp_path)
    tilecast.LLM(tmp_path, max_len=96).save(tmp_path / "saved.tcast")
    llm = tilecast.LLM.load(tmp_path / "saved.tcast")
    chat = peer.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    for prompt, ids in [(MESSAGES, chat), *((prompt, peer(prompt)["input_ids"]) for prompt in PROMPTS)]:
        ours, theirs = (llm.generate(each, 1, return_logits=True)[1] for each in (prompt, ids))
        np.testing.assert_array_equal(ours, theirs)


def test_a_continuation_keeps_its_first_space(tmp_path):
    with_sentencepiece_alone(write_config(tmp_path, FAMILIES["llama"]).parent)
    tokenizer = Tokenizer.read(open_source(str(tmp_path)))
    for start, rest in [("hello", " world 日本"), ("the 日", "本 fox")]:
        prompt = tokenizer.encode(start)
        new, stream = tokenizer.encode(start + rest)[len(prompt) :], TextStream(tokenizer, prompt)
        assert tokenizer.continuation(prompt, new) == rest
        assert "".join(stream.fresh_text(new[: at + 1], is_last=False) for at in range(len(new))) == rest


def test_a_repositorys_own_tokenizer_is_not_run(tmp_path):
    write_tokenizer(write_checkpoint(tmp_path, FAMILIES["llama"] | {"vocab_size": 340}))
    write_json(tmp_path, "tokenizer_config.json", {"auto_map": {"AutoTokenizer": ["own.Own", None]}})
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    try:
        tilecast.LLM(tmp_path, max_len=32).generate("hi", 1)
    except tilecast.FileError as error:
        assert "never run" in str(error)  # noqa: PT017
    assert not (tmp_path / "ran").exists()


def test_a_byte_order_mark_on_standard_input_is_no_part_of_the_prompt(tmp_path):
    write_tokenizer(write_checkpoint(tmp_path, FAMILIES["llama"] | {"vocab_size": 257}))
    command = [sys.executable, "-m", "tilecast", "generate", tmp_path, "--max-len", "20", "--max-new-tokens", "16"]
    marked = subprocess.run(
        command, input="abc".encode("utf-8-sig"), env=environment(), capture_output=True, check=False
    )
    assert (marked.returncode, marked.stderr) == (0, b""), "three more tokens would not fit"
