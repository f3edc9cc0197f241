"""Joins the results that arrive inside pytest's reports, from this process or from xdist's workers."""

from __future__ import annotations

from pathlib import Path

import pytest

from harness.case.load import SUFFIXES
from harness.errors import InputError
from harness.gate import merge_runs
from harness.results import Result, Run
from harness.store import check_writable, write_report

from .options import Options

PAYLOAD = "parity_run"
"""The attribute of a test's report that holds its part of the run, as JSON."""


class Reporter:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        (self._out,) = Options(config).paths("report")
        self._headers: dict[str, Run] = {}
        self._results: dict[tuple[str, str, str], tuple[Run, Result]] = {}
        self._lost = False
        self._remark: str | None = None

    def pytest_sessionstart(self) -> None:
        if self._config.getoption("collectonly"):
            return
        try:
            check_writable(self._out)
        except InputError as error:
            raise pytest.UsageError(str(error)) from None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        payload = vars(report).pop(PAYLOAD, None)
        if payload is None:
            # A case that ended with no result: its xdist worker died, or something else skipped it.
            self._lost |= not report.passed and Path(report.fspath).suffix.lower() in SUFFIXES
            return
        part = Run.model_validate_json(payload)
        header = self._headers.setdefault(part.model_dump_json(exclude={"results", "cases"}), part)
        header.cases |= part.cases
        for result in part.results:
            # `--dist each` gives a cell once for each worker, and a pass must not hide a failure.
            earlier = self._results.get(result.cell)
            if earlier is None or not earlier[1].is_unexpected(part.strict):
                self._results[result.cell] = header, result

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._config.getoption("collectonly"):
            return
        if not self._results:
            self._remark = f"no case ran, so no report was written to {self._out}"
            return
        finished = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        try:
            run = self._merged()
            run.complete = finished and not (self._lost or session.shouldfail or session.shouldstop)
            write_report(run, self._out)
            self._remark = f"the report is {self._out / 'index.html'}"
        except InputError as error:
            self._remark = f"no report was written: {error}"
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._remark:
            terminalreporter.write_sep("-", f"parity: {self._remark}")

    def _merged(self) -> Run:
        parts = list(self._headers.values())
        for part in parts:
            part.results = [result for header, result in self._results.values() if header is part]
        run = merge_runs(parts)
        run.results.sort(key=lambda result: (result.case, run.adapters.index(result.adapter), result.device))
        return run
