"""Findings name what limits a model, and their gains are real."""

import onnx
import pytest

import tilecast
from command_line import run_tilecast
from released_targets import ATOM  # host and arithmetic nearly tie, so a new fit could swap them
from small_models import Builder, convolution, matmul_chain, save_matvec_chain


def test_streaming_weights_waits_for_dram(tmp_path):
    model = save_matvec_chain(tmp_path, 4096, 4)
    profile = tilecast.profile(tilecast.compile(model))
    before, best = profile.summary(), profile.findings()[0]
    dram = {key: tilecast.target("atom").settings[f"dram.{key}"].value for key in ("gb_per_s", "sustained")}
    assert best["overrides"] == {"dram.gb_per_s": 2 * dram["gb_per_s"]}
    streaming_us = before["dram_bytes"] / (dram["gb_per_s"] * dram["sustained"]) / 1000
    assert before["latency_us"] - best["latency_us"] == pytest.approx(streaming_us / 2, rel=0.05)
    assert best["gain"] == pytest.approx(1 - best["latency_us"] / before["latency_us"])
    assert profile.summary() == before
    assert "Waiting for DRAM: twice the DRAM rate cuts the latency by" in run_tilecast("profile", model, cwd=tmp_path)


def test_a_wide_convolution_waits_for_arithmetic():
    profile = tilecast.profile(tilecast.compile(convolution(28, 512, 512), ATOM))
    findings = profile.findings()
    assert (list(findings[0]["overrides"]), findings[0]["layer"]) == (["clock_ghz"], "conv0")
    gains = [finding["gain"] for finding in findings]
    assert gains == sorted(gains, reverse=True)
    assert gains[-1] >= 0.01
    (driver,) = (finding for finding in findings if "host.call_us" in finding["overrides"])
    assert driver["latency_us"] == pytest.approx(profile.summary()["latency_us"] - profile.summary()["driver_us"] / 2)
    assert driver["layer"] == ""


def test_repeated_and_recorded_calls_have_the_findings_of_one():
    executable = tilecast.compile(matmul_chain(64, 256, 3), "rebel100", devices=2)
    runtime = tilecast.Runtime(executable)
    with runtime.profile() as recorded:
        runtime.run([[0.0] * 256] * 64)
    alone, *others = (
        {finding["cause"]: finding["gain"] for finding in profile.findings()}
        for profile in (tilecast.profile(executable), tilecast.profile(executable, calls=5), recorded)
    )
    assert alone
    assert others == [pytest.approx(alone)] * 2


def test_the_critical_path_runs_from_the_first_command_to_the_last():
    profile = tilecast.profile(tilecast.compile(matmul_chain(64, 256, 3)))
    summary, commands = profile.summary(), profile.commands()
    path = sorted((each for each in commands if each["critical"]), key=lambda each: each["start_us"])
    assert len(path) < len(commands)
    length_us = path[-1]["start_us"] + path[-1]["duration_us"] - path[0]["start_us"]
    assert length_us + summary["driver_us"] == pytest.approx(summary["latency_us"])
    assert sum(each["duration_us"] for each in path) <= length_us + 1e-6


def test_the_terminal_tells_long_fused_names_apart(tmp_path):
    net = Builder()
    x = net.input("x", (64, 256))
    for stage in range(3):
        module = f"backbone.encoder.pyramid.stages.{stage}.layers.0.layer.1"
        x = net.op("MatMul", x, net.random(256, 256), name=f"{module}.projection")
        x = net.op("Relu", x, name=f"{module}.activation")
    onnx.save(net.model(x), tmp_path / "model.onnx")
    printed = run_tilecast("profile", "model.onnx", cwd=tmp_path)
    assert all(f"stages.{stage}.layers.0.layer.1.projection +1 " in printed for stage in range(3))
