"""A case file as a collector, and its cells as tests."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from harness.case.load import is_case_file
from harness.errors import InputError
from harness.results import CaseInfo, Result, Run
from harness.runner.cells import Cell
from harness.support.text import printable

from .state import RESULTS, PluginState

_STATE = "parity-state"
_STDERR_LINES = 20
# Markers that would change how a test runs.
_RESERVED = frozenset(
    [
        "skip",
        "skipif",
        "xfail",
        "parametrize",
        "usefixtures",
        "filterwarnings",
        "timeout",
        "flaky",
        "xdist_group",
    ]
)


def collect(file: Path, folder: Path, folders: Sequence[Path], parent: pytest.Collector) -> "CaseFile | None":
    if not is_case_file(file, folder):
        return None
    return CaseFile.from_parent(parent, path=file, folders=folders)


def _state(config: pytest.Config, folders: Sequence[Path]) -> PluginState:
    if not config.pluginmanager.has_plugin(_STATE):
        config.pluginmanager.register(PluginState(config, folders), _STATE)
    state = config.pluginmanager.get_plugin(_STATE)
    assert isinstance(state, PluginState)
    return state


def marker_name(tag: str) -> str:
    """A name that `-m` can spell."""
    name = re.sub(r"[^\w.+-]", "_", tag)
    return name if name[:1].isalnum() and name not in {*_RESERVED, "and", "or", "not"} else f"tag_{name}"


class CaseFile(pytest.File):
    def __init__(self, *, folders: Sequence[Path], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._folders = folders

    def collect(self) -> Iterator[pytest.Item]:
        state = None
        try:
            state = _state(self.config, self._folders)
            headers = state.load(self.path)
        except InputError as error:
            # A test that fails, because an error in collection would stop all the others.
            yield BadInput.from_parent(self, name=printable(self.path.stem), state=state, problem=str(error))
            return
        for header in headers:
            markers = [self._marker(tag) for tag in header.info.tags]
            for cell in state.cells(header):
                name = printable(f"{cell.origin.name}[{cell.target.label}-{cell.device}]")
                item = CellTest.from_parent(self, name=name, state=state, cell=cell, info=header.info)
                for marker in markers:
                    item.add_marker(marker)
                yield item

    def _marker(self, tag: str) -> str:
        name = marker_name(tag)
        if not any(re.split(r"[:(]", line)[0].strip() == name for line in self.config.getini("markers")):
            self.config.addinivalue_line("markers", f"{name}: a tag of parity cases")
        return name


class _Test(pytest.Item):
    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, pytest.fail.Exception | InputError):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)


class BadInput(_Test):
    """The file is bad, or, with no `state`, a setting or a record of known differences is."""

    def __init__(self, *, state: PluginState | None, problem: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._state, self._problem = state, problem

    def runtest(self) -> None:
        if self._state:
            # Named by its path, as its stem may be another case's name.
            name = printable(self.nodeid.partition("::")[0])
            results = [
                Result(case=name, adapter=label, device=device, status="error", reason=self._problem)
                for device in self._state.devices
                for label in self._state.labels
            ]
            self.stash[RESULTS] = Run(results=results, cases={name: CaseInfo(path=name)})
        pytest.fail(self._problem)


class CellTest(_Test):
    def __init__(self, *, state: PluginState, cell: Cell, info: CaseInfo, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._state, self._cell, self._info = state, cell, info

    def runtest(self) -> None:
        result = self._state.run(self._cell)
        required = self._state.required(self._cell, self._info.tags)
        self.stash[RESULTS] = Run(results=[result], cases={result.case: self._info}, required=required)
        if self._cell.target.missing and any(name != result.device for name in required):
            pytest.fail(f"{result.adapter} was asked for, but cannot run: {result.reason}")
        if result.is_unexpected(self._state.options.strict):
            pytest.fail(_failure(result))
        if result.status == "known":
            pytest.xfail(" ".join((result.reason or "a known difference").split()))
        if result.status != "pass":
            pytest.skip(f"{'unsupported: ' if result.status == 'unsupported' else ''}{result.reason}")


def _failure(result: Result) -> str:
    sentences = [finding.message for finding in result.findings]
    if result.reason and not any(result.reason in sentence for sentence in sentences):
        sentences.insert(0, result.reason)
    lines = [f"{result.status}: " + "\n".join(map(printable, sentences))]
    if result.total_count.not_judged:
        lines.append(f"{result.total_count.text}.")
    if result.flaky:
        lines.append("Flaky: it did not repeat.")
    if result.status in ("crash", "timeout"):
        lines += [f"| {printable(line)}" for line in (result.stderr or "").splitlines()[-_STDERR_LINES:]]
    return "\n".join([*lines, printable(f"Repeat with: {result.command}")])
