"""One pass of `parity run`: load the cases, reuse what is on disk, run the rest."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError
from harness.known.record import KnownDifferences
from harness.results import Result, Run, Shard

from .cache import Keys, Shelf, can_be_keyed, is_cacheable
from .cells import Cell, cells_of
from .command import repeat_command
from .crew import Crew
from .environment import new_run, required_names
from .pool import Pool
from .stamps import digest
from .suite import Selection, known_files, load_suite, share_of
from .targets import fingerprints

JOURNAL = ".journal"


@dataclass(frozen=True, kw_only=True)
class Plan:
    paths: Sequence[Path]
    adapters: Sequence[str]
    device: str
    data_dir: Path | None
    selection: Selection
    known: Sequence[Path]
    strict: bool
    out: Path
    cache_dir: Path | None
    resume: bool
    sweep: bool = False
    shard: Shard | None = None
    named: bool = True
    """Whether the user named the adapters. If not, one that is missing is only skipped."""


class Session:
    """Making one checks all input.

    `warm` starts the workers before it is known that any is needed. `code` is the adapters' fingerprints, if at hand.
    """

    def __init__(
        self,
        plan: Plan,
        crew: Crew,
        warn: Callable[[str], object],
        *,
        warm: bool,
        code: Mapping[str, str] | None = None,
    ) -> None:
        self._plan, self._warn = plan, warn
        self._known_files = known_files(plan.paths, plan.known)
        self._pool = Pool(known=KnownDifferences.load(self._known_files), crew=crew)
        self.targets = self._pool.targets(plan.adapters)
        if warm:
            self._pool.warm(plan.adapters)
        self._run = new_run(crew.settings, plan.adapters, plan.device, plan.strict)
        self._run.required = required_names(plan.adapters if plan.named else (), plan.device)
        self.entries = plan.selection.pick(load_suite(plan.paths, plan.data_dir, plan.sweep))
        if plan.shard:
            cases = sorted((entry.origin.name, entry.info.hash) for entry in self.entries)
            selection = digest([cases, sorted(plan.adapters), plan.device])
            self._run.shard = plan.shard.model_copy(update={"selection": selection})
            self.entries = share_of(self.entries, plan.shard)
        self._run.cases = {entry.origin.name: entry.info for entry in self.entries}
        self.cells = {
            cell.identity: cell
            for entry in self.entries
            for cell in cells_of(entry.origin, entry.info, self.targets, plan.device)
        }
        code = code or fingerprints(self.targets)
        keys = Keys(code, crew.settings, self._run.environment, self._pool.known.fingerprint)
        self._journal = Shelf(plan.out / JOURNAL, keys)
        self._cache = Shelf(plan.cache_dir, keys) if plan.cache_dir else None
        self._results: dict[Cell, Result] = {}
        self.resumed = 0

    def results(self) -> Iterator[Result]:
        """Each cell's result as it becomes known."""
        for cell in self.cells.values():
            if result := self._stored(cell):
                yield self._kept(cell, result)
        remaining = [cell for cell in self.cells.values() if cell not in self._results]
        with contextlib.closing(self._pool.run_cells(remaining)) as results:
            for result in results:
                cell = self.cells[result.cell]
                self._kept(cell, result)
                self._store(cell, result)
                yield result

    def run(self) -> Run:
        """What is known so far, in the order of the table whatever the order of finishing."""
        results = [self._results[cell] for cell in self.cells.values() if cell in self._results]
        return self._run.model_copy(update={"results": results, "complete": len(results) == len(self.cells)})

    def clear_journal(self) -> None:
        self._journal.discard(list(self.cells.values()))

    def _stored(self, cell: Cell) -> Result | None:
        if self._plan.resume and (result := self._journal.get(cell)):
            self.resumed += 1
            return result
        if self._cache and (result := self._cache.get(cell)):
            result.cached = True
            return result
        return None

    def _kept(self, cell: Cell, result: Result) -> Result:
        plan = self._plan
        result.command = repeat_command(cell, self._pool.settings, self._known_files, plan.strict, plan.out)
        self._results[cell] = result
        return result

    def _store(self, cell: Cell, result: Result) -> None:
        loaded = self._pool.loaded.get(cell)
        if loaded is None or not can_be_keyed(cell, loaded):
            return
        try:
            self._journal.put(cell, result, loaded.batches)
        except OSError as error:
            raise InputError(f"cannot write results to {self._plan.out}: {error.strerror}") from None
        if self._cache and is_cacheable(cell, result):
            try:
                self._cache.put(cell, result, loaded.batches)
            except OSError as error:
                self._warn(f"cannot write the cache in {self._plan.cache_dir}: {error.strerror}")
                self._cache = None
