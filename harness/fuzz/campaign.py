"""One run of the fuzzer: cases until time is up, and a case file and a script for each new finding."""

import dataclasses
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from harness.case.load import build_case
from harness.case.model import Case
from harness.errors import UnsupportedError
from harness.repro.trial import reproduce
from harness.results import Run
from harness.runner.cells import cells_of
from harness.runner.command import repeat_command
from harness.runner.environment import new_run
from harness.runner.pool import Pool
from harness.shrink.files import is_free, numbered, witness_text, write_file
from harness.shrink.moves import Witness
from harness.shrink.search import shrink
from harness.shrink.symptom import Symptom
from harness.support.yaml_text import case_text

from .stream import fuzz_cases
from .tally import Group, Tally

_SHARE_FOR_ONE_FINDING = 0.25
"""Of the time that is left, so that one hard finding does not end the search for others."""
_LEAST_FOR_ONE_FINDING = 10.0


@dataclass(frozen=True, kw_only=True)
class Plan:
    adapters: Sequence[str]
    device: str
    seed: int
    deadline: float
    """By `time.monotonic()`."""
    out: Path
    known: Sequence[Path]
    strict: bool


class Campaign:
    def __init__(self, plan: Plan, pool: Pool, tell: Callable[[str], object]) -> None:
        self._plan, self._pool, self._tell = plan, pool, tell
        self._run = new_run(pool.settings, plan.adapters, plan.device, plan.strict)
        self._under_way: dict[str, tuple[Case, set[str]]] = {}
        self.tally = Tally()
        self.cases_run = 0

    def explore(self) -> None:
        plan = self._plan
        with closing(self._pool.run(self._cases(), plan.adapters, plan.device, deadline=plan.deadline)) as results:
            for result in results:
                case, waiting = self._under_way[result.case]
                waiting.discard(result.adapter)
                if not waiting:
                    del self._under_way[result.case]
                    self.cases_run += 1
                for group in self.tally.add(case, result):
                    if group.is_new or plan.strict:
                        self._tell(f"{result.case} on {result.adapter}: {group.witness.finding.message}")
                        self._follow_up(group)
                if self.tally.statuses.total() == self.tally.statuses["skipped"] and self.cases_run:
                    return

    def _cases(self) -> Iterator[Case]:
        for case in fuzz_cases(self._plan.seed):
            self._under_way[case.name] = case, set(self._plan.adapters)
            yield case

    def _follow_up(self, group: Group) -> None:
        now, end = time.monotonic(), self._plan.deadline
        if self._fails_to_repeat(group.witness):
            group.witness.result.flaky = True
            group.remarks.append("it did not happen again, so an earlier case may have spoiled the worker")
        else:
            share = max(_SHARE_FOR_ONE_FINDING * (end - now), _LEAST_FOR_ONE_FINDING)
            shrunk = shrink(self._pool, group.witness, min(now + share, end))
            group.witness = shrunk.witness
            group.remarks += [] if shrunk.finished else ["time ran out while it was being shrunk"]
        self._write_case(group)
        self._write_script(group)

    def _fails_to_repeat(self, witness: Witness) -> bool:
        plan = self._plan
        again = list(self._pool.run([witness.case], [witness.result.adapter], plan.device, deadline=plan.deadline))
        return bool(again) and not Symptom.of(witness.finding).among(again[0])

    def _write_case(self, group: Group) -> None:
        witness, finding = group.witness, group.witness.finding
        number = 1 + sum(bool(each.files) for each in self.tally.groups.values())
        words = (self._plan.seed, number, witness.result.adapter, finding.op or "model", finding.phase)
        name = re.sub(r"\W", "_", "finding_" + "_".join(map(str, words)))
        # An earlier run's finding, or the user's work on it, is not written over.
        paths = numbered(self._plan.out / "findings" / f"{name}.yaml")
        path = next(each for each in paths if is_free(each) and is_free(each.with_suffix(".py")))
        name, text = path.stem, witness_text(witness)
        write_file(path, text)
        case = build_case(dataclasses.replace(witness.case.origin, name=name, path=path, text=text))
        self.tally.keep(case, witness.result.model_copy(update={"case": name}))
        group.files.append(path)

    def _write_script(self, group: Group) -> None:
        try:
            reproduction = reproduce(group.witness, self._pool.settings, self._plan.deadline)
        except UnsupportedError as error:
            group.remarks.append(f"no script: {error}")
            return
        group.files.append(group.files[0].with_suffix(".py"))
        write_file(group.files[-1], reproduction.script)
        outcomes = {
            True: "its script shows it",
            False: "its script does NOT show it",
            None: "no time to run its script",
        }
        group.remarks.append(outcomes[reproduction.shows])

    def run(self, complete: bool) -> Run:
        """The results that were kept. The case of each one that did not pass is written, so that it can be repeated."""
        plan, infos = self._plan, {}
        targets = {target.label: target for target in self._pool.targets(plan.adapters)}
        for result in self.tally.results:
            case = self.tally.cases[result.case]
            origin = case.origin
            if not origin.text:
                text = case_text(origin.document)
                path = next(each for each in numbered(plan.out / "cases" / f"{case.name}.yaml") if is_free(each, text))
                origin = dataclasses.replace(origin, path=path, text=text)
            infos[case.name] = dataclasses.replace(case, origin=origin).info
            if result.findings or result.is_unexpected():
                write_file(origin.path, origin.text)
                (cell,) = cells_of(origin, case.info, [targets[result.adapter]], plan.device)
                result.command = repeat_command(cell, self._pool.settings, plan.known, plan.strict, plan.out)
        environment = self._run.environment | {"fuzz_seed": plan.seed, "fuzz_cases": self.cases_run}
        changes = {"cases": infos, "results": self.tally.results, "complete": complete, "environment": environment}
        return self._run.model_copy(update=changes)
