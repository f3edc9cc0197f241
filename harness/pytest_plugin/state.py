"""What the cases of one pytest process share."""

import dataclasses
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from harness.adapter.registry import OldFrameworkError, adapter_names
from harness.errors import InputError
from harness.known.record import KnownDifferences
from harness.results import Result, Run
from harness.runner.cells import Cell, cells_of
from harness.runner.command import repeat_command
from harness.runner.environment import new_run, required_names
from harness.runner.pool import Pool
from harness.runner.suite import CaseHeader, case_files, known_files, load_headers
from harness.runner.targets import Home, Target, default_labels, home_of
from parity_pytest.hooks import PAYLOAD

from .options import Options, warn

RESULTS = pytest.StashKey[Run]()
"""Where a test leaves what it adds to the report."""


class PluginState:
    def __init__(self, config: pytest.Config, folders: Sequence[Path]) -> None:
        self.options = options = Options(config)
        self.devices, self._data_dir = options.devices(), options.data_dir()
        self._known = [options.shortest(file) for file in known_files(folders, options.paths("known"))]
        self._pool = Pool(options.settings(), KnownDifferences.load(self._known))
        config.add_cleanup(self._pool.close)
        self.labels = options.adapters() or default_labels(warn)
        self._targets = self._pool.targets(self.labels)
        self._limits = options.tag_adapters(adapter_names(), self.labels)
        for tag in self._limits:
            # Against every case, since pytest may collect only a few.
            if not any(self._has_tag(file, tag) for file in case_files(folders)):
                raise InputError(f"parity_tag_adapters: no case has the tag {tag!r}")
        self._owners: dict[str, Path] = {}
        self._too_old: dict[Home, str] = {}
        self._empty_run = new_run(self._pool.settings, self.labels, ",".join(self.devices), options.strict)

    def _has_tag(self, file: Path, tag: str) -> bool:
        try:
            # A file that lacks the word need not be loaded.
            headers = load_headers(file, self._data_dir, {}) if tag.encode() in file.read_bytes() else []
        except (InputError, OSError):
            # It fails as a test of its own, and may well have the tag.
            return True
        return any(tag in header.info.tags for header in headers)

    def load(self, file: Path) -> list[CaseHeader]:
        return load_headers(self.options.shortest(file), self._data_dir, self._owners)

    def cells(self, header: CaseHeader) -> list[Cell]:
        targets = [self._limited(target, header.info.tags) for target in self._targets]
        return [cell for device in self.devices for cell in cells_of(header.origin, header.info, targets, device)]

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

    def required(self, cell: Cell, tags: Sequence[str]) -> list[str]:
        """What the settings ask for by name in this cell, as `Run.required` has it."""
        label, limits = cell.target.label, [self._limits[tag] for tag in tags if tag in self._limits]
        if not all(label in limit for limit in limits):
            return []
        return required_names([label] if limits or self.options.adapters() else [], cell.device)

    def _limited(self, target: Target, tags: Sequence[str]) -> Target:
        for tag in tags:
            if tag in self._limits and target.label not in self._limits[tag]:
                reason = f"parity_tag_adapters runs cases tagged {tag} on {', '.join(self._limits[tag])} only"
                return dataclasses.replace(target, missing=reason)
        return target

    # The newer `wrapper=True` needs a pluggy that pytest 7 may not have.
    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if call.when != "call" or RESULTS not in item.stash:
            return
        part = item.stash[RESULTS]
        del item.stash[RESULTS]
        if isinstance(report.longrepr, tuple):
            # A skip is placed at the case, not at the line here that raised it.
            report.longrepr = (str(item.path), 1, report.longrepr[2])
        whole = self._empty_run.model_copy(update={key: getattr(part, key) for key in part.model_fields_set})
        setattr(report, PAYLOAD, whole.model_dump_json())
