"""Known differences: recorded behaviour of a framework, which turns a failure into `known`."""

import fnmatch
import hashlib
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator, Field, StrictStr, model_validator

from harness.adapter import FEATURES, Adapter, Case, Node
from harness.case.load import KNOWN_DIFFERENCES, SUFFIXES, shipped_suite
from harness.case.model import Origin
from harness.case.schema import Keys, Names
from harness.case.training import Mode, Step
from harness.errors import unknown_name
from harness.graph.nodes import all_nodes
from harness.results import Finding, Known, Phase, Result
from harness.support.documents import Document, DocumentError, validate
from harness.support.releases import release_of
from harness.verdict.faults import stage_at

from .history import History

FORMAT = 1
UNDEFINED = "undefined"
"""The variant for memory that the framework never wrote, which no maths can state."""
_LOADS = ("load_model", "load_parameters", "load_checkpoint")

Cut = Collection[tuple[str, str]]
"""The ops and inputs to which a framework is known to pass no gradient."""


def _specifier(text: str) -> str:
    SpecifierSet(text)
    return text


def _version(text: str) -> str:
    Version(text)
    return text


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return text


def _features(names: list[str]) -> list[str]:
    for name in names:
        if name not in (*FEATURES, *_LOADS):
            raise ValueError(unknown_name("feature", name, [*FEATURES, *_LOADS]))
    return names


class When(Keys):
    arguments: dict[str, Any] = {}
    """Arguments of the op or optimizer. `{not: value}` asks for any other value."""
    with_gradient: Names = []
    """Operands of the op that need a gradient."""
    without_gradient: Names = []
    min_axes: int = 0
    """Of the op's first input."""
    features: Annotated[Names, AfterValidator(_features)] = []
    dtype: Literal["float32", "float64"] | None = None
    training: bool | None = None
    ignored_labels: bool = False
    """The op's labels may hold its `ignore_index`."""


class ShownBy(Keys):
    """The cell that tells whether a release has the difference."""

    case: str
    adapter: str
    device: str = "cpu"


class Difference(Keys):
    id: str
    adapters: Annotated[Names, Field(min_length=1)]
    """Names, or patterns such as `paddle*`."""
    versions: Annotated[str, AfterValidator(_specifier)]
    """Of the framework, as pip writes them: `>=3.1,<3.3.1`."""
    shown_by: ShownBy | None = None
    """It was run on each release that the record lists under `tried`, and `versions` holds those that showed it."""
    modes: list[Mode] | None = None
    devices: Names | None = None
    op: Names | None = None
    variant: str | None = None
    """The key of what the framework computes instead."""
    cause: str | None = None
    """The finding's whole cause, to pin a fitted number."""
    phase: Phase | None = None
    status: Literal["crash", "error", "timeout"] | None = None
    message: Annotated[str, AfterValidator(_pattern)] | None = None
    """A regular expression that the fault's message must contain."""
    when: When = When()
    damages_memory: bool = False
    """The framework writes out of bounds then, so its process is not used for another case."""
    reason: Annotated[str, Field(min_length=1)]
    link: Annotated[str, Field(pattern=r"^https?://")] | None = None

    @model_validator(mode="after")
    def _names_a_behaviour(self) -> Self:
        if (self.variant is None) == (self.status is None):
            raise ValueError("an entry has either `variant`, or `status` with `message`")
        if self.status and not self.message:
            raise ValueError("`status` needs `message`, so that another fault is not taken for this one")
        if not (self.op or self.when.features):
            raise ValueError("an entry needs `op` or `when.features`")
        if self.variant in ("factor", "offset") and not self.cause:
            raise ValueError("a fitted number needs `cause`, so that another number is not taken for this one")
        if self.variant == UNDEFINED and not (self.op and self.phase and (self.when.arguments or self.when.min_axes)):
            raise ValueError(
                "`undefined` fits any value, so it needs `op`, `phase`, and `when.arguments` or `min_axes`"
            )
        return self

    def covers(self, result: Result, adapter: Adapter) -> bool:
        return self.is_about(adapter.name, result.framework_version, result.device)

    def is_about(self, adapter: str, framework_version: str | None, device: str) -> bool:
        """Whether it is about this adapter, version and device at all."""
        try:
            version = release_of(framework_version) if self.shown_by else Version(framework_version or "")
        except InvalidVersion:
            return False
        return (
            version is not None
            and any(fnmatch.fnmatchcase(adapter, pattern) for pattern in self.adapters)
            and SpecifierSet(self.versions).contains(version, prereleases=True)
            and (self.devices is None or device in self.devices)
        )

    def matches(self, finding: Finding, result: Result, case: Case, adapter: Adapter, cut: Cut = ()) -> bool:
        if finding.check == "fault":
            same = self.status == result.status and bool(re.search(self.message or "", finding.message))
        else:
            same = (
                self.variant is not None
                and finding.check in ("audit", "plain")
                and self.variant in (finding.variant, *finding.other_variants, UNDEFINED)
                and self.cause in (None, finding.cause)
            )
        stage = stage_at(case, finding.step)
        features = case.features(stage) | ({f"load_{stage.load.kind}"} if stage.load else set())
        return bool(
            same
            and self.phase in (None, finding.phase)
            and (self.modes is None or (stage.mode or adapter.mode) in self.modes)
            and features.issuperset(self.when.features)
            and self.when.dtype in (None, "float64" if finding.rerun else case.dtype)
            and self._is_at(finding, case, cut)
        )

    def _is_at(self, finding: Finding, case: Case, cut: Cut) -> bool:
        stage = stage_at(case, finding.step)
        step = next((step for step in stage.steps() if step.index == finding.step), None)
        if step is None or self.when.training not in (None, step.training):
            return False
        if self.op is None:
            return True
        optimizer = stage.objectives[step.objective].optimizer
        if optimizer and (finding.phase == "update" or not finding.node):
            parts = [group.rule for group in optimizer.groups] + [optimizer.schedule, optimizer.clip]
            for part in filter(None, parts):
                names = {part.name, f"clip_{part.name}"}.intersection(self.op)
                if names and finding.op in ("", *names) and self.has_arguments(part.arguments):
                    return True
        fitting = self._fitting_nodes(case, step, cut)
        if not finding.node or (self.damages_memory and self.status):
            # A fault with no known node is this one if the model has a node that fits. Damage can show anywhere.
            return bool(fitting)
        if finding.op not in case.ops:
            return finding.op in self.op and not self.when.arguments
        return fitting.issuperset([finding.node, *finding.other_nodes])

    def has_a_node_in(self, case: Case) -> bool:
        return bool(self._fitting_nodes(case, next(case.stages[0].steps())))

    def _fitting_nodes(self, case: Case, step: Step, cut: Cut = ()) -> set[str]:
        needing, getting = case.needing_gradient(step), case.needing_gradient(step, cut)
        nodes = (node for node in all_nodes(case.model) if node.op.name in (self.op or ()))
        return {node.name for node in nodes if self._fits(node, case, needing, getting)}

    def _fits(self, node: Node, case: Case, needing: set[str], getting: set[str]) -> bool:
        operands = dict(zip(node.op.input_names(len(node.inputs)), node.inputs, strict=True)) | dict(node.weights)
        return (
            self.has_arguments(node.op.arguments)
            and len(case.specs[node.inputs[0]].shape) >= self.when.min_axes
            and all(operands.get(name) in needing for name in self.when.with_gradient)
            and not any(operands.get(name) in getting for name in self.when.without_gradient)
            and (not self.when.ignored_labels or _may_ignore_labels(node, case))
        )

    def has_arguments(self, arguments: dict[str, Any]) -> bool:
        for name, wanted in self.when.arguments.items():
            value = arguments.get(name)
            value = list(value) if isinstance(value, tuple) else value
            if value == wanted["not"] if isinstance(wanted, dict) and "not" in wanted else value != wanted:
                return False
        return True


def _may_ignore_labels(node: Node, case: Case) -> bool:
    index, given = node.op.arguments.get("ignore_index"), case.inputs.get(node.inputs[-1])
    if index is None or case.specs[node.inputs[-1]].is_float:
        return False
    return given is None or bool((labels := given.source.possible()).min() <= index <= labels.max())


def _leaves_no_numbers(finding: Finding) -> bool:
    """Whether the difference itself is why later values could not be judged."""
    return finding.check == "fault" or finding.ratio == math.inf


def _cut_by(entries: Iterable[Difference], adapter: Adapter) -> Cut:
    return {
        (op, name)
        for entry in entries
        if entry.variant == "missing_gradient" and (entry.modes is None or adapter.mode in entry.modes)
        for op in entry.op or ()
        for name in entry.when.with_gradient
    }


class _File(Keys):
    format: Literal[1] = 1
    tried: dict[str, Annotated[list[Annotated[StrictStr, AfterValidator(_version)]], Field(min_length=1)]] = {}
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
    history = History(tuple(sorted(tried)), SpecifierSet(entry.versions), suite)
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
        met = {finding.known.id for finding in result.findings if finding.known}
        for entry in (entry for entry in self.differences if entry.damages_memory):
            could_crash = entry.status and any(op in ops for op in entry.op or ()) and entry.covers(result, adapter)
            if entry.id in met or (could_crash and entry.has_a_node_in(case())):
                return True
        return False

    def classify(self, result: Result, case: Case, adapter: Adapter) -> Result:
        """Label the findings that are recorded. If all are, the cell is `known`."""
        if not result.findings or not result.is_unexpected():
            return result
        result = result.model_copy(deep=True)
        entries = [entry for entry in self.differences if entry.covers(result, adapter)]
        cut = _cut_by(entries, adapter)
        for finding in result.findings:
            if entry := next((each for each in entries if each.matches(finding, result, case, adapter, cut)), None):
                finding.known = self.label(entry, result.framework_version)
        if unknown := [finding for finding in result.findings if not finding.known]:
            if all(finding.check != "fault" for finding in unknown):
                result.status, result.reason = "fail", unknown[0].message
            return result
        if result.unjudged and not any(map(_leaves_no_numbers, result.findings)):
            result.status, result.reason = "unjudged", " ".join(result.unjudged)
            return result
        result.status = "known"
        result.reason = " ".join(dict.fromkeys(finding.known.reason for finding in result.findings if finding.known))
        return result
