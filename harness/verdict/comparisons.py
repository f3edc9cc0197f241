"""Direct comparisons between two runs, which a case asks for under `compare`."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing

from harness import results
from harness.adapter import Adapter, Case
from harness.adapter.driver import Driver, Moment
from harness.adapter.registry import adapter_names, load_adapter
from harness.case.load import build_case
from harness.case.model import Comparison
from harness.errors import InputError, unknown_name
from harness.ops.arrays import Array
from harness.ops.sparse import dense

from .expectations import difference_text, mismatch, within
from .faults import stage_at
from .measure import Measure


class Watch:
    """Keeps one side of a comparison as a run goes by."""

    def __init__(self, comparison: Comparison, stage: str | None) -> None:
        self.comparison, self._stage = comparison, stage
        self.kept: list[tuple[int, dict[str, Array]]] = []

    def see(self, moment: Moment) -> None:
        at, paths = self.comparison.at, self.comparison.tensors
        if self._stage not in (None, moment.stage.name) or (self.kept and at in ("start", "first")):
            return
        values = {path: moment.before.get(path) if at == "start" else moment.tensor(path) for path in paths}
        if at == "last":
            self.kept.clear()
        self.kept.append((moment.step.index, values))


def applies(comparison: Comparison, adapter: Adapter) -> bool:
    for name in (*(comparison.adapters or ()), *filter(None, [comparison.other_adapter])):
        if name not in adapter_names():
            raise InputError(f"compare: {unknown_name('adapter', name, adapter_names())}")
    if comparison.adapters is not None and adapter.name not in comparison.adapters:
        return False
    other = load_adapter(comparison.other_adapter) if comparison.other_adapter else adapter
    same_run = other is adapter and not comparison.other_variant and comparison.other_stage == comparison.stage
    return other.framework == adapter.framework and not same_run


class Comparisons:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        wanted = [comparison for comparison in driver.case.comparisons if applies(comparison, driver.adapter)]
        self._pairs = [(Watch(each, each.stage), Watch(each, each.other_stage)) for each in wanted]
        self._other_runs: dict[tuple[str, str], list[Watch]] = {}
        self._watching = [ours for ours, _ in self._pairs]
        own = (driver.case.name, driver.adapter.name)
        for _, theirs in self._pairs:
            variant, adapter = theirs.comparison.other_variant, theirs.comparison.other_adapter
            run = (variant.name if variant else own[0], adapter or own[1])
            (self._watching if run == own else self._other_runs.setdefault(run, [])).append(theirs)

    def see(self, moment: Moment) -> None:
        for watch in self._watching:
            watch.see(moment)

    def outcomes(self) -> Iterator[tuple[results.Comparison, results.Finding | None]]:
        """Make the other runs, then compare."""
        ours = self._driver
        for (_, adapter), watches in self._other_runs.items():
            variant = watches[0].comparison.other_variant
            case = build_case(variant) if variant else ours.case
            with closing(Driver(case, load_adapter(adapter), ours.device, ours.announce).moments(True)) as moments:
                for moment in moments:
                    for watch in watches:
                        watch.see(moment)
        return (_outcome(ours.case, *pair) for pair in self._pairs)


def _outcome(case: Case, ours: Watch, theirs: Watch) -> tuple[results.Comparison, results.Finding | None]:
    comparison = ours.comparison
    stated = [f"{name} {value:g}" for name, value in (("rtol", comparison.rtol), ("atol", comparison.atol)) if value]
    outcome = results.Comparison(
        description=comparison.description, tolerance=", ".join(stated) or "exact", passed=True
    )
    finding = None
    for step, path, got, expected in _sides(ours, theirs):
        measure = within(got, expected, comparison.rtol, comparison.atol)
        if got is None and not path.endswith(".grad"):
            measure = Measure(math.inf, "is not shown by this run, so it cannot be compared")
        if measure.error is not None:
            outcome.largest_difference = max(outcome.largest_difference or 0.0, float(measure.error.max()))
        if outcome.passed and not measure.passes:
            outcome.passed, outcome.detail = False, f"at step {step}, {difference_text(path, measure)}"
            why = f"The case compares {comparison.description}."
            finding = mismatch(case, step, stage_at(case, step).name, path, measure, "comparison", why)
    return outcome, finding


def _sides(ours: Watch, theirs: Watch) -> Iterable[tuple[int, str, Array, Array]]:
    for index, (step, values) in enumerate(ours.kept):
        others = theirs.kept[index][1] if index < len(theirs.kept) else {}
        yield from ((step, path, dense(value), dense(others.get(path))) for path, value in values.items())
