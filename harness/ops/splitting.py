"""Ops that cut a tensor into parts. A node gives one of them."""

import itertools
import random
from typing import Annotated, Any

from pydantic import Field

from .arrays import Array
from .axes import along, axis_of, propose_dim, replaced
from .definition import Count, Integer, Size, variant
from .indexing import Slicing
from .op import register
from .specs import Proposal, Shape, Spec, require


class Splitting(Slicing):
    dim: Integer = 0
    output: Count

    def starts(self, length: int) -> range | list[int]:
        """Where each part begins."""
        raise NotImplementedError

    def part(self, length: int) -> slice:
        starts = self.starts(length)
        return slice(starts[self.output], starts[self.output + 1] if self.output + 1 < len(starts) else length)

    def infer(self, x: Spec) -> Spec:
        axis = axis_of(self.dim, x)
        count = len(self.starts(x.shape[axis]))
        require(self.output < count, f"has no output {self.output}, since it cuts {x} into {count}, counted from 0")
        part = self.part(x.shape[axis])
        return Spec(replaced(x.shape, axis, part.stop - part.start), x.dtype)

    def place(self, x: Array) -> Any:
        return along(self.dim, x.ndim, self.part(x.shape[self.dim]))


@variant("parts_interleaved", "of n parts, each takes every n-th element")
class _PartsInterleaved(Splitting):
    def place(self, x: Array) -> Any:
        length = x.shape[self.dim]
        count, part = len(self.starts(length)), self.part(length)
        is_even = (part.stop - part.start) * count == length
        return along(self.dim, x.ndim, slice(self.output, None, count) if is_even else part)


@register
class Chunk(Splitting):
    """Cuts x along `dim` into parts of ceil(length / chunks), and gives part number `output`, counted from 0.

    The last part may be shorter, and there may be fewer than `chunks`.
    """

    name = "chunk"
    chunks: Size

    def starts(self, length: int) -> range:
        return range(0, length, -(-length // self.chunks))

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape:
            return None
        dim, chunks = propose_dim(rng, len(shape)), rng.randint(1, 4)
        count = len(cls(chunks=chunks, output=0).starts(shape[dim]))
        return Proposal({"dim": dim, "chunks": chunks, "output": rng.randrange(count)})


@register
class Split(Splitting):
    """Cuts x along `dim` into parts of one size or of the listed sizes, and gives part number `output`, from 0.

    With one size, the last part may be shorter.
    """

    name = "split"
    split_size_or_sections: Size | Annotated[tuple[Size, ...], Field(min_length=1)]

    def check_open_axes(self, shape: tuple[int | None, ...]) -> None:
        is_open = -len(shape) <= self.dim < len(shape) and shape[self.dim] is None
        require(not is_open, "split: which part is the shorter last one depends on a size that is unknown")

    def starts(self, length: int) -> range | list[int]:
        sizes = self.split_size_or_sections
        if isinstance(sizes, int):
            return range(0, length, sizes)
        require(sum(sizes) == length, f"the sections add up to {sum(sizes)}, but dim {self.dim} has {length} elements")
        return [0, *itertools.accumulate(sizes[:-1])]

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape:
            return None
        dim = propose_dim(rng, len(shape))
        size = rng.randint(1, shape[dim])
        sizes = [size, shape[dim] - size] if size < shape[dim] and rng.random() < 0.5 else size
        count = 2 if isinstance(sizes, list) else -(-shape[dim] // size)
        return Proposal({"dim": dim, "split_size_or_sections": sizes, "output": rng.randrange(count)})
