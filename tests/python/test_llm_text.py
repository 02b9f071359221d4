"""Text in and out: tokenizers, chat, streaming, sampling, the end of text, saving, and the command line."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tokenizers

import tilecast
from command_line import run_tilecast
from language_models import BEGIN, FAMILIES, write_checkpoint, write_tokenizer
from tilecast._llm.text import TextStream, Tokenizer


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_checkpoint(tmp_path_factory.mktemp("llm"), FAMILIES["llama"] | {"vocab_size": BEGIN + 1})
    write_tokenizer(folder)
    return folder


@pytest.fixture(scope="module")
def codec(folder):
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))


@pytest.fixture(scope="module")
def llm(folder):
    return tilecast.LLM(folder, batch=2, max_len=96, precision="f32")


def test_results_take_the_form_of_the_prompts(llm, codec):
    ids = codec.encode("héllo").ids
    new = llm.generate(ids, 6)
    assert [type(each) for each in new] == [int] * 6
    assert llm.generate("héllo", 6) == codec.decode(new)
    assert llm.generate(["héllo", ids, "héllo"], 6) == [codec.decode(new), new, codec.decode(new)]
    assert llm.generate(np.array([ids, ids]), 6) == [new, new]
    assert llm.generate(["héllo", ids], 0) == ["", []]


def test_chat_uses_the_template_and_one_begin_token(llm, codec):
    _, wanted = llm.generate(codec.encode("[user] hi\n[assistant]").ids, 2, return_logits=True)
    np.testing.assert_array_equal(llm.generate("hi", 2, chat=True, return_logits=True)[1], wanted)
    np.testing.assert_array_equal(llm.generate([{"role": "user", "content": "hi"}], 2, return_logits=True)[1], wanted)
    with pytest.raises(tilecast.InputError, match="no tools here"):
        llm.generate([{"role": "tool", "content": "hi"}])


def test_streamed_pieces_add_up_to_the_results(llm):
    pieces = [[], [], []]
    results = llm.generate(["a", [1, 2], "b"], 20, stream=lambda index, piece: pieces[index].append(piece))
    assert ["".join(pieces[0]), pieces[1], "".join(pieces[2])] == results
    assert len(pieces[0]) > 1


def test_a_stream_never_splits_a_character(codec):
    tokens, stream = codec.encode("a日本").ids, TextStream(Tokenizer({"tokenizer.json": codec.to_str()}), [])
    pieces = [stream.fresh_text(tokens[: at + 1], is_last=False) for at in range(len(tokens))]
    assert list(filter(None, pieces)) == ["a", "日", "本"]


def test_each_sequence_stops_at_its_own_end_of_text(tmp_path, llm):
    prompts = [[5, 6, 7], [9]]
    whole = llm.generate(prompts, 8)
    end = next(token for token in whole[0][1:-1] if token not in whole[1])
    length = whole[0].index(end) + 1
    write_checkpoint(tmp_path, FAMILIES["llama"] | {"vocab_size": BEGIN + 1, "eos_token_id": whole[1][0]})
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [end]}))
    ending = tilecast.LLM(tmp_path, batch=2, max_len=96, precision="f32")
    tokens, logits = ending.generate(prompts, 8, return_logits=True)
    assert tokens == [whole[0][:length], whole[1]]
    assert np.isnan(logits).all(-1).tolist() == [[step >= length for step in range(8)], [False] * 8]
    assert ending.generate(prompts, 8, ignore_eos=True) == whole


def test_top_k_and_top_p_sample_among_the_likeliest(llm):
    for options, among in (({"top_k": 3}, 3), ({"top_p": 0}, 1), ({"top_k": 3, "temperature": 0}, 1)):
        tokens, logits = llm.generate([1, 2], 40, seed=0, return_logits=True, **options)
        assert {int((row > row[token]).sum()) for token, row in zip(tokens, logits[0], strict=True)} == {*range(among)}


def test_a_seed_repeats_a_sample(llm):
    first, again, other = (llm.generate([1, 2], 12, temperature=1, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_threads_take_turns_and_an_abandoned_call_leaves_no_trace(llm):
    prompts = [[token] * token for token in range(1, 7)]
    wanted = llm.generate(prompts, 5)
    with pytest.raises(tilecast.InputError, match="its own stream"):
        llm.generate([3] * 50, stream=lambda *_: llm.generate([1]))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda prompt: llm.generate(prompt, 5), prompts)) == wanted


def test_a_saved_model_needs_nothing_but_its_file(tmp_path, llm):
    llm.save(tmp_path / "model.tcast")
    loaded = tilecast.LLM.load(tmp_path / "model.tcast")
    assert loaded.generate("hi", 8, chat=True) == llm.generate("hi", 8, chat=True)
    assert loaded.estimate(8, 8) == llm.estimate(8, 8)


def test_the_generate_command(tmp_path, folder, llm):
    flags = ("--max-new-tokens", 30, "--chat")
    compile_flags = ("--precision", "f32", "--max-len", 96, "--save", "m.tcast")
    printed = run_tilecast("generate", folder, "hi", *flags, *compile_flags, cwd=tmp_path)
    assert printed.replace("\n", "").replace("\t", "").isprintable()
    remaining = iter(printed)
    assert all(each in remaining for each in llm.generate("hi", 30, chat=True) if each.isprintable())
    assert run_tilecast("generate", "m.tcast", "--prompt", "hi", *flags, cwd=tmp_path) == printed
