"""The other ways in which an op may choose at a kink or a tie, when its input is known only up to rounding."""

import functools
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from harness.ops import Call, Op
from harness.ops.arrays import Array
from harness.ops.indexing import Gather

from .bounded import Bounded
from .bounded.array import value_of
from .measure import SAFETY


def nudged(side: Array, x: Array, *others: Array) -> Array:
    """Just past a kink, also one whose place the framework has rounded, or has worked out from the other inputs."""
    if not isinstance(x, Bounded):
        return x
    alike = [each for each in (x, *others) if isinstance(each, Bounded) and each.shape == x.shape]
    size = np.nan_to_num(functools.reduce(np.maximum, (np.abs(each.value) for each in alike)), posinf=0)
    hidden = np.nan_to_num(sum(each.bound() for each in alike), posinf=0)
    step = size * (2 * np.finfo(x.xp.constants).eps) + SAFETY * hidden + x.xp.smallest
    return x.xp.make(x.value + side * step, x.bound() + step)


def with_jumps(
    op: Op, inputs: list[Array], usual: Mapping[str, Array], compute: Callable[[list[Array]], Mapping[str, Array]]
) -> dict[str, Array]:
    """The `usual` results of `compute`, with bounds that take in every jump that another choice would make."""
    jumps = {name: np.zeros(each.shape) for name, each in usual.items() if isinstance(each, Bounded)}
    for sides in _sides(op, inputs[0]):
        for name, other in compute([nudged(sides, *inputs), *inputs[1:]]).items():
            if name in jumps and isinstance(other, Bounded):
                moved = np.abs(other.value - usual[name].value)
                # The other side may also be steeper, and pass more of its operands' errors on.
                is_steeper = other.bound() > SAFETY**2 * usual[name].bound()
                jump = np.where(is_steeper, moved + other.bound(), np.where(moved > SAFETY * other.bound(), moved, 0))
                jumps[name] = np.fmax(jumps[name], jump)
    widened = {name: usual[name].xp.make(usual[name].value, usual[name].bound() + jumps[name]) for name in jumps}
    return {**usual, **widened}


def _sides(op: Op, x: Array) -> Iterator[Array]:
    if op.has_kinks:
        yield from (-1, 1)
    if op.has_ties:
        # Any two places differ in some bit, so each of two tied elements wins once. The ramp lets the last win.
        places = np.arange(x.size).reshape(x.shape)
        patterns = [places / x.size, *((places >> bit & 1) * 2 - 1 for bit in range((x.size - 1).bit_length()))]
        yield from (sign * pattern for pattern in patterns for sign in (-1, 1))


def along_route(op: Op, x: Array, indices: Array) -> tuple[Op, list[Array]]:
    """An op that picks values, as a lookup of these indices."""
    return Gather(dim=op.arguments["dim"]), [x, indices]


def rerouted(op: Op, inputs: list[Array], draw: int) -> tuple[Op, list[Array]]:
    """The op and its inputs, such that each open choice goes by a lot. Odd and even draws are opposite pairs."""
    if ways := op.other_ways():
        return ways[draw % len(ways)], inputs
    if route := op.giving_indices():
        return along_route(op, inputs[0], route.forward(Call(), *rerouted(route, inputs, draw)[1]))
    if not op.routes:
        return op, inputs
    x = inputs[0]
    rising = np.linspace(-1, 1, x.size).reshape(x.shape)
    # The first pair lets the last or the first of any number of equal elements win.
    lots = np.random.default_rng((draw + 1) // 2).uniform(-1, 1, x.shape) if draw > 2 else rising
    lots = lots if draw % 2 else -lots
    if isinstance(x, Bounded) and x.error is not None:
        return op, [nudged(lots, x)]
    if op.arguments.get("stable"):
        return op, inputs
    # Exact numbers are replaced by their ranks, so that only equal ones can change places.
    ranks = np.unique(value_of(x), return_inverse=True)[1].reshape(x.shape)
    return op, [ranks + lots / 4]
