"""Does one side lose precision? Each value's distance from its own shadow says, in roundings of that side's dtype."""

import math
from dataclasses import dataclass

from harness.ops.dtypes import FLOATS
from parity_recorder.events import Value

from .maths import norm, typical_gradient
from .trace import Trace, op_name

_WIDE_RATIO = 64
"""Two right float32 programs differ in accuracy by less than this. One cast to half precision costs 1,000 times."""
_HALF_RATIO = 4
"""In half precision, with an op to blame. Without one it takes the square of this."""
_GROWTH = 8
_SPOILED = 0.1
"""A tensor that is this far from its shadow has hardly a digit left."""
_FEW = 16
_NOISE = 1e3
"""A value that is this much smaller than its error is zero but for rounding, and has no precision to lose."""
_OF_ANGLES = ("cos", "sin", "polar")
_MOVING = frozenset("cat clone concat copy stack view transpose reshape unsqueeze expand repeat to_copy cast".split())


@dataclass(frozen=True)
class Shortfall:
    """One side's result is further from its shadow than its dtype and the other side explain."""

    side: int
    name: str
    own: float
    other: float
    is_certain: bool
    """Otherwise it counts only if an op is to blame."""
    least: float = 0.0
    """How far that op's result must be from its shadow."""


@dataclass(frozen=True)
class Jump:
    value: Value
    """The result that is much further from its shadow than its inputs are."""
    before: float
    blamed: Value
    """It, or the value whose rounding it magnifies."""


def drifts(trace: Trace) -> dict[str, float]:
    """Each quantity's relative distance from its shadow."""
    typical, found = typical_gradient(trace), {}
    for name, each in trace.quantities.items():
        if each.shadow is not None and each.shadow.dtype.kind in "fc" and each.kind != "update":
            size = max(norm(each.shadow), typical * math.sqrt(each.shadow.size) * (each.kind == "gradient") / 4)
            is_zero = math.isfinite(each.error) and each.error > _NOISE * size
            found[name] = math.nan if is_zero else each.error / (size or 1.0)
    return found


def shortfalls(reference: Trace, other: Trace) -> list[Shortfall]:
    """The worst first."""
    traces, found = (reference, other), []
    measured = [drifts(trace) for trace in traces]
    kinds = {name: each.kind for name, each in reference.quantities.items()}
    if any(math.isnan(size) and kinds[name] != "gradient" for sizes in measured for name, size in sizes.items()):
        return []
    for side in (1, 0):
        trace, peer = traces[side], traces[1 - side]
        usual = sorted(size for size in measured[1 - side].values() if math.isfinite(size)) or [0.0]
        for name, own in measured[side].items():
            theirs, shadow = measured[1 - side].get(name, math.nan), trace.quantities[name].shadow
            assert shadow is not None
            if not own > 2 * theirs:
                continue
            # The error of a few numbers is luck, on both sides.
            fair = max(theirs, usual[-1] if shadow.size < _FEW else usual[len(usual) // 2] / 2)
            expected = max(fair * trace.unit / peer.unit, trace.unit) * (_HALF_RATIO if shadow.size < _FEW else 1)
            if not FLOATS[trace.dtype].is_half:
                if own > _WIDE_RATIO * expected and own > 2 * fair:
                    found.append(Shortfall(side, name, own, theirs, own > _WIDE_RATIO**2 * expected))
            elif own > _HALF_RATIO * expected:
                found.append(Shortfall(side, name, own, theirs, own > _HALF_RATIO**2 * expected))
            elif peer.unit < trace.unit and own > _GROWTH * trace.unit:
                # The wider side magnifies its own roundings as much, at no cost, so it is no measure.
                found.append(Shortfall(side, name, own, theirs, False, _SPOILED))
    return sorted(found, key=lambda each: (not each.is_certain, kinds[each.name] == "gradient", -each.own))


def jump_behind(trace: Trace, shortfall: Shortfall) -> Jump | None:
    """The op on the way to that result at which the distance from the shadow jumps."""
    end, best, most = trace.quantities[shortfall.name].value, None, _GROWTH * (2.0 if shortfall.least else 1.0)
    tables = trace.tables()
    for number in sorted(trace.ancestors([] if end is None else [end])):
        value = trace.values[number]
        inputs = [trace.values[each] for each in value.inputs]
        inputs = [trace.values[each.inputs[0]] if each.op == "view" else each for each in inputs]
        furthest = max(inputs, key=lambda each: each.drift, default=value)
        before = furthest.drift if inputs else 0.0
        if value.drift == math.inf:
            return Jump(value, before, value)
        is_telling = max(shortfall.least, min(shortfall.own, 1) / _GROWTH) <= value.drift < _NOISE
        # Sharp attention magnifies roundings too, in any right model. Positions and angles need not.
        is_telling &= not shortfall.least or number in tables or op_name(value) in _OF_ANGLES
        if is_telling and (growth := value.drift / max(before, trace.unit)) > most:
            is_narrower = inputs and FLOATS[value.dtype].unit > FLOATS[furthest.dtype].unit
            # What comes later often only magnifies it, so it must do far worse to take the blame.
            best = Jump(value, before, value if is_narrower or not before else _made(trace, furthest))
            most = growth * _GROWTH
    return best


def _made(trace: Trace, value: Value) -> Value:
    """The op that computed these numbers, and did not only move them."""
    while op_name(value) in _MOVING and value.inputs:
        earlier = max((trace.values[number] for number in value.inputs), key=lambda each: each.drift)
        if earlier.op != "view" and earlier.drift < value.drift / 2:
            break
        value = earlier
    return value
