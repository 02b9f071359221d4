"""Whisper transcribes up to 30 seconds of English from a WAV file: python transcribe.py speech.wav"""

import sys

import numpy as np
import transformers
from scipy import io, signal

import tilecast

NAME, RATE = "openai/whisper-tiny", 16000
if len(sys.argv) != 2:
    sys.exit(__doc__)
rate, samples = io.wavfile.read(sys.argv[1])
sound = samples.reshape(len(samples), -1).mean(axis=1)
if samples.dtype.kind != "f":  # integers span their type's range
    limits = np.iinfo(samples.dtype)
    sound = (sound - limits.min) / (limits.max + 1 - limits.min) * 2 - 1
if not 0 < len(sound) <= 30 * rate:
    sys.exit(f"Whisper hears up to 30 seconds at a time, and this file has {len(sound) / rate:.1f}")

processor = transformers.AutoProcessor.from_pretrained(NAME)
rules = transformers.GenerationConfig.from_pretrained(NAME)
features = processor(signal.resample_poly(sound, RATE, rate), sampling_rate=RATE, return_tensors="np").input_features
prompt = processor.tokenizer.encode(
    "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>", add_special_tokens=False
)
inputs = {"input_features": features, "decoder_input_ids": np.array([prompt])}

# The entries "start" and "step" share both attentions' caches, which stay in the device's DRAM.
executable = tilecast.compile(NAME, "atom", example_inputs=inputs)
runtime, tokens = tilecast.Runtime(executable), []
with runtime.profile() as profile:
    (logits,) = runtime.run(inputs, entry="start")
    logits[..., rules.begin_suppress_tokens] = -np.inf
    while len(prompt) + len(tokens) < rules.max_length:
        logits[..., rules.suppress_tokens] = -np.inf
        if (token := logits[0, -1].argmax()) == rules.eos_token_id:
            break
        tokens.append(token)
        (logits,) = runtime.run(np.array([[token]]), entry="step")

summary = profile.summary()
print(processor.decode(tokens, clean_up_tokenization_spaces=False).strip())
print(f"{len(tokens)} tokens in {summary['calls'] / summary['calls_per_s'] * 1e3:.2f} simulated ms")
