"""The valid gradients of a maximum over windows, which may overlap and hold ties."""

import numpy as np

from .arrays import Array

_PATIENCE = 40
_MOST_ROUNDS = 4000


def _nearest_split(wanted: Array, tied: Array, totals: Array) -> Array:
    """Each row's nearest split of its total among its ties, with no share of the opposite sign."""
    sign = np.where(totals < 0, -1.0, 1.0)
    wanted = np.where(tied, wanted * sign, -np.inf)
    descending = -np.sort(-wanted, axis=1)
    levels = (np.cumsum(descending, axis=1) - np.abs(totals)) / np.arange(1, wanted.shape[1] + 1)
    return np.maximum(wanted - levels.max(axis=1, keepdims=True), 0) * sign


def nearest_window_split(got: Array, totals: Array, positions: Array, tied: Array) -> Array:
    """The flat gradient nearest to `got` in which each window splits its total among its ties.

    `positions` and `tied` are [windows, members], and `totals` is [windows].
    """
    active = (totals != 0) & tied.any(axis=1)
    totals, tied = totals[active, None], tied[active]
    positions = np.where(tied, positions[active], 0)

    def scatter(shares: Array) -> Array:
        return np.bincount(positions.ravel(), shares.ravel(), minlength=got.size)

    def distance(shares: Array) -> float:
        return float(np.linalg.norm(got - scatter(shares)))

    # The usual rules are tried as they are, since descent reaches them only in the limit.
    order, count = tied.cumsum(axis=1) * tied, tied.sum(axis=1, keepdims=True)
    best = min([totals * (order == 1), totals * (order == count), totals * tied / count], key=distance)
    least = distance(best)

    # Accelerated projected descent. One round is exact where no windows share a tie.
    crowding = np.where(tied, scatter(tied)[positions], 1).max(axis=1, keepdims=True)
    shares = ahead = best
    momentum, checkpoint = 0, least
    for rounds in range(1, _MOST_ROUNDS if crowding.max(initial=1) > 1 else 2):
        if not 0 < least < np.inf:
            break
        moved = _nearest_split(ahead + (got - scatter(ahead))[positions] / crowding, tied, totals)
        momentum = 0 if np.vdot(ahead - moved, moved - shares) > 0 else momentum + 1
        shares, ahead = moved, moved + (moved - shares) * (momentum / (momentum + 3))
        if (reached := distance(shares)) < least:
            best, least = shares, reached
        if rounds % _PATIENCE == 0:
            if least > 0.99 * checkpoint:
                break
            checkpoint = least
    return scatter(best)
