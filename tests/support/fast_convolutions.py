"""Convolution by Winograd's method and by FFT, in the dtype of the operands, as a GPU library may compute it.

Each `correlate(x, kernel)` takes [batch, channels, height, width] and [outputs, channels, height, width], with no
padding and a stride of 1. The two gradients are such correlations too.
"""

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

_POINTS = np.array([0, 1, -1, 2, -2.0])


def _evaluation(length):
    """A polynomial's values at the points and at infinity, from its coefficients."""
    return np.vstack([np.vander(_POINTS, length, increasing=True), np.eye(length)[-1]])


def winograd_matrices(taps):
    """A, G and B of F(7 - taps, taps), scaled as usual so that B holds whole numbers."""
    scales = np.array([*(np.prod(point - _POINTS[point != _POINTS]) for point in _POINTS), 1])[:, None]
    return _evaluation(7 - taps).T, _evaluation(taps) / scales, np.rint(np.linalg.inv(_evaluation(6)).T * scales)


def _padded(x, height, width):
    return np.pad(x, [(0, 0), (0, 0), (0, height - x.shape[2]), (0, width - x.shape[3])])


def _tiles(x, size, rows, columns):
    """[batch, channels, rows, columns, size, size], four elements apart."""
    whole = _padded(x, 4 * rows + size - 4, 4 * columns + size - 4)
    return sliding_window_view(whole, (size, size), axis=(2, 3))[:, :, ::4, ::4]


def winograd(x, kernel):
    """F(4 x 4, 3 x 3) where the kernel is 3 x 3, and F(3 x 3, 4 x 4) where the result is."""
    height, width = np.subtract(x.shape[2:], kernel.shape[2:]) + 1
    is_small = kernel.shape[2:] == (3, 3)
    a, g, b = (matrix.astype(x.dtype) for matrix in winograd_matrices(3 if is_small else 4))
    rows, columns = (-(-length // 4) for length in ((height, width) if is_small else kernel.shape[2:]))
    signal = b @ _tiles(x, 6, rows, columns) @ b.T
    if not is_small:
        return a @ np.einsum("ncrsij,ocrsij->noij", signal, g @ _tiles(kernel, 4, rows, columns) @ g.T) @ a.T
    y = a @ np.einsum("ncrsij,ocij->norsij", signal, g @ kernel @ g.T) @ a.T
    return y.swapaxes(3, 4).reshape(*y.shape[:2], 4 * rows, 4 * columns)[:, :, :height, :width]


def fft(x, kernel):
    height, width = np.subtract(x.shape[2:], kernel.shape[2:]) + 1
    size = [1 << (length - 1).bit_length() for length in x.shape[2:]]
    product = np.einsum("ncij,ocij->noij", scipy.fft.rfft2(x, size), scipy.fft.rfft2(kernel, size).conj())
    return scipy.fft.irfft2(product, size)[:, :, :height, :width]


def _framed(x, width):
    return np.pad(x, [(0, 0), (0, 0), (width, width), (width, width)])


def output(correlate, x, weight, padding, stride=1):
    return correlate(_framed(x, padding), weight)[:, :, ::stride, ::stride]


def gradients(correlate, grad, x, weight, padding, stride=1):
    """Those of x and of the weight, which is square."""
    taps = weight.shape[-1]
    spaced = np.zeros((*grad.shape[:2], *(np.add(x.shape[2:], 2 * padding - taps + 1))), grad.dtype)
    spaced[:, :, ::stride, ::stride] = grad
    of_x = correlate(_framed(spaced, taps - 1 - padding), weight.swapaxes(0, 1)[:, :, ::-1, ::-1])
    return of_x, correlate(_framed(x, padding).swapaxes(0, 1), spaced.swapaxes(0, 1)).swapaxes(0, 1)
