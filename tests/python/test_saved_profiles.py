"""A saved profile answers as the live one did. Those that releases wrote are never written again."""

import json
import random
import zipfile
from pathlib import Path

import pytest

import tilecast
from command_line import run_tilecast
from small_models import cnn, matmul
from tilecast._analysis import saved

FIXTURES = Path(__file__).parents[1] / "fixtures"
FROZEN = FIXTURES / "profile-format-1.tprof"


def test_a_saved_profile_gives_all_that_the_live_one_does(tmp_path):
    live = tilecast.profile(tilecast.compile(cnn(), "rebel100", devices=2), calls=2, in_flight=2)
    live.save(tmp_path / "live.tprof")
    opened = tilecast.load_profile(tmp_path / "live.tprof")
    for method in ("summary", "commands", "findings"):
        assert getattr(opened, method)() == getattr(live, method)()
    for method in ("save", "save_trace", "save_report"):
        getattr(live, method)(tmp_path / "a")
        getattr(opened, method)(tmp_path / "b")
        assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_every_format_so_far_is_kept():
    assert len(list(FIXTURES.glob("profile-format-*.tprof"))) == saved.VERSION


def test_a_stored_profile_keeps_its_figures(tmp_path):
    printed = run_tilecast("profile", FROZEN, "--report", "report.html", "--trace", "trace.pb", cwd=tmp_path)
    assert "63.4 us" in printed
    assert "a batch of 4 in place of 1" in printed
    comparison = tilecast.diff(tilecast.load_profile(FROZEN), tilecast.profile(tilecast.compile(cnn()))).summary()
    assert (comparison["before"]["model"], comparison["macs"]["change"]) == ("test", 0)
    assert {layer["status"] for layer in comparison["layers"] if layer["macs"]["before"]} <= {"same", "regrouped"}


def test_damage_is_refused_or_changes_nothing(tmp_path):
    whole, rng, path = FROZEN.read_bytes(), random.Random(0), tmp_path / "damaged.tprof"
    expected, refused = tilecast.load_profile(FROZEN).summary(), 0
    for trial in range(600):
        damaged, at = bytearray(whole), rng.randrange(-700, len(whole) if trial % 2 else 100)
        damaged[at] ^= 1 << rng.randrange(8)
        path.write_bytes(whole[:at] if trial % 10 == 0 else damaged)
        try:
            assert tilecast.load_profile(path).summary() == expected
        except tilecast.FileError as error:
            refused += str(path) in str(error)
    assert refused > 300


def repacked(path, **changes):
    with zipfile.ZipFile(FROZEN) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            change = changes.get(name.removesuffix(".json").replace("-", "_"), {})
            if change is not None:
                new.writestr(name, json.dumps(json.loads(old.read(name)) | change) if change else old.read(name))


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda _: None, "cannot read"),
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_text('{"latency_us": 1}'), "not a saved profile"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda path: path.write_bytes(FROZEN.read_bytes().replace(b"\n", b"\r\n")), "as a binary file"),
        (lambda path: tilecast.compile(matmul()).save(path), "is an executable"),
        (lambda path: repacked(path, tilecast_profile=None), "not a saved profile"),
        (lambda path: repacked(path, tilecast_profile={"version": 99}), "format 99.*upgrade Tilecast"),
        (lambda path: repacked(path, engines=None), "lacks engines.json"),
        (lambda path: repacked(path, summary={"latency_us": "fast"}), "summary.json has changed"),
    ],
)
def test_an_unfit_file_is_refused_with_its_cause(tmp_path, write, message):
    write(tmp_path / "x.tprof")
    with pytest.raises(tilecast.FileError, match=message):
        tilecast.load_profile(tmp_path / "x.tprof")


def test_the_size_limit_holds_both_ways(tmp_path, monkeypatch):
    profile = tilecast.load_profile(FROZEN)
    monkeypatch.setattr(saved, "MAX_BYTES", 1000)
    with pytest.raises(tilecast.FileError, match="limit of a saved profile"):
        tilecast.load_profile(FROZEN)
    with pytest.raises(tilecast.CapacityError, match="fewer calls"):
        profile.save(tmp_path / "large.tprof")
