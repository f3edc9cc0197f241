"""The shuffle of a stream, which a case's batches and the engine's loaders must do alike."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")


def draw_from_buffer(items: Iterable[Item], size: int, rng: np.random.Generator) -> Iterator[Item]:
    """Each item is drawn at random from the next `size`."""
    buffer: list[Item] = []

    def draw() -> Item:
        chosen = int(rng.integers(len(buffer)))
        buffer[chosen], buffer[-1] = buffer[-1], buffer[chosen]
        return buffer.pop()

    for item in items:
        buffer.append(item)
        if len(buffer) == size:
            yield draw()
    while buffer:
        yield draw()
