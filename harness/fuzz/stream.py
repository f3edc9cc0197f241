"""An endless, seeded stream of cases. It knows the op definitions, and nothing of any framework."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence

from harness.case.execution import HALF_PRECISIONS
from harness.case.model import Case
from harness.case.sweep import possible_sweeps, swept
from harness.graph.nodes import all_nodes
from harness.graph.shapes import input_specs
from harness.ops import OPS, RULES

from .models import case_of, random_case, random_document

_ARGUMENTS_A_TURN = 3
_IN_HALF = 0.4
_LONG = 0.15
"""Of the half-precision cases, where a sum may be kept in too few bits."""
_LONG_TURNS = 0.25
"""The share of the turns at which the op is also tried alone, in half precision and along a long axis."""
_DRAFTS = 30
_MOST_ACROSS = 32
_ALIKE = ("summed", "one_index=", "ones=")
"""These make the terms of a sum equal, so that its roundings fall one way."""
_OF_THE_MODEL = (
    *("frozen=", "zeros=", "absent=", "gradient=", "no_gradient=", "eval", "size_one=", "float64"),
    *("ties=", "near_", "large_mean=", "wide=", "tiny="),
)
_WAYS_OF_RUNNING = (
    (0.15, ("layout=",)),
    (0.3, ("foreach", "fused")),
    (0.1, ("maximize",)),
    (0.4, ("loss_scale",)),
    (0.08, ("inference",)),
)
"""The share of the cases that get each, of those that can."""
_MOST_ELEMENTS = 200_000


def fuzz_cases(seed: int) -> Iterator[Case]:
    """In rounds, each of which has every op and every optimizer."""
    rng, numbers = random.Random(seed), itertools.count()
    # An op with more arguments has more ways to go wrong, and gets more turns.
    ops = [name for name, op in OPS.items() for _ in range(1 + len(op.model_fields) // _ARGUMENTS_A_TURN)]
    turns: list[tuple[str, str | None]] = [*((op, None) for op in ops), *(("linear", rule) for rule in RULES)]
    while True:
        for op, rule in rng.sample(turns, len(turns)):
            later = rng.choices(ops, k=rng.choice([0, 0, 0, 1, 2]))
            case = case_of(f"fuzz_{seed}_{next(numbers)}", random_document(rng, [op, *later], rule))
            yield _varied(rng, case, rng.random() < _IN_HALF)
            if rule is None and rng.random() < _LONG_TURNS:
                yield _with_long_sums(rng, f"fuzz_{seed}_{next(numbers)}", op)


def random_half_case(seed: int) -> Case:
    """A random model and schedule, in half precision or under autocast, varied as the fuzzer's are."""
    return _varied(random.Random(f"half {seed}"), random_case(seed), in_half=True)


def _with_long_sums(rng: random.Random, name: str, op: str) -> Case:
    for _ in range(_DRAFTS):
        case = case_of(name, random_document(rng, [op]))
        if not case.optimizers and case.specs[next(iter(case.inputs))].size <= _MOST_ACROSS:
            break
    case = _swept(rng, _lengthened(rng, case), ["bfloat16", "float16"])
    return case_of(name, case.origin.document)


def _lengthened(rng: random.Random, case: Case) -> Case:
    case = _swept(rng, case, ["long="])
    for label in _ALIKE:
        case = _swept(rng, case, [label]) if rng.random() < 0.6 else case
    return case


def _varied(rng: random.Random, case: Case, in_half: bool) -> Case:
    name = case.name
    if in_half and rng.random() < _LONG:
        case = _lengthened(rng, case)
    for _ in range(rng.choice([0, 1, 1, 1, 2])):
        case = _swept(rng, case, _OF_THE_MODEL)
    if in_half:
        case = _swept(rng, case, list(HALF_PRECISIONS), lambda variant: bool(variant.half_dtypes))
    for share, labels in _WAYS_OF_RUNNING:
        case = _swept(rng, case, labels) if rng.random() < share else case
    return case_of(name, case.origin.document)


def _swept(rng: random.Random, case: Case, labels: Sequence[str], is_wanted: Callable[[Case], bool] = bool) -> Case:
    """By one of the sweeps whose labels begin so. The case stays if none gives a valid and small one."""
    sweeps = [sweep for sweep in possible_sweeps(case) if sweep[0].startswith(tuple(labels))]
    variants = (swept(case, sweep) for sweep in rng.sample(sweeps, len(sweeps)))
    return next((each for each in variants if each and is_wanted(each) and _elements(each) <= _MOST_ELEMENTS), case)


def _elements(case: Case) -> int:
    """Over all of its steps."""
    held = (node.op.working_elements(*input_specs(node, case.specs)) for node in all_nodes(case.model))
    return (sum(spec.size for spec in case.specs.values()) + sum(held)) * case.stages[0].length
