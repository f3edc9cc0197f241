"""The page of framework differences, made from the shipped record. Run this module to print it."""

import fnmatch
from collections import defaultdict
from collections.abc import Sequence

from harness.adapter.registry import adapter_names, load_adapter
from harness.known.difference import Difference
from harness.known.history import History
from harness.known.record import KnownDifferences

WITHOUT_SCRIPT: dict[str, str] = {}
"""The entries that no script confirms, and why. The nightly tests hold this to be exact."""

_TITLES = {"torch": "PyTorch", "paddle": "Paddle"}
_OPENING = """\
# Where PyTorch and Paddle differ from the maths

<!-- Generated: python -m harness.repro.differences > docs/framework-differences.md -->

This page lists the [shipped record](known-differences.md): {total} entries, {counts}. Each says what a
framework does on the CPU in place of what [the op reference](ops.md) defines. Some are bugs, and some are conventions
that no argument can change.

Each entry has a case in `cases/differences/`, and "Releases" names those of the releases tried on which that case
shows it. For {confirmed}, the nightly tests write a script that uses only NumPy and the framework, run it, and see
the difference. To get one:

```
parity repro cases/differences/batch_norm_running_variance.yaml --adapter paddle
```
"""


def adapters_of(entry: Difference) -> list[str]:
    """The adapters that an entry is about, the default ones first."""
    names = [name for name in adapter_names() if any(fnmatch.fnmatchcase(name, each) for each in entry.adapters)]
    in_its_modes = [name for name in names if entry.modes is None or load_adapter(name).mode in entry.modes]
    return sorted(in_its_modes, key=lambda name: (not load_adapter(name).default, name))


def page() -> str:
    known = KnownDifferences.load()
    histories = known.histories
    record = [entry for entry in known.differences if entry.id in histories]
    sections: dict[str, list[Difference]] = defaultdict(list)
    for entry in record:
        framework = load_adapter(adapters_of(entry)[0]).framework
        sections[_TITLES.get(framework, framework)].append(entry)
    opening = _OPENING.format(
        total=len(record),
        counts=" and ".join(f"{len(entries)} for {title}" for title, entries in sorted(sections.items())),
        confirmed=f"{len(record) - len(WITHOUT_SCRIPT)} of them" if WITHOUT_SCRIPT else "every one",
    )
    parts = [opening]
    for title, entries in sorted(sections.items()):
        tried = ", ".join(map(str, sorted({release for entry in entries for release in histories[entry.id].tried})))
        rows = sorted(_row(entry, histories.get(entry.id)) for entry in entries)
        table = _table(rows, "Op", "Kind", "What happens", "Where", "Releases", "Id")
        parts.append(f"## {title}\n\nReleases tried: {tried}.\n\n{table}")
    if unseen := sorted(_row(entry, None) for entry in known.differences if entry.id not in histories):
        table = _table(unseen, "Op", "Kind", "What happens", "Where", "Releases", "Id")
        parts.append(f"## On CUDA\n\nThese further entries come from the source, and were not run.\n\n{table}")
    if WITHOUT_SCRIPT:
        rows = [(f"`{name}`", why) for name, why in WITHOUT_SCRIPT.items()]
        parts.append(f"## Not confirmed by a script\n\n{_table(rows, 'Id', 'Why')}")
    return "\n".join(parts)


def _row(entry: Difference, history: History | None) -> tuple[str, ...]:
    ops = ", ".join(f"`{op}`" for op in entry.op or ()) or f"any, with {', '.join(entry.when.features)}"
    exact = [name for name in entry.adapters if "*" not in name]
    where = ", ".join(exact or entry.modes or ())
    releases = str(history or entry.versions) + f" (tried on {' and '.join(entry.tried or ())} only)" * bool(
        entry.tried
    )
    return ops, entry.status or "result", entry.reason.replace("|", "\\|"), where, releases, f"`{entry.id}`"


def _table(rows: Sequence[tuple[str, ...]], *headers: str) -> str:
    lines = [headers, ("---",) * len(headers), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


if __name__ == "__main__":
    print(page(), end="")
