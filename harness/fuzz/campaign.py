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
from .triage import Bucket, Triage

_SHARE_FOR_ONE_FINDING = 0.25
"""Of the time that is left, so that one hard finding does not end the search for others."""
_LEAST_FOR_ONE_FINDING = 10.0


@dataclass(frozen=True, kw_only=True)
class FuzzOptions:
    adapters: Sequence[str]
    device: str
    seed: int
    deadline: float
    """By `time.monotonic()`."""
    out: Path
    known: Sequence[Path]
    strict: bool


class Campaign:
    def __init__(self, options: FuzzOptions, pool: Pool, tell: Callable[[str], object]) -> None:
        self._options, self._pool, self._tell = options, pool, tell
        self._run = new_run(pool.settings, options.adapters, options.device, options.strict)
        self._under_way: dict[str, tuple[Case, set[str]]] = {}
        self.triage = Triage(pool.known)
        self.cases_run = 0

    def explore(self) -> None:
        options = self._options
        with closing(
            self._pool.run(self._cases(), options.adapters, options.device, deadline=options.deadline)
        ) as results:
            for result in results:
                case, waiting = self._under_way[result.case]
                waiting.discard(result.adapter)
                if not waiting:
                    del self._under_way[result.case]
                    self.cases_run += 1
                for bucket in self.triage.add(case, result):
                    if bucket.is_new or options.strict:
                        self._tell(f"{result.case} on {result.adapter}: {bucket.witness.finding.message}")
                        self._follow_up(bucket)
                if self.triage.statuses.total() == self.triage.statuses["skipped"] and self.cases_run:
                    return

    def _cases(self) -> Iterator[Case]:
        for case in fuzz_cases(self._options.seed):
            self._under_way[case.name] = case, set(self._options.adapters)
            yield case

    def _follow_up(self, bucket: Bucket) -> None:
        now, end = time.monotonic(), self._options.deadline
        if self._fails_to_repeat(bucket.witness):
            bucket.witness.result.flaky = True
            bucket.remarks.append("it did not happen again, so an earlier case may have spoiled the worker")
        else:
            share = max(_SHARE_FOR_ONE_FINDING * (end - now), _LEAST_FOR_ONE_FINDING)
            shrunk = shrink(self._pool, bucket.witness, min(now + share, end))
            bucket.witness = shrunk.witness
            bucket.remarks += [] if shrunk.finished else ["time ran out while it was being shrunk"]
        self._write_case(bucket)
        self._write_script(bucket)

    def _fails_to_repeat(self, witness: Witness) -> bool:
        options = self._options
        again = list(
            self._pool.run([witness.case], [witness.result.adapter], options.device, deadline=options.deadline)
        )
        return bool(again) and not Symptom.of(witness.finding).among(again[0])

    def _write_case(self, bucket: Bucket) -> None:
        witness, finding = bucket.witness, bucket.witness.finding
        number = 1 + sum(bool(each.files) for each in self.triage.buckets.values())
        words = (self._options.seed, number, witness.result.adapter, finding.op or "model", finding.phase)
        name = re.sub(r"\W", "_", "finding_" + "_".join(map(str, words)))
        # An earlier run's finding, or the user's work on it, is not written over.
        paths = numbered(self._options.out / "findings" / f"{name}.yaml")
        path = next(each for each in paths if is_free(each) and is_free(each.with_suffix(".py")))
        name, text = path.stem, witness_text(witness)
        write_file(path, text)
        case = build_case(dataclasses.replace(witness.case.origin, name=name, path=path, text=text))
        self.triage.keep(case, witness.result.model_copy(update={"case": name}))
        bucket.files.append(path)

    def _write_script(self, bucket: Bucket) -> None:
        try:
            reproduction = reproduce(bucket.witness, self._pool.settings, self._options.deadline)
        except UnsupportedError as error:
            bucket.remarks.append(f"no script: {error}")
            return
        bucket.files.append(bucket.files[0].with_suffix(".py"))
        write_file(bucket.files[-1], reproduction.script)
        outcomes = {
            True: "its script shows it",
            False: "its script does NOT show it",
            None: "no time to run its script",
        }
        bucket.remarks.append(outcomes[reproduction.shows])

    def run(self, complete: bool) -> Run:
        """The results that were kept. The case of each one that did not pass is written, so that it can be repeated."""
        options, infos = self._options, {}
        targets = {target.label: target for target in self._pool.targets(options.adapters)}
        for result in self.triage.results:
            case = self.triage.cases[result.case]
            origin = case.origin
            if not origin.text:
                text = case_text(origin.document)
                path = next(
                    each for each in numbered(options.out / "cases" / f"{case.name}.yaml") if is_free(each, text)
                )
                origin = dataclasses.replace(origin, path=path, text=text)
            infos[case.name] = dataclasses.replace(case, origin=origin).info
            if result.findings or result.is_unexpected():
                write_file(origin.path, origin.text)
                (cell,) = cells_of(origin, case.info, [targets[result.adapter]], options.device)
                result.command = repeat_command(cell, self._pool.settings, options.known, options.strict, options.out)
        environment = self._run.environment | {"fuzz_seed": options.seed, "fuzz_cases": self.cases_run}
        changes = {"cases": infos, "results": self.triage.results, "complete": complete, "environment": environment}
        return self._run.model_copy(update=changes)
