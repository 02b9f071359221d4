"""Agreement with real cards, and the command that fits a target."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import pytest

import tilecast
from command_line import run_tilecast
from language_models import FAMILIES, write_config
from tilecast._fit import measurements, page, search
from tilecast._fit.bench import BENCH_FIGURES
from tilecast._fit.workloads import Compiled, Trial

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "measurements-format-1.json"


def published(chip):
    return measurements.read_measurements(measurements.published_for(chip))


@pytest.fixture(scope="module")
def results():
    return search.compare(published("atom"), tilecast.target("atom"))


def test_atom_agrees_with_real_cards(results):
    errors = {each.measurement.name: round(each.error, 3) for each in results}
    times = [each for each in results if not each.measurement.is_power]
    median, p90 = page.median_and_p90(times)
    assert len(times) >= 32
    assert median <= 0.08, errors
    assert p90 <= 0.20, errors
    assert fmean(abs(each.error) for each in times[:20]) <= 0.05, errors
    assert fmean(abs(each.error) for each in times if each.measurement.is_whole_model) <= 0.15, errors
    assert max(abs(each.error) for each in times) <= 0.30, errors


def test_atoms_power_agrees_with_real_cards(results):
    median, p90 = page.median_and_p90([each for each in results if each.measurement.is_power])
    assert median <= 0.12
    assert p90 <= 0.20


def test_a_file_of_format_1_still_agrees(tmp_path):
    shutil.copytree(measurements.PUBLISHED.parent, tmp_path, dirs_exist_ok=True)
    old = measurements.read_measurements(Path(shutil.copy(FORMAT_1, tmp_path)))
    assert (len(old.points), old.keys) == (20, ("host.call_us", "host.gb_per_s", "device_link.sustained"))
    assert fmean(abs(each.error) for each in search.compare(old, tilecast.target("atom"))) <= 0.05


@pytest.mark.parametrize(
    ("pattern", "count"), [("Llama|gpt-oss-120b, decode", 11), pytest.param("", 15, marks=pytest.mark.models)]
)
def test_rebel100_agrees_with_real_cards(pattern, count):
    """The large models' chunks take long to time."""
    every = published("rebel100")
    chosen = replace(every, points=tuple(each for each in every.points if re.match(pattern, each.name)))
    results = search.compare(chosen, tilecast.target("rebel100"))
    errors = {each.measurement.name: round(each.error, 3) for each in results}
    median, p90 = page.median_and_p90(results)
    assert len(errors) == count
    assert median <= 0.12, errors
    assert p90 <= 0.30, errors
    assert tilecast.target("rebel100").calibrated


def test_four_layers_give_a_deep_models_step_roughly():
    points = [each for each in published("rebel100").points if "Llama" in each.name]
    compiled = Compiled(Trial(tilecast.target("rebel100"), {}))
    whole, rough = compiled.figures(points), compiled.figures(points, roughly=True)
    assert rough != whole
    assert rough == pytest.approx(whole, rel=0.1)


def test_the_page_shows_each_measurement_and_what_was_fitted(results):
    atom = tilecast.target("atom")
    text = page.page(results, atom)
    assert all(f"| {each.measurement.name} |" in text for each in results)
    for key in (key for key in published("atom").keys if not key.startswith("stack.")):
        assert atom.settings[key].provenance == "fitted"
        assert f"| {key} | {atom.settings[key].value} |" in text
    assert atom.calibrated


def test_four_bit_weights_triple_the_speed_of_decoding():
    config = measurements.PUBLISHED.with_name("llama-3.2-1b.json")
    wide, narrow = (tilecast.LLM(config, weights=each).estimate()["decode_step_ms"] for each in (None, "int4"))
    assert wide >= 3 * narrow


def write(folder: Path, contents):
    path = folder / "card.json"
    path.write_text(json.dumps(contents))
    return path


def test_a_target_file_is_found_beside_the_measurements(tmp_path):
    (tmp_path / "start.toml").write_text(tilecast.target("rebel100").to_toml())
    path = write(
        tmp_path, {"target": "start.toml", "measurements": [{"workload": "add", "elements": 1, "device_us": 1}]}
    )
    assert tilecast.target(measurements.read_measurements(path).target).name == "rebel100"


def test_the_fit_finds_the_numbers_of_a_known_card(tmp_path):
    truth = {"host.call_us": 20.0, "host.gb_per_s": 15.0, "dram.sustained": 0.6, "engine.mac_sustained": 0.8}
    records = [{"workload": "add", "elements": elements} for elements in (64, 1 << 20)]
    records += [{"workload": "matmul", "rows": rows, "depth": 2048, "columns": 2048} for rows in (1, 512)]
    blank = measurements.read_measurements(
        write(tmp_path, {"measurements": [each | {"latency_us": 1} for each in records]})
    )
    for record, result in zip(records, search.compare(blank, tilecast.target("atom", truth)), strict=True):
        record["latency_us"] = result.simulated

    run_tilecast(
        "fit", write(tmp_path, {"measurements": records}), "-o", "card.toml", "--page", "card.md", cwd=tmp_path
    )
    text = (tmp_path / "card.md").read_text()
    assert "| host.call_us |" in text
    assert "Rebel100" not in text
    card = tilecast.target(tmp_path / "card.toml")
    assert card.calibrated
    for key, value in truth.items():
        assert card.settings[key].value == pytest.approx(value, rel=0.05)
        assert card.settings[key].provenance == "fitted"
    assert card.settings["device_link.sustained"] == tilecast.target("atom").settings["device_link.sustained"]


def measured_on(trial, folder, records, **contents):
    """A file of what this trial gives for the records, whose figures are 1."""
    blank = measurements.read_measurements(write(folder, {"measurements": records}))
    figures = zip(records, search.compare(blank, trial), strict=True)
    records = [record | {result.measurement.figure: result.simulated} for record, result in figures]
    return write(folder, {"measurements": records, **contents})


def test_steps_and_power_fit_the_chip_and_the_stack(tmp_path):
    truth = {"command_processor.launch_ns": 30_000.0, "stack.worker.step_us": 150.0, "energy.busy_w": 90.0}
    step = {"workload": "step", "config": str(write_config(tmp_path, FAMILIES["llama"])), "stack": "optimum-rbln"}
    records = [step | {"max_len": 64, "block_size": 8, "contexts": [each], "latency_us": 1} for each in (1, 30, 60)]
    records.append({"workload": "chain", "rows": 512, "width": 2048, "layers": 2, "power_w": 1})
    guesses = {key: value / 3 for key, value in truth.items()}
    path = measured_on(Trial(tilecast.target("atom"), truth), tmp_path, records, fit=guesses)

    run_tilecast("fit", path, "-o", "card.toml", cwd=tmp_path)
    card = tilecast.target(tmp_path / "card.toml")
    for key in ("command_processor.launch_ns", "energy.busy_w"):
        assert card.settings[key].value == pytest.approx(truth[key], rel=0.05)
    assert (card.calibrated, card.settings["validation.points"].value) == (True, 3)
    assert card.settings["validation.stack"].value == "optimum-rbln"
    printed = run_tilecast("fit", path, "--check", "--target", "card.toml", "--stack", "card-stack.toml", cwd=tmp_path)
    assert re.search(r"the largest is [0-2]\.\d%", printed)


@pytest.mark.parametrize("is_detailed", [False, True])
def test_a_result_of_vllm_bench_serve_fits_the_scheduler(tmp_path, is_detailed):
    config, stack = write_config(tmp_path, FAMILIES["llama"]), tmp_path / "real.toml"
    stack.write_text("scheduler = { step_us = 3000, request_us = 20000 }")
    prompts = [8, 40, 20, 12] if is_detailed else [20] * 4
    requests = [{"arrival_s": 0, "prompt_tokens": each, "new_tokens": 6} for each in prompts]
    run = tilecast.LLM(config, batch=2, max_len=64, stack=stack).simulate(requests, max_concurrency=2).summary()
    result = {key: run[key] for key in ("completed", "total_input_tokens", "total_output_tokens", *BENCH_FIGURES)}
    result |= {"request_rate": "inf", "burstiness": 1.0, "max_concurrency": 2}
    if is_detailed:
        result |= {"input_lens": [*prompts, 9], "output_lens": [6, 6, 6, 6, 0], "start_times": [7.5] * 4 + [0]}
    (tmp_path / "result.json").write_text(json.dumps(result))
    stack.write_text("")
    record = {"workload": "serving", "bench": "result.json", "config": str(config), "stack": "real.toml"}
    guesses = {"stack.scheduler.step_us": 1000, "stack.scheduler.request_us": 5000}
    path = write(tmp_path, {"fit": guesses, "measurements": [record | {"batch": 2, "max_len": 64}]})
    found = search.fit(measurements.read_measurements(path), tilecast.target("atom"), print)
    assert found.trial.of_stack == pytest.approx({"scheduler.step_us": 3000, "scheduler.request_us": 20000}, rel=0.05)

    for damage, message in [({"completed": 0}, "completed requests"), ({"mean_tpot_ms": "x"}, "positive number")]:
        (tmp_path / "result.json").write_text(json.dumps(result | damage))
        with pytest.raises(tilecast.InputError, match=message):
            measurements.read_measurements(path)


def test_keys_that_the_points_cannot_tell_apart_are_named(tmp_path):
    records = [{"workload": "matmul", "rows": 1, "depth": 4096, "columns": n, "device_us": 1} for n in (4096, 8192)]
    atom = tilecast.target("atom")
    path = measured_on(Trial(atom, {}), tmp_path, records, fit=["dram.gb_per_s", "dram.sustained"])
    found = search.fit(measurements.read_measurements(path), atom, print)
    assert found.alike == [("dram.gb_per_s", "dram.sustained")]
    assert found.source_of("dram.sustained").startswith("weakly")


def test_a_key_that_is_lowered_until_it_hardly_matters_is_still_written(tmp_path):
    points = [{"workload": "add", "elements": 64, "latency_us": 1}] * 40
    path = write(tmp_path, {"fit": ["host.call_us"], "measurements": points})
    found = search.fit(measurements.read_measurements(path), tilecast.target("atom"), print)
    assert found.trial.of_target["host.call_us"] < 0.1


def test_a_group_that_is_held_out_does_not_help_itself(tmp_path):
    records = [{"workload": "add", "elements": 64, "latency_us": 1}]
    records += [{"workload": "matmul", "rows": 1024, "depth": 2048, "columns": 2048, "device_us": 1}]
    atom, truth = tilecast.target("atom"), {"engine.mac_sustained": 0.3}
    path = measured_on(Trial(atom, truth), tmp_path, records, fit={"engine.mac_sustained": 0.6})
    found = search.fit(measurements.read_measurements(path), tilecast.target(atom, truth), print)
    assert found.trial.values == pytest.approx(truth, rel=0.02)
    assert abs(found.held_out[0].error) < 0.02
    assert -0.55 < found.held_out[1].error < -0.4


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({}, "lacks measurements"),
        ({"measurements": []}, "at least one"),
        ({"mean_ttft_ms": 1}, "result of `vllm bench serve`"),
        ({"measurements": [{"setup": "mine"}]}, "no object 'mine'"),
        ({"measurements": [], "fit": {"host.call_us": 0}}, "positive first guess"),
        ({"measurements": [{"workload": "fft"}]}, "one of add, matmul"),
        ({"measurements": [{"workload": "add", "elements": 1}]}, "exactly one of latency_us"),
        ({"measurements": [{"workload": "add", "elements": 1, "latency_us": 0}]}, "positive number"),
        ({"measurements": [{"workload": "add", "elements": "1", "latency_us": 1}]}, "elements must be a positive"),
        ({"measurements": [{"workload": "add", "elements": 1, "latency_us": 1, "rows": 1}]}, "unknown field 'rows'"),
        (
            {"measurements": [{"workload": "add", "elements": 1, "latency_us": 1}], "fit": ["clusters"]},
            "cannot be fitted",
        ),
    ],
)
def test_a_wrong_file_is_refused(tmp_path, contents, message):
    with pytest.raises(tilecast.Error, match=message):
        search.fit(measurements.read_measurements(write(tmp_path, contents)), tilecast.target("atom"), print)
