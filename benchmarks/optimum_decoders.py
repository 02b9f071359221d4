"""SmolLM2 through optimum-rbln, beside `tilecast.LLM` under that stack. Prints the table of docs/optimum-rbln.md.

With optimum-rbln installed, run it as `python -m tilecast.rbln benchmarks/optimum_decoders.py`.
"""

import torch
from optimum.rbln import RBLNLlamaForCausalLM
from transformers import AutoTokenizer

import tilecast

MODEL, QUESTION = "HuggingFaceTB/SmolLM2-135M-Instruct", "Why is the sky blue?"
MAX_LEN, NEW_TOKENS, CONTEXT = 1024, 24, 100
CARDS = (("RBLN-CA22", 1, 1), ("RBLN-CA22", 4, 2), ("RBLN-CR03", 1, 4), ("RBLN-CR03", 2, 1))  # devices, and a batch


def compare(card: str, devices: int, batch: int) -> list[str]:
    model = RBLNLlamaForCausalLM.from_pretrained(
        MODEL,
        export=True,
        rbln_config={"npu": card, "num_devices": devices, "batch_size": batch, "max_seq_len": MAX_LEN},
    )
    llm = tilecast.LLM(MODEL, card, devices, batch=batch, max_len=MAX_LEN, stack="optimum-rbln")
    chats = [[{"role": "user", "content": QUESTION}]] * batch
    prompt = AutoTokenizer.from_pretrained(MODEL).apply_chat_template(
        chats, add_generation_prompt=True, return_tensors="pt"
    )
    tokens = model.generate(**prompt, max_new_tokens=NEW_TOKENS, do_sample=False)[0, -NEW_TOKENS:].tolist()
    own = llm.generate(prompt["input_ids"][0].tolist(), max_new_tokens=NEW_TOKENS)
    equal = next((at for at, (a, b) in enumerate(zip(tokens, own, strict=False)) if a != b), NEW_TOKENS)

    ids, positions = torch.ones(batch, CONTEXT, dtype=torch.int64), torch.arange(CONTEXT + 1, dtype=torch.int32)
    with tilecast.record() as prefill:
        model.prefill_decoder(input_ids=ids[:1], cache_position=positions[None, :-1], batch_idx=0)
    with tilecast.record() as step:
        model.decoder(input_ids=ids[:, :1], cache_position=positions[-1:].repeat(batch, 1))
    profiles = step, llm.profile_step([CONTEXT] * batch), prefill, llm.profile_step([0], tokens=CONTEXT)
    times = [f"{each.summary()['latency_us'] / 1000:.2f} ms" for each in profiles]
    return [card, str(devices), str(batch), *times, f"{equal} of {NEW_TOKENS}"]


if __name__ == "__main__":
    print(f"| Card | Devices | Batch | Decode step | `LLM` | Prefill | `LLM` | Equal tokens |\n|{'---|' * 8}")
    for each in CARDS:
        print(f"| {' | '.join(compare(*each))} |", flush=True)
