"""Ops that rank elements. NaN counts as the largest number, and equal elements may be taken in any order."""

import random
from typing import ClassVar, Literal

import numpy as np

from .arrays import Array, namespace
from .axes import along, axis_of, positions_along, propose_dim, replaced
from .definition import Integer, Size, variant
from .op import Call, Gradients, Op, register
from .specs import Proposal, Shape, Spec, require


class Ranking(Op):
    """Takes the first elements of each row, in the order of their size."""

    def check_input(self, x: Spec) -> None:
        require(x.dtype != "bool", f"needs a float or int64 input, but was given {x}")

    @property
    def routes(self) -> bool:
        return bool(self.arguments.get("output") != "values")

    def rows(self, x: Array) -> Array:
        """The input or the output, with the axis that is ranked at the end."""
        raise NotImplementedError

    def nearest_indices(self, got: Array, x: Array, slack: Array) -> Array:
        """`got` wherever it names an element as large as the right one, and names it once."""
        due = self.forward(Call(), x)
        rows, claimed, right = self.rows(x), self.rows(got), self.rows(due)
        inside = np.clip(claimed, 0, rows.shape[-1] - 1)
        found, wanted = (np.take_along_axis(rows, each, -1) for each in (inside, right))
        uses = np.zeros(rows.shape, np.int64)
        np.add.at(uses, positions_along(inside, -1), 1)
        slacks = self.rows(np.broadcast_to(slack, x.shape))
        is_near = np.abs(found - wanted) < sum(np.take_along_axis(slacks, each, -1) for each in (inside, right))
        is_equal = is_near | (found == wanted) | (np.isnan(found) & np.isnan(wanted))
        is_valid = is_equal & (inside == claimed) & (np.take_along_axis(uses, inside, -1) == 1)
        # `rows` gives a view, so this writes into the result.
        nearest = np.array(due)
        np.copyto(self.rows(nearest), claimed, where=is_valid)
        return nearest


class Sorting(Ranking):
    dim: Integer = -1

    @property
    def falling(self) -> bool:
        """Whether the largest comes first."""
        raise NotImplementedError

    def taken(self, length: int) -> int:
        return length

    @property
    def keeps_ties_in_order(self) -> bool:
        return bool(self.arguments.get("stable"))

    def infer(self, x: Spec) -> Spec:
        self.check_input(x)
        axis = axis_of(self.dim, x)
        count = self.taken(x.shape[axis])
        require(count <= x.shape[axis], f"cannot take {count} elements along dim {self.dim} of {x}")
        return Spec(replaced(x.shape, axis, count), "int64" if self.routes else x.dtype)

    def rows(self, x: Array) -> Array:
        return np.moveaxis(x, self.dim, -1)

    def giving_indices(self) -> Op | None:
        return None if self.routes else self.model_copy(update={"output": "indices"})

    def order(self, x: Array) -> Array:
        xp = namespace(x)
        if not self.falling:
            return xp.argsort(x, self.dim, kind="stable")
        # Negating would put NaN last. Reversing twice keeps equal elements in their order.
        backwards = xp.argsort(xp.flip(x, self.dim), self.dim, kind="stable")
        return x.shape[self.dim] - 1 - xp.flip(backwards, self.dim)

    def chosen(self, x: Array) -> Array:
        return self.order(x)[along(self.dim, x.ndim, slice(self.taken(x.shape[self.dim])))]

    def forward(self, call: Call, x: Array) -> Array:
        call.saved = self.chosen(x)
        return call.saved if self.routes else x[positions_along(call.saved, self.dim)]

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        if self.routes:
            return {}
        gradient = namespace(x).zeros(x.shape, dtype=x.dtype)
        gradient[positions_along(call.saved, self.dim)] = grad
        return {"x": gradient}

    def nearest_output(self, got: Array, *inputs: Array, slack: Array = 0) -> Array | None:
        is_open = self.routes and (not self.keeps_ties_in_order or np.any(slack))
        return self.nearest_indices(got, inputs[0], slack) if is_open else None

    def nearest_subgradient(self, name: str, got: Array, grad: Array, *inputs: Array) -> Array | None:
        """Equal elements may swap their gradients. Pairing those by size is the nearest way."""
        if self.keeps_ties_in_order:
            return None
        x, call = inputs[0], Call()
        self.forward(call, x)
        due, nearest = self.backward(call, grad, x)["x"], np.empty(x.shape)
        ranked = np.take_along_axis(due, np.lexsort((due, x), self.dim), self.dim)
        np.put_along_axis(nearest, np.lexsort((got, x), self.dim), ranked, self.dim)
        return nearest


@variant("nan_is_smallest", "NaN counts as the smallest number, not the largest")
class _NanIsSmallest(Sorting):
    def order(self, x: Array) -> Array:
        xp = namespace(x)
        return super().order(xp.where(xp.isnan(x), -np.inf, x))


@variant("by_magnitude", "the elements are ranked by their absolute values")
class _ByMagnitude(Sorting):
    def order(self, x: Array) -> Array:
        return super().order(abs(x))


@register
class TopK(Sorting):
    """The `k` largest elements along `dim`, the largest first, or else the smallest, the smallest first.

    `output` chooses their values or their indices. Any choice among equal elements is valid.
    """

    name = "topk"
    k: Size
    largest: bool = True
    sorted: Literal[True] = True
    output: Literal["values", "indices"] = "values"

    @property
    def falling(self) -> bool:
        return self.largest

    def taken(self, length: int) -> int:
        return self.k

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape:
            return None
        dim, output = propose_dim(rng, len(shape)), rng.choice(["values", "values", "indices"])
        choice = {"k": rng.randint(1, shape[dim]), "largest": rng.random() < 0.7, "sorted": True}
        return Proposal({"dim": dim, "output": output, **choice})


@variant("in_order_of_position", "the right elements are taken, but left in the order of their positions")
class _InOrderOfPosition(TopK):
    def chosen(self, x: Array) -> Array:
        chosen = super().chosen(x)
        return chosen[positions_along(namespace(x).argsort(chosen, self.dim), self.dim)]


class WholeSort(Sorting):
    descending: bool = False
    stable: bool = False

    @property
    def falling(self) -> bool:
        return self.descending

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape:
            return None
        arguments: dict[str, object] = {"descending": rng.random() < 0.5, "stable": rng.random() < 0.3}
        if "output" in cls.model_fields:
            arguments["output"] = rng.choice(["values", "values", "indices"])
        return Proposal({"dim": propose_dim(rng, len(shape)), **arguments})


@variant("ties_reversed", "equal elements come in reverse order, although the sort is stable")
class _TiesReversed(WholeSort):
    def order(self, x: Array) -> Array:
        return x.shape[self.dim] - 1 - super().order(namespace(x).flip(x, self.dim))


@variant("ranks", "each element's rank is given, which is the inverse of the order")
class _Ranks(WholeSort):
    def order(self, x: Array) -> Array:
        return namespace(x).argsort(super().order(x), self.dim)


@register
class Sort(WholeSort):
    """The elements along `dim` in order of size. `output` chooses their values or their indices.

    Equal elements keep their order if the sort is `stable`, and else may come in any.
    """

    name = "sort"
    output: Literal["values", "indices"] = "values"


@register
class ArgSort(WholeSort):
    """The indices that sort x along `dim`. Equal elements keep their order only if the sort is `stable`."""

    name = "argsort"


class ArgExtreme(Ranking):
    dim: Integer | None = None
    keepdim: bool = False
    largest: ClassVar[bool]

    def _shape(self, shape: Shape) -> Shape:
        if self.dim is None:
            return (1,) * (len(shape) * self.keepdim)
        return replaced(shape, self.dim % len(shape), *[1] * self.keepdim)

    def infer(self, x: Spec) -> Spec:
        self.check_input(x)
        if self.dim is not None:
            axis_of(self.dim, x)
        return Spec(self._shape(x.shape), "int64")

    def rows(self, x: Array) -> Array:
        return x.reshape(-1) if self.dim is None else np.moveaxis(x, self.dim, -1)

    def forward(self, call: Call, x: Array) -> Array:
        return (x.argmax(self.dim) if self.largest else x.argmin(self.dim)).reshape(self._shape(x.shape))

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        return {}

    def nearest_output(self, got: Array, *inputs: Array, slack: Array = 0) -> Array | None:
        (x,), kept = inputs, self.model_copy(update={"keepdim": True})
        return kept.nearest_indices(got.reshape(kept._shape(x.shape)), x, slack).reshape(got.shape)

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        dim = propose_dim(rng, len(shape)) if shape and rng.random() < 0.8 else None
        return Proposal({"dim": dim, "keepdim": rng.random() < 0.4})


@variant("nan_ignored", "NaN is passed over, where it should be chosen")
class _NanIgnored(ArgExtreme):
    def forward(self, call: Call, x: Array) -> Array:
        xp = namespace(x)
        return super().forward(call, xp.where(xp.isnan(x), -np.inf if self.largest else np.inf, x))


@register
class ArgMax(ArgExtreme):
    """The index of the largest element along `dim`, or in the flattened x. Any of several equal ones is valid."""

    name = "argmax"
    largest = True


@register
class ArgMin(ArgExtreme):
    """The index of the smallest element along `dim`, or in the flattened x. Any of several equal ones is valid."""

    name = "argmin"
    largest = False
