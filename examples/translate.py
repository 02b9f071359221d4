"""T5 translates English into German: python translate.py "The house is wonderful." """

import sys

import numpy as np
import transformers

import tilecast

NAME, MAX_LEN = "google-t5/t5-small", 128
text = " ".join(sys.argv[1:]) or "The house is wonderful."
tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
inputs = dict(tokenizer(f"translate English to German: {text}", return_tensors="np"))
inputs["decoder_input_ids"] = np.array([[tokenizer.pad_token_id]])

# T5's activations can pass the range of IEEE fp16. ATOM's own 16-bit type reaches further.
executable = tilecast.compile(NAME, "atom", example_inputs=inputs, shapes={"max_len": MAX_LEN})
runtime, tokens = tilecast.Runtime(executable), []
with runtime.profile() as profile:
    (logits,) = runtime.run(inputs, entry="start")
    while (token := logits[0, -1].argmax()) != tokenizer.eos_token_id and len(tokens) + 1 < MAX_LEN:
        tokens.append(token)
        (logits,) = runtime.run(np.array([[token]]), entry="step")

summary = profile.summary()
print(tokenizer.decode(tokens))
print(f"{len(tokens)} tokens in {summary['calls'] / summary['calls_per_s'] * 1e3:.2f} simulated ms")
