"""Holds an input's data to what the case declares of it."""

import itertools
import math
import operator

import numpy as np

from harness.ops import Spec
from harness.ops.arrays import HostArray
from harness.ops.dtypes import FLOATS
from harness.ops.specs import Shape

from .data_error import DataError
from .sources import Rows, Table


def check_rows(data: HostArray, spec: Spec, wanted: int | None) -> None:
    """A row may be flattened, or a flat one cut into axes. Any other change of shape would scramble it."""
    if not data.ndim or not len(data) or data[0].size != math.prod(spec.shape[1:]):
        raise DataError(f"data of the shape {list(data.shape)} cannot be cut into batches of {list(spec.shape)}")
    found, declared = _cuts(data.shape[1:]), _cuts(spec.shape[1:])
    if not (found <= declared or declared <= found):
        raise DataError(
            f"the data's rows have the shape {list(data.shape[1:])}, not {list(spec.shape[1:])}; "
            "declare them as they are, and add a `permute` or `reshape` node"
        )
    if wanted is not None and wanted > len(data):
        raise DataError(f"`rows` is {wanted:,}, but the data has {len(data):,}")


def _cuts(shape: Shape) -> set[int]:
    return {1, *itertools.accumulate(shape, operator.mul)}


def check_whole(rows: Rows, spec: Spec) -> None:
    if spec.is_float:
        return
    if not rows.is_whole:
        raise DataError(f"it is {spec.dtype}, but its values are not whole numbers")
    # A mask may be stored as 0 and 255.
    if spec.dtype == "bool" and np.count_nonzero(rows.distinct) > 1:
        raise DataError(f"it is bool, but its values go from {rows.distinct[0]} to {rows.distinct[-1]}")
    for value in rows.extremes.tolist():
        if not -(1 << 63) <= value < 1 << 63:
            raise DataError(f"it holds {value}, which does not fit in int64")


def check_range(table: Table, high: int | None) -> None:
    for value in table.rows.extremes.tolist():
        if table.dtype in FLOATS:
            if abs(scaled := value * table.scale + table.offset) > FLOATS[table.dtype].largest:
                raise DataError(f"it holds {scaled:g}, which does not fit in {table.dtype}")
        # A negative label may be one that a loss ignores, and is checked with the op that reads it.
        elif high is not None and value >= high:
            raise DataError(f"it holds {value:g}, but `high` is {high}")
