"""The cases that hold one adapter to all that it declares, and what a run of them left untried."""

import itertools
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.adapter import Adapter, Case, UnsupportedError
from harness.adapter.driver import check_supported
from harness.adapter.registry import BrokenAdapterError
from harness.case.flat import IN_EVAL_MODE
from harness.case.load import find_case_files, load_cases, shipped_suite
from harness.errors import unknown_name
from harness.gate.coverage import is_whole, parts_not_judged
from harness.graph.nodes import all_nodes
from harness.ops import OPS, RULES
from harness.results import Result, Run
from harness.shrink.files import is_free, numbered, write_file
from harness.support.documents import DocumentError
from harness.support.yaml_text import case_text
from harness.verdict.parts import parts_of

from .models import case_of, random_document

_ATTEMPTS = 300
"""For one case. Most drafts for an optimizer have no parameter, or need what the adapter lacks."""
_DRAWS_FOR_THE_FIRST = 8
"""An op's first case is the broadest of so many, since it may be the only one."""
_LONGEST_CHAIN = 3
_FEWEST_STEPS = 4
"""A wrong use of an optimizer's state shows from the second update on."""
_LEAST_OF_ALL, _LEAST_OF_EACH = 0.5, 0.25
"""The shares of the generated cases that must be judged. A framework may lack a few of an op's arguments."""


@dataclass(frozen=True)
class Suite:
    files: list[Path]
    names: list[str]
    """The cases to take from the files. A shipped file may have variants that the adapter cannot run."""
    generated: dict[str, str]
    """The op or optimizer that each generated case was made for."""
    left_out: int
    """The number of shipped cases that need more than the adapter declares."""


def conformance_suite(adapter: Adapter, folder: Path, seed: int, count: int) -> Suite:
    """The shipped cases that the adapter supports, and `count` new ones for each op and optimizer.

    The new ones are written into `folder`, so that the report can give the command that repeats each.
    If that would replace other files, they go into a numbered folder beside it.
    """
    _check_declared(adapter)
    files: dict[str, Path] = {}
    left_out = 0
    for file in find_case_files([shipped_suite()]):
        for case in load_cases(file):
            if _supports(adapter, case):
                files[case.name] = file
            else:
                left_out += 1
    subjects = {_name(each, number): each for each in (*adapter.ops, *adapter.optimizers) for number in range(count)}
    texts = {case.name: case_text(case.origin.document) for case in generated_cases(adapter, seed, count)}
    for place in numbered(folder):
        if all(is_free(place / f"{name}.yaml", text) for name, text in texts.items()):
            break
    for name, text in texts.items():
        files[name] = place / f"{name}.yaml"
        write_file(files[name], text)
    generated = {name: subjects[name] for name in texts}
    return Suite(list(dict.fromkeys(files.values())), list(files), generated, left_out)


def generated_cases(adapter: Adapter, seed: int, count: int) -> Iterator[Case]:
    """Each has its own stream of numbers, so a larger `count` keeps the cases of a smaller one."""
    for subject in [*sorted(adapter.ops), *sorted(adapter.optimizers)] if adapter.ops else ():
        tested: set[str] = set()
        for number in range(count):
            cases = _candidates(adapter, subject, number, seed, tested)
            drawn = itertools.islice(cases, _DRAWS_FOR_THE_FIRST if number == 0 else 1)
            if case := max(drawn, key=lambda each: _breadth(each, subject), default=None):
                tested |= _parts(case, subject)
                yield case


def _candidates(adapter: Adapter, subject: str, number: int, seed: int, tested: set[str]) -> Iterator[Case]:
    """A case is thorough if it is the first with some operand, so that no operand's gradient is left to chance."""
    name, ops, optimizers = _name(subject, number), sorted(adapter.ops), sorted(adapter.optimizers)
    rng = random.Random(f"{name} {seed}")
    for _ in range(_ATTEMPTS):
        # Alone, an op is tried whatever else is broken. In a chain, it gets and passes on gradients.
        chain = rng.choices(ops, k=rng.randint(1, _LONGEST_CHAIN - 1)) if number % 2 else []
        if subject in optimizers:
            document = _draft(rng, [rng.choice(ops), *chain, *_ending(rng, ops)], ops, [subject])
        else:
            document = _draft(rng, [subject, *chain], ops, optimizers)
        document = {"description": f"A random use of {subject}.", **document}
        # Eval mode may be all that an inference runtime has.
        if adapter.forward_only and "events" in adapter.features and number % 4 < 3:
            document["phases"] = [IN_EVAL_MODE]
        try:
            is_thorough = number % 4 == 0 and not adapter.forward_only
            case = case_of(name, _thorough(document) if is_thorough else document)
            if not (is_thorough or adapter.forward_only or _parts(case, subject) <= tested):
                if chain:
                    # A later op, such as `sign`, may leave it only zeros to pass on.
                    continue
                case = case_of(name, _thorough(document))
        except DocumentError:
            continue
        if subject in (*case.ops, *case.optimizers) and _supports(adapter, case):
            yield case


def _breadth(case: Case, subject: str) -> tuple[int, bool]:
    """More operands test more. An axis of one element tests less: along it, a softmax has no gradient."""
    return len(_parts(case, subject)), 1 not in case.specs[next(iter(case.inputs))].shape


def _parts(case: Case, subject: str) -> set[str]:
    """The gradients and buffers of the op that a generated case begins with."""
    first = next(all_nodes(case.model))
    return {part.name for part in parts_of(case, first)} if first.op.name == subject else set()


def _thorough(document: dict[str, Any]) -> dict[str, Any]:
    """In train mode, with a gradient for every float input, and a whole update at every step."""
    thorough = {key: value for key, value in document.items() if key != "phases"}
    thorough["inputs"] = {
        name: keys if "dtype" in keys else keys | {"requires_grad": True} for name, keys in document["inputs"].items()
    }
    if train := document.get("train"):
        optimizer = {key: value for key, value in train["optimizer"].items() if key != "schedule"}
        thorough["train"] = {"steps": train["steps"], "optimizer": optimizer}
    return thorough


def _name(subject: str, number: int) -> str:
    return f"generated_{subject}_{number}"


def _ending(rng: random.Random, ops: Sequence[str]) -> list[str]:
    """Training needs a scalar. A random document gets one from `mse_loss`, so without that another op must serve."""
    reducing = [name for name in ops if name in ("mean", "sum") or "reduction" in OPS[name].model_fields]
    return [rng.choice(reducing)] if reducing and "mse_loss" not in ops else []


def _draft(rng: random.Random, chain: Sequence[str], ops: Sequence[str], optimizers: Sequence[str]) -> dict[str, Any]:
    """A random document, cut short before its first op that is not in `ops`, and trained by one of `optimizers`."""
    document = random_document(rng, chain)
    document["model"] = list(itertools.takewhile(lambda node: node["op"] in ops, document["model"]))
    read = {path for node in document["model"] for path in node["inputs"]}
    document["inputs"] = {name: keys for name, keys in document["inputs"].items() if name in read}
    if (train := document.pop("train", None)) and optimizers:
        rule = rng.choice(optimizers)
        extras = {key: value for key, value in train["optimizer"].items() if key in ("schedule", "clip", "groups")}
        arguments = RULES[rule].propose(rng).items()
        listed = {key: list(value) if isinstance(value, tuple) else value for key, value in arguments}
        steps = max(train["steps"], _FEWEST_STEPS)
        document["train"] = train | {"steps": steps, "optimizer": {"type": rule, **listed, **extras}}
    return document


def _check_declared(adapter: Adapter) -> None:
    for kind, declared, valid in (("op", adapter.ops, OPS), ("optimizer", adapter.optimizers, RULES)):
        for name in declared:
            if name not in valid:
                raise BrokenAdapterError(adapter.name, adapter.package, unknown_name(kind, name, valid))
    if not adapter.ops:
        raise BrokenAdapterError(adapter.name, adapter.package, "it declares no op")


def _supports(adapter: Adapter, case: Case) -> bool:
    try:
        check_supported(case, adapter)
    except UnsupportedError:
        return False
    return True


def judged_cases(run: Run) -> set[str]:
    """The cases that were judged to their end."""
    return {result.case for result in run.results if is_whole(result)}


def with_shortfalls(adapter: Adapter, suite: Suite, run: Run) -> Run:
    """The run, saying which of the adapter's ops and optimizers it left untried, or nearly so."""
    run = run.model_copy(update={"results": [_skipped_if_empty(result, suite) for result in run.results]})
    if not run.complete:
        return run
    judged = judged_cases(run)
    exercised = _exercised(adapter, suite, [result for result in run.results if result.case in judged])
    never = [name for name in (*sorted(adapter.ops), *sorted(adapter.optimizers)) if name not in exercised]
    made = Counter(suite.generated.values())
    done = Counter(subject for case, subject in suite.generated.items() if case in judged)
    least = _LEAST_OF_EACH if done.total() >= _LEAST_OF_ALL * made.total() else _LEAST_OF_ALL
    barely = [name for name in made if done[name] < least * made[name] and name not in never]
    return run.model_copy(update={"unexercised": never, "barely_exercised": barely})


def _skipped_if_empty(result: Result, suite: Suite) -> Result:
    """Random values may leave nothing to judge, as when every label is ignored. That is no fault of the adapter."""
    is_empty = result.status == "unjudged" and result.case in suite.generated
    return result.model_copy(update={"status": "skipped"}) if is_empty else result


def _exercised(adapter: Adapter, suite: Suite, results: Sequence[Result]) -> set[str]:
    """Each owes the parts that it has in the cases made for it. Another case may have an operand and no use for it."""
    names = {name for each in results for name in (*(each.passed_ops or ()), *(found.op for found in each.findings))}
    if adapter.forward_only:
        return names
    lacking = parts_not_judged(results)
    made = {suite.generated.get(result.case) for result in results}
    for result in results:
        for name, parts in result.parts.items():
            is_owed = suite.generated.get(result.case) == name or name not in made
            if is_owed and not parts.keys().isdisjoint(lacking[name]):
                names.discard(name)
    return names
