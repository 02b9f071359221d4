"""Piper speaks into speech.wav. How long the speech is depends on the text, so the model needs a bound.

It takes phonemes, as `espeak-ng -q --ipa "Hello, world!"` prints them.
"""

import json
import sys
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import tilecast

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
model = hf_hub_download("rhasspy/piper-voices", VOICE)
config = json.loads(Path(hf_hub_download("rhasspy/piper-voices", f"{VOICE}.json")).read_bytes())

phonemes = sys.argv[1] if len(sys.argv) > 1 else "həlˈoʊ, wˈɜːld!"  # noqa: RUF001
codes = config["phoneme_id_map"]
ids = [code for each in f"^{phonemes}" for code in codes.get(each, []) + codes["_"]] + codes["$"]

# A frame is 256 samples, and a call that needs more of them than the bound traps.
shapes = {"batch_size": 1, "phonemes": len(ids)}
executable = tilecast.compile(model, "atom", shapes=shapes, bounds={"/Range": 8 * len(ids)})
scales = np.float32([config["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")])
with tilecast.record() as profile:
    (samples,) = tilecast.Runtime(executable).run(np.array([ids]), np.array([len(ids)]), scales)

rate = config["audio"]["sample_rate"]
with wave.open("speech.wav", "wb") as file:
    file.setparams((1, 2, rate, 0, "NONE", ""))
    file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
print(f"{samples.size / rate:.2f} s of speech in {profile.summary()['latency_us'] / 1000:.2f} ms, simulated")
