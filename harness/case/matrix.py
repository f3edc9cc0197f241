"""Variants of one case."""

import itertools
import json
import math
from collections.abc import Mapping
from typing import Any

from harness.errors import unknown_name
from harness.support.documents import DocumentError, Location

from .limits import MAX_VARIANTS


def label(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def axes(document: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each axis's values by their labels."""
    matrix = document.get("matrix", {})
    if not isinstance(matrix, dict):
        raise DocumentError(("matrix",), "matrix should map each axis to its values")
    found = {}
    for axis, values in matrix.items():
        if not values or not isinstance(values, list | dict):
            raise DocumentError(("matrix", axis), f"matrix.{axis} should list its values, or map labels to them")
        found[axis] = values if isinstance(values, dict) else {label(value): value for value in values}
        if len(found[axis]) < len(values):
            raise DocumentError(("matrix", axis), f"matrix.{axis} repeats a value")
    return found


def choices(document: Mapping[str, Any]) -> list[dict[str, str]]:
    found = axes(document)
    if (count := math.prod(map(len, found.values()))) > MAX_VARIANTS:
        raise DocumentError(("matrix",), f"the matrix has {count:,} variants; the limit is {MAX_VARIANTS}")
    return [dict(zip(found, labels, strict=True)) for labels in itertools.product(*found.values())]


def variant_name(stem: str, choice: Mapping[str, str]) -> str:
    return f"{stem}[{','.join(f'{axis}={chosen}' for axis, chosen in choice.items())}]" if choice else stem


def substituted(document: Mapping[str, Any], choice: Mapping[str, str]) -> dict[str, Any]:
    """The document of one variant: `$axis` and `$axis.key` are replaced, and `matrix` is gone."""
    values = {axis: labelled[choice[axis]] for axis, labelled in axes(document).items()}

    def replace(value: Any, location: Location) -> Any:
        if isinstance(value, dict):
            return {key: replace(inner, (*location, key)) for key, inner in value.items()}
        if isinstance(value, list):
            return [replace(inner, (*location, position)) for position, inner in enumerate(value)]
        if not (isinstance(value, str) and value.startswith("$")):
            return value
        found: Any = values
        for part in value[1:].split("."):
            if not isinstance(found, dict) or part not in found:
                valid = found if isinstance(found, dict) else ()
                raise DocumentError(location, unknown_name("matrix value", part, valid))
            found = found[part]
        return found

    return {
        key: replace(value, (key,)) if values and key != "description" else value
        for key, value in document.items()
        if key != "matrix"
    }
