"""`chat.py MODEL QUESTION` prints, as JSON, optimum-rbln's answer and the figures of one decode step."""

import json
import sys

import torch
from optimum.rbln import RBLNLlamaForCausalLM
from transformers import AutoTokenizer

import tilecast

name, question = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(name)
model = RBLNLlamaForCausalLM.from_pretrained(name, export=True, rbln_max_seq_len=1024)
chat = [[{"role": "user", "content": question}]]
prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
tokens = model.generate(**prompt, max_new_tokens=16, do_sample=False)[0]
with tilecast.record() as step:
    model.decoder(input_ids=tokens[None, -1:], cache_position=torch.tensor([[len(tokens)]], dtype=torch.int32))
figures = {
    "answer": tokenizer.decode(tokens[prompt["input_ids"].shape[1] :], skip_special_tokens=True),
    "context": len(tokens),
    "summary": step.summary(),
    "link_bytes": sum(each["bytes"] for each in step.commands() if each["kind"] == "External HDMA"),
}
print(json.dumps(figures))
