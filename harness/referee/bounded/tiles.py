"""The rounding of a convolution that is computed by Winograd's method or by FFT.

Both transform a tile of the signal and the kernel, multiply, add over the channels, and transform back. Every number
in between mixes the whole tile, so an output is off by a share of the tile's size even where its own products are zero.
The library does not say where its tiles lie, so each plane is taken to be as loud as its loudest tile.
"""

import math

import numpy as np

from harness.ops.arrays import Array

_TILE, _OUTPUTS = 6, 4
"""Along one axis, Winograd's F(4, 3) makes four outputs of six inputs. An FFT's tile is larger, and so no louder."""
_WINOGRAD_GAIN = 5.6
"""How much larger than an output its terms are, along one axis, at the worst of the four outputs.

With the transforms A, G and B, it is the root of the sum over j of A[3, j]² |G[j]|² |B[j]|² / 3.
"""
_FFT_GAIN = 2
"""The transform keeps sizes as they are, but has about four times as many roundings."""
_ROUNDINGS = 32
"""Of the three transforms together: five or so each, along each of two axes."""


def transformed_terms(
    subscripts: str, signal: Array, kernel: Array, result: Array, groups: int, axes: int
) -> tuple[Array, int]:
    """The L2 norm of the transformed terms of each plane of `result`, and how many roundings they pass through.

    `subscripts` says, as for `einsum`, how the first two axes of the three arrays meet, with g for the groups.
    Winograd's method applies along `axes` axes, of which libraries transform two at most.
    """
    names = subscripts.replace("->", ",").split(",")
    (signal, signal_scale), (kernel, kernel_scale), (result, result_scale) = map(_squares, (signal, kernel, result))
    energies = _loudest_tile(signal), kernel.sum(axis=tuple(range(2, kernel.ndim)))
    grouped = [_by_group(energy, name, groups) for energy, name in zip(energies, names[:2], strict=True)]
    terms = np.sqrt(np.einsum(subscripts, *grouped)).reshape(result.shape[:2]) * signal_scale * kernel_scale
    gain = max(_WINOGRAD_GAIN ** min(axes, 2), _FFT_GAIN)
    # Terms of one sign add up to more than their norm.
    size = gain * terms + np.sqrt(_loudest_tile(result)) * result_scale
    (summed,) = set(names[0]) - set(names[2])
    # For the weight's gradient the kernel is a whole plane, which is taken a tile at a time.
    tiles = math.prod(math.ceil(length / _OUTPUTS) for length in kernel.shape[2:])
    roundings = _ROUNDINGS + grouped[0].shape[names[0].index(summed)] * tiles
    return size.reshape(*size.shape, *(1,) * (result.ndim - 2)), roundings


def _squares(x: Array) -> tuple[Array, float]:
    """The squares over the largest, so that none overflows. A NaN or an infinity loosens no other element."""
    sizes = np.where(np.isfinite(x), np.abs(x), 0)
    scale = float(sizes.max(initial=0)) or 1.0
    return np.square(sizes / scale), scale


def _loudest_tile(squares: Array) -> Array:
    """The largest mean of any tile, for each plane. A spike counts for more, as B weighs some places above others."""
    # Here, since a run on the CPU should not wait for its import.
    from scipy.ndimage import uniform_filter

    tile = [1, 1, *(min(_TILE, length) for length in squares.shape[2:])]
    spikes = squares / math.prod(math.ceil(length / 2) for length in tile)
    return np.maximum(uniform_filter(squares, tile, mode="constant"), spikes).max(axis=tuple(range(2, squares.ndim)))


def _by_group(planes: Array, name: str, groups: int) -> Array:
    rows, columns = planes.shape
    return planes.reshape(groups, -1, columns) if name[0] == "g" else planes.reshape(rows, groups, -1)
