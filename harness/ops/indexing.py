"""Ops that take some of their input's elements."""

import math
import random
from typing import Any

from .arrays import Array, namespace
from .axes import along, axis_of, positions_along, propose_dim, replaced
from .broadcasting import broadcast, propose_narrower
from .definition import Integer, Size, variant
from .devices import scatter_add
from .op import Call, Gradients, Op, register
from .specs import Draw, IndexRange, Proposal, Shape, Spec, require


class Slicing(Op):
    dim: Integer

    def place(self, x: Array) -> Any:
        raise NotImplementedError

    def forward(self, call: Call, x: Array) -> Array:
        return x[self.place(x)]

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        gradient = namespace(x).zeros(x.shape, dtype=x.dtype)
        gradient[self.place(x)] = grad
        return {"x": gradient}


@register
class Select(Slicing):
    """The slice of x at `index` along `dim`, without that axis. A negative index counts from the end."""

    name = "select"
    index: Integer

    def infer(self, x: Spec) -> Spec:
        axis = axis_of(self.dim, x)
        require(
            -x.shape[axis] <= self.index < x.shape[axis],
            f"index {self.index} is outside dim {self.dim} of {x}",
        )
        return Spec(replaced(x.shape, axis), x.dtype)

    def place(self, x: Array) -> Any:
        return along(self.dim, x.ndim, self.index)

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape:
            return None
        dim = propose_dim(rng, len(shape))
        return Proposal({"dim": dim, "index": rng.randrange(-shape[dim], shape[dim])})


@register
class Narrow(Slicing):
    """`length` slices of x along `dim`, from `start` on. A negative start counts from the end."""

    name = "narrow"
    start: Integer
    length: Size

    def infer(self, x: Spec) -> Spec:
        axis = axis_of(self.dim, x)
        size = x.shape[axis]
        require(
            -size <= self.start < size and self.start % size + self.length <= size,
            f"{self.length} elements from {self.start} on do not fit in dim {self.dim} of {x}",
        )
        return Spec(replaced(x.shape, axis, self.length), x.dtype)

    def place(self, x: Array) -> Any:
        return along(self.dim, x.ndim, slice(self.start, self.start + self.length or None))

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape:
            return None
        dim = propose_dim(rng, len(shape))
        start = rng.randrange(-shape[dim], shape[dim])
        return Proposal({"dim": dim, "start": start, "length": rng.randint(1, shape[dim] - start % shape[dim])})


class Lookup(Op):
    """Reads x at the positions in an index tensor. The gradients of a repeated position add up."""

    inputs = ("x", "index")
    dim: Integer

    def checked_axis(self, x: Spec, index: Spec) -> int:
        require(index.dtype == "int64", f"needs an int64 index, but was given {index}")
        return axis_of(self.dim, x)

    def index_ranges(self, x: Spec, index: Spec) -> dict[str, IndexRange]:
        return {"index": IndexRange(x.shape[self.dim])}

    def place(self, x: Array, index: Array) -> Any:
        raise NotImplementedError

    def forward(self, call: Call, x: Array, index: Array) -> Array:
        return x[self.place(x, index)]

    def backward(self, call: Call, grad: Array, x: Array, index: Array) -> Gradients:
        return {"x": scatter_add(x.shape, self.place(x, index), grad)}


@register
class Gather(Lookup):
    """y[i, j, k] = x[i, index[i, j, k], k] for dim 1, and likewise for the others. Nothing broadcasts."""

    name = "gather"

    def infer(self, x: Spec, index: Spec) -> Spec:
        axis = self.checked_axis(x, index)
        require(len(index.shape) == len(x.shape), f"the index {index} must have as many axes as {x}")
        others = zip(replaced(index.shape, axis), replaced(x.shape, axis), strict=True)
        require(
            all(used <= size for used, size in others),
            f"the index {index} is larger than {x} off dim {self.dim}",
        )
        return Spec(index.shape, x.dtype)

    def place(self, x: Array, index: Array) -> Any:
        return positions_along(index, self.dim)

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape:
            return None
        dim = propose_dim(rng, len(shape))
        used = shape if rng.random() < 0.7 else tuple(rng.randint(1, size) for size in shape)
        index = Draw(replaced(used, dim, rng.randint(1, 4)), "int64", indices=IndexRange(shape[dim]))
        return Proposal({"dim": dim}, (index,))


@variant("other_axes_flattened", "the axes on each side of dim are flattened, which misplaces an index smaller than x")
class _OtherAxesFlattened(Gather):
    def place(self, x: Array, index: Array) -> Any:
        xp, axis = namespace(index), self.dim % x.ndim

        def positions(used: Shape, sizes: Shape, later_axes: int) -> list[Array]:
            flat = xp.arange(math.prod(used)).reshape((*used, *[1] * later_axes))
            return [flat // math.prod(sizes[each + 1 :]) % size for each, size in enumerate(sizes)]

        before = positions(index.shape[:axis], x.shape[:axis], x.ndim - axis)
        return (*before, index, *positions(index.shape[axis + 1 :], x.shape[axis + 1 :], 0))


@register
class IndexSelect(Lookup):
    """y[i, j, k] = x[i, index[j], k] for dim 1, and likewise for the others."""

    name = "index_select"

    def infer(self, x: Spec, index: Spec) -> Spec:
        axis = self.checked_axis(x, index)
        require(len(index.shape) == 1, f"needs an index with one axis, but was given {index}")
        return Spec(replaced(x.shape, axis, index.size), x.dtype)

    def place(self, x: Array, index: Array) -> Any:
        return along(self.dim, x.ndim, index)

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape:
            return None
        dim = propose_dim(rng, len(shape))
        return Proposal({"dim": dim}, (Draw((rng.randint(1, 5),), "int64", indices=IndexRange(shape[dim])),))


@register
class Index(Op):
    """y = x[index], or x[index, index1] and so on. With `dim` 1 it is x[:, index].

    The indices broadcast with each other, and their shape takes the place of the axes that they index.
    A negative index counts from the end.
    """

    name = "index"
    inputs = ("x", "index")
    optional_inputs = ("index1", "index2", "index3")
    dim: Integer = 0

    def infer(self, x: Spec, *indices: Spec) -> Spec:
        axis = axis_of(self.dim, x)
        for index in indices:
            require(index.dtype == "int64", f"needs int64 indices, but was given {index}")
        require(axis + len(indices) <= len(x.shape), f"{x} has too few axes for {len(indices)} from dim {self.dim} on")
        shape = broadcast(*(index.shape for index in indices))
        return Spec((*x.shape[:axis], *shape, *x.shape[axis + len(indices) :]), x.dtype)

    def index_ranges(self, x: Spec, *indices: Spec) -> dict[str, IndexRange]:
        names, sizes = self.input_names(1 + len(indices))[1:], x.shape[self.dim :]
        return {name: IndexRange(size, low=-size) for name, size in zip(names, sizes, strict=False)}

    def place(self, x: Array, indices: tuple[Array, ...]) -> Any:
        return *along(self.dim, x.ndim, indices[0]), *indices[1:]

    def forward(self, call: Call, x: Array, *indices: Array) -> Array:
        return x[self.place(x, indices)]

    def backward(self, call: Call, grad: Array, x: Array, *indices: Array) -> Gradients:
        return {"x": scatter_add(x.shape, self.place(x, indices), grad)}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape:
            return None
        dim = rng.choice([0, propose_dim(rng, len(shape))])
        first = tuple(rng.randint(1, 4) for _ in range(1 if len(shape) > 4 else rng.randint(1, 2)))
        further = [propose_narrower(rng, first) for _ in range(rng.randrange(min(len(shape[dim:]), 3)))]
        return Proposal({"dim": dim}, tuple(Draw(each, "int64") for each in (first, *further)))


@variant("repeats_lost", "a position that is read several times gets only the last of its gradients")
class _RepeatsLost(Index):
    def backward(self, call: Call, grad: Array, x: Array, *indices: Array) -> Gradients:
        gradient = namespace(x).zeros(x.shape, dtype=x.dtype)
        gradient[self.place(x, indices)] = grad
        return {"x": gradient}


class Triangle(Op):
    diagonal: Integer = 0

    def infer(self, x: Spec) -> Spec:
        require(len(x.shape) >= 2, f"needs an input with at least two axes, but was given {x}")
        return x

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        return {"x": self.forward(call, grad)}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        return Proposal({"diagonal": rng.randint(-2, 2)}) if len(shape) >= 2 else None


@register
class Tril(Triangle):
    """y[..., i, j] = x[..., i, j] where j - i <= diagonal, else 0."""

    name = "tril"

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).tril(x, self.diagonal)


@register
class Triu(Triangle):
    """y[..., i, j] = x[..., i, j] where j - i >= diagonal, else 0."""

    name = "triu"

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).triu(x, self.diagonal)
