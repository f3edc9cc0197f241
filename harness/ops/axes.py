"""Arguments that name axes."""

import random
from typing import Annotated, TypeAlias

from pydantic import Field

from .arrays import Array, namespace
from .definition import Integer
from .specs import Shape, Spec, normal_axis, require

Integers: TypeAlias = Annotated[tuple[Integer, ...], Field(min_length=1)]
_WHOLE = (slice(None),)


def listed(numbers: int | tuple[int, ...]) -> tuple[int, ...]:
    return (numbers,) if isinstance(numbers, int) else numbers


def axis_of(dim: int, x: Spec) -> int:
    """An axis that `x` really has, counted from the front."""
    require(x.shape, "needs an input with at least one axis, but was given a scalar")
    return normal_axis(dim, len(x.shape))


def axes_of(dims: int | tuple[int, ...], x: Spec) -> tuple[int, ...]:
    axes = tuple(axis_of(dim, x) for dim in listed(dims))
    require(len(set(axes)) == len(axes), f"{list(listed(dims))} names an axis twice")
    return axes


def replaced(shape: Shape, axis: int, *sizes: int) -> Shape:
    """The shape with these sizes in place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis:][1:])


def along(axis: int, rank: int, index: object) -> tuple[object, ...]:
    """An index into one axis."""
    return (*_WHOLE * (axis % rank), index)


def positions_along(index: Array, axis: int) -> tuple[Array, ...]:
    """An index whose every element names a place along one axis, and keeps its own along the others."""
    xp = namespace(index)
    grid = [xp.arange(size).reshape(-1, *[1] * (index.ndim - 1 - each)) for each, size in enumerate(index.shape)]
    grid[axis] = index
    return tuple(grid)


def propose_dim(rng: random.Random, rank: int) -> int:
    return rng.randrange(-rank, rank)


def propose_dims(rng: random.Random, rank: int) -> list[int]:
    """Some distinct axes in any order, each counted from either end."""
    return [axis - rng.choice([0, rank]) for axis in rng.sample(range(rank), rng.randint(1, rank))]
