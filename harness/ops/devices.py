"""What a kernel does otherwise on a device than on the host."""

from typing import Any

from .arrays import Array, namespace

# The array modules of NumPy, of the referee, and of a plan that is being rewritten as NumPy calls.
_READABLE = ("numpy", "bounded")
_ON_HOST = (*_READABLE, "traced")


def may_be_any(mask: Array) -> bool:
    """False only if no element is set. It does not look where that would wait for a device or end a trace."""
    return namespace(mask).__name__ not in _READABLE or bool(mask.any())


def scatter_add(shape: tuple[int, ...], index: Any, terms: Array, start: Array = None) -> Array:
    """Zeros or `start`, with `terms` added at `index`. Repeated positions are added in the same order every time."""
    xp = namespace(terms)
    total = xp.zeros(shape, dtype=terms.dtype) if start is None else start.copy()
    if xp.__name__ in _ON_HOST:
        xp.add.at(total, index, terms)
    elif isinstance(index, tuple) or index.ndim != 1:
        positions = xp.arange(total.size).reshape(shape)[index]
        return scatter_add((total.size,), positions.reshape(-1), terms.reshape(-1), total.reshape(-1)).reshape(shape)
    else:
        # CuPy adds atomically, in any order. That is harmless once all but one term of each row are zero.
        xp.add.at(total, *_totals_by_row(index, terms))
    return total


def _totals_by_row(rows: Array, terms: Array) -> tuple[Array, Array]:
    """The rows in order, with each row's total in its last place and zeros in its others.

    It is a scan by doubling, so no size depends on the rows and nothing waits for the device.
    """
    xp = namespace(terms)
    order = xp.argsort(rows, kind="stable")
    rows, sums = rows.take(order, 0).reshape(rows.shape[0], *(1,) * (terms.ndim - 1)), terms.take(order, 0)
    reach = 1
    while reach < rows.shape[0]:
        sums[reach:] += xp.where(rows[reach:] == rows[:-reach], sums[:-reach], 0)
        reach *= 2
    sums[:-1] = xp.where(rows[1:] == rows[:-1], 0, sums[:-1])
    return rows.reshape(-1), sums


def remainder(x: Array, divisor: Array) -> Array:
    """Exact, with the sign of the divisor. CuPy's is x - floor(x / y) y, which gives -1.5e-8 for 1.0 and 0.1."""
    xp = namespace(x)
    if xp.__name__ in _ON_HOST:
        return xp.remainder(x, divisor)
    rest = xp.fmod(x, divisor)
    return xp.where((rest != 0) & ((rest < 0) != (divisor < 0)), rest + divisor, rest)
