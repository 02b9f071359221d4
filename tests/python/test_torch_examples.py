"""The scripts of examples/ that run whole jobs give what their frameworks do, in the default precision."""

import json
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from scipy import io

import tilecast

pytestmark = pytest.mark.models

EXAMPLES = Path(__file__).parents[2] / "examples"
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PHONEMES = "ðə ɹˈɪvɚ ɹˈʌnz θɹuː ðɪ ˈoʊld tˈaʊn."  # noqa: RUF001


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Gives a script's variables, its first line, and the simulated time in its last."""

    def run_script(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        variables, lines = runpy.run_path(str(EXAMPLES / name)), capsys.readouterr().out.splitlines()
        return variables, lines[0], float(re.search(r"([\d.]+) simulated ms", lines[-1])[1])

    return run_script


def write_speech(path):
    config = json.loads(Path(hf_hub_download(VOICE[0], f"{VOICE[1]}.json")).read_text(encoding="utf-8"))
    ids = [config["phoneme_id_map"][each][0] for each in "_".join(f"^{PHONEMES}$")]
    inputs = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.float32([0, 1, 0])}
    (sound, *_) = onnxruntime.InferenceSession(hf_hub_download(*VOICE)).run(None, inputs)
    io.wavfile.write(path, config["audio"]["sample_rate"], np.int16(sound.ravel() * 32767))


def assert_whole_job(script, total_ms):
    start, step = (tilecast.profile(script["executable"], entry=each).summary() for each in ("start", "step"))
    assert total_ms == pytest.approx((start["latency_us"] + len(script["tokens"]) * step["latency_us"]) / 1e3, abs=0.01)
    assert start["host_ops"] == step["host_ops"] == []
    return step


def test_whisper_transcribes(run, tmp_path):
    write_speech(tmp_path / "speech.wav")
    script, text, total_ms = run("transcribe.py", "speech.wav")
    model = transformers.WhisperForConditionalGeneration.from_pretrained(script["NAME"])
    expected = model.generate(torch.from_numpy(script["features"]), language="en", task="transcribe")
    assert script["tokens"] == expected[0].tolist()
    assert "river runs through the old town" in text.lower()
    step = assert_whole_job(script, total_ms)
    # Each weight that a step needs and each row of the caches is read once, and little else takes time.
    weights = sum(each.numel() for name, each in model.model.decoder.named_parameters() if "embed_pos" not in name)
    unread, caches = 4 * 2 * 384 * 384, 4 * 2 * (448 + 1500) * 384
    assert step["dram_bytes"] < 1.01 * 2 * (weights - unread + caches)
    assert step["device_us"] < 1.1 * step["floor_us"]


def test_a_whisper_step_with_narrow_weights_takes_under_200_us():
    """In 16 bits, reading its weights and caches alone takes longer."""
    executable = tilecast.compile("openai/whisper-tiny", "atom", weights="int4", shapes={"max_len": 128})
    step = tilecast.profile(executable, entry="step").summary()
    assert step["host_ops"] == []
    assert step["latency_us"] < 200


def test_t5_translates(run):
    script, text, total_ms = run("translate.py", "The river runs through the old town.")
    model = transformers.T5ForConditionalGeneration.from_pretrained(script["NAME"])
    expected = model.generate(torch.from_numpy(script["inputs"]["input_ids"]), max_length=64)
    assert script["tokens"] == expected[0, 1:-1].tolist()
    assert "Fluss" in text
    assert_whole_job(script, total_ms)


def test_a_diffusion_pipeline_is_timed(run, tmp_path):
    script, _, total_ms = run("paint.py")

    def in_pytorch(entry, *inputs):
        result = script["models"][entry](*inputs)
        return result if torch.is_tensor(result) else result[0]

    with torch.no_grad():
        expected = script["paint"](in_pytorch)
    assert (script["image"] - expected).norm() / expected.norm() < 0.02
    assert (tmp_path / "image.png").stat().st_size > 0
    with tilecast.record() as profile:
        script["paint"](lambda entry, *inputs: script["runtime"].run(*inputs, entry=entry)[0])
    summary = profile.summary()
    assert total_ms == pytest.approx(summary["calls"] / summary["calls_per_s"] * 1e3, abs=0.01)
