"""Tries cuts on an adapter, and keeps each one after which the finding is still there."""

import json
import math
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from harness.case.flat import Flat, Plain
from harness.case.model import Case
from harness.case.sources import Table
from harness.errors import UnsupportedError
from harness.graph.nodes import all_items
from harness.runner.pool import Pool
from harness.support.text import counted

from .drafts import mended
from .isolation import isolated
from .moves import CUTS, TRIMS, Move, Witness, with_literals
from .symptom import Symptom

_CLEAR = 3.0
"""A finding of half precision alone has no float64 form in which it stands out. So it is not cut down to the edge of
its allowance, where a script could no longer show it: it stays this many times the allowance."""


class Size(NamedTuple):
    """Compared in this order. Every cut that is kept lowers it, so the search ends."""

    nodes: int
    steps: int
    data_files: int
    elements: int
    characters: int
    whole_numbers: int

    @classmethod
    def of(cls, case: Case) -> "Size":
        text = json.dumps(case.origin.document)
        return cls(
            sum(1 for _ in all_items(case.model)),
            sum(stage.length for stage in case.stages),
            sum(isinstance(given.source, Table) for given in case.inputs.values()),
            sum(spec.size for spec in case.specs.values()),
            len(text),
            sum(map(int, re.findall(r"(?<=[ \[])\d+(?=[,\]}])", text))),
        )

    def __str__(self) -> str:
        counts = {"node": self.nodes, "step": self.steps, "element": self.elements}
        return ", ".join(counted(count, noun) for noun, count in counts.items())


@dataclass(frozen=True)
class Shrunk:
    witness: Witness
    """The one that was given, if no other case gave the finding."""
    runs: int
    finished: bool
    """False if time ran out while there were cuts left to try."""


def shrink(pool: Pool, witness: Witness, deadline: float) -> Shrunk:
    """Runs on the adapter and device of the witness's result, until `deadline` by `time.monotonic()`."""
    if witness.finding.check in ("expect", "comparison"):
        key = "expect" if witness.finding.check == "expect" else "compare"
        raise UnsupportedError(f"this finding is a miss of the case's own `{key}`, which holds for no other case")
    search = _Search(pool, witness, deadline)
    try:
        search.run()
    except _OutOfTimeError:
        return Shrunk(search.best, search.runs, finished=False)
    return Shrunk(search.best, search.runs, finished=True)


class _OutOfTimeError(Exception):
    pass


class _Search:
    def __init__(self, pool: Pool, witness: Witness, deadline: float) -> None:
        self._pool, self._deadline = pool, deadline
        self._symptom = Symptom.of(witness.finding)
        self._least_ratio = min(witness.finding.ratio or 0, _CLEAR)
        self._tried: set[str] = set()
        self.best, self.runs = witness, 0

    def run(self) -> None:
        given = self.best
        alone = isolated(given.case, given.finding, given.case_step) if given.case_step else ()
        nodes, steps = Size.of(given.case)[:2]
        if not (self._take(alone, (nodes, steps + 1)) or self._take([Flat(given.case).document()])):
            return
        self._reduce(CUTS)
        # Values that a fault needs survive a cut only as literals. Large ones are first cut as they are drawn.
        if not self._take(with_literals(self.best)):
            self._reduce((*CUTS, *TRIMS))
            self._take(with_literals(self.best))
        self._reduce((*CUTS, *TRIMS))

    def _reduce(self, moves: Sequence[Move]) -> None:
        before = None
        while before is not self.best:
            before = self.best
            for move in moves:
                while self._take(move(self.best), Size.of(self.best.case)):
                    pass

    def _take(self, documents: Iterable[Plain], below: tuple[int, ...] | None = None) -> bool:
        """Move on to the first of these that is small enough and gives the finding."""
        for document in documents:
            if time.monotonic() >= self._deadline:
                raise _OutOfTimeError
            case = mended(document, self.best.case.origin)
            if case is None or (below and Size.of(case) >= below):
                continue
            if case.hash not in self._tried and self._gives_the_finding(case):
                return True
        return False

    def _gives_the_finding(self, case: Case) -> bool:
        self._tried.add(case.hash)
        cell = self.best.result
        results = list(self._pool.run([case], [cell.adapter], cell.device, deadline=self._deadline))
        if not results:
            raise _OutOfTimeError
        self.runs += 1
        finding = self._symptom.among(results[0])
        if finding is None or (case.half_dtypes and (finding.ratio or math.inf) < self._least_ratio):
            return False
        self.best = Witness(case, results[0], finding)
        return True
