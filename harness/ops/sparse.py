"""The gradient of a table of which only some rows were read."""

from dataclasses import dataclass

from .arrays import Array, namespace
from .devices import scatter_add
from .dtypes import widened


@dataclass(frozen=True, slots=True)
class SparseRows:
    """`values[i]` belongs to row `rows[i]` of a table with `height` rows. A row may repeat."""

    rows: Array
    values: Array
    height: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.height, *self.values.shape[1:])

    def merged(self) -> "SparseRows":
        """The same gradient with each row once, in ascending order."""
        rows, position = namespace(self.rows).unique(self.rows, return_inverse=True)
        return SparseRows(rows, SparseRows(position, self.values, rows.shape[0]).dense(), self.height)

    def dense(self) -> Array:
        # A row may repeat too often for its sum to be kept in half precision.
        total = scatter_add(self.shape, self.rows, values := widened(self.values))
        return total if values is self.values else total.astype(self.values.dtype)


def dense(grad: Array) -> Array:
    return grad.dense() if isinstance(grad, SparseRows) else grad


def add_gradients(first: Array, second: Array) -> Array:
    """The sum of two gradients of one tensor. It is sparse if both are."""
    if type(first) is type(second) is not SparseRows:
        return first + second
    if isinstance(first, SparseRows) and isinstance(second, SparseRows):
        xp = namespace(first.values)
        rows = xp.concatenate([first.rows, second.rows])
        return SparseRows(rows, xp.concatenate([first.values, second.values]), first.height)
    return dense(first) + dense(second)
