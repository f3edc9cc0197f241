"""Scores the referee on correct models, run on the real frameworks."""

import itertools
import multiprocessing
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

from harness.case.load import find_case_files, load_cases, shipped_suite
from harness.case.model import Case
from harness.fuzz.models import random_case
from harness.fuzz.stream import random_half_case
from harness.results import Result
from harness.runner.pool import Pool

from .finals import TOLERANCES, allclose_alarms_of

_HARD_CASES = ("numerics", "scenarios/optimizer_switch.yaml")


@dataclass
class CorrectRuns:
    statuses: Counter[str] = field(default_factory=Counter)
    """A `known` run met a real difference, so it is not a correct run. Nor is one that could not run or be judged."""
    alarms: list[Result] = field(default_factory=list)
    crashes: list[Result] = field(default_factory=list)
    """The framework died. That is its own doing, and no verdict of the referee."""
    allclose: list[int] = field(default_factory=lambda: [0] * len(TOLERANCES))
    """For each tolerance, the passing runs that it would have rejected."""

    @property
    def judged(self) -> int:
        return self.statuses["pass"] + len(self.alarms)


def hard_cases() -> list[Case]:
    """Shipped cases that are correct but ill-conditioned."""
    files = find_case_files(shipped_suite() / name for name in _HARD_CASES)
    return [case for file in files for case in load_cases(file)]


def score_correct_runs(
    pool: Pool, adapters: Sequence[str], runs: int, seed: int, advance: Callable[[], None]
) -> tuple[CorrectRuns, CorrectRuns]:
    """The hard cases, and then random models until `runs` of them have been judged."""
    hard = _score(pool, adapters, iter(hard_cases()), None, lambda: None)
    seeds = itertools.islice(itertools.count(seed << 20), 2 * runs)
    return hard, _score(pool, adapters, map(random_case, seeds), runs, advance)


def score_half_runs(pool: Pool, runs: int, seed: int, advance: Callable[[], None]) -> CorrectRuns:
    """On PyTorch, since Paddle has few half-precision kernels for the CPU."""
    cases = map(random_half_case, itertools.islice(itertools.count(seed << 20), 2 * runs))
    return _score(pool, ["torch"], (case for case in cases if case.half_dtypes), runs, advance)


def _score(
    pool: Pool, adapters: Sequence[str], cases: Iterator[Case], runs: int | None, advance: Callable[[], None]
) -> CorrectRuns:
    score, passed = CorrectRuns(), []
    # Whole batches, so that the same seed judges the same runs however the workers take turns.
    while batch := list(itertools.islice(cases, -((score.judged - runs) // len(adapters)) if runs else None)):
        origins = {case.name: case.origin for case in batch}
        for result in pool.run(batch, adapters):
            score.statuses[result.status] += 1
            if result.status == "pass":
                passed.append((origins[result.case], result.adapter))
                advance()
            elif result.status == "crash":
                score.crashes.append(result)
            elif result.is_unexpected() and result.status != "unjudged":
                score.alarms.append(result)
        if runs is None or score.judged >= runs:
            break
    for adapter in adapters:
        own = [origin for origin, name in passed if name == adapter]
        # A framework stays out of this process, and away from the other one.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            for alarms in executor.map(allclose_alarms_of, own, itertools.repeat(adapter)):
                score.allclose = [count + alarm for count, alarm in zip(score.allclose, alarms, strict=True)]
    return score
