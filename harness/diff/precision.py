"""Two runs of the same maths may still differ, if one is further from its shadow than its dtypes explain."""

import math

import numpy as np

from harness.compare import Quantity, Trace, precision_finding
from harness.compare.matching import LOOSE, apart
from harness.compare.precision import shortfalls
from harness.compare.sizes import relative
from harness.compare.trace import op_name
from harness.results import Finding
from parity_recorder.dtypes import UNITS

from .gradients import unclipped
from .passes import NAMES, traced
from .rounding import SINGLE, Compared, norm
from .step import SIDES, Step, matches_of, named
from .updates import changes

_HALF_EXCESS, _WIDE_EXCESS = 4, 512
"""A right kernel rounds once in half precision. In float32 its sums round all the way."""
_LATER = 16
"""After the first step, each side's real weights have drifted, so only a gross excess counts."""


def _drift(compared: list[Compared], side: int) -> float:
    size = math.hypot(*(each.size(side) for each in compared))
    return math.hypot(*(each.error(side) for each in compared)) / size if size else 0.0


def lost_precision_finding(step: Step) -> Finding | None:
    made = [each for each in changes(step) if each.size(0)]
    finding = _without_masters(step, made, 1) or _without_masters(step, made, 0) or _gradients_astray(step)
    return finding or _real_update_astray(step, made, 1) or _real_update_astray(step, made, 0)


def _gradients_astray(step: Step) -> Finding | None:
    gradients, weights = step.compared(unclipped), step.compared(lambda each: each.before)
    if not all(step.rounding.has_shadow):
        return None
    drifts = [_drift(gradients, side) for side in (0, 1)]
    # Weights that start from the other side's, rounded, carry that rounding.
    units = [max(step.rounding.units[side], _drift(weights, side) * (4 if step.previous else 1)) for side in (0, 1)]
    if step.previous:
        expected = [max(units[side], min(drifts[1 - side] / units[1 - side], 64) * units[side]) for side in (0, 1)]
        if all(drifts[side] <= _LATER * (64 if units[side] < 1e-5 else 1) * expected[side] for side in (0, 1)):
            return None
    sides = [traced(side) for side in step.sides]
    for at, side in enumerate(sides):
        if units[at] > 16 * step.rounding.units[at] and not step.previous:
            side.trace.dtype = "bfloat16"
        for each in gradients:
            name = each.match.name(at)
            value, layer = next(iter(side.gradients(name)), None), step.sides[at].modules[name].path
            quantity = Quantity("gradient", each.shadow(at), each.error(at), value, layer)
            side.trace.quantities[
                f"gradient of {each.match.pieces[1]}" + f" on rank {max(each.ranks)}" * any(each.ranks)
            ] = quantity
    traces = sides[0].trace, sides[1].trace
    found = (precision_finding(traces, each, step.number, NAMES) for each in shortfalls(*traces))
    if finding := next(filter(None, found), None):
        finding.message = f"step {step.number}, gradients: {finding.message[0].lower()}{finding.message[1:]}"
    return finding or (None if step.previous else _op_astray(step, traces, 1) or _op_astray(step, traces, 0))


def _op_astray(step: Step, traces: tuple[Trace, Trace], side: int) -> Finding | None:
    """An op that is much further from its shadow than its inputs are, where the other side's same value is not."""
    trace, peer = traces[side], traces[1 - side]
    excess = _HALF_EXCESS if trace.unit > SINGLE else _WIDE_EXCESS
    for value in trace.values.values():
        before = max([trace.unit, *(trace.values[number].drift for number in value.inputs)])
        is_view = any(trace.values[number].op == "view" for number in value.inputs)
        if value.site.phase != "forward" or value.sums[0] < 8 or is_view or not excess * before < value.drift < 10:
            continue
        alike = (each for each in peer.values.values() if each.op and each.site.phase == "forward")
        drifts = [each.drift for each in alike if each.shape[-1:] == value.shape[-1:] and apart(value, each) <= LOOSE]
        if drifts and max(drifts) / peer.unit * excess < value.drift / trace.unit:
            what = f"the maths is the same, but in {SIDES[side]} the result of {op_name(value)} is {value.drift:.2g}"
            what += f" from its exact value, and in {SIDES[1 - side]} {max(drifts):.2g}"
            cause = f"that op loses precision in {value.dtype}, or its kernel is wrong. `parity audit` tells which"
            sites = (None, value.site) if side else (value.site, None)
            finding = step.finding("forward pass", "precision_lost", what, cause, sites)
            finding.check, finding.op, finding.node = "precision", op_name(value), value.site.module or "model"
            return finding
    return None


def _without_masters(step: Step, made: list[Compared], side: int) -> Finding | None:
    def dtype(each: Compared, at: int) -> str:
        update = step.updates(each.match)[at]
        return update.dtype if update else "float32"

    narrow = [each for each in made if UNITS[dtype(each, side)] > SINGLE >= UNITS[dtype(each, 1 - side)]]
    if not narrow or (lost := _drift(narrow, side)) <= UNITS[dtype(narrow[0], side)]:
        return None
    matches = matches_of(narrow)
    what = f"the maths is the same, but the real updates of {SIDES[side]} are"
    what += f" {relative(lost, 'their size')} from the exact ones"
    cause = (
        f"it has no float32 master weights, and adds the updates of {named(matches, len(matches_of(made)))} to"
        f" {dtype(narrow[0], side)} values, where small ones are lost to rounding"
    )
    sites = step.update_sites(matches[0], lambda each: each.made_at or each.stepped_at)
    finding = step.finding("update", "no_master_weights", what, cause, sites, matches)
    finding.check = "precision"
    return finding


def _real_update_astray(step: Step, made: list[Compared], side: int) -> Finding | None:
    """Adam divides by each gradient's size. If rounding flips a share of them, it moves by the root of that share."""
    gradients = {(each.match, each.ranks): each for each in step.compared(lambda each: each.gradient)}
    overall, wrong = _drift(list(gradients.values()), side), []
    for each in made:
        gradient, update = gradients.get((each.match, each.ranks)), step.updates(each.match)[side]
        if gradient is None or update is None or len(each.shadow(side)) < 8:
            continue
        drift = max(overall, _drift([gradient], side), UNITS[update.dtype])
        limit = 8 * UNITS[update.dtype] * each.carried + 8 * math.sqrt(drift) * each.size(side)
        if not each.error(side) <= limit and norm(each.shadow(side)) < math.inf:
            wrong.append(each)
    errors = np.array([each.error(side) for each in wrong])
    # A few elements whose gradient is zero but for rounding can carry one small weight off.
    if not wrong or (len(wrong) < len(made) / 2 and np.isfinite(errors).all()):
        return None
    matches = matches_of(wrong)
    what = f"the maths is the same, but the real updates of {named(matches, len(matches_of(made)))} in {SIDES[side]}"
    what += f" are {relative(_drift(wrong, side), 'their size')} from the exact ones"
    cause = "its optimizer loses precision, or a kernel is wrong. `parity audit` tells which"
    sites = step.update_sites(matches[0], lambda each: each.stepped_at)
    finding = step.finding("update", "precision_lost", what, cause, sites, matches)
    finding.check = "precision"
    return finding
