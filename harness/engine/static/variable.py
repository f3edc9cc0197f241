"""The variables of a program, whose batch size may be unknown."""

import re
from collections.abc import Sequence
from typing import Any, NoReturn, TypeAlias

from harness.errors import InputError
from harness.ops import Spec
from harness.ops.specs import require

from ..checks import DTYPES
from ..mode import BUILDER, refusal
from ..tensor import Operand

Specs: TypeAlias = tuple[Spec, Spec]
"""Ops infer shapes from whole numbers only. So each shape is inferred twice, with two sizes standing in for
the unknown one, and an axis that comes out differently is unknown."""

# Multiples of every number up to 16, so that a reshape which fits some batch is likely to fit these.
_STAND_INS = (720_720 * 1024, 720_720 * 1536)
_LARGEST_SHOWN = 10**6


def declared(shape: Sequence[int | None], dtype: str) -> Specs:
    if dtype not in DTYPES:
        raise InputError(f"the engine has no {dtype} tensors; choose from {', '.join(DTYPES)}")
    if not all(size is None or (isinstance(size, int) and size >= 0) for size in shape):
        raise InputError(f"the shape {list(shape)} must hold sizes, or None for one that is unknown")
    first, second = (
        Spec(tuple(stand_in if size is None else size for size in shape), dtype) for stand_in in _STAND_INS
    )
    return first, second


def shape_of(specs: Specs) -> tuple[int | None, ...]:
    return tuple(size if size == other else None for size, other in zip(specs[0].shape, specs[1].shape, strict=True))


def described(specs: Specs) -> str:
    return f"{specs[0].dtype}[{', '.join('?' if size is None else str(size) for size in shape_of(specs))}]"


def without_stand_ins(message: str) -> str:
    return re.sub(r"\d+", lambda number: "?" if int(number[0]) > _LARGEST_SHOWN else number[0], message)


def _needs_value(*_: Any) -> NoReturn:
    raise refusal(
        "this needs a tensor's value, which is not known while a program is built. "
        "Branch on it with `cond`. `to_static` also converts an `if`, in a function whose source can be "
        "read, unless it jumps out of a loop, `with` or `try`, or assigns to a global"
    )


class _UnknownSize:
    """Under `to_static`, it keeps `if x.shape[0] == 1` from being decided once and for all."""

    def _refuse(self, *_: Any) -> NoReturn:
        raise refusal("this needs the size of an axis that is unknown; give the size, or reshape with -1")

    __bool__ = __index__ = __int__ = __float__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __mod__ = _refuse
    __floordiv__ = __truediv__ = __rtruediv__ = _refuse

    def __repr__(self) -> str:
        return "?"


class Variable(Operand):
    """A named value of a program. It has a shape and a dtype, and no value until an executor fetches it."""

    __slots__ = ("block", "name", "persistent", "requires_grad", "specs")

    def __init__(self, name: str, specs: Specs, block: int, requires_grad: bool, persistent: bool) -> None:
        self.name = name
        self.specs = specs
        self.block = block
        """The number of the block that computes it."""
        self.requires_grad = requires_grad
        self.persistent = persistent
        """Whether it lives in the scope."""

    @property
    def shape(self) -> tuple[Any, ...]:
        """None is a size that is unknown."""
        builder = BUILDER.get()
        unknown = _UnknownSize() if builder and builder.converts else None
        return tuple(unknown if size is None else size for size in shape_of(self.specs))

    @property
    def dtype(self) -> str:
        return self.specs[0].dtype

    @property
    def description(self) -> str:
        return described(self.specs)

    def _size(self, dim: int) -> int:
        shape = shape_of(self.specs)
        require(dim < len(shape), f"{self.description} has no axis {dim}")
        size = shape[dim]
        if size is None:
            raise refusal(f"this needs the size of axis {dim} of {self.description}, which is unknown")
        return size

    __bool__ = __int__ = __float__ = __index__ = __array__ = item = numpy = _needs_value
    data = property(_needs_value)

    def __repr__(self) -> str:
        return f"Variable({self.name!r}, {self.description})"
