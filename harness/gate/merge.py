"""Join the shards of one run, or runs that cover different cells."""

from collections import Counter
from collections.abc import Iterable, Sequence

from pydantic import JsonValue

from harness.errors import InputError
from harness.results import CaseInfo, Result, Run


def merge_runs(runs: Sequence[Run]) -> Run:
    """Join runs into one, which is incomplete if a part is or if a shard is missing.

    Raises InputError for parts that do not belong together: a repeated shard or cell, shards of
    different splits or selections, two contents of one case, or two versions of one adapter's framework.
    """
    if not runs:
        raise InputError("there is nothing to merge")
    missing = missing_shards(runs)
    parts = sorted(runs, key=lambda run: run.shard.index if run.shard else 0)
    results = [result for run in parts for result in run.results]
    refuse_repeated_cells(results)
    _refuse_mixed_versions(results)
    cases = _merged_cases(parts)
    _refuse_mixed_selections(parts, whole=not missing)
    return Run(
        started=min((run.started for run in parts if run.started), default=None),
        complete=not missing and all(run.complete for run in parts),
        strict=any(run.strict for run in parts),
        environment=_merged_environment(parts),
        adapters=_union(run.adapters for run in parts),
        required=_union(run.required for run in parts),
        unexercised=_union(run.unexercised for run in parts),
        barely_exercised=_union(run.barely_exercised for run in parts),
        catalogue=_union(run.catalogue for run in parts),
        cases=cases,
        results=sorted(results, key=lambda result: result.case),
    )


def missing_shards(runs: Sequence[Run]) -> list[int]:
    """The numbers of the shards that `runs` lacks."""
    shards = [run.shard for run in runs if run.shard]
    if not shards:
        return []
    counts = sorted({shard.count for shard in shards})
    if len(counts) > 1:
        raise InputError(f"these are shards of different splits: into {' and '.join(map(str, counts))}")
    if len({frozenset(run.adapters) for run in runs if run.shard}) > 1:
        raise InputError("these shards were run with different adapters, so they are not of one split")
    given = Counter(shard.index for shard in shards)
    for index, times in given.items():
        if not 1 <= index <= counts[0]:
            raise InputError(f"there is no shard {index} in a split into {counts[0]}")
        if times > 1:
            raise InputError(f"shard {index}/{counts[0]} is given {times} times")
    return [index for index in range(1, counts[0] + 1) if index not in given]


def refuse_repeated_cells(results: Sequence[Result]) -> None:
    """One result of a cell would hide the other, and the hidden one could be the failure."""
    for (case, adapter, device), times in Counter(result.cell for result in results).items():
        if times > 1:
            raise InputError(f"case {case!r} has {times} results for {adapter!r} on {device!r}")


def _union(lists: Iterable[list[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in lists for name in names))


def _refuse_mixed_selections(runs: Sequence[Run], *, whole: bool) -> None:
    """Or else some cases would be in no shard, and the report would not know it."""
    shards = [(run.shard, sorted(run.cases)) for run in runs if run.shard]
    selections = {shard.selection for shard, _ in shards}
    mixed = len(selections) > 1
    if whole and selections == {None}:
        # Format 1 has no hash of the selection, but its shards must still be every Nth of their cases.
        names = sorted({name for _, own in shards for name in own})
        mixed = any(own != names[shard.index - 1 :: shard.count] for shard, own in shards)
    if mixed:
        raise InputError(
            "these shards were not cut from one selection: run each with the same cases, filters, adapters and device"
        )


def _refuse_mixed_versions(results: Sequence[Result]) -> None:
    versions: dict[tuple[str, str], str] = {}
    for result in results:
        if version := result.framework_version:
            first = versions.setdefault((result.adapter, result.device), version)
            if first != version:
                raise InputError(
                    f"{result.adapter!r} is version {first!r} in one part and {version!r} in another; "
                    "`parity compare` sets two versions side by side"
                )


def _merged_cases(runs: Sequence[Run]) -> dict[str, CaseInfo]:
    cases: dict[str, CaseInfo] = {}
    for run in runs:
        for name, case in run.cases.items():
            if cases.setdefault(name, case).hash != case.hash:
                raise InputError(f"case {name!r} is not the same in all the parts: its hashes differ")
    return dict(sorted(cases.items()))


def _merged_environment(runs: Sequence[Run]) -> dict[str, JsonValue]:
    """A setting on which the machines disagree becomes the list of its values."""
    seen: dict[str, list[JsonValue]] = {}
    for run in runs:
        for key, value in run.environment.items():
            if value not in seen.setdefault(key, []):
                seen[key].append(value)
    return {key: values[0] if len(values) == 1 else values for key, values in seen.items()}
