"""Runs cases on adapters in warm worker processes."""

import math
import time
from collections.abc import Generator, Iterable, Sequence
from typing import Self
from weakref import WeakKeyDictionary

from harness.adapter.registry import require_supported
from harness.case.load import build_case
from harness.case.model import Case
from harness.known.record import KnownDifferences
from harness.results import Result
from harness.support.documents import DocumentError
from harness.verdict.faults import fault_finding

from .cells import Cell, cells_of
from .loaded import Loaded
from .scheduler import Attempt, Scheduler
from .settings import Settings
from .targets import Target, find_targets, home_of
from .workers import Workers

__all__ = ["Pool", "Settings"]


class Pool:
    """Use it as a context manager. Workers start when first needed, and stay warm from call to call.

    `known` defaults to the shipped record. `workers` may have been started ahead, and bring their own settings.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        known: KnownDifferences | None = None,
        *,
        workers: Workers | None = None,
    ) -> None:
        self._workers = workers or Workers(settings or Settings())
        self.settings = self._workers.settings
        self.known = KnownDifferences.load([]) if known is None else known
        self._targets: dict[tuple[str, ...], list[Target]] = {}
        self.loaded: WeakKeyDictionary[Cell, Loaded | None] = WeakKeyDictionary()
        """What the worker had loaded that gave each cell's result."""

    def run(
        self,
        cases: Iterable[Case],
        adapters: Sequence[str],
        device: str = "cpu",
        *,
        deadline: float | None = None,
        nudge: bool = False,
    ) -> Generator[Result, None, None]:
        """Yield each cell's result as it ends, with known differences marked.

        `cases` is read only a little ahead, so it may be endless. At `deadline`, a value of
        `time.monotonic()`, or when the generator is closed, the cells under way are dropped.
        The pool can be used again between two results.
        """
        targets = self.targets(adapters)
        cells = (cell for case in cases for cell in cells_of(case.origin, case.info, targets, device, nudge=nudge))
        return self.run_cells(cells, deadline=deadline, ahead=2 * self.settings.jobs * max(len(targets), 1))

    def warm(self, adapters: Sequence[str]) -> None:
        """Begin importing these adapters' frameworks, and return at once."""
        for target in self.targets(adapters):
            homes = [home_of(worker.label) for worker in self._workers.alive]
            if not target.missing and home_of(target.label) not in homes:
                self._workers.start(target.label)

    def run_cells(
        self, cells: Iterable[Cell], *, deadline: float | None = None, ahead: float = math.inf
    ) -> Generator[Result, None, None]:
        scheduler, pending = Scheduler(self._workers), iter(cells)
        suspects: dict[Cell, Result] = {}
        try:
            while deadline is None or time.monotonic() < deadline:
                if len(scheduler) < ahead and (cell := next(pending, None)):
                    if cell.target.missing:
                        yield cell.result("skipped", cell.target.missing)
                    else:
                        scheduler.add(cell)
                elif len(scheduler):
                    yield from self._settled(scheduler, suspects)
                else:
                    break
        finally:
            scheduler.abandon()
        # A failure stands even if there was no time to repeat it.
        yield from suspects.values()

    def _settled(self, scheduler: Scheduler, suspects: dict[Cell, Result]) -> list[Result]:
        results = []
        for attempt in scheduler.advance():
            adapter = attempt.cell.target.adapter
            require_supported(adapter, attempt.result.framework_version)
            result = self._classified(attempt)
            result.fixed = self.known.fixed(result, attempt.cell.origin, adapter)
            if attempt.cell not in suspects:
                self.loaded[attempt.cell] = attempt.loaded
            if attempt.worker and attempt.worker in self._workers.alive and self._damages_memory(attempt.cell, result):
                self._workers.stop(attempt.worker)
            if first := suspects.pop(attempt.cell, None):
                first.flaky = not result.is_unexpected()
                results.append(first)
            elif result.is_unexpected() and self.settings.rerun:
                suspects[attempt.cell] = result
                scheduler.add(attempt.cell, urgent=True)
            else:
                results.append(result)
        return results

    def _damages_memory(self, cell: Cell, result: Result) -> bool:
        try:
            return self.known.damages_memory(result, cell.target.adapter, cell.ops, lambda: build_case(cell.origin))
        except DocumentError:
            return True

    def _classified(self, attempt: Attempt) -> Result:
        result, position = attempt.result, attempt.lost_at
        if not result.is_unexpected():
            return result
        try:
            case = build_case(attempt.cell.origin)
        except DocumentError:
            # Its data went away during the run, as the worker has reported.
            return result
        if position:
            finding = fault_finding(case, position.step, position.node, position.phase, result.reason or "")
            result.findings.append(finding)
        return self.known.classify(result, case, attempt.cell.target.adapter)

    def targets(self, adapters: Sequence[str]) -> list[Target]:
        labels = tuple(dict.fromkeys(adapters))
        if labels not in self._targets:
            self._targets[labels] = find_targets(labels, self.settings)
        return self._targets[labels]

    def close(self) -> None:
        """End every worker. The pool starts new ones if it is used again."""
        self._workers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
