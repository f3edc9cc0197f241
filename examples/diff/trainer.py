"""Trains a tiny Llama with Hugging Face's `Trainer`: `python trainer.py [MICRO_BATCHES]`."""

import sys
import tempfile

import torch
import transformers

micro_batches = int(sys.argv[1]) if len(sys.argv) > 1 else 1
generator = torch.Generator().manual_seed(0)
texts = []
for length in torch.randint(4, 17, [8], generator=generator):
    ids, is_text = torch.randint(1, 64, [16], generator=generator), torch.arange(16) < length
    texts.append({"input_ids": ids * is_text, "attention_mask": is_text.long(), "labels": ids.where(is_text, -100)})

config = transformers.LlamaConfig(
    vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=4
)
model = transformers.LlamaForCausalLM(config)
# Releases draw their starting weights in different orders.
for _, weight in sorted(model.named_parameters()):
    if weight.ndim > 1:
        weight.data.normal_(std=0.02, generator=generator)

with tempfile.TemporaryDirectory() as folder:
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=8 // micro_batches,
        gradient_accumulation_steps=micro_batches,
        max_steps=10,
        weight_decay=0.01,
        use_cpu=True,
        disable_tqdm=True,
        report_to=[],
    )
    transformers.Trainer(model, arguments, train_dataset=texts).train()
