"""`parity diff` of two scripts, beside the two bare runs."""

import functools
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from .measuring import PARITY, Bench, Row

_SCRIPT = Path(__file__).parent / "trainings" / "accumulating.py"
_STEPS = 3


def two_scripts(bench: Bench) -> Iterator[Row]:
    """Start-up is what a bare script costs before its first step. All that `parity` adds to that is counted."""
    sides = [[sys.executable, str(_SCRIPT), str(_STEPS), str(parts)] for parts in (1, 2)]
    commands = {
        "start-up": [sys.executable, str(_SCRIPT), "0", "1"],
        "whole": sides[0],
        "accumulated": sides[1],
        "diff": [*PARITY, "diff", f"--steps={_STEPS}", *map(shlex.join, sides)],
    }
    times = bench.medians({name: functools.partial(bench.cpu_seconds, *words) for name, words in commands.items()})
    start_up = 2 * times["start-up"]
    work = f"Diff of distilgpt2, {_STEPS} steps of 2 x 128 tokens, whole and in two micro-batches"
    yield Row(work, times["diff"] - start_up, "the two bare runs", times["whole"] + times["accumulated"] - start_up, 8)
