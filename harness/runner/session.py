"""One pass of `parity run`: load the cases, reuse what is on disk, run the rest."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError
from harness.known.record import KnownDifferences
from harness.results import Result, Run, Shard

from .cache import CacheKeys, ResultCache, can_be_keyed, is_cacheable
from .cells import Cell, cells_of
from .command import repeat_command
from .environment import new_run, required_names
from .pool import Pool
from .stamps import digest
from .suite import Selection, known_files, load_suite, share_of
from .targets import fingerprints
from .workers import Workers

JOURNAL = ".journal"


@dataclass(frozen=True, kw_only=True)
class RunOptions:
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
        options: RunOptions,
        workers: Workers,
        warn: Callable[[str], object],
        *,
        warm: bool,
        code: Mapping[str, str] | None = None,
    ) -> None:
        self._options, self._warn = options, warn
        self._known_files = known_files(options.paths, options.known)
        self._pool = Pool(known=KnownDifferences.load(self._known_files), workers=workers)
        self.targets = self._pool.targets(options.adapters)
        if warm:
            self._pool.warm(options.adapters)
        self._run = new_run(workers.settings, options.adapters, options.device, options.strict)
        self._run.required = required_names(options.adapters if options.named else (), options.device)
        self.headers = options.selection.pick(load_suite(options.paths, options.data_dir, options.sweep))
        if options.shard:
            cases = sorted((header.origin.name, header.info.hash) for header in self.headers)
            selection = digest([cases, sorted(options.adapters), options.device])
            self._run.shard = options.shard.model_copy(update={"selection": selection})
            self.headers = share_of(self.headers, options.shard)
        self._run.cases = {header.origin.name: header.info for header in self.headers}
        self.cells = {
            cell.identity: cell
            for header in self.headers
            for cell in cells_of(header.origin, header.info, self.targets, options.device)
        }
        code = code or fingerprints(self.targets)
        keys = CacheKeys(code, workers.settings, self._run.environment, self._pool.known.fingerprint)
        self._journal = ResultCache(options.out / JOURNAL, keys)
        self._cache = ResultCache(options.cache_dir, keys) if options.cache_dir else None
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
        if self._options.resume and (result := self._journal.get(cell)):
            self.resumed += 1
            return result
        if self._cache and (result := self._cache.get(cell)):
            result.cached = True
            return result
        return None

    def _kept(self, cell: Cell, result: Result) -> Result:
        options = self._options
        result.command = repeat_command(cell, self._pool.settings, self._known_files, options.strict, options.out)
        self._results[cell] = result
        return result

    def _store(self, cell: Cell, result: Result) -> None:
        loaded = self._pool.loaded.get(cell)
        if loaded is None or not can_be_keyed(cell, loaded):
            return
        try:
            self._journal.put(cell, result, loaded.file_sets)
        except OSError as error:
            raise InputError(f"cannot write results to {self._options.out}: {error.strerror}") from None
        if self._cache and is_cacheable(cell, result):
            try:
                self._cache.put(cell, result, loaded.file_sets)
            except OSError as error:
                self._warn(f"cannot write the cache in {self._options.cache_dir}: {error.strerror}")
                self._cache = None
