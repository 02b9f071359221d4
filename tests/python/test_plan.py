"""`tilecast plan`: its answers against simulating by hand, and against trying everything."""

import io
import json
import shlex
from contextlib import redirect_stdout

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilecast
from command_line import run_tilecast
from language_models import FAMILIES, write_config
from tilecast import _core
from tilecast._cli.commands import app
from tilecast._serving.planning.bounds import least_replicas
from tilecast._serving.planning.question import Platform, Question, Replica
from tilecast._serving.planning.trials import fewest_enough
from tilecast._serving.planning.vendor import vllm_command
from tilecast._sweep.points import Chip

MODEL = FAMILIES["llama"] | {"hidden_size": 1024, "intermediate_size": 4096, "head_dim": 64, "num_attention_heads": 8}
DRAWN = {"request_rate": 900, "num_prompts": 200, "random_input_len": 150, "random_output_len": 12}
TRAFFIC = [f"--{name.replace('_', '-')}={value}" for name, value in DRAWN.items()]
GOALS = {"ttft": 10, "tpot": 2}
ENERGY = ("energy_j", "power_w", "joules_per_token")
GOODPUT = [f"--goodput={name}:{limit}" for name, limit in GOALS.items()]
SPACE = ["--tensor=1,2", "--pipeline=1", "--batch=2,8", "--chunk=128,256", "--block-size=128", "--max-devices=8"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_config(tmp_path_factory.mktemp("plan"), MODEL).parent


def printed(folder, *flags):
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.StringIO()) as output:
        patch.chdir(folder)
        app(["plan", "config.json", *TRAFFIC, *flags], standalone_mode=False)
    return output.getvalue()


def plan(folder, *flags, jobs=1):
    return json.loads(printed(folder, *flags, "--json", f"--jobs={jobs}"))


@pytest.fixture(scope="module")
def found(folder):
    return plan(folder, *GOODPUT, *SPACE)


def meets(summary):
    return not summary["failed"] and all(summary[f"p99_{name}_ms"] <= limit for name, limit in GOALS.items())


def test_the_choice_is_what_simulate_gives_for_its_options(folder, found):
    best = found["best"]
    llm = tilecast.LLM(folder, best["target"], best["devices"], **best["options"])
    summed_by_replica = {key: pytest.approx(best["summary"][key], rel=1e-12) for key in ENERGY}
    assert llm.simulate(tilecast.traffic(**DRAWN), goodput=GOALS).summary() == best["summary"] | summed_by_replica
    assert best["replicas"] > 1
    assert meets(best["summary"])
    assert all(each["meets"] == meets(each["summary"]) for each in found["candidates"])
    assert min(each["devices"] for each in found["candidates"] if each["meets"]) == best["devices"]
    assert any(each["devices"] < best["devices"] and each["misses"] for each in found["candidates"])


def test_trying_everything_needs_no_fewer_devices(folder, found):
    whole = plan(folder, *GOODPUT, *SPACE, "--exhaustive")
    assert len(whole["candidates"]) > len(found["candidates"])
    assert whole["best"]["devices"] == found["best"]["devices"]


def test_it_resumes_from_a_cut_record_on_any_number_of_workers(folder, found):
    lines = (folder / "plan.jsonl").read_text().splitlines(keepends=True)
    (folder / "cut.jsonl").write_text("".join(lines[:4]) + lines[4][:50])
    assert plan(folder, *GOODPUT, *SPACE, "-o", "cut.jsonl", jobs=2) == found

    text = printed(folder, *GOODPUT, *SPACE, "-o", "cut.jsonl")
    progress = [line for line in text.splitlines() if line.startswith("[")]
    assert progress
    assert all("resumed]" in line for line in progress)
    assert f"Fewest devices: {found['best']['devices']} x atom" in text
    assert "With one replica fewer, p99" in text
    assert found["best"]["summary"]["rests_on"][0]["key"] in text
    assert "Plan for config.json" in (folder / "cut.html").read_text()


def test_a_cluster_gives_the_same_plan(folder, found):
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "local_directory": folder}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **options) as cluster:
        flags = [*TRAFFIC, *GOODPUT, *SPACE, "--json", "-o", "dask.jsonl", "--scheduler", cluster.scheduler_address]
        assert json.loads(run_tilecast("plan", "config.json", *flags, cwd=folder)) == found


def test_prices_choose_between_chips(folder, found):
    one_size = ["--tensor=1", "--pipeline=1", "--batch=8", "--chunk=256", "--block-size=128", "--max-devices=8"]
    flags = [*GOODPUT, *one_size, "--target=atom,slow.toml", "--price=atom=10", "--price=slow.toml=1"]
    (folder / "slow.toml").write_text(tilecast.target("atom", {"clock_ghz": 0.4, "dram.gb_per_s": 100}).to_toml())
    cheapest, fewest = (plan(folder, *flags, *more)["best"] for more in ([], ["--objective=devices"]))
    assert (cheapest["target"], cheapest["cost_per_hour"]) == ("slow.toml", cheapest["devices"])
    assert fewest["target"] == "atom"
    assert found["best"]["devices"] <= fewest["devices"] < cheapest["devices"]


def test_it_says_which_goal_fails_and_how_nearly(folder):
    missed = plan(folder, "--goodput=ttft:1000", "--goodput=tpot:0.01", *SPACE)
    nearest = missed["candidates"][0]
    assert missed["best"] is None
    assert f"p99 TPOT is {nearest['summary']['p99_tpot_ms']:.1f} ms" in missed["verdict"][2]
    assert "TTFT" not in " ".join(missed["verdict"])
    assert {each["cause"] for each in missed["pruned"]} == {"bound"}


def test_what_does_not_fit_is_pruned_by_memory(folder):
    small = plan(folder, *GOODPUT, *SPACE, "--set=dram.size_gib=0.04")
    assert [(each["cause"], each["options"]["parallel"]) for each in small["pruned"][:1]] == [("memory", {"tensor": 1})]
    assert small["best"]["options"]["parallel"]["tensor"] == 2


def test_under_the_vendors_stack_it_tries_only_what_that_runs(folder):
    text = printed(folder, "--goodput=ttft:200", "--stack=vllm-rbln", "--tensor=1", "--chunk=128", "--jobs=1")
    best = plan(folder, "--goodput=ttft:200", "--stack=vllm-rbln", "--tensor=1", "--chunk=128")["best"]
    options = best["options"]
    assert best["vllm_command"] in text
    assert f"--max-num-seqs {options['batch'] // best['replicas']} " in best["vllm_command"]
    assert options["block_size"] == options["max_len"] == 256
    again = tilecast.LLM(folder, "atom", best["devices"], **options).simulate(tilecast.traffic(**DRAWN)).summary()
    assert (again["stack"], again["p99_ttft_ms"]) == ("vllm-rbln", best["summary"]["p99_ttft_ms"])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "a plan needs goals"),
        ([*GOODPUT, "--objective=cost"], "atom has no price"),
        ([*GOODPUT, "-o", "config.json"], "would replace"),
        ([*GOODPUT, "-o", "notes.txt"], "is no plan's record"),
        ([*GOODPUT, "--precision=fp8", "--tensor=1"], "has no fp8"),
    ],
)
def test_mistakes(folder, flags, words):
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(tilecast.Error, match=words):
        printed(folder, *flags)
    assert (folder / "notes.txt").read_text() == "mine"


@settings(max_examples=300, derandomize=True)
@given(st.integers(1, 140), st.integers(0, 140), st.integers(1, 128))
def test_the_fewest_replicas_are_found_in_a_few_tries(needed, first, most):
    tried = []
    assert fewest_enough(lambda count: tried.append(count) or count >= needed, first, most) == (
        needed if needed <= most else None
    )
    assert len(set(tried)) == len(tried) <= 15
    assert set(tried) <= set(range(1, most + 1))


def test_the_bound_on_replicas_is_the_work_over_the_time():
    requests = tilecast.traffic(request_rate=10, num_prompts=101, random_input_len=1000, random_prefix_len=1000)
    # 99 prompts of 2 s each, within 10 s of arrivals and 1.5 s more.
    assert least_replicas(Question(requests, {"ttft": 1500}, 4096, 64), 1000) == 18
    assert least_replicas(Question(requests, {"ttft": 1500}, 4096, 64, prefix_cache=True), 1000) == 9
    assert least_replicas(Question(requests, {"tpot": 10}, 4096, 64), 1000) == 1


def test_the_vendors_flags_on_each_chip():
    def flags(chip, stack, *sizes, **more):
        toml = _core.load_stack(stack, tilecast.target(chip)._core).to_toml()
        replica = Replica(Platform(chip, Chip.open(chip), (), (), 0, stack, toml), *sizes, **more)
        command = vllm_command("my model", replica, Question([], {}, 8192, 64))
        return command and shlex.split(command)

    shared = "--max-model-len 8192 --max-num-seqs 16 --max-num-batched-tokens 128 --block-size 1024"
    shared = ["vllm", "serve", "my model", *shared.split(), "--no-enable-prefix-caching", "--model-impl"]
    on_atom = (
        """optimum --rbln-num-devices-per-local-rank 4 --rbln-optimum-overrides '{"decoder_batch_sizes": [16, 8, 4]}'"""
    )
    on_rebel = (
        "vllm --tensor-parallel-size 4 --pipeline-parallel-size 2 --enable-expert-parallel "
        "--rbln-decode-batch-bucket-strategy manual --rbln-decode-batch-bucket-manual-buckets 2 4 8"
    )
    assert flags("atom", "vllm-rbln", 4, 1, 16, 128, 1024, False, True) == shared + shlex.split(on_atom)
    assert flags("rebel100", "vllm-rbln", 4, 2, 8, 128, 1024, True, True) == shared + shlex.split(on_rebel)
    assert flags("atom", "optimum-rbln", 4, 1, 16, 128, 1024) is None
