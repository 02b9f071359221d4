"""optimum-rbln's classes, as PyPI has them, against transformers and diffusers."""

import json

import numpy as np
import pytest

import tilecast
from rbln_process import run_script

pytestmark = pytest.mark.models

# With the calls that each makes: Whisper, T5 and BART encode two inputs and take six steps, twice.
CLASSES = {
    "BertForMaskedLM": 1,
    "ResNetForImageClassification": 1,
    "ViTForImageClassification": 1,
    "Wav2Vec2ForCTC": 1,
    "WhisperForConditionalGeneration": 16,
    "T5ForConditionalGeneration": 16,
    "BartForConditionalGeneration": 16,
    "StableDiffusionPipeline": 5,
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Importing is slow, so one process saves every model, and one more loads them."""
    folder = tmp_path_factory.mktemp("classes")
    run_script("classes.py", "save", folder, flags=["--precision", "f32"])
    run_script("classes.py", "load", folder, flags=["--trace", folder / "trace.pb"])
    return folder


def assert_no_error(folder):
    for failure in (folder / "save.error", folder / "load.error"):
        assert not failure.exists(), failure.read_text()


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_matches_after_saving_and_loading_in_a_new_process(root, name):
    assert_no_error(root / name)
    expected, actual = np.load(root / name / "expected.npz"), np.load(root / name / "actual.npz")
    assert list(actual) == list(expected)
    for key in expected:
        assert np.std(expected[key][np.isfinite(expected[key])]) > 0.05
        np.testing.assert_allclose(actual[key], expected[key], atol=1e-4, strict=True)
    assert json.loads((root / name / "summary.json").read_text())["calls"] == CLASSES[name]
    files = list((root / name).glob("compiled/**/*.rbln"))
    assert files
    for path in files:
        tilecast.verify(tilecast.load(path))


def test_rbln_npu_chooses_the_chip_and_the_flag_traces_a_whole_script(root):
    targets = {name: json.loads((root / name / "summary.json").read_text())["target"] for name in CLASSES}
    assert targets == dict.fromkeys(CLASSES, "atom") | {"ViTForImageClassification": "rebel100"}
    assert f"Device Workload_{sum(CLASSES.values()) - 1}".encode() in (root / "trace.pb").read_bytes()


def test_whisper_tiny_transcribes_as_in_transformers_and_keeps_its_caches_on_the_device(root):
    assert_no_error(root / "whisper-tiny")
    result = json.loads((root / "whisper-tiny/result.json").read_text())
    expected, actual = result["texts"]
    assert "very nice today" in expected
    assert actual == expected
    assert result["largest_transfer_bytes"] <= 4 * 80 * 3000  # the spectrogram. The cross-attention cache has 9 MB
