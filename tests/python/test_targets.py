"""Choosing and changing a target."""

from pathlib import Path

import numpy as np
import pytest

import tilecast

FIXTURES = Path(__file__).parent.parent / "fixtures"
OVERRIDES = {
    "chiplets": 2,
    "clusters": 1,
    "engines_per_cluster": np.int64(3),
    "engine.scratchpad_kib": 64,
    "shared_memory.size_kib": 512,
    "dram.size_gib": 0.5,
    "dram.gb_per_s": 128,
    "die_link.gb_per_s": np.float32(100),
    "host_link.gb_per_s": 16,
    "device_link.gb_per_s": 8,
    "device_link.collectives": np.True_,
}


@pytest.mark.parametrize("chip", ["atom", "rebel100"])
def test_overrides_change_their_keys_alone(chip):
    base = tilecast.target(chip)
    changed = tilecast.target(base, OVERRIDES).settings
    # A changed chip is no longer the one that was checked against cards.
    expected = OVERRIDES | ({"calibrated": False} if base.calibrated else {})
    assert {key: each.value for key, each in changed.items() if each.provenance == "overridden"} == expected
    assert all(changed[key] == each for key, each in base.settings.items() if key not in expected)
    assert {each.provenance for each in base.settings.values()} <= {"published", "fitted", "assumed"}


def test_a_target_survives_its_file(tmp_path):
    target = tilecast.target("RBLN-CA22", {"dram.gb_per_s": 100.5})
    (tmp_path / "mine.toml").write_text(target.to_toml())
    assert tilecast.target(tmp_path / "mine.toml").settings == target.settings


def test_opens_files_of_the_first_format():
    """The fixtures stand for users' files: never write them anew. The whole one lacks any key that is added later."""
    whole, based = (tilecast.target(FIXTURES / f"target-format-1{suffix}.toml") for suffix in ("", "-with-base"))
    assert (whole.name, whole.calibrated, based.name, based.calibrated) == ("stored", False, "wider", False)
    assert (whole.settings["clusters"].value, whole.settings["clusters"].provenance) == (2, "published")
    assert (based.settings["clusters"].value, based.settings["dram.gb_per_s"].source) == (4, "a wider bus")
    for target in (whole, based):
        assert tilecast.profile(tilecast.compile(FIXTURES / "sweep.onnx", target)).summary()["macs"] == 262_144


def test_a_target_is_not_made_directly():
    with pytest.raises(tilecast.TargetError, match=r"tilecast\.target"):
        tilecast.Target("atom")


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("atmo", None, "atmo.*atom"),
        (3, None, "a name such as 'atom'"),
        ("atom", {"dram.gb_per_sec": 1}, r"dram\.gb_per_sec.*dram\.gb_per_s\b"),
        ("atom", {"dram.gb_per_s": 0}, r"dram\.gb_per_s"),
        ("atom", {"dram.gb_per_s": float("nan")}, r"dram\.gb_per_s"),
        ("atom", {"dram.gb_per_s": None}, r"dram\.gb_per_s.*number"),
        ("atom", {"clusters": 1.5}, "clusters"),
        ("atom", {"clusters": 10**30}, "clusters.*too large"),
        ("atom", ["clusters"], "dict"),
    ],
)
def test_refused_targets(name, overrides, message):
    with pytest.raises(tilecast.TargetError, match=message):
        tilecast.target(name, overrides)
