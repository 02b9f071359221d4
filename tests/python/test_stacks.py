"""The serving software's rules and host time. All times are simulated."""

import csv
import json
from pathlib import Path

import pytest

import tilecast
from command_line import run_tilecast
from language_models import FAMILIES, write_checkpoint, write_config

SMALL = FAMILIES["llama"] | {"max_position_embeddings": 65536}
VLLM = Path(__file__).parents[2] / "stacks" / "vllm-rbln.toml"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("llm"), SMALL)


def write_stack(folder, text):
    path = folder / "mine.toml"
    path.write_text(text)
    return path


def step_us(llm, *step):
    return llm.profile_step(*step).summary()["latency_us"]


def test_a_step_pays_the_worker_and_not_the_scheduler(folder, tmp_path):
    stack = write_stack(tmp_path, "worker = { step_us = 700, prefill_us = 50 }\nscheduler.step_us = 9000")
    bare, served = (tilecast.LLM(folder, max_len=256, timing_only=True, stack=each) for each in (None, stack))
    assert step_us(served, [9]) - step_us(bare, [9]) == pytest.approx(700, abs=1)
    assert step_us(served, [9], 5) - step_us(bare, [9], 5) == pytest.approx(750, abs=1)
    layer = served.profile_step([9]).summary()["layers"][-1]
    assert (layer["name"], layer["limit"], layer["time_us"]) == ("stack.worker", "host", pytest.approx(700, abs=1))
    assert served.estimate(8, 2)["decode_step_ms"] == pytest.approx(step_us(served, [8]) / 1000)


@pytest.mark.parametrize("target", ["atom", "rebel100"])
def test_each_block_that_a_sequence_enters_costs_a_launch(folder, target):
    chip = tilecast.target(target, {"command_processor.launch_ns": 100_000})
    sizes = {"batch": 3, "max_len": 256, "block_size": 64, "timing_only": True}
    llm, bare = (tilecast.LLM(folder, chip, stack=each, **sizes) for each in ("vllm-rbln", None))
    tilecast.verify(llm.executable)
    block_us = 100 * SMALL["num_hidden_layers"]
    for contexts, more_blocks in [([1], 0), ([63, 63, 63], 0), ([64, 1], 1), ([200, 130, 64], 6)]:
        assert step_us(llm, contexts) - step_us(llm, [1, 1, 1]) == pytest.approx(more_blocks * block_us, abs=20)
    assert step_us(bare, [200, 130, 64]) - step_us(bare, [1, 1, 1]) < 20


@pytest.mark.parametrize(
    ("target", "max_len", "chunk", "block_size"),
    [("RBLN-CA25", 1024, 128, 1024), ("rebel100", 1024, 512, 1024), ("rebel100", 32768, 512, 8192)],
)
def test_the_defaults_are_the_vendors(folder, target, max_len, chunk, block_size):
    llm = tilecast.LLM(folder, target, batch=2, max_len=max_len, stack="vllm-rbln", timing_only=True)
    assert (llm._metadata["sizes"]["chunk"], llm._metadata["sizes"]["block_size"]) == (chunk, block_size)
    assert llm.executable.entries == ["decode", "prefill", "copy"]


def test_a_copy_applies_to_a_copied_chip(folder, tmp_path):
    (tmp_path / "card.toml").write_text('base = "rebel100"\ndram.size_gib = 8')
    stack = write_stack(tmp_path, VLLM.read_text().replace("batches = { value = false", "batches = { value = true"))
    llm = tilecast.LLM(folder, tmp_path / "card.toml", batch=4, stack=stack, timing_only=True)
    assert llm.estimate(1, 1)["chunk"] == 512
    assert llm.executable.entries == ["decode", "prefill", "decode_1", "decode_2", "copy"]


def test_a_saved_model_keeps_its_stack_and_its_tokens(folder, tmp_path):
    sizes = {"batch": 2, "max_len": 64, "chunk": 16, "block_size": 8, "precision": "f32"}
    llm = tilecast.LLM(folder, stack="optimum-rbln", **sizes)
    llm.save(tmp_path / "model.tcast")
    loaded = tilecast.LLM.load(tmp_path / "model.tcast")
    assert step_us(loaded, [20]) == step_us(llm, [20])
    assert 'name = "optimum-rbln"' in loaded._metadata["stack"]
    prompts = [list(range(1, 20)), [5, 6]]
    assert loaded.generate(prompts, 6) == tilecast.LLM(folder, **sizes).generate(prompts, 6)


def test_the_flag_is_the_argument(tmp_path):
    config = write_config(tmp_path, SMALL)
    printed = json.loads(run_tilecast("estimate", config, "--stack", "vllm-rbln", "--json", cwd=tmp_path))
    assert printed["decode_step_ms"] == tilecast.LLM(config, stack="vllm-rbln").estimate()["decode_step_ms"]
    assert printed["decode_step_ms"] > tilecast.LLM(config).estimate()["decode_step_ms"]


def test_a_sweep_compares_stacks(tmp_path):
    config, mine = write_config(tmp_path, SMALL), write_stack(tmp_path, "worker.step_us = 5000")
    run_tilecast("sweep", config, "--stack", f"default,{mine}", "--jobs", "1", cwd=tmp_path)
    bare, served = csv.DictReader((tmp_path / "sweep.csv").read_text().splitlines())
    assert (bare["stack"], served["stack"].partition("#")[0]) == ("", "mine.toml")
    assert float(served["decode_step_ms"]) - float(bare["decode_step_ms"]) == pytest.approx(5, abs=0.01)


def test_a_pipeline_runs_only_where_the_stack_has_one(folder):
    options = {"devices": 2, "parallel": {"pipeline": 2}, "stack": "vllm-rbln", "timing_only": True}
    with pytest.raises(tilecast.UnsupportedError, match="vllm-rbln has no pipeline parallelism on this chip"):
        tilecast.LLM(folder, "atom", **options)
    llm = tilecast.LLM(folder, "rebel100", **options)
    tilecast.verify(llm.executable)
    assert llm.profile_step([9]).summary()["layers"][-1]["time_us"] > 100


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("worker.stepus = 1", "Did you mean 'worker.step_us'"),
        ("worker.step_us = -1", "must be a number from 0"),
        ("chips.rebel100.model.chunk = 0", "model.chunk must be a whole number"),
        ("chips.rebel.model.chunk = 64", "no built-in chip 'rebel'"),
        ("[worker", "not valid TOML"),
    ],
)
def test_a_wrong_file_is_refused(folder, tmp_path, text, message):
    with pytest.raises(tilecast.InputError, match=message):
        tilecast.LLM(folder, stack=write_stack(tmp_path, text))


def test_a_wrong_name_is_refused(folder):
    with pytest.raises(tilecast.InputError, match="Did you mean 'vllm-rbln'"):
        tilecast.LLM(folder, stack="vllm_rbln")
