"""Checks on the literal values, shapes and names that a case holds."""

from typing import Any

import numpy as np

from harness.ops import Spec
from harness.ops.arrays import HostArray
from harness.support.documents import DocumentError, Location

from .limits import MAX_AXES, MAX_ELEMENTS


def literal_array(value: Any, location: Location, subject: str) -> HostArray:
    try:
        array = np.array(value)
    except ValueError:
        raise DocumentError(location, f"{subject}: the rows of the list differ in length") from None
    if array.dtype.kind not in "biuf" or not array.size:
        raise DocumentError(location, f"{subject} should be a number or nested lists of numbers")
    return array


def check_size(spec: Spec, location: Location, subject: str) -> None:
    if len(spec.shape) > MAX_AXES:
        raise DocumentError(location, f"{subject} has {len(spec.shape)} axes; the limit is {MAX_AXES}")
    if spec.size > MAX_ELEMENTS:
        raise DocumentError(location, f"{subject} has {spec.size:,} elements; the limit is {MAX_ELEMENTS:,}")
    if not spec.size:
        raise DocumentError(location, f"{subject} has the empty shape {list(spec.shape)}")


def check_name(name: str, location: Location) -> None:
    if not name or "." in name or name == "grad":
        raise DocumentError(location, f"{name!r} cannot be a name: a name has no dot, and is not empty or 'grad'")
