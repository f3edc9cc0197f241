"""The hooks of a project that has cases. They too leave `harness` alone until pytest collects one."""

from __future__ import annotations

import importlib.machinery
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from .folders import SUFFIXES

if TYPE_CHECKING:
    from harness.pytest_plugin.report import Reporter

PAYLOAD = "parity_run"
"""The attribute of a test's report that holds its part of the run, as JSON."""


def name_clash() -> str | None:
    """Says so if the project's own `harness` stands where ours is needed."""
    specs = [importlib.machinery.PathFinder.find_spec("harness"), getattr(sys.modules.get("harness"), "__spec__", None)]
    for spec in specs:
        if spec and spec.origin and not (Path(spec.origin).parent / "pytest_plugin").is_dir():
            return (
                f"{spec.origin} has the name `harness`, as parity-harness's package does, and one process cannot "
                "import both. Rename it, or run the cases with `parity run` and pytest with `-p no:parity`"
            )
    return None


class Hooks:
    def __init__(self, config: pytest.Config, folders: list[Path]) -> None:
        self._config, self._folders = config, folders
        # Under xdist the results travel to the controller, which alone judges and writes them.
        self._is_worker = hasattr(config, "workerinput")
        self._met_a_case = False
        self._reporter: Reporter | None = None

    def _start_reporter(self) -> Reporter:
        from harness.pytest_plugin.report import Reporter

        return Reporter(self._config)

    def pytest_sessionstart(self) -> None:
        wanted = self._config.getini("parity_report") or typed(self._config, "--parity-")
        if (wanted or self._config.getoption("parity_report")) and not self._is_worker:
            if clash := name_clash():
                raise pytest.UsageError(clash)
            self._reporter = self._start_reporter()

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        if file_path.suffix.lower() not in SUFFIXES:
            return None
        for folder in self._folders:
            if file_path.is_relative_to(folder):
                self._met_a_case = True
                if name_clash():
                    return _BlockedFile.from_parent(parent, path=file_path)
                from harness.pytest_plugin.items import collect

                return collect(file_path, folder, self._folders, parent)
        return None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._reporter is None and hasattr(report, PAYLOAD) and not self._is_worker:
            self._reporter = self._start_reporter()
        if self._reporter:
            self._reporter.add(report)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._reporter:
            self._reporter.finish(session)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        # pytest extends `sys.path` as it collects, so the project's module may have come into view only after ours.
        if self._met_a_case and (clash := name_clash()):
            terminalreporter.write_line(f"parity: {clash}", red=True)
        if self._reporter:
            self._reporter.summarize(terminalreporter)


def typed(config: pytest.Config, *beginnings: str) -> list[str]:
    """The arguments that begin so, of those on the command line itself and not in `addopts`."""
    return [word for word in map(str, config.invocation_params.args) if word.startswith(beginnings)]


class _BlockedFile(pytest.File):
    def collect(self) -> list[pytest.Item]:
        return [_Blocked.from_parent(self, name=self.path.stem)]


class _Blocked(pytest.Item):
    def runtest(self) -> None:
        pytest.fail(f"parity-harness cannot run this case: {name_clash()}", pytrace=False)
