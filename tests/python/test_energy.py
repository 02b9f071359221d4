"""Energy is the timed commands' counts at the target's figures."""

import csv
import itertools

import pytest

import tilecast
from command_line import run_tilecast
from language_models import FAMILIES, write_config
from small_models import cnn, matmul, save_matvec_chain
from traces import DecodedTrace

KEYS = [key for key in tilecast.target("atom").settings if key.startswith("energy.")]


def only(key=None, chip="atom"):
    """A chip on which one unit of one activity takes 1 pJ, or 1 W flows, and nothing else takes any."""
    return tilecast.target(chip, {each: int(each == f"energy.{key}") for each in KEYS})


def summary_of(model, target, *calls, **options):
    return tilecast.profile(tilecast.compile(model, target, **options), *calls).summary()


@pytest.mark.parametrize(("precision", "key"), [("f16", "mac_pj"), ("f32", "f32_mac_pj")])
def test_macs_are_counted_by_format(precision, key):
    model = matmul(64, 256, 512)
    assert summary_of(model, only(key), precision=precision)["energy_j"] == pytest.approx(64 * 256 * 512e-12)
    assert summary_of(model, only("int8_mac_pj"), precision=precision)["energy_j"] == 0


def test_bytes_are_counted_where_they_pass(tmp_path):
    model, weights, vector = save_matvec_chain(tmp_path, 1024, 2), 2 * 1024 * 1024 * 2, 1024 * 2
    counted = {
        key: summary_of(model, only(f"{key}_pj"))["energy_j"] * 1e12
        for key in ("dram", "scratchpad", "host_link", "die_link", "device_link")
    }
    assert counted["dram"] == pytest.approx(weights, rel=0.01)
    assert counted["scratchpad"] == pytest.approx(2 * weights, rel=0.05)  # written once, and read once
    assert counted["host_link"] == pytest.approx(2 * vector)
    assert counted["die_link"] == counted["device_link"] == 0
    assert summary_of(model, only("die_link_pj", "rebel100"))["energy_j"] > 0


def test_idle_power_flows_on_every_device_all_the_time():
    alone, overlapped = (summary_of(cnn(), only("idle_w"), *calls, devices=2) for calls in ((), (8, 2)))
    assert alone["energy_j"] == pytest.approx(2 * alone["latency_us"] / 1e6)
    assert overlapped["energy_j"] == pytest.approx(2 / overlapped["calls_per_s"])
    assert (alone["power_w"], overlapped["power_w"]) == pytest.approx((2, 2))
    busy = summary_of(cnn(), only("busy_w"))
    assert 0.8 * busy["device_us"] < round(busy["energy_j"] * 1e6, 6) <= round(busy["device_us"], 6)


def test_the_split_the_layers_and_the_trace_add_up(tmp_path):
    profile = tilecast.profile(tilecast.compile(cnn(8)))
    summary = profile.summary()
    assert sum(summary["energy_split"].values()) == pytest.approx(summary["energy_j"])
    assert sum(layer["energy_j"] for layer in summary["layers"]) == pytest.approx(summary["energy_j"])
    trace = DecodedTrace(profile, tmp_path)
    steps = itertools.pairwise(zip(trace.counter_times_ns["Power"], trace.counters["Power"], strict=True))
    drawn_j = sum(watts * (end_ns - start_ns) / 1e9 for (start_ns, watts), (end_ns, _) in steps)
    assert drawn_j == pytest.approx(summary["energy_j"], rel=1e-3)


def test_a_target_without_figures_has_no_energy(tmp_path):
    profile = tilecast.profile(tilecast.compile(cnn(), only()))
    summary = profile.summary()
    assert {summary[key] for key in ("energy_j", "power_w", "energy_split")} == {None}
    assert summary["layers"][0]["energy_j"] is None
    assert "Power" not in DecodedTrace(profile, tmp_path).counters


def test_a_language_model_has_joules_a_token_and_a_cost(tmp_path):
    config = write_config(tmp_path, FAMILIES["llama"])
    llm = tilecast.LLM(config, batch=2, max_len=32)
    figures, step = llm.estimate(8, 2), llm.profile_step([8, 8]).summary()
    assert figures["joules_per_token"] == pytest.approx(step["energy_j"] / 2)
    assert figures["energy_j"] == pytest.approx(
        figures["power_w"] * (figures["ttft_ms"] + figures["decode_step_ms"]) / 1e3
    )
    run_tilecast("sweep", config, "--set", "price_per_hour=0,3.6", "--jobs", "1", cwd=tmp_path)
    free, priced = csv.DictReader((tmp_path / "sweep.csv").read_text().splitlines())
    assert (free["cost_per_million_tokens"], free["joules_per_token"]) == ("", priced["joules_per_token"])
    assert float(priced["cost_per_million_tokens"]) == pytest.approx(1000 / float(priced["tokens_per_s"]))
