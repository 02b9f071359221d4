"""Timing single steps, and the arguments and flags that shape them. All times are simulated."""

import csv
import json

import pytest

import tilecast
from command_line import run_python, run_tilecast
from language_models import FAMILIES, LLAMA_8B, write_checkpoint, write_config

SMALL = FAMILIES["llama"] | {"max_position_embeddings": 8192}


@pytest.fixture(scope="module")
def llm(tmp_path_factory):
    folder = write_checkpoint(tmp_path_factory.mktemp("llm"), SMALL)
    return tilecast.LLM(folder, batch=4, max_len=512, chunk=32, decode_batches=[1, 2])


def figure(profile, key="latency_us"):
    return profile.summary()[key]


def test_steps_add_up_to_a_real_run(llm):
    with tilecast.record() as real:
        llm.generate([[1] * 40, [2] * 7], 2, ignore_eos=True)
    steps = [llm.profile_step([0], 32), llm.profile_step([32], 8), llm.profile_step([0], 7), llm.profile_step([40, 7])]
    assert figure(real, "calls") == 4
    for key in ("latency_us", "dram_bytes"):
        assert sum(figure(step, key) for step in steps) == pytest.approx(4 * figure(real, key))


def test_a_step_runs_the_smallest_batch_and_reads_each_context(llm):
    one, two, three, four = (figure(llm.profile_step([0] * count), "macs") for count in (1, 2, 3, 4))
    assert (two, three, four) == (2 * one, 4 * one, 4 * one)
    short, ragged, long = (figure(llm.profile_step(each), "dram_bytes") for each in ([64, 64], [64, 448], [448, 448]))
    assert long - ragged == ragged - short > 0
    assert llm.estimate(100, 2)["decode_step_ms"] == pytest.approx(figure(llm.profile_step([100] * 4)) / 1000)


@pytest.mark.parametrize(
    ("contexts", "options", "message"),
    [
        ([], {}, "one or more whole numbers"),
        (7, {}, "must be a list"),
        ([1.5], {}, "whole number"),
        ([-1], {}, "at least 0"),
        ([512], {}, "max_len=512"),
        ([1] * 5, {}, "batch=4"),
        ([0], {"tokens": 0}, "at least 1"),
        ([0], {"tokens": 33}, "chunk=32"),
        ([481], {"tokens": 32}, "max_len=512"),
        ([0, 0], {"tokens": 8}, "is of 1 sequence"),
        ([0], {"routing_skew": 17}, "routing_skew"),
    ],
)
def test_bad_steps(llm, contexts, options, message):
    with pytest.raises(tilecast.InputError, match=message):
        llm.profile_step(contexts, **options)


def test_the_default_chunk_follows_the_chips_numbers(tmp_path):
    def chunk(name, overrides=None):
        return tilecast.LLM(write_config(tmp_path, SMALL), tilecast.target(name, overrides)).estimate(1, 1)["chunk"]

    assert (chunk("atom"), chunk("rebel100", {"name": "other"}), chunk("atom", {"dram.gb_per_s": 128})) == (
        128,
        512,
        256,
    )


def test_the_default_chunk_is_near_the_best_on_rebel100(tmp_path):
    config = write_config(tmp_path, LLAMA_8B | {"num_hidden_layers": 2, "vocab_size": 8192})
    default, *others = (tilecast.LLM(config, "rebel100", max_len=2049, chunk=each) for each in (None, 128, 1024))
    assert default.estimate(2048, 1)["ttft_ms"] < 1.1 * min(each.estimate(2048, 1)["ttft_ms"] for each in others)


def test_a_step_of_experts_counts_only_those_that_are_routed(tmp_path):
    config = SMALL | {"model_type": "mixtral", "architectures": None, "rope_scaling": None, "hidden_size": 256}
    config |= {"intermediate_size": 1024, "num_local_experts": 16, "num_experts_per_tok": 2}
    expert = config["num_hidden_layers"] * 3 * 256 * 1024
    figures = tilecast.LLM(write_config(tmp_path, config)).estimate(8, 8)
    assert 1 < figures["parameters"] / (16 * expert) < 1.05
    assert 1 < figures["decode_step_bytes"] / (2 * (figures["parameters"] - 14 * expert)) * 1.05 < 1.15
    assert any(each.startswith("Decode:") and "2 of its 16 experts" in each for each in figures["assumptions"])


def test_the_estimate_command_takes_every_size_and_derives_max_len(tmp_path):
    config = write_config(tmp_path, SMALL)
    flags = ("--target", "RBLN-CA25", "--devices", 2, "--batch", 2, "--prompt-tokens", 3000, "--new-tokens", 4)
    flags += ("--chunk", 256, "--block-size", 1024, "--decode-batches", "1,2", "--kv-precision", "int8")
    sizes = {"chunk": 256, "block_size": 1024, "decode_batches": [1, 2], "kv_precision": "int8"}
    wanted = tilecast.LLM(config, "RBLN-CA25", 2, 2, 3004, **sizes).estimate(3000, 4)
    assert json.loads(run_tilecast("estimate", config, *flags, "--json", cwd=tmp_path)) == wanted
    assert "2 devices on 1 card (4 devices a card)" in run_tilecast("estimate", config, *flags, cwd=tmp_path)
    assert tilecast.LLM(config, devices=2).estimate()["cards"] == 2
    result = run_python("-m", "tilecast", "estimate", config, "--decode-batches", "1;2", cwd=tmp_path)
    assert result.stderr == "error: cannot read --decode-batches '1;2'; write it like 1,2,4\n"


def test_a_sweep_varies_the_chunk_and_the_cache(tmp_path):
    config = write_config(tmp_path, SMALL)
    run_tilecast(
        "sweep", config, "--chunk", "16,64", "--kv-precision", "int8", "--block-size", 32, "--jobs", 1, cwd=tmp_path
    )
    rows = list(csv.DictReader((tmp_path / "sweep.csv").read_text().splitlines()))
    assert [row["chunk"] for row in rows] == ["16", "64"]
    for row in rows:
        llm = tilecast.LLM(config, max_len=256, chunk=int(row["chunk"]), block_size=32, kv_precision="int8")
        assert float(row["ttft_ms"]) == pytest.approx(llm.estimate()["ttft_ms"])
