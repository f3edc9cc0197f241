"""A result's flat list of modules as a tree, with the places where findings enter."""

import math
from dataclasses import dataclass, field

from harness.results import Finding, ModuleCalls, Result


@dataclass
class ModuleRow:
    """The counts and the ratio include the modules inside it."""

    path: str
    type: str = ""
    reference: str | None = None
    judged: int = 0
    not_judged: int = 0
    worst_ratio: float | None = None
    enters: list[int] = field(default_factory=list)
    """The positions of the findings that enter here."""
    has_finding_inside: bool = False

    def add(self, module: ModuleCalls) -> None:
        self.judged += module.judged
        self.not_judged += module.not_judged
        if module.worst_ratio is not None:
            ratio = math.inf if math.isnan(module.worst_ratio) else module.worst_ratio
            self.worst_ratio = max(self.worst_ratio or 0.0, ratio)


def module_tree(result: Result) -> list[ModuleRow]:
    """Each module, then those inside it. A container that made no call of its own gets a row too."""
    rows: dict[str, ModuleRow] = {}
    for module in result.modules:
        for path in _lineage(module.path):
            rows.setdefault(path, ModuleRow(path)).add(module)
        rows[module.path].type, rows[module.path].reference = module.type, module.reference
    for position, finding in enumerate(result.findings):
        for path in _entries(finding, rows):
            rows[path].enters.append(position)
            for outer in _lineage(path)[:-1]:
                rows[outer].has_finding_inside = True
    order = {path: at for at, path in enumerate(rows)}
    return sorted(rows.values(), key=lambda row: [order[path] for path in _lineage(row.path)])


def _lineage(path: str) -> list[str]:
    """From the model as a whole down to `path`."""
    parts = path.split(".") if path else []
    return [".".join(parts[:end]) for end in range(len(parts) + 1)]


def _entries(finding: Finding, rows: dict[str, ModuleRow]) -> set[str]:
    """The innermost module of each place. A place that is in none, such as the optimizer, is left out."""
    entries = set()
    for place in (finding.node if finding.module is None else finding.module, *finding.other_nodes):
        known = [path for path in _lineage(place) if path in rows and (path or not place)]
        entries.update(known[-1:])
    return entries
