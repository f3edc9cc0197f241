"""What the ops of two broadcast operands share."""

import random
from typing import ClassVar

import numpy as np

from .arrays import Array, as_stored
from .op import Op
from .specs import Domain, Draw, Proposal, Shape, ShapeError, Spec, require


def broadcast(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise ShapeError(f"the shapes {listed} do not broadcast") from None


def require_same_dtype(*inputs: Spec) -> None:
    for spec in inputs:
        require(spec.dtype == inputs[0].dtype, f"cannot mix {inputs[0].dtype} and {spec.dtype}")


def require_fits(number: float, name: str, x: Spec) -> None:
    """A scalar argument must be a value of the input's dtype."""
    if not x.is_float:
        fits = isinstance(number, int) and -(2**63) <= number < 2**63
        require(fits, f"{name} must be a 64-bit integer for the input {x}")


def propose_narrower(rng: random.Random, shape: Shape) -> Shape:
    """A shape that broadcasts to this one."""
    if rng.random() < 0.4:
        return shape
    return tuple(rng.choice([1, size, size]) for size in shape[rng.randint(0, len(shape)) :])


def propose_partner(rng: random.Random, shape: Shape) -> Shape:
    """A shape that broadcasts with this one, and may stretch its axes of size one."""
    partner = propose_narrower(rng, shape)
    own = shape[len(shape) - len(partner) :]
    return tuple(rng.randint(1, 3) if size == 1 else other for size, other in zip(own, partner, strict=True))


class Binary(Op):
    """The second operand is either an input or the scalar argument of the same name."""

    optional_inputs = ("other",)
    takes_integers: ClassVar[bool] = True
    scalars: ClassVar[tuple[float, ...]] = (2, -1.5, 0.3, 0.0)
    """Scalar operands to propose."""
    domains: ClassVar[tuple[Domain, Domain]] = ("any", "any")

    def infer(self, x: Spec, second: Spec | None = None) -> Spec:
        (name,) = self.optional_inputs
        scalar = getattr(self, name)
        require((scalar is None) != (second is None), f"needs either a second input or the argument {name}")
        kinds = "float or int64" if self.takes_integers else "float"
        accepted = x.is_float or (self.takes_integers and x.dtype == "int64")
        require(accepted, f"needs a {kinds} input, but was given {x}")
        if second is None:
            require_fits(scalar, name, x)
            return x
        require_same_dtype(x, second)
        return Spec(broadcast(x.shape, second.shape), x.dtype)

    def second(self, given: Array) -> Array:
        return getattr(self, self.optional_inputs[0]) if given is None else given

    def stored(self, x: Array, given: Array) -> Array:
        """The second operand of an op whose result jumps, where the rounding of a scalar decides the side."""
        return as_stored(self.second(None), x) if given is None else given

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if rng.random() < 0.3:
            return Proposal({cls.optional_inputs[0]: rng.choice(cls.scalars)}, domain=cls.domains[0])
        return Proposal({}, (Draw(propose_partner(rng, shape), domain=cls.domains[1]),), cls.domains[0])
