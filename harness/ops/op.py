"""The definition of an op: arguments, shapes, forward and gradient."""

import random
from collections.abc import Container
from typing import Any, ClassVar, TypeAlias, TypeVar

from .arrays import Array
from .definition import Definition
from .specs import IndexRange, Proposal, Shape, Slot, Spec, require

Gradients: TypeAlias = dict[str, Array]
"""By operand name. An operand that is left out, or None, gets no gradient."""


class Call:
    """One application of an op: what its forward pass leaves for its backward pass."""

    __slots__ = ("buffers", "needs", "output", "saved", "training")

    def __init__(self, training: bool = True, needs: Container[str] = ()) -> None:
        self.training = training
        self.needs = needs
        """The operands that need a gradient. A kernel may skip the others."""
        self.output: Array = None
        """Set by the caller, between the two passes."""
        self.saved: Any = None
        self.buffers: dict[str, Array] | None = None
        """The new values of the buffers, set by a forward pass that changes them."""


class Op(Definition):
    """Kernels take inputs by position, and parameters and buffers by keyword. They never write to either.

    An op with several outputs gives a tuple from `infer` and `forward`. Its `backward` gets a tuple of gradients,
    with None for an output that got none.
    """

    inputs: ClassVar[tuple[str, ...]] = ("x",)
    optional_inputs: ClassVar[tuple[str, ...]] = ()
    variadic: ClassVar[bool] = False
    """Takes any number of inputs, named x0, x1 and so on."""
    constant_inputs: ClassVar[tuple[str, ...]] = ()
    """Float inputs that pass no gradient on."""
    has_kinks: ClassVar[bool] = False
    """Each element's gradient jumps at some values of the inputs at that element."""
    weighs_by_zero: ClassVar[bool] = False
    """Valid formulas differ in which elements they multiply by zero, and so in how far a NaN or an infinity spreads."""
    takes_a_mask: ClassVar[bool] = False
    """Valid formulas add a mask or select by it, and so may or may not hide a NaN under it."""

    @property
    def only_selects(self) -> bool:
        """Whether both passes only pick elements or zero, and so give the same values in any dtype."""
        return False

    def input_names(self, count: int) -> tuple[str, ...]:
        if self.variadic:
            require(count >= 1, "takes at least one input")
            return tuple(f"x{position}" for position in range(count))
        names = self.inputs + self.optional_inputs
        if not len(self.inputs) <= count <= len(names):
            listed = ", ".join([*self.inputs, *(f"optionally {name}" for name in self.optional_inputs)])
            require(False, f"takes the inputs ({listed}), but was given {count}")
        return names[:count]

    def infer(self, *inputs: Any, **unused: Any) -> Spec:
        """The output's `Spec` from the inputs'. Raises `ShapeError` for all that the kernels cannot take."""
        raise NotImplementedError

    def slots(self, *inputs: Any, **unused: Any) -> dict[str, Slot]:
        """The parameters and buffers, for inputs of these `Spec`s, named and laid out as in `torch.nn`."""
        return {}

    def working_elements(self, *inputs: Any, **unused: Any) -> int:
        """How many elements the kernels hold that are in no operand and not in the output, for inputs of these `Spec`s.

        Temporaries as large as an operand do not count. It must be quick for any sizes, since it guards the others.
        """
        return 0

    def check_training(self, *inputs: Any, **unused: Any) -> None:
        """Raise `ShapeError` for inputs of `Spec`s that are valid in eval mode only."""

    def check_open_axes(self, *inputs: Any, **unused: Any) -> None:
        """Raise `ShapeError` if the output's shape cannot be told from these shapes, in which None is any size."""

    def index_ranges(self, *inputs: Any, **unused: Any) -> dict[str, IndexRange]:
        """The valid values of each integer input, for inputs of these `Spec`s."""
        return {}

    def forward(self, *call_and_inputs: Any, **weights: Any) -> Array:
        """`forward(call, *inputs, **weights)` gives the output."""
        raise NotImplementedError

    def backward(self, *call_grad_and_inputs: Any, **weights: Any) -> Gradients:
        """`backward(call, grad, *inputs, **weights)` gives the gradients of the operands."""
        raise NotImplementedError

    def resume(self, call: Call, saved: dict[str, Array], *inputs: Array) -> None:
        """In place of `forward`: fill `call` from what a framework's forward kernel saved for its backward kernel."""
        call.output = saved.get("output")

    @property
    def has_ties(self) -> bool:
        return type(self).nearest_subgradient is not Op.nearest_subgradient

    @property
    def routes(self) -> bool:
        """Whether its output is a choice of positions, which a near tie turns into a wholly other one."""
        return False

    def giving_indices(self) -> "Op | None":
        """For an op that gives values along its `dim`: the op that gives their indices."""
        return None

    def other_ways(self) -> list["Op"]:
        """Maths that are as valid, where the op leaves open which of several writes wins."""
        return []

    def nearest_output(self, got: Array, *inputs: Array, slack: Array = 0) -> Array | None:
        """For an op that has several right outputs at a tie: the one that is nearest to `got`, on NumPy arrays.

        `slack` is how far each element of the first input may be off.
        """
        return None

    def nearest_subgradient(self, name: str, got: Array, grad: Array, *inputs: Array) -> Array | None:
        """For an op with ties: the valid gradient of input `name` that is nearest to `got`, on NumPy arrays."""
        return None

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        """Random valid arguments for a first input of this shape, or None if no such input fits."""
        return Proposal({})


OPS: dict[str, type[Op]] = {}
_Op = TypeVar("_Op", bound=type[Op])


def register(op: _Op) -> _Op:
    OPS[op.name] = op
    return op


def require_float(*inputs: Spec) -> None:
    for spec in inputs:
        require(spec.is_float, f"needs a float input, but was given {spec}")
        require(spec.dtype == inputs[0].dtype, f"cannot mix {inputs[0].dtype} and {spec.dtype}")
