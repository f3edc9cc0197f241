"""A record of known differences: recorded behaviour of a framework, which turns a failure into `known`."""

import fnmatch
import functools
import hashlib
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

from packaging.specifiers import SpecifierSet
from packaging.version import Version
from pydantic import Field

from harness.adapter import Adapter, Case
from harness.case.load import KNOWN_DIFFERENCES, SUFFIXES, shipped_suite
from harness.case.model import Origin
from harness.case.schema import Keys
from harness.results import Finding, Known, Result
from harness.support.documents import Document, DocumentError, validate

from .difference import UNDEFINED, Difference, Release, ShownBy
from .history import History
from .in_cases import cut_by, fitting_nodes, matches

FORMAT = 1


class _File(Keys):
    format: Literal[1] = 1
    tried: dict[str, Annotated[list[Release], Field(min_length=1)]] = {}
    """For a name or pattern of adapters, the releases of their framework. It holds for every file of the folder."""
    differences: list[Difference]


def _file_of(document: Document) -> _File:
    with document.locating():
        version = document.data.get("format") if isinstance(document.data, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise DocumentError(
                ("format",),
                f"format {version} is newer than this release's {FORMAT}; upgrade parity-harness",
            )
        file = validate(_File, document.data)
        for position, entry in enumerate(file.differences):
            if any(entry.id == other.id for other in file.differences[:position]):
                raise DocumentError(("differences", position), f"the id {entry.id!r} is used twice")
    return file


def differences_in(document: Document) -> list[Difference]:
    return _file_of(document).differences


def _files(path: Path) -> list[Path]:
    return sorted(file for file in path.rglob("*") if file.suffix in SUFFIXES) if path.is_dir() else [path]


def _history(entry: Difference, position: int, neighbours: Sequence[_File], folder: Path) -> History | None:
    if entry.shown_by is None:
        return None
    tried = {
        Version(release)
        for file in neighbours
        for pattern, releases in file.tried.items()
        if fnmatch.fnmatchcase(entry.shown_by.adapter, pattern)
        for release in releases
    }
    suite = folder.parent if folder.name == KNOWN_DIFFERENCES else folder
    history = History(
        tuple(sorted(map(Version, entry.tried) if entry.tried else tried)), SpecifierSet(entry.versions), suite
    )
    if not history.showing:
        problem = f"`shown_by` needs a release of {entry.shown_by.adapter} under `tried` that `versions` admits"
        raise DocumentError(("differences", position, "shown_by"), problem)
    return history


class KnownDifferences:
    def __init__(self, differences: Iterable[Difference] = (), histories: Mapping[str, History] | None = None) -> None:
        self.differences = list(differences)
        self.histories = dict(histories or {})
        """By the entry's id, for those with `shown_by`."""

    @classmethod
    def load(cls, extra_files: Iterable[Path] = ()) -> "KnownDifferences":
        """The shipped record, then these files or folders. A later entry replaces one with its id."""
        shipped = shipped_suite() / KNOWN_DIFFERENCES
        paths = [file for path in [*filter(Path.exists, [shipped]), *extra_files] for file in _files(path)]
        documents = [(path.resolve().parent, Document.read(path)) for path in paths]
        files = [(folder, document, _file_of(document)) for folder, document in documents]
        differences: dict[str, Difference] = {}
        histories: dict[str, History | None] = {}
        for folder, document, file in files:
            neighbours = [other for beside, _, other in files if beside == folder]
            with document.locating():
                for position, entry in enumerate(file.differences):
                    differences[entry.id], histories[entry.id] = entry, _history(entry, position, neighbours, folder)
        return cls(differences.values(), {name: history for name, history in histories.items() if history})

    @property
    def fingerprint(self) -> str:
        parts = [*(entry.model_dump_json() for entry in self.differences), repr(self.histories)]
        return hashlib.sha256("".join(parts).encode()).hexdigest()

    def label(self, entry: Difference, version: str | None) -> Known:
        known = Known(id=entry.id, reason=entry.reason, link=entry.link)
        if history := self.histories.get(entry.id):
            known.new_version = history.is_new(version)
            known.fixed_in = str(history.fixed_in) if history.fixed_in else None
        return known

    def fixed(self, result: Result, origin: Origin, adapter: Adapter) -> list[str]:
        """The entries that this cell shows on an earlier release, and whose op it now finds nothing wrong with."""
        if result.status not in ("pass", "known") or any(finding.check == "fault" for finding in result.findings):
            return []
        cell = ShownBy(case=result.case, adapter=adapter.name, device=result.device)
        return [
            entry.id
            for entry in self.differences
            if entry.shown_by == cell
            and (history := self.histories.get(entry.id))
            and history.may_be_fixed_in(result.framework_version)
            and origin.path.resolve().is_relative_to(history.suite)
            and not any(entry.op is None or finding.op in entry.op for finding in result.findings)
            and not any(finding.known and finding.known.id == entry.id for finding in result.findings)
        ]

    def damages_memory(self, result: Result, adapter: Adapter, ops: Collection[str], case: Callable[[], Case]) -> bool:
        """Whether the cell met such a difference, or could have crashed of one and did not."""
        case = functools.cache(case)
        met = {finding.known.id for finding in result.findings if finding.known}
        for entry in (entry for entry in self.differences if entry.damages_memory):
            could_crash = entry.status and any(op in ops for op in entry.op or ()) and entry.covers(result, adapter)
            if entry.id in met or (could_crash and fitting_nodes(entry, case(), next(case().stages[0].steps()))):
                return True
        return False

    def classify(self, result: Result, case: Case, adapter: Adapter) -> Result:
        """Label the findings that are recorded. If all are, the cell is `known`."""
        if not result.findings or not result.is_unexpected():
            return result
        result = result.model_copy(deep=True)
        entries = [entry for entry in self.differences if entry.covers(result, adapter)]
        cut = cut_by(entries, adapter)
        for finding in result.findings:
            if entry := next((each for each in entries if matches(each, finding, result, case, adapter, cut)), None):
                finding.known = self.label(entry, result.framework_version)
                # Memory that was never written holds something else in every run.
                for later in result.findings if entry.variant == UNDEFINED else ():
                    if finding.node in later.downstream_of:
                        later.known = finding.known
        if unknown := [finding for finding in result.findings if not finding.known]:
            if all(finding.check != "fault" for finding in unknown):
                result.status, result.reason = "fail", unknown[0].message
            return result
        if result.unjudged and not any(map(_leaves_no_numbers, result.findings)):
            result.status, result.reason = "unjudged", result.why_unjudged
            return result
        result.status = "known"
        result.reason = " ".join(dict.fromkeys(finding.known.reason for finding in result.findings if finding.known))
        return result


def _leaves_no_numbers(finding: Finding) -> bool:
    """Whether the difference itself is why later values could not be judged."""
    return finding.check == "fault" or finding.ratio == math.inf
