"""`parity audit` on a user's script, beside the bare script and msprobe's dump of it."""

import functools
import itertools
import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from harness.store import read_run

from .measuring import PARITY, Bench, Row, require

_SCRIPT = Path(__file__).parent / "trainings" / "gpt2.py"
_STEPS = 3
_PEER = "MSPROBE_PATH"
"""Names the folder that msprobe is installed in. It is kept apart, since it brings many packages."""


class Costs(NamedTuple):
    first: float
    """CPU seconds of the first step, which also keeps a shadow and makes the optimizer's state."""
    later: float
    peaks: list[float]
    """MiB, after each step."""


def _costs(bench: Bench, *options: str, before: tuple[str, ...] = (), path: str | None = None) -> Costs:
    environment = {**os.environ, "PYTHONPATH": path} if path else None
    bench.output([*before, sys.executable, _SCRIPT, "costs.json", f"--steps={_STEPS}", *options], environment)
    costs = json.loads((bench.folder / "costs.json").read_text())
    first, *later = (end["seconds"] - start["seconds"] for start, end in itertools.pairwise(costs))
    return Costs(first, sum(later) / max(len(later), 1), [each["peak"] for each in costs[1:]])


def _audited(bench: Bench, *options: str) -> Costs:
    # The script ends by itself, so that it can write its costs.
    costs = _costs(bench, *options, "--with-parent", before=(*PARITY, "audit", f"--steps={_STEPS + 1}", "--"))
    (result,) = read_run(bench.folder / "parity-report").results
    require(not result.unjudged_calls and "Replayed" not in result.scope, "not every call was judged by definition")
    shutil.rmtree(bench.folder / "parity-report")
    return costs


def _median(bench: Bench, measure: "functools.partial[Costs]") -> Costs:
    return sorted((measure() for _ in range(bench.repeats)), key=lambda costs: costs.later)[bench.repeats // 2]


def audited_script(bench: Bench) -> Iterator[Row]:
    for form, options in (("AdamW", ()), ("fused AdamW", ("--fused",))):
        bare, ours = (_median(bench, functools.partial(each, bench, *options)) for each in (_costs, _audited))
        work = f"distilgpt2, 2 x 128 tokens, {form}"
        yield Row(f"Audited step: {work}", ours.later, "the bare step", bare.later, 10)
        yield Row(f"Audited first step: {work}", ours.first, "the bare first step", bare.first, 10)
        yield Row(
            f"Script and judge at their peaks: {work}", ours.peaks[-1], "the bare script", bare.peaks[-1], 3, "MiB"
        )
        yield Row(f"The same after {_STEPS} steps", ours.peaks[-1], "after 2 steps", ours.peaks[1], 1.1, "MiB")
        if not options and (path := os.environ.get(_PEER)):
            for task in ("statistics", "tensor"):
                # One step, since its tensors fill some ten gigabytes.
                peer = _costs(bench, f"--msprobe={task}", "--steps=1", path=path)
                dumped = [each for each in (bench.folder / "dump").rglob("*") if each.is_file()]
                size = sum(each.stat().st_size for each in dumped) / 2**20
                require(size > 0, "msprobe dumped nothing")
                shutil.rmtree(bench.folder / "dump")
                against = f"msprobe's `{task}` dump ({size:,.1f} MiB), which judges nothing"
                yield Row(f"Audited first step: {work}", ours.first, against, peer.first)
