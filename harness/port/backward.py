"""What else may be behind gradients that differ: the pairing, a kink, a checkpoint, or an ignored factor."""

import re
from dataclasses import replace

import numpy as np

from harness.adapter.models import Given
from harness.compare import Mismatch, differences
from harness.compare.findings import NAMES
from harness.compare.placing import Origin
from harness.compare.relations import Cause, factor_between
from harness.compare.trace import op_name
from harness.ops.dtypes import FLOATS

from .alternatives import alternatives
from .inputs import is_named_constant, is_target
from .passes import How
from .runs import Outcomes, Runs, Traces, seed_of
from .slips import beyond_constants
from .weights import jittered

_KINKED = re.compile(r"relu|threshold|abs|sgn|sign|clamp|clip|max(imum|_|$)|min(imum|$)|hard|where|masked_fill")
_MOST_DOUBTS = 3


def told_apart(runs: Runs, outcomes: Outcomes, wrong: list[Mismatch]) -> tuple[Runs, str] | None:
    """Weights that start out equal, such as layer scales, are told apart only by their gradients."""
    pairing, names = runs.pairing, {each.name for each in wrong}
    doubted = [pair.match for pair in pairing.pairs if f"{pair.port}.grad" in names and pair.match in pairing.matches]
    for match in doubted[:_MOST_DOUBTS]:
        for reading, said in alternatives(pairing, pairing.matches.index(match)):
            other, own = replace(runs, pairing=reading), runs.weights[1]
            if all(each is own[name] or np.array_equal(each, own[name]) for name, each in other.weights[1].items()):
                left = beyond_constants(differences(*other.traces(outcomes)))
                if sum(each.kind == "gradient" for each in left) < len(wrong):
                    return other, said
    return None


def targets_among(runs: Runs, wrong: list[Mismatch], traces: Traces) -> set[str]:
    """A later input that the user has not marked may be a target, which one side detaches."""
    side, names, found = runs.sides[0], {each.name for each in wrong}, set[str]()
    for label, given in list(runs.batches[0].inputs.items())[1:]:
        if f"{label}.grad" in names and not given.needs_gradient:
            is_lacking = any(trace.quantities[f"{label}.grad"].shadow is None for trace in traces)
            is_named = is_lacking and is_named_constant(label, side.parameters)
            if is_named or (side.is_trained and is_target(traces[0], label)):
                found.add(label)
    return found


def is_at_a_kink(origin: Origin) -> bool:
    return any(side.first and _KINKED.search(op_name(side.first)) for side in origin.sides)


def agree_off_the_kinks(runs: Runs, how: How, outcomes: Outcomes) -> bool:
    """Both sides run again with the weights and the compared inputs moved a little, zeros included."""
    dtypes = [runs.dtype(side, each) for side, each in enumerate(outcomes)]
    size, described = max(1e-4, *(4 * FLOATS[each].unit for each in dtypes)), runs.sides[0].model.weights
    weights = {
        name: each
        if name not in described or described[name].is_buffer
        else jittered(each, size, 0, dtypes, moves_zeros=True)
        for name, each in runs.given[0].items()
    }

    def moved(label: str, given: Given) -> Given:
        is_moved = runs.has_same_inputs and label in {next(iter(runs.batches[0].inputs)), *outcomes[0].inputs}
        return replace(given, values=jittered(given.values, size, 0, dtypes, moves_zeros=True)) if is_moved else given

    batches = runs.batches[0].mapped(moved), runs.batches[1].mapped(moved)
    other = replace(runs, given=(weights, runs.given[1]), batches=batches)
    again = other.both(replace(how, judges=False))
    return not any(each.error for each in again) and not beyond_constants(differences(*other.traces(again)))


def redrawn(outcomes: Outcomes) -> Cause | None:
    sides = [name for name, each in zip(NAMES, outcomes, strict=True) if each.draws.redrawn]
    if len(sides) != 1:
        return None
    return Cause(
        "redrawn",
        f"the {sides[0]}'s backward pass draws another dropout mask or other noise than its forward pass did, as a"
        " checkpoint does that keeps no random state",
    )


def upstream_ignored(how: How, outcomes: Outcomes, traces: Traces, wrong: list[Mismatch]) -> Cause | None:
    """One side's gradients lack the factor that was fed to the one scalar result."""
    ours = outcomes[0]
    if not ours.loss and [ours.outputs[label].array.size for label in ours.seeded] != [1]:
        return None
    fed = how.upstream if ours.loss else seed_of(ours.seeded[0], ()).item()
    expected, value = (trace.quantities[wrong[0].name].shadow for trace in traces)
    factor = None if value is None or expected is None else factor_between(value, expected)
    for name, due in zip(NAMES, (fed, 1 / fed), strict=True):
        if factor and np.isclose(factor, due):
            text = (
                f"the {name}'s backward pass ignores the gradient that it is fed, which is right only while that is 1"
            )
            return Cause("upstream_ignored", text)
    return None
