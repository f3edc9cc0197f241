"""Trains a model of distilgpt2's size on 2 x 128 tokens, and writes what each step has cost so far.

The costs are this process's and, with `--with-parent`, those of the `parity audit` that started it.
"""

import argparse
import json
import re
from pathlib import Path
from typing import Any

import psutil
import torch
import transformers


def _costs(processes: list[psutil.Process]) -> dict[str, float]:
    """CPU seconds, and the sum of the processes' peaks in MiB."""
    peaks = (re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{each.pid}/status").read_text())[0] for each in processes)
    return {"seconds": sum(sum(each.cpu_times()[:2]) for each in processes), "peak": sum(map(int, peaks)) / 1024}


def _dumping(task: str) -> Any:
    from msprobe.pytorch import PrecisionDebugger

    return PrecisionDebugger(task=task, dump_path="dump", level="L1")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("costs", type=Path)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--layers", type=int, default=6)
    parser.add_argument("--fused", action="store_true")
    parser.add_argument("--with-parent", action="store_true")
    parser.add_argument("--msprobe", choices=["statistics", "tensor"])
    options = parser.parse_args()
    torch.manual_seed(0)
    # Fewer layers keep the proportions, for profiling.
    words = 50257 * options.layers // 6
    config = transformers.GPT2Config(n_layer=options.layers, vocab_size=words, bos_token_id=0, eos_token_id=0)
    model = transformers.GPT2LMHeadModel(config).train()
    optimizer = torch.optim.AdamW(model.parameters(), 5e-5, fused=options.fused or None)
    debugger = options.msprobe and _dumping(options.msprobe)
    processes = [psutil.Process(), *[psutil.Process().parent()] * options.with_parent]
    costs = [_costs(processes)]
    for _ in range(options.steps):
        if debugger:
            debugger.start()
        tokens = torch.randint(words, (2, 128))
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if debugger:
            debugger.stop()
            debugger.step()
        costs.append(_costs(processes))
    options.costs.write_text(json.dumps(costs))


if __name__ == "__main__":
    main()
