"""Agreement with real cards, and the command that fits a target."""

import json
from pathlib import Path
from statistics import fmean

import pytest

import tilecast
from command_line import run_tilecast
from tilecast._fit import measurements, page, search


@pytest.fixture(scope="module")
def results():
    return search.compare(measurements.read_measurements(measurements.PUBLISHED), tilecast.target("atom"))


def test_atom_agrees_with_real_cards(results):
    errors = {each.measurement.name: abs(each.error) for each in results}
    of_models = [abs(each.error) for each in results if each.measurement.is_whole_model]
    assert (len(errors), len(of_models)) == (20, 5)
    assert fmean(errors.values()) <= 0.10, errors
    assert fmean(of_models) <= 0.15, errors
    assert max(errors.values()) <= 0.30, errors


def test_the_page_shows_each_measurement_and_what_was_fitted(results):
    atom = tilecast.target("atom")
    text = page.page(results, atom)
    assert all(f"| {each.measurement.name} |" in text for each in results)
    for key in measurements.read_measurements(measurements.PUBLISHED).keys:
        assert atom.settings[key].provenance == "fitted"
        assert f"| {key} | {atom.settings[key].value} |" in text
    assert atom.calibrated
    assert not tilecast.target("rebel100").calibrated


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


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({}, "lacks measurements"),
        ({"measurements": []}, "at least one"),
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
