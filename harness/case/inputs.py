"""Turns the `inputs` of a case file into sources of batches."""

import math
from typing import Any

import numpy as np

from harness.ops import Spec
from harness.ops.arrays import HostArray
from harness.ops.dtypes import FLOATS
from harness.support.documents import DocumentError, Location

from . import generated
from .data_checks import check_range, check_rows, check_whole
from .data_error import DataError
from .files import DataFiles
from .limits import MAX_ELEMENTS
from .literals import check_name, check_size, literal_array
from .model import Input
from .schema import CaseKeys, InputKeys
from .sources import Fixed, Random, Rows, Source, Table


class Inputs:
    def __init__(self, case: CaseKeys, files: DataFiles) -> None:
        self._case, self._files = case, files
        self.inputs: dict[str, Input] = {}
        self.specs: dict[str, Spec] = {}
        self.notes: list[str] = []
        self._first_table: tuple[str, int] | None = None
        drawn = [keys.shape[0] for keys in case.inputs.values() if keys.shape and keys.values is None]
        self.batch_size = drawn[0] if drawn else None
        for name, keys in case.inputs.items():
            location = ("inputs", name)
            check_name(name, location)
            try:
                self._add(name, keys, location)
            except DataError as error:
                raise DocumentError(location, f"input {name!r}: {error}") from None

    def _add(self, name: str, keys: InputKeys, location: Location) -> None:
        dtype = keys.dtype or ("int64" if keys.text or keys.generate == "tokens" else self._case.dtype)
        _check_keys(keys, dtype, self._case.dtype)
        values = None if keys.values is None else literal_array(keys.values, location, f"the values of {name!r}")
        if keys.shape is not None:
            shape = tuple(keys.shape)
        elif values is not None:
            shape = values.shape
        else:
            raise DataError("it needs `shape` or `values`")
        if values is not None and values.shape not in ((), shape):
            raise DataError(f"the values have the shape {list(values.shape)}, not {list(shape)}")
        spec = self.specs[name] = Spec(shape, dtype)
        check_size(spec, location, f"input {name!r}")
        source = self._source(name, keys, spec, values)
        batched = values is None and shape[:1] == (self.batch_size,)
        self.inputs[name] = Input(source, batched, keys.requires_grad and not self._case.inference, keys.carry)
        if batched and isinstance(source, Table) and not (keys.text or keys.generate == "tokens"):
            self._check_paired(name, len(source.rows.values))

    def _check_paired(self, name: str, count: int) -> None:
        """Row i of one file goes with row i of another, which stops being so once the shorter starts over."""
        first, due = self._first_table = self._first_table or (name, count)
        if count != due:
            raise DataError(
                f"it has {count:,} rows, but input {first!r} has {due:,}, and they are taken in pairs; "
                f"if that is meant, add `rows: {min(count, due)}` to the longer one"
            )

    def _source(self, name: str, keys: InputKeys, spec: Spec, values: HostArray | None) -> Source:
        common: dict[str, Any] = {"dtype": spec.dtype, "scale": keys.scale, "offset": keys.offset}
        if values is not None or keys.carry:
            values = np.zeros(()) if values is None else values
            check_whole(Rows(values), spec)
            return Fixed(values, **common)
        if keys.file or keys.text or keys.generate:
            if not spec.shape:
                raise DataError("its shape needs a batch axis")
            rows = self._rows(name, keys, spec)
            check_rows(rows.values, spec, keys.rows)
            rows = rows if keys.rows is None else Rows(rows.values[: keys.rows])
            table = Table(rows, spec.shape[0], **common)
            check_whole(rows, spec)
            check_range(table, keys.high if keys.file else None)
            return table
        if spec.dtype == "bool":
            return Random("true", 0.5, **common)
        if spec.dtype == "int64":
            if keys.high is None:
                raise DataError("random integers need `high`")
            return Random("integers", 0, keys.high, **common)
        return Random("uniform", *keys.uniform, **common) if keys.uniform else Random("normal", 0, 1, **common)

    def _rows(self, name: str, keys: InputKeys, spec: Spec) -> Rows:
        file, seed = keys.file or keys.text, self._case.seed
        if file and keys.generate and not self._files.find(file):
            self.notes.append(f"{name} is generated: {file} is not beside the case or in --data-dir")
            file = None
        if keys.text or keys.generate == "tokens":
            if keys.high is None or keys.high > MAX_ELEMENTS or len(spec.shape) != 2:
                raise DataError("tokens need `high`, the size of the vocabulary, and a shape [batch, time]")
            if not file and keys.high > generated.LARGEST_VOCABULARY:
                raise DataError(f"generated tokens have a vocabulary of at most {generated.LARGEST_VOCABULARY:,}")
            stream = self._files.tokens(file, keys.high) if file else generated.tokens(seed, keys.high)
            return Rows(_windows(stream, keys.shift, *spec.shape))
        if file:
            return self._files.array(file, keys.key, name)
        if keys.generate == "digit_labels":
            return Rows(generated.digit_labels(seed))
        size = spec.shape[-2:] if len(spec.shape) > 2 else (math.isqrt(spec.shape[-1]),) * 2
        if min(size) < generated.SMALLEST_DIGIT or math.prod(size) * generated.DIGIT_SAMPLES > MAX_ELEMENTS:
            raise DataError(f"generated digits are from {generated.SMALLEST_DIGIT} to 128 pixels a side")
        return Rows(generated.digits(seed, *size))


def _check_keys(keys: InputKeys, dtype: str, case_dtype: str) -> None:
    is_float = dtype in FLOATS
    # A model in half precision keeps some tables in float32, and one under autocast takes half-precision inputs.
    is_mixed_precision = is_float and "float32" in (dtype, case_dtype) and "float64" not in (dtype, case_dtype)
    if is_float and dtype != case_dtype and not is_mixed_precision:
        raise DataError(f"it is {dtype} but the case is {case_dtype}; set `dtype` at the top of the file")
    if keys.requires_grad and not is_float:
        raise DataError(f"an {dtype} input cannot require a gradient")
    if keys.high is not None and dtype != "int64":
        raise DataError("`high` is for integers; add `dtype: int64`, or use `uniform: [low, high]`")
    if keys.uniform and not (is_float and keys.uniform[0] <= keys.uniform[1]):
        raise DataError("`uniform` takes [low, high], for a float input")
    if keys.key is not None and keys.file is None:
        raise DataError("`key` picks an array from a .npz `file`, and there is no `file`")
    if keys.rows is not None and keys.file is None:
        raise DataError("`rows` takes the first rows of a `file`, and there is no `file`")
    if keys.shift and not (keys.text or keys.generate == "tokens"):
        raise DataError("`shift` is for `text`, or `generate: tokens`")
    if not is_float and (keys.scale % 1 or keys.offset % 1):
        raise DataError(f"the scale and offset of an {dtype} input must be whole numbers")
    kinds = [kind for kind in ("values", "file", "text", "uniform") if getattr(keys, kind) is not None]
    kinds += ["generate"] if keys.generate and not (keys.file or keys.text) else []
    kinds += ["carry"] if keys.carry and keys.values is None else []
    if len(kinds) > 1:
        raise DataError(f"it has both `{kinds[0]}` and `{kinds[1]}`")


def _windows(stream: HostArray, shift: int, batch: int, time: int) -> HostArray:
    """Rows for consecutive batches in which row i goes on where row i of the batch before stopped."""
    if shift > time:
        raise DataError(f"`shift` cannot be more than the {time} time steps")
    # A window is held back, so that inputs with different shifts are cut alike.
    windows = (len(stream) - time) // (batch * time)
    if windows < 1:
        raise DataError(f"the text has {len(stream)} tokens, too few for a batch of {batch} by {time}")
    used = stream[shift : shift + windows * batch * time]
    return used.reshape(batch, windows, time).swapaxes(0, 1).reshape(-1, time)
