"""Counts a program's calls: by module, and by how they were judged."""

from collections import Counter

from harness.results import ModuleCalls, UnjudgedCalls
from parity_recorder.events import Begin, Site


class Tally:
    def __init__(self) -> None:
        self.arithmetic = Counter[str]()
        """The calls that compute with floats: `defined`, `replayed` or `not judged`."""
        self.replayed_ops = Counter[str]()
        self.aside = Counter[str]()
        """The calls that only draw, send or count, and so have no rounding to judge."""
        self.phases = Counter[str]()
        """The arithmetic calls that were judged."""
        self.calls = 0
        self._modules: dict[str, ModuleCalls] = {}
        self._unjudged: dict[tuple[str, str], UnjudgedCalls] = {}

    @property
    def modules(self) -> list[ModuleCalls]:
        return list(self._modules.values())

    @property
    def unjudged(self) -> list[UnjudgedCalls]:
        return sorted(self._unjudged.values(), key=lambda each: -each.calls)

    def judged(self, begin: Begin, ratio: float, is_arithmetic: bool = True, how: str = "defined") -> None:
        self.arithmetic[how] += is_arithmetic
        self.phases[begin.site.phase] += is_arithmetic
        module = self._module(begin.site)
        module.judged += 1
        module.worst_ratio = max(module.worst_ratio or 0, ratio)

    def replayed(self, begin: Begin, ratio: float) -> None:
        self.judged(begin, ratio, how="replayed")
        self.replayed_ops[begin.op] += 1

    def not_judged(self, name: str, reason: str, site: Site) -> None:
        self.arithmetic["not judged"] += 1
        self._module(site).not_judged += 1
        first = UnjudgedCalls(name=name, calls=0, reason=reason, source=site.line)
        self._unjudged.setdefault((name, reason), first).calls += 1

    def _module(self, site: Site) -> ModuleCalls:
        self.calls += 1
        path = "" if site.module == site.module_type else site.module
        if path not in self._modules:
            self._modules[path] = ModuleCalls(path=path)
        module = self._modules[path]
        module.type = module.type or site.module_type
        return module
