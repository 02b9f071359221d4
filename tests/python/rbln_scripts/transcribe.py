"""whisper-tiny hears a sentence that a Piper voice speaks. Keeps transformers' text and optimum-rbln's."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from optimum.rbln import RBLNWhisperForConditionalGeneration
from scipy.signal import resample_poly
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import tilecast

MODEL = "openai/whisper-tiny"
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PHONEMES = "ðə wˈɛðɚ ɪz vˈɛɹi nˈaɪs tədˈeɪ."  # noqa: RUF001
RATE = 16000


def speech():
    config = json.loads(Path(hf_hub_download(VOICE[0], f"{VOICE[1]}.json")).read_text(encoding="utf-8"))
    ids = [config["phoneme_id_map"][each][0] for each in "_".join(f"^{PHONEMES}$")]
    without_noise = np.array([0, 1, 0], np.float32)
    inputs = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": without_noise}
    wave = onnxruntime.InferenceSession(hf_hub_download(*VOICE)).run(None, inputs)[0]
    return resample_poly(wave.ravel(), RATE, config["audio"]["sample_rate"])


def transcribe(folder):
    processor = WhisperProcessor.from_pretrained(MODEL)
    features = processor(speech(), sampling_rate=RATE, return_tensors="pt").input_features
    expected = WhisperForConditionalGeneration.from_pretrained(MODEL).generate(input_features=features)
    model = RBLNWhisperForConditionalGeneration.from_pretrained(MODEL, export=True)
    with tilecast.record() as timing:
        actual = model.generate(input_features=features)
    texts = [processor.decode(tokens[0], skip_special_tokens=True) for tokens in (expected, actual)]
    moved = [each["bytes"] for each in timing.commands() if each["kind"] == "External HDMA"]
    (folder / "result.json").write_text(json.dumps({"texts": texts, "largest_transfer_bytes": max(moved)}))
