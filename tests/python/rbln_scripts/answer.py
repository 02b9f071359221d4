"""SmolLM2 answers a question through optimum-rbln. Prints the text, and the summary of its last step, as JSON."""

import json
import sys

import torch
from optimum.rbln import RBLNLlamaForCausalLM
from transformers import AutoTokenizer

import tilecast

name, question = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(name)
prompt = tokenizer.apply_chat_template(
    [{"role": "user", "content": question}], add_generation_prompt=True, return_tensors="pt"
)
model = RBLNLlamaForCausalLM.from_pretrained(name, export=True, rbln_max_seq_len=256)
tokens = model.generate(**prompt, max_new_tokens=12, do_sample=False)
context = tokens.shape[1] - 1
with tilecast.record() as step:
    model.decoder(input_ids=tokens[:, -1:], cache_position=torch.tensor([[context]], dtype=torch.int32))
text = tokenizer.decode(tokens[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)
print(json.dumps({"text": text, "context": context, "summary": step.summary()}))
