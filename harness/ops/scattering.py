"""Ops that write at the positions in an index tensor. They give a new tensor."""

import random
from typing import Any

import numpy as np

from .arrays import Array, namespace
from .axes import along, axis_of, positions_along, propose_dim, replaced
from .broadcasting import require_fits, require_same_dtype
from .definition import Integer, Real, Size, variant
from .devices import scatter_add
from .op import Call, Gradients, Op, register
from .specs import Draw, IndexRange, Proposal, Shape, Spec, require
from .unary import only_where


class Writing(Op):
    dim: Integer

    def checked_axis(self, x: Spec, index: Spec) -> int:
        require(index.dtype == "int64", f"needs an int64 index, but was given {index}")
        return axis_of(self.dim, x)

    def index_ranges(self, x: Spec, *others: Spec) -> dict[str, IndexRange]:
        return {"index": IndexRange(x.shape[self.dim])}


class ByElement(Writing):
    """Each element of the index says where along `dim` the element of `src` at the same place goes."""

    def infer(self, x: Spec, index: Spec, src: Spec | None = None) -> Spec:
        axis = self.checked_axis(x, index)
        require(len(index.shape) == len(x.shape), f"the index {index} must have as many axes as {x}")
        others = zip(replaced(index.shape, axis), replaced(x.shape, axis), strict=True)
        require(all(used <= size for used, size in others), f"the index {index} is larger than {x} off dim {self.dim}")
        if src is not None:
            require_same_dtype(x, src)
            require(src.shape == index.shape, f"the source {src} must have the shape of the index {index}")
        return x

    @classmethod
    def propose_index(cls, rng: random.Random, shape: Shape, dim: int, is_distinct: bool) -> Draw:
        used = shape if rng.random() < 0.7 else tuple(rng.randint(1, size) for size in shape)
        length = rng.randint(1, shape[dim] if is_distinct else 5)
        return Draw(replaced(used, dim, length), "int64", distinct_along=dim if is_distinct else None)


@register
class Scatter(ByElement):
    """y = x, but y[i, index[i, j, k], k] = src[i, j, k] for dim 1, and likewise for the others.

    A number `value` may stand for `src`. Of several writes to one place any may win. The winner gets the gradient,
    or each of them does, as PyTorch documents.
    """

    name = "scatter"
    inputs = ("x", "index")
    optional_inputs = ("src",)
    value: Integer | Real | None = None

    def infer(self, x: Spec, index: Spec, src: Spec | None = None) -> Spec:
        require((self.value is None) != (src is None), "needs either a third input or the argument value")
        if self.value is not None:
            require(x.dtype != "bool", f"needs a float or int64 input for a value, but was given {x}")
            require_fits(self.value, "value", x)
        return super().infer(x, index, src)

    def targets(self, x: Array, index: Array) -> Array:
        """For each write, its place in the flattened x."""
        return namespace(index).arange(x.size).reshape(x.shape)[positions_along(index, self.dim)].reshape(-1)

    def writers(self, x: Array, index: Array) -> Array:
        """For each element of x, the last write to it, or -1. No place is written twice, which a device leaves open."""
        xp, targets = namespace(index), self.targets(x, index)
        order = xp.argsort(targets, kind="stable")
        ranked = targets.take(order, 0)
        is_last = ranked != xp.concatenate([ranked[1:], ranked[:1] * 0 - 1])
        return scatter_add((x.size,), ranked, xp.where(is_last, order + 1, 0)).reshape(x.shape) - 1

    def forward(self, call: Call, x: Array, index: Array, src: Array = None) -> Array:
        call.saved = writers = self.writers(x, index)
        return namespace(x).where(writers < 0, x, self.value if src is None else src.reshape(-1)[writers])

    def backward(self, call: Call, grad: Array, x: Array, index: Array, src: Array = None) -> Gradients:
        gradients = {"x": only_where(call.saved < 0, grad)}
        if src is not None:
            place = positions_along(index, self.dim)
            has_won = call.saved[place] == namespace(index).arange(index.size).reshape(index.shape)
            gradients["src"] = only_where(has_won, grad[place])
        return gradients

    def other_ways(self) -> list[Op]:
        ways = (_EachGetsTheGradient, _FirstWins, _FirstWinsAndEachGetsTheGradient) if self.value is None else ()
        return [way.model_construct(**self.arguments) for way in ways]

    def _nearest_writers(self, targets: Array, distances: Array) -> Array:
        """For each place that is written, the write with the least distance."""
        order = np.lexsort((distances, targets))
        return order[np.unique(targets[order], return_index=True)[1]]

    def nearest_output(self, got: Array, *inputs: Array, slack: Array = 0) -> Array | None:
        if len(inputs) < 3:
            return None
        x, index, src = inputs
        targets, written = self.targets(x, index), src.reshape(-1)
        nearest, found = self.forward(Call(), *inputs).reshape(-1), got.reshape(-1)[targets]
        gaps = np.where(found == written, 0, np.abs(np.subtract(found, written, dtype=np.float64)))
        writers = self._nearest_writers(targets, np.where(np.isnan(found) & np.isnan(written), 0, gaps))
        nearest[targets[writers]] = written[writers]
        return nearest.reshape(x.shape)

    def nearest_subgradient(self, name: str, got: Array, grad: Array, *inputs: Array) -> Array | None:
        if name != "src":
            return None
        x, index, _ = inputs
        targets = self.targets(x, index)
        each = grad.reshape(-1)[targets]
        winners = self._nearest_writers(targets, np.abs(got.reshape(-1) - each))
        one = np.zeros(each.shape)
        one[winners] = each[winners]
        return min(one, each, key=lambda valid: np.nansum(np.abs(valid - got.reshape(-1)))).reshape(index.shape)

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape:
            return None
        dim, has_value = propose_dim(rng, len(shape)), rng.random() < 0.3
        index = cls.propose_index(rng, shape, dim, not has_value)
        if has_value:
            return Proposal({"dim": dim, "value": rng.choice([0, 1, -2.5])}, (index,))
        return Proposal({"dim": dim}, (index, Draw(index.shape)))


class _EachGetsTheGradient(Scatter):
    def backward(self, call: Call, grad: Array, x: Array, index: Array, src: Array = None) -> Gradients:
        return super().backward(call, grad, x, index, src) | {"src": grad[positions_along(index, self.dim)]}


class _FirstWins(Scatter):
    def writers(self, x: Array, index: Array) -> Array:
        backwards = super().writers(x, np.flip(index, self.dim))
        numbers = np.flip(np.arange(index.size).reshape(index.shape), self.dim).reshape(-1)
        return np.where(backwards < 0, -1, numbers[backwards])


class _FirstWinsAndEachGetsTheGradient(_FirstWins, _EachGetsTheGradient):
    pass


@variant("overwritten_keeps_gradient", "the elements of x that are overwritten still get a gradient")
class _OverwrittenKeepsGradient(Scatter):
    def backward(self, call: Call, grad: Array, x: Array, index: Array, src: Array = None) -> Gradients:
        return super().backward(call, grad, x, index, src) | {"x": grad}


class Adding(Writing):
    def place(self, x: Array, index: Array) -> Any:
        raise NotImplementedError

    def scaled(self, terms: Array) -> Array:
        return terms

    def added(self, x: Array, index: Array, terms: Array) -> Array:
        return scatter_add(x.shape, self.place(x, index), terms, start=x)

    def forward(self, call: Call, x: Array, index: Array, terms: Array) -> Array:
        return self.added(x, index, self.scaled(terms))

    def backward(self, call: Call, grad: Array, x: Array, index: Array, terms: Array) -> Gradients:
        return {"x": grad, self.inputs[2]: self.scaled(grad[self.place(x, index)])}


@variant("repeats_lost", "of several terms for one place, only the last is added")
class _RepeatsLost(Adding):
    def added(self, x: Array, index: Array, terms: Array) -> Array:
        last = namespace(x).zeros(x.shape, dtype=x.dtype)
        last[self.place(x, index)] = terms
        return x + last


@variant("start_dropped", "the terms replace x at their places, and are not added to it")
class _StartDropped(Adding):
    def added(self, x: Array, index: Array, terms: Array) -> Array:
        rest = x.copy()
        rest[self.place(x, index)] = 0
        return super().added(rest, index, terms)


@register
class ScatterAdd(Adding, ByElement):
    """y = x, with each src[i, j, k] added to y[i, index[i, j, k], k] for dim 1, and likewise for the others."""

    name = "scatter_add"
    inputs = ("x", "index", "src")

    def infer(self, x: Spec, index: Spec, src: Spec | None = None) -> Spec:
        require(x.dtype != "bool", f"needs a float or int64 input, but was given {x}")
        return super().infer(x, index, src)

    def place(self, x: Array, index: Array) -> Any:
        return positions_along(index, self.dim)

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape:
            return None
        dim = propose_dim(rng, len(shape))
        index = cls.propose_index(rng, shape, dim, is_distinct=False)
        return Proposal({"dim": dim}, (index, Draw(index.shape)))


@register
class IndexAdd(Adding):
    """y = x, with alpha * source[i, j, k] added to y[i, index[j], k] for dim 1, and likewise for the others."""

    name = "index_add"
    inputs = ("x", "index", "source")
    alpha: Integer | Real = 1

    def infer(self, x: Spec, index: Spec, source: Spec) -> Spec:
        axis = self.checked_axis(x, index)
        require(x.dtype != "bool", f"needs a float or int64 input, but was given {x}")
        require(len(index.shape) == 1, f"needs an index with one axis, but was given {index}")
        require_same_dtype(x, source)
        require_fits(self.alpha, "alpha", x)
        due = replaced(x.shape, axis, index.size)
        require(source.shape == due, f"needs a source of the shape {list(due)}, but was given {source}")
        return x

    def place(self, x: Array, index: Array) -> Any:
        return along(self.dim, x.ndim, index)

    def scaled(self, terms: Array) -> Array:
        return terms if self.alpha == 1 else terms * self.alpha

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape:
            return None
        dim, count = propose_dim(rng, len(shape)), rng.randint(1, 5)
        others = Draw((count,), "int64"), Draw(replaced(shape, dim, count))
        return Proposal({"dim": dim, "alpha": rng.choice([1, 1, 2, -0.3])}, others)


@register
class OneHot(Op):
    """y[..., c] = 1 where x is c, else 0, as int64."""

    name = "one_hot"
    num_classes: Size

    def infer(self, x: Spec) -> Spec:
        require(x.dtype == "int64", f"needs an int64 input, but was given {x}")
        return Spec((*x.shape, self.num_classes), "int64")

    def index_ranges(self, x: Spec) -> dict[str, IndexRange]:
        return {"x": IndexRange(self.num_classes)}

    def forward(self, call: Call, x: Array) -> Array:
        return (x[..., None] == namespace(x).arange(self.num_classes)).astype("int64")

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        return {}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        return Proposal({"num_classes": rng.randint(1, 6)}, dtype="int64") if len(shape) < 5 else None
