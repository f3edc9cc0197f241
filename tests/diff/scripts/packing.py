"""A Llama from transformers, on documents that are padded, or `packed`, or packed with a `mask` of ones."""

import sys

import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

torch.manual_seed(0)
config = transformers.LlamaConfig(
    vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=4, use_cache=False
)
config._attn_implementation = "eager" if "eager" in sys.argv else "sdpa"
model = transformers.LlamaForCausalLM(config)
optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
for _ in range(10):
    texts = [torch.randint(1, 64, [length]) for length in (7, 12, 4)]
    if "packed" in sys.argv:
        ids, positions = torch.cat(texts)[None], torch.cat([torch.arange(len(each)) for each in texts])[None]
        batch = {"input_ids": ids, "position_ids": positions, "labels": ids.where(positions > 0, -100)}
        batch |= {"attention_mask": torch.ones_like(ids)} if "mask" in sys.argv else {}
    else:
        ids = pad_sequence(texts, batch_first=True)
        batch = {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": ids.where(ids > 0, -100)}
    with torch.autocast("cpu", enabled="autocast" in sys.argv):
        loss = model(**batch).loss  # model
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
