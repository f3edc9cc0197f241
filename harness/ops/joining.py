"""Ops that make a larger tensor from several, or from copies of one."""

import random
from typing import Annotated

import numpy as np
from pydantic import Field

from .arrays import Array, namespace, unbroadcast
from .axes import Integers, along, axis_of, propose_dim, replaced
from .broadcasting import require_same_dtype
from .definition import Count, Integer, Size, variant
from .devices import scatter_add
from .op import Call, Gradients, Op, register
from .specs import Draw, Proposal, Shape, Spec, normal_axis, require


@register
class Cat(Op):
    """Joins its inputs along their axis `dim`."""

    name = "cat"
    variadic = True
    dim: Integer = 0

    def infer(self, *parts: Spec) -> Spec:
        require_same_dtype(*parts)
        first, axis = parts[0], axis_of(self.dim, parts[0])
        for part in parts:
            fits = len(part.shape) == len(first.shape) and replaced(part.shape, axis) == replaced(first.shape, axis)
            require(fits, f"cannot join {first} and {part} along dim {self.dim}")
        return Spec(replaced(first.shape, axis, sum(part.shape[axis] for part in parts)), first.dtype)

    def forward(self, call: Call, *parts: Array) -> Array:
        return namespace(*parts).concatenate(parts, self.dim)

    def backward(self, call: Call, grad: Array, *parts: Array) -> Gradients:
        gradients, start = {}, 0
        for position, part in enumerate(parts):
            stop = start + part.shape[self.dim]
            gradients[f"x{position}"] = grad[along(self.dim, grad.ndim, slice(start, stop))]
            start = stop
        return gradients

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape:
            return None
        dim = propose_dim(rng, len(shape))
        others = tuple(Draw(replaced(shape, dim, rng.randint(1, 3))) for _ in range(rng.randint(0, 2)))
        return Proposal({"dim": dim}, others)


@register
class Stack(Op):
    """Joins inputs of one shape along a new axis, which becomes the axis `dim`."""

    name = "stack"
    variadic = True
    dim: Integer = 0

    def infer(self, *parts: Spec) -> Spec:
        first = parts[0]
        for part in parts:
            require(part == first, f"cannot stack {first} and {part}")
        axis = normal_axis(self.dim, len(first.shape) + 1)
        return Spec((*first.shape[:axis], len(parts), *first.shape[axis:]), first.dtype)

    def forward(self, call: Call, *parts: Array) -> Array:
        return namespace(*parts).stack(parts, self.dim)

    def backward(self, call: Call, grad: Array, *parts: Array) -> Gradients:
        return {f"x{position}": grad[along(self.dim, grad.ndim, position)] for position in range(len(parts))}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if len(shape) > 4:
            return None
        return Proposal({"dim": propose_dim(rng, len(shape) + 1)}, (Draw(shape),) * rng.randint(0, 2))


@register
class Expand(Op):
    """Broadcasts x to `size`. A size of -1 keeps that of x."""

    name = "expand"
    size: Integers

    def _new_shape(self, shape: Shape) -> Shape:
        added = len(self.size) - len(shape)
        kept = (old if new == -1 else new for old, new in zip(shape, self.size[added:], strict=True))
        return (*self.size[:added], *kept)

    def infer(self, x: Spec) -> Spec:
        problem = f"cannot expand {x} to {list(self.size)}"
        require(len(self.size) >= len(x.shape), problem)
        shape = self._new_shape(x.shape)
        require(min(shape) >= 1, problem)
        require(all(old in (1, new) for old, new in zip(x.shape[::-1], shape[::-1], strict=False)), problem)
        return Spec(shape, x.dtype)

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).broadcast_to(x, self._new_shape(x.shape)).copy()

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        return {"x": unbroadcast(grad, x.shape)}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        added = [rng.randint(1, 3)] if not shape or (len(shape) < 5 and rng.random() < 0.5) else []
        kept = [rng.choice([-1, 3 if size == 1 else size]) for size in shape]
        return Proposal({"size": added + kept})


class Tiling(Op):
    @property
    def counts(self) -> Shape:
        raise NotImplementedError

    def pairs(self, shape: Shape) -> list[tuple[int, int]]:
        """For each axis of the output, the number of copies and the size of one."""
        missing = len(shape) - len(self.counts)
        return list(zip((1,) * missing + self.counts, (1,) * -missing + shape, strict=True))

    def infer(self, x: Spec) -> Spec:
        require(min(self.counts) >= 1, "each number of copies must be at least 1")
        return Spec(tuple(count * size for count, size in self.pairs(x.shape)), x.dtype)

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).tile(x, self.counts)

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        split = grad.reshape([size for pair in self.pairs(x.shape) for size in pair])
        return {"x": split.sum(axis=tuple(range(0, split.ndim, 2))).reshape(x.shape)}


@variant("interleaved", "each element is repeated in place, as by repeat_interleave")
class _Interleaved(Tiling):
    def forward(self, call: Call, x: Array) -> Array:
        pairs = self.pairs(x.shape)
        y = x.reshape([size for _, size in pairs])
        for axis, (count, _) in enumerate(pairs):
            y = namespace(x).repeat(y, count, axis)
        return y

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        split = grad.reshape([size for pair in self.pairs(x.shape) for size in pair[::-1]])
        return {"x": split.sum(axis=tuple(range(1, split.ndim, 2))).reshape(x.shape)}


def _propose_counts(rng: random.Random, length: int) -> list[int]:
    counts = [1] * length
    for _ in range(2):
        counts[rng.randrange(length)] = rng.randint(1, 3)
    return counts


@register
class Tile(Tiling):
    """Lays dims[i] copies of x end to end along axis i. Counts and axes are matched from the last."""

    name = "tile"
    dims: Integers

    @property
    def counts(self) -> Shape:
        return self.dims

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        return Proposal({"dims": _propose_counts(rng, rng.randint(1, min(len(shape) + 1, 5)))})


@register
class Repeat(Tiling):
    """As `tile`, but `repeats` must have a count for every axis of x."""

    name = "repeat"
    repeats: Integers

    @property
    def counts(self) -> Shape:
        return self.repeats

    def infer(self, x: Spec) -> Spec:
        require(len(self.repeats) >= len(x.shape), f"repeats needs a count for each axis of {x}")
        return super().infer(x)

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        added = not shape or (len(shape) < 5 and rng.random() < 0.3)
        return Proposal({"repeats": _propose_counts(rng, len(shape) + added)})


@register
class RepeatInterleave(Op):
    """Repeats each slice along `dim` in place, or each element of the flattened x: [a, b] becomes [a, a, b, b].

    `repeats` is one count, or a count for each slice.
    """

    name = "repeat_interleave"
    repeats: Size | Annotated[tuple[Count, ...], Field(min_length=1)]
    dim: Integer | None = None

    def infer(self, x: Spec) -> Spec:
        shape, axis = ((x.size,), 0) if self.dim is None else (x.shape, axis_of(self.dim, x))
        if isinstance(self.repeats, int):
            return Spec(replaced(shape, axis, shape[axis] * self.repeats), x.dtype)
        require(len(self.repeats) == shape[axis], f"has {len(self.repeats)} counts for {shape[axis]} slices of {x}")
        require(any(self.repeats), "every count is 0, which leaves nothing")
        return Spec(replaced(shape, axis, sum(self.repeats)), x.dtype)

    def sources(self, length: int) -> Array:
        """For each slice of the output, the slice of x that it copies."""
        return np.repeat(np.arange(length), self.repeats)

    def _place(self, x: Array) -> tuple[object, ...]:
        axis = self.dim or 0
        return along(axis, x.ndim, namespace(x).asarray(self.sources(x.shape[axis])))

    def forward(self, call: Call, x: Array) -> Array:
        x = x.reshape(-1) if self.dim is None else x
        return x[self._place(x)]

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        source = x.reshape(-1) if self.dim is None else x
        return {"x": scatter_add(source.shape, self._place(source), grad).reshape(x.shape)}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape or rng.random() < 0.15:
            return Proposal({"repeats": rng.randint(1, 3)})
        dim = propose_dim(rng, len(shape))
        each = [rng.randint(0 if position else 1, 3) for position in range(shape[dim])]
        return Proposal({"dim": dim, "repeats": each if rng.random() < 0.3 else rng.randint(1, 3)})


@variant("tiled", "whole copies are laid end to end, as by tile")
class _Tiled(RepeatInterleave):
    def sources(self, length: int) -> Array:
        return np.arange(super().sources(length).size) % length
