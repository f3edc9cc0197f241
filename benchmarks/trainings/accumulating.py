"""Trains a model of distilgpt2's size on 2 x 128 tokens a step: `python accumulating.py STEPS MICRO_BATCHES`."""

import sys

import torch
import transformers


def main(steps: int, micro_batches: int) -> None:
    torch.manual_seed(0)
    config = transformers.GPT2Config(n_layer=6, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
    model = transformers.GPT2LMHeadModel(config).train()
    optimizer = torch.optim.AdamW(model.parameters(), 5e-5)
    for _ in range(steps):
        for tokens in torch.randint(config.vocab_size, (2, 128)).chunk(micro_batches):
            (model(tokens, labels=tokens).loss / micro_batches).backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
