"""Ops that keep every element once, and change only how they are laid out."""

import functools
import math
import random

from .arrays import Array, namespace
from .axes import Integers, axes_of, axis_of, listed, propose_dim, propose_dims, replaced
from .definition import Integer, variant
from .op import Call, Gradients, Op, register
from .specs import Proposal, Shape, Spec, normal_axis, require


@register
class Identity(Op):
    """y = x"""

    name = "identity"

    def infer(self, x: Spec) -> Spec:
        return x

    def forward(self, call: Call, x: Array) -> Array:
        return x

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        return {"x": grad}


@register
class Detach(Identity):
    """y = x, and no gradient flows back."""

    name = "detach"
    constant_inputs = ("x",)

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        return {}


class View(Op):
    """The same elements in the same order."""

    def new_shape(self, shape: Shape) -> Shape:
        raise NotImplementedError

    def infer(self, x: Spec) -> Spec:
        return Spec(self.new_shape(x.shape), x.dtype)

    def forward(self, call: Call, x: Array) -> Array:
        return x.reshape(self.new_shape(x.shape))

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        return {"x": grad.reshape(x.shape)}


@functools.lru_cache(maxsize=1024)
def _filled_in(sizes: Shape, count: int) -> Shape:
    """The sizes, with a -1 replaced so that they hold `count` elements."""
    known = [size for size in sizes if size != -1]
    require(len(sizes) - len(known) <= 1 and min(known, default=1) >= 1, "sizes must be positive, but for one -1")
    filled = tuple(count // math.prod(known) if size == -1 else size for size in sizes)
    require(math.prod(filled) == count, f"cannot arrange {count} elements as {list(sizes)}")
    return filled


def _propose_factors(rng: random.Random, count: int) -> list[int]:
    factors = []
    for _ in range(rng.randint(0, 2)):
        factors.append(rng.choice([size for size in range(1, count + 1) if count % size == 0]))
        count //= factors[-1]
    factors.append(count)
    if rng.random() < 0.6:
        factors[rng.randrange(len(factors))] = -1
    return factors


@register
class Reshape(View):
    """The elements of x in row-major order, under `shape`. One size may be -1, and is then inferred."""

    name = "reshape"
    shape: tuple[Integer, ...]

    def new_shape(self, shape: Shape) -> Shape:
        return _filled_in(self.shape, math.prod(shape))

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        return Proposal({"shape": _propose_factors(rng, math.prod(shape))})


@register
class Flatten(View):
    """Merges the axes from `start_dim` to `end_dim`, both included, into one."""

    name = "flatten"
    start_dim: Integer = 1
    end_dim: Integer = -1

    def new_shape(self, shape: Shape) -> Shape:
        start, end = normal_axis(self.start_dim, len(shape)), normal_axis(self.end_dim, len(shape))
        require(start <= end, "start_dim must not come after end_dim")
        return (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :])

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape:
            return None
        if len(shape) > 1 and rng.random() < 0.4:
            return Proposal({})
        start, end = sorted(rng.choices(range(len(shape)), k=2))
        return Proposal({"start_dim": start, "end_dim": end - rng.choice([0, len(shape)])})


@variant("channels_last", "the elements are flattened with the channels last")
class _ChannelsLast(Flatten):
    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).moveaxis(x, min(1, x.ndim - 1), -1).reshape(self.new_shape(x.shape))

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        xp, channels = namespace(x), min(1, x.ndim - 1)
        return {"x": xp.moveaxis(grad.reshape(xp.moveaxis(x, channels, -1).shape), -1, channels)}


@register
class Unflatten(View):
    """Splits the axis `dim` into axes of the sizes `unflattened_size`. One of them may be -1."""

    name = "unflatten"
    dim: Integer
    unflattened_size: Integers

    def new_shape(self, shape: Shape) -> Shape:
        require(shape, "needs an input with at least one axis, but was given a scalar")
        axis = normal_axis(self.dim, len(shape))
        return replaced(shape, axis, *_filled_in(self.unflattened_size, shape[axis]))

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not 1 <= len(shape) <= 4:
            return None
        dim = propose_dim(rng, len(shape))
        return Proposal({"dim": dim, "unflattened_size": _propose_factors(rng, shape[dim])})


@register
class Squeeze(View):
    """Drops the axes of size one: those among `dim`, or all of them."""

    name = "squeeze"
    dim: Integer | Integers | None = None

    def infer(self, x: Spec) -> Spec:
        if self.dim is not None:
            axes_of(self.dim, x)
        return super().infer(x)

    def new_shape(self, shape: Shape) -> Shape:
        axes = range(len(shape)) if self.dim is None else [dim % len(shape) for dim in listed(self.dim)]
        return tuple(size for axis, size in enumerate(shape) if size != 1 or axis not in axes)

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape:
            return Proposal({})
        return Proposal({"dim": rng.choice([None, propose_dim(rng, len(shape)), propose_dims(rng, len(shape))])})


@register
class Unsqueeze(View):
    """Inserts an axis of size one, which becomes the axis `dim`."""

    name = "unsqueeze"
    dim: Integer

    def new_shape(self, shape: Shape) -> Shape:
        axis = normal_axis(self.dim, len(shape) + 1)
        return (*shape[:axis], 1, *shape[axis:])

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        return Proposal({"dim": propose_dim(rng, len(shape) + 1)}) if len(shape) <= 5 else None


@register
class Transpose(Op):
    """Swaps the axes `dim0` and `dim1`."""

    name = "transpose"
    dim0: Integer
    dim1: Integer

    def infer(self, x: Spec) -> Spec:
        first, second = axis_of(self.dim0, x), axis_of(self.dim1, x)
        return Spec(replaced(replaced(x.shape, first, x.shape[second]), second, x.shape[first]), x.dtype)

    def forward(self, call: Call, x: Array) -> Array:
        return x.swapaxes(self.dim0, self.dim1)

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        return {"x": grad.swapaxes(self.dim0, self.dim1)}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape:
            return None
        return Proposal({"dim0": propose_dim(rng, len(shape)), "dim1": propose_dim(rng, len(shape))})


@register
class Permute(Op):
    """Axis i of y is axis dims[i] of x."""

    name = "permute"
    dims: Integers

    def infer(self, x: Spec) -> Spec:
        require(len(self.dims) == len(x.shape), f"dims must list each of the {len(x.shape)} axes of {x}")
        return Spec(tuple(x.shape[axis] for axis in axes_of(self.dims, x)), x.dtype)

    def forward(self, call: Call, x: Array) -> Array:
        return x.transpose(self.dims)

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        axes = [dim % x.ndim for dim in self.dims]
        return {"x": grad.transpose([axes.index(axis) for axis in range(x.ndim)])}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        rank = len(shape)
        dims = [axis - rng.choice([0, 0, rank]) for axis in rng.sample(range(rank), rank)]
        return Proposal({"dims": dims}) if shape else None


@register
class Flip(Op):
    """Reverses the order of the elements along each of `dims`."""

    name = "flip"
    dims: Integers

    def infer(self, x: Spec) -> Spec:
        axes_of(self.dims, x)
        return x

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).flip(x, self.dims)

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        return {"x": namespace(x).flip(grad, self.dims)}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        return Proposal({"dims": propose_dims(rng, len(shape))}) if shape else None


@register
class Roll(Op):
    """y[i] = x[(i - shift) mod size], along each of `dims`, or along the flattened x."""

    name = "roll"
    shifts: Integer | Integers
    dims: Integer | Integers | None = None

    def infer(self, x: Spec) -> Spec:
        axes = axes_of(0 if self.dims is None else self.dims, x)
        require(len(listed(self.shifts)) == len(axes), "needs one shift for each of dims, or one without dims")
        return x

    def _rolled(self, x: Array, direction: int) -> Array:
        shifts = tuple(direction * shift for shift in listed(self.shifts))
        return namespace(x).roll(x, shifts[0] if len(shifts) == 1 else shifts, self.dims)

    def forward(self, call: Call, x: Array) -> Array:
        return self._rolled(x, 1)

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        return {"x": self._rolled(grad, -1)}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape:
            return None
        if rng.random() < 0.3:
            return Proposal({"shifts": rng.randint(-7, 7), "dims": rng.choice([None, -1, 0])})
        dims = propose_dims(rng, len(shape))
        return Proposal({"shifts": [rng.randint(-7, 7) for _ in dims], "dims": dims})


@variant("rolled_backwards", "the elements move the other way")
class _RolledBackwards(Roll):
    def _rolled(self, x: Array, direction: int) -> Array:
        return super()._rolled(x, -direction)
