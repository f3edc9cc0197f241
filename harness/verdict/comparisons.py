"""Direct comparisons between two runs, which a case asks for under `compare`."""

import math
from collections.abc import Iterable
from contextlib import closing

import numpy as np

from harness import results
from harness.adapter import Case
from harness.adapter.comparable import can_make, check_comparisons
from harness.adapter.driver import CaseStep, Driver
from harness.adapter.registry import load_adapter
from harness.case.load import build_case
from harness.case.model import Comparison, Origin
from harness.ops.arrays import HostArray
from harness.ops.sparse import dense
from harness.referee.measure import Measure

from .expectations import difference_text, mismatch, within

REFERENCE = "dygraph"


class Watch:
    """Keeps one side of a comparison as a run goes by."""

    def __init__(self, comparison: Comparison, stage: str | None) -> None:
        self.comparison, self._stage = comparison, stage
        self.kept: list[tuple[int, dict[str, HostArray | None]]] = []

    def see(self, case_step: CaseStep) -> None:
        at, paths = self.comparison.at, self.comparison.tensors
        if self._stage not in (None, case_step.stage.name) or (self.kept and at in ("start", "first")):
            return
        values = {path: case_step.before.get(path) if at == "start" else case_step.tensor(path) for path in paths}
        if at == "last":
            self.kept.clear()
        self.kept.append((case_step.index, values))


class Comparisons:
    def __init__(self, driver: Driver) -> None:
        self._driver, adapter = driver, driver.adapter
        check_comparisons(driver.case)
        named = (each for each in driver.case.comparisons if each.adapters is None or adapter.name in each.adapters)
        wanted = [comparison for comparison in named if can_make(adapter, comparison)]
        self._pairs = [(Watch(each, each.stage), Watch(each, each.other_stage)) for each in wanted]
        self._other_runs: dict[tuple[str, str], list[Watch]] = {}
        self._watching = [ours for ours, _ in self._pairs]
        own = (driver.case.name, driver.adapter.name)
        for _, theirs in self._pairs:
            variant, other = theirs.comparison.other_variant, theirs.comparison.other_adapter
            run = (variant.name if variant else own[0], other or own[1])
            (self._watching if run == own else self._other_runs.setdefault(run, [])).append(theirs)

    def see(self, case_step: CaseStep) -> None:
        for watch in self._watching:
            watch.see(case_step)

    def outcomes(self) -> list[tuple[results.ComparisonResult, list[results.Finding]]]:
        """Make the other runs, then compare. Each outcome comes with the first miss of each tensor."""
        for (_, adapter), watches in self._other_runs.items():
            self._run(watches[0].comparison.other_variant, adapter, self._driver.device, watches)
        return [_outcome(self._driver.case, *pair) for pair in self._pairs]

    def holds_by_the_maths(self, position: int) -> bool:
        """Whether that comparison holds when the project's own executor makes both runs."""
        comparison = self._pairs[position][0].comparison
        ours, theirs = Watch(comparison, comparison.stage), Watch(comparison, comparison.other_stage)
        if comparison.other_variant:
            self._run(comparison.other_variant, REFERENCE, "cpu", [theirs])
        self._run(None, REFERENCE, "cpu", [ours] if comparison.other_variant else [ours, theirs])
        return _outcome(self._driver.case, ours, theirs)[0].passed

    def _run(self, variant: Origin | None, adapter: str, device: str, watches: list[Watch]) -> None:
        case = build_case(variant) if variant else self._driver.case
        with closing(Driver(case, load_adapter(adapter), device, self._driver.announce).steps(True)) as case_steps:
            for case_step in case_steps:
                for watch in watches:
                    watch.see(case_step)


def _outcome(case: Case, ours: Watch, theirs: Watch) -> tuple[results.ComparisonResult, list[results.Finding]]:
    comparison = ours.comparison
    stated = [f"{name} {value:g}" for name, value in (("rtol", comparison.rtol), ("atol", comparison.atol)) if value]
    outcome = results.ComparisonResult(
        description=comparison.description, tolerance=", ".join(stated) or "exact", passed=True
    )
    sides = list(_sides(ours, theirs))
    is_empty = all(got is None and expected is None for _, _, got, expected in sides)
    is_all_nan = not is_empty and all(got is None or np.isnan(got).all() for _, _, got, _ in sides)
    misses: dict[str, results.Finding] = {}
    for step, path, got, expected in sides:
        measure = within(got, expected, comparison.rtol, comparison.atol)
        if got is None and (is_empty or path.removesuffix(".grad") not in (*case.weights, *case.inputs)):
            measure = Measure(math.inf, "is not shown by this run, so it cannot be compared")
        elif is_all_nan and measure.passes:
            measure = Measure(math.inf, "is NaN on both sides, so nothing is compared")
        if measure.error is not None:
            outcome.largest_difference = max(outcome.largest_difference or 0.0, float(measure.error.max()))
        if not measure.passes and path not in misses:
            outcome.passed = False
            outcome.detail = outcome.detail or f"at step {step}, {difference_text(path, measure)}"
            why = f"The case compares {comparison.description}."
            misses[path] = mismatch(case, step, case.stage_at(step).name, path, measure, "comparison", why)
    return outcome, list(misses.values())


def _sides(ours: Watch, theirs: Watch) -> Iterable[tuple[int, str, HostArray | None, HostArray | None]]:
    for index, (step, values) in enumerate(ours.kept):
        others = theirs.kept[index][1] if index < len(theirs.kept) else {}
        yield from ((step, path, dense(value), dense(others.get(path))) for path, value in values.items())
