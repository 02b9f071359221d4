"""Checkpoints from the hub come whole and from one revision, or not at all."""

import json

import pytest

import tilecast
from command_line import run_python
from language_models import FAMILIES, seeded_weights, write_checkpoint
from mock_hub import NAME, serving

CONFIG = FAMILIES["llama"]
# The hub's client would wait between its attempts.
SCRIPT = f"import time, tilecast; time.sleep = float; print(tilecast.LLM({NAME!r}, max_len=32).generate([1, 2], 8))"


@pytest.fixture
def ending(tmp_path):
    """A checkpoint whose generation config ends the text early, and that text."""
    folder = write_checkpoint(tmp_path / "first", CONFIG, shards=2)
    whole = tilecast.LLM(folder, max_len=32).generate([1, 2], 8)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": whole[2]}))
    return folder, f"{whole[: whole.index(whole[2]) + 1]}\n"


@pytest.mark.parametrize(
    ("file", "failure"),
    [("generation_config.json", 503), ("generation_config.json", "drop"), ("tokenizer_config.json", 429)],
)
def test_a_failure_is_not_a_missing_file(tmp_path, monkeypatch, ending, file, failure):
    folder, text = ending
    with serving([folder], tmp_path / "home", monkeypatch) as hub:
        hub.failures[file] = failure
        assert f"its {file} could not be had" in run_python("-c", SCRIPT).stderr
        hub.failures.clear()
        assert run_python("-c", SCRIPT).stdout == text
    assert run_python("-c", SCRIPT).stdout == text, "without the hub, the cache serves"


def test_a_push_during_the_download_mixes_nothing(tmp_path, monkeypatch, ending):
    folder, text = ending
    newer = write_checkpoint(tmp_path / "second", CONFIG, {k: -v for k, v in seeded_weights(CONFIG).items()}, shards=2)
    with serving([folder, newer], tmp_path / "home", monkeypatch) as hub:
        hub.after_request = lambda file: setattr(hub, "main", max(hub.main, int("00001" in file)))
        assert run_python("-c", SCRIPT).stdout == text
        assert hub.main == 1


def test_a_mirrors_bare_404_is_a_missing_file(tmp_path, monkeypatch, ending):
    folder, text = ending
    with serving([folder], tmp_path / "home", monkeypatch) as hub:
        hub.failures["adapter_config.json"] = 404
        assert run_python("-c", SCRIPT).stdout == text
