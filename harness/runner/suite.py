"""From paths to the cases, and the records of known differences, that a run takes."""

import fnmatch
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from harness.adapter.comparable import check_comparisons
from harness.case.load import KNOWN_DIFFERENCES, SUFFIXES, files_below, find_case_files, load_cases, shipped_suite
from harness.case.model import Case, Origin
from harness.case.sweep import sweeps
from harness.errors import InputError, unknown_name
from harness.results import CaseInfo, Shard

See: TypeAlias = Callable[[Case], None]


@dataclass(frozen=True)
class CaseHeader:
    """A checked case, without its data."""

    origin: Origin
    info: CaseInfo


@dataclass(frozen=True)
class Selection:
    names: Sequence[str] = ()
    patterns: Sequence[str] = ()
    tags: Sequence[str] = ()
    skip_tags: Sequence[str] = ()

    def pick(self, headers: Sequence[CaseHeader]) -> list[CaseHeader]:
        names = [header.origin.name for header in headers]
        _require("case", self.names, {*names, *(header.origin.path.stem for header in headers)})
        _require("tag", [*self.tags, *self.skip_tags], {tag for header in headers for tag in header.info.tags})
        for pattern in self.patterns:
            if not any(_matches(name, pattern) for name in names):
                raise InputError(f"-k {pattern!r} would leave no case: none of the {len(names):,} names matches it")
        picked = [header for header in headers if self._takes(header)]
        if not picked:
            raise InputError(f"the filters leave no case, of {len(headers):,}")
        return picked

    def _takes(self, header: CaseHeader) -> bool:
        name, tags = header.origin.name, set(header.info.tags)
        return (
            (not self.names or name in self.names or header.origin.path.stem in self.names)
            and (not self.patterns or any(_matches(name, pattern) for pattern in self.patterns))
            and (not self.tags or not tags.isdisjoint(self.tags))
            and tags.isdisjoint(self.skip_tags)
        )


def share_of(headers: Sequence[CaseHeader], shard: Shard) -> list[CaseHeader]:
    """By name, so that machines agree whatever their paths."""
    names = set(sorted(header.origin.name for header in headers)[shard.index - 1 :: shard.count])
    return [header for header in headers if header.origin.name in names]


def _require(kind: str, wanted: Sequence[str], present: set[str]) -> None:
    for name in wanted:
        if name not in present:
            raise InputError(unknown_name(kind, name, present))


def _matches(name: str, pattern: str) -> bool:
    # Brackets belong to variants' names, so they stand for themselves.
    return fnmatch.fnmatchcase(name.lower(), f"*{pattern.lower().replace('[', '[[]')}*")


def default_paths() -> list[Path]:
    return [Path("cases") if Path("cases").is_dir() else shipped_suite()]


def case_files(paths: Iterable[Path]) -> list[Path]:
    """A shell's `*.yaml` also names the record of known differences, which is no case."""
    return [file for file in find_case_files(paths) if file.stem != KNOWN_DIFFERENCES]


def load_headers(
    file: Path, data_dir: Path | None, owners: dict[str, Path], sweep: bool = False, see: See | None = None
) -> list[CaseHeader]:
    """The cases in a file. `owners` gathers the file that each name came from, and `see` is shown each whole case."""
    cases = load_cases(file, data_dir)
    try:
        for case in cases:
            check_comparisons(case)
            if see:
                see(case)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    families = (itertools.chain([case], sweeps(case) if sweep else ()) for case in cases)
    headers = [CaseHeader(case.origin, case.info) for family in families for case in family]
    for header in headers:
        name = header.origin.name
        if owners.setdefault(name, file) != file:
            raise InputError(f"{file}: {owners[name]} is also a case named {name!r}; rename one of the files")
    return headers


def load_suite(
    paths: Sequence[Path], data_dir: Path | None, sweep: bool = False, see: See | None = None
) -> list[CaseHeader]:
    """Every case under the paths. The `InputError` names every bad file."""
    files: dict[Path, Path] = {}
    problems = []
    for path in paths:
        try:
            for file in case_files([path]):
                files.setdefault(file.resolve(), file)
        except InputError as error:
            problems.append(str(error))
    headers: list[CaseHeader] = []
    owners: dict[str, Path] = {}
    for file in files.values():
        try:
            headers += load_headers(file, data_dir, owners, sweep, see)
        except InputError as error:
            problems.append(str(error))
    if len(problems) > 1:
        problems.insert(0, f"{len(problems):,} bad files, so nothing was run:")
    if problems or not headers:
        raise InputError("\n".join(problems) or "none of these files is a case")
    return headers


def known_files(paths: Iterable[Path], named: Sequence[Path] = ()) -> list[Path]:
    """The user's records: those below a folder of cases or beside a case file, then those named, which win."""
    found = []
    for path in paths:
        if path.is_dir():
            below = ((file, file.relative_to(path).with_suffix("").parts) for file in files_below(path))
            found += [file for file, parts in below if KNOWN_DIFFERENCES in parts]
        else:
            found += sorted(
                each for each in path.parent.glob(f"{KNOWN_DIFFERENCES}*") if each.stem == KNOWN_DIFFERENCES
            )
    files: dict[Path, Path] = {}
    for path in [*found, *named]:
        if path.is_dir():
            records = [file for file in files_below(path) if file.suffix.lower() in SUFFIXES]
            if not records and path in named:
                raise InputError(f"{path}: the folder holds no .yaml record of known differences")
        else:
            records = [path] if path in named or path.suffix.lower() in SUFFIXES else []
        for file in records:
            files.pop(file.resolve(), None)
            files[file.resolve()] = file
    shipped = shipped_suite().resolve() / KNOWN_DIFFERENCES
    return [file for real, file in files.items() if shipped not in (real.with_suffix(""), *real.parents)]
