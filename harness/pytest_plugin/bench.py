"""What the cases of one pytest process share."""

import dataclasses
from collections.abc import Generator, Sequence
from pathlib import Path

import pytest

from harness.adapter.registry import OldFrameworkError, adapter_names
from harness.results import CaseInfo, Result
from harness.runner.cells import Cell, cells_of
from harness.runner.command import repeat_command
from harness.runner.environment import new_run
from harness.runner.pool import Pool
from harness.runner.suite import Entry, known_files, load_entries
from harness.runner.targets import Home, Target, default_labels, home_of
from harness.verdict.known import KnownDifferences

from .options import Options, warn
from .report import PAYLOAD

RESULTS = pytest.StashKey[tuple[list[Result], dict[str, CaseInfo]]]()
"""Where a test leaves what it adds to the report."""


class Bench:
    def __init__(self, config: pytest.Config, folders: Sequence[Path]) -> None:
        self.options = options = Options(config)
        self.devices, self._data_dir = options.devices(), options.data_dir()
        self._known = [options.shortest(file) for file in known_files(folders, options.paths("known"))]
        self._pool = Pool(options.settings(), KnownDifferences.load(self._known))
        config.add_cleanup(self._pool.close)
        self.labels = options.adapters() or default_labels(warn)
        self._targets = self._pool.targets(self.labels)
        self._limits = options.tag_adapters(adapter_names())
        self._owners: dict[str, Path] = {}
        self._too_old: dict[Home, str] = {}
        self._header = None
        if options.paths("report"):
            self._header = new_run(self._pool.settings, self.labels, ",".join(self.devices), options.strict)

    def load(self, file: Path) -> list[Entry]:
        return load_entries(self.options.shortest(file), self._data_dir, self._owners)

    def cells(self, entry: Entry) -> list[Cell]:
        targets = [self._limited(target, entry.info.tags) for target in self._targets]
        return [cell for device in self.devices for cell in cells_of(entry.origin, entry.info, targets, device)]

    def run(self, cell: Cell) -> Result:
        home = home_of(cell.target.label)
        if home in self._too_old:
            return cell.result("skipped", self._too_old[home])
        try:
            (result,) = self._pool.run_cells([cell])
        except OldFrameworkError as error:
            # One failing test says it, and the project's other tests still run.
            self._too_old[home] = str(error)
            return cell.result("error", str(error))
        report = next(iter(self.options.paths("report")), None)
        result.command = repeat_command(cell, self._pool.settings, self._known, self.options.strict, report)
        return result

    def _limited(self, target: Target, tags: Sequence[str]) -> Target:
        for tag in tags:
            if tag in self._limits and target.label not in self._limits[tag]:
                reason = f"parity_tag_adapters runs cases tagged {tag} on {', '.join(self._limits[tag])} only"
                return dataclasses.replace(target, missing=reason)
        return target

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when != "call" or RESULTS not in item.stash:
            return report
        results, cases = item.stash[RESULTS]
        del item.stash[RESULTS]
        if isinstance(report.longrepr, tuple):
            # A skip is placed at the case, not at the line here that raised it.
            report.longrepr = (str(item.path), 1, report.longrepr[2])
        if self._header:
            part = self._header.model_copy(update={"results": results, "cases": cases})
            setattr(report, PAYLOAD, part.model_dump_json())
        return report
