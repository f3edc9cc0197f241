"""An endless, seeded stream of cases. It knows the op definitions, and nothing of any framework."""

import itertools
import random
from collections.abc import Iterator

from harness.case.model import Case
from harness.case.sweep import possible_sweeps, swept
from harness.ops import OPS, RULES

from .models import case_of, random_document

_ARGUMENTS_A_TURN = 3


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
            yield case_of(case.name, _swept(rng, case).origin.document)


def _swept(rng: random.Random, case: Case) -> Case:
    for _ in range(rng.choice([0, 1, 1, 1, 2])):
        case = swept(case, rng.choice(possible_sweeps(case))) or case
    return case
