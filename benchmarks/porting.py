"""`assert_parity` on a model of distilgpt2's shape, against one bare training step. Each runs in its own process."""

import json
import resource
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .measuring import Bench, Row, require, timed

_TOKENS = 2, 128


def against_a_bare_step(bench: Bench) -> Iterator[Row]:
    def measured(work: str) -> dict[str, float]:
        root = str(Path(__file__).parents[1])
        code = f"import sys; sys.path[0] = {root!r}; import {__name__} as own; own.main({work!r})"
        found: dict[str, float] = json.loads(bench.output([sys.executable, "-c", code]).splitlines()[-1])
        return found

    bare, passing, slip = map(measured, ("bare", "pass", "slip"))
    yield Row("assert_parity of distilgpt2 passes", passing["seconds"], "a bare step", bare["seconds"], 12)
    yield Row("its peak memory", passing["memory"], "a bare step's", bare["memory"], 4, "MiB")
    yield Row("assert_parity places a slip", slip["seconds"], "a bare step", bare["seconds"], 24)


def _model(attention: str) -> Any:
    import torch
    from transformers import AutoModelForCausalLM, GPT2Config

    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(GPT2Config(n_layer=6), attn_implementation=attention).train()


def main(work: str) -> None:
    import torch

    from harness import check_parity

    ids = torch.randint(50257, _TOKENS, generator=torch.Generator().manual_seed(0))
    batch, reference = {"input_ids": ids, "labels": ids}, _model("eager")

    def step() -> None:
        reference.zero_grad()
        reference(**batch).loss.backward()

    def check() -> None:
        result = check_parity(reference, port, batch, loss=lambda output: output.loss)
        causes = [finding.variant for finding in result.findings]
        require(causes == ["attention_scale"] * (work == "slip") and bool(result) != bool(causes), str(result.reason))

    if work == "bare":
        seconds = sorted(timed(step, time.process_time) for _ in range(3))[1]
    else:
        port = _model("sdpa")
        port.transformer.h[3].attn.scaling *= 1.01 if work == "slip" else 1
        seconds = timed(check, time.process_time)
    print(json.dumps({"seconds": seconds, "memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}))
