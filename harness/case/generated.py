"""Made-up data that needs no download."""

import functools

import numpy as np

from harness.ops.arrays import HostArray

from .sources import seeded

DIGIT_SAMPLES = 8192
SMALLEST_DIGIT = 7
LARGEST_VOCABULARY = 1 << 22
_TOKENS = 50_000
_GLYPHS = (
    "111 101 101 101 111",
    "010 110 010 010 111",
    "111 001 111 100 111",
    "111 001 011 001 111",
    "101 101 111 001 001",
    "111 100 111 001 111",
    "111 100 111 101 111",
    "111 001 010 010 010",
    "111 101 111 101 111",
    "111 101 111 001 111",
)


def digit_labels(seed: int) -> HostArray:
    return seeded(seed, "..digit labels").integers(0, len(_GLYPHS), DIGIT_SAMPLES)


@functools.lru_cache(maxsize=2)
def digits(seed: int, height: int, width: int) -> HostArray:
    """Images of `digit_labels`, 0 to 255. The background is flat, so pooling meets ties as on MNIST."""
    rng = seeded(seed, "..digits")
    glyphs = np.array([[list(map(int, row)) for row in glyph.split()] for glyph in _GLYPHS], dtype=np.uint8)
    framed = np.pad(glyphs, ((0, 0), (1, 1), (1, 1)))

    def cells(pixels: int, count: int) -> HostArray:
        """For each sample and pixel along one axis, the glyph's cell there, after a random zoom and shift."""
        span = rng.uniform(0.6, 0.8, (DIGIT_SAMPLES, 1)) * pixels
        start = rng.uniform(0.2, 0.8, (DIGIT_SAMPLES, 1)) * (pixels - span)
        cell: HostArray = np.floor((np.arange(pixels) + 0.5 - start) / span * count).astype(int) + 1
        return np.clip(cell, 0, count + 1)

    rows, columns = cells(height, glyphs.shape[1]), cells(width, glyphs.shape[2])
    ink = framed[digit_labels(seed)[:, None, None], rows[:, :, None], columns[:, None, :]]
    return ink * rng.integers(128, 256, ink.shape, dtype=np.uint8)


def tokens(seed: int, vocabulary: int) -> HostArray:
    """A stream of ids in which, as in text, a few repeat often."""
    frequency = 1 / np.arange(1, vocabulary + 1)
    return seeded(seed, "..tokens").choice(vocabulary, _TOKENS, p=frequency / frequency.sum())
