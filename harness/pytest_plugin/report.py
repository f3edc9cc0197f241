"""Joins and judges the results that arrive in pytest's reports, from this process or from xdist's workers."""

from __future__ import annotations

from pathlib import Path

import pytest

from harness.case.load import SUFFIXES
from harness.errors import InputError
from harness.gate import Kind, judge, merge_runs
from harness.results import Result, Run
from harness.store import check_writable, write_report
from harness.support.text import printable
from parity_pytest.hooks import PAYLOAD, typed

from .options import Options

_NARROWING = ("-k", "-m", "--deselect", "--lf", "--last-failed", "--sw", "--stepwise")
_NOT_RUNNING = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test")


class Reporter:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._idle = any(config.getoption(name, False) for name in _NOT_RUNNING)
        self._out = next(iter(Options(config).paths("report")), None)
        self._headers: dict[str, Run] = {}
        self._results: dict[tuple[str, str, str], tuple[Run, Result]] = {}
        self._lost = False
        self._remark: str | None = None
        self._gaps: list[str] = []
        if self._out and not self._idle:
            try:
                check_writable(self._out)
            except InputError as error:
                raise pytest.UsageError(str(error)) from None

    def add(self, report: pytest.TestReport) -> None:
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

    def finish(self, session: pytest.Session) -> None:
        """Write the report, and fail a session whose tests were all green but checked less than was asked for."""
        if self._idle:
            return
        if self._results:
            try:
                self._conclude(session)
            except InputError as error:
                self._remark = f"no report was written: {error}"
                session.exitstatus = pytest.ExitCode.USAGE_ERROR
        else:
            self._remark = f"no case ran, so no report was written to {self._out}" if self._out else None
            if (options := typed(self._config, "--parity-")) and not typed(self._config, *_NARROWING):
                self._gaps = [f"{options[0]} was given, but no case ran"]
        if self._gaps and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _conclude(self, session: pytest.Session) -> None:
        run = self._merged()
        finished = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        run.complete = finished and not (self._lost or session.shouldfail or session.shouldstop)
        judgement = judge(run)
        gaps = (change for change in judgement.changes if change.kind in (Kind.NOTHING_RAN, Kind.MISSING))
        self._gaps = [f"{change.kind.singular}: {change.message}" for change in gaps]
        if self._out:
            write_report(run, self._out, judgement=judgement)
            self._remark = f"the report is {self._out / 'index.html'}"

    def summarize(self, terminal: pytest.TerminalReporter) -> None:
        for gap in self._gaps:
            terminal.write_line(f"parity: FAILED: {printable(gap)}", red=True, bold=True)
        if self._remark:
            terminal.write_sep("-", f"parity: {self._remark}")

    def _merged(self) -> Run:
        parts = list(self._headers.values())
        for part in parts:
            part.results = [result for header, result in self._results.values() if header is part]
        run = merge_runs(parts)
        run.results.sort(key=lambda result: (result.case, run.adapters.index(result.adapter), result.device))
        return run
