"""A framework's op table. Each op has one row, which says how it is written and how it is recognised."""

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from harness.ops import Op, Spec

from .spelling import (
    Spelling,
    WeightLayout,
    function,
    invocation,
    layer,
    literal,
    loss_layer,
    placeholders,
    recurrent_call,
)

__all__ = [
    "Arguments",
    "Reader",
    "Row",
    "Spelling",
    "WeightLayout",
    "collect_rows",
    "function",
    "function_row",
    "invocation",
    "layer",
    "layer_row",
    "literal",
    "loss_layer",
    "ops_by_call",
    "ops_by_layer",
    "own_arguments",
    "placeholders",
    "recurrent_call",
    "shared",
]

Arguments: TypeAlias = dict[str, Any]
Reader: TypeAlias = Callable[[Any], Any]
"""Reads one call. What it takes and gives is the adapter's own business."""


class Row(NamedTuple):
    """Where a string holds names, it may hold several, with spaces between."""

    spell: Callable[..., Spelling]
    """`spell(op, *input_specs)`. It raises `UnsupportedError` for arguments that the framework cannot express."""
    layers: str = ""
    """The classes of the framework's `nn` that are this op."""
    calls: Mapping[str, Reader | None] = {}
    """The framework's functions that are read as this op. None needs no reader: only its arguments' names differ."""
    renamed: Mapping[str, str] = {}
    """The framework's names for the op's arguments, where they differ."""
    settings: Callable[[Any, Arguments], None] | None = None
    """`settings(layer, found)` corrects the attributes found on one of `layers`, where renaming is not enough."""

    def named_back(self, given: Mapping[str, Any]) -> Arguments:
        """A call's arguments or a layer's attributes, under the catalogue's names."""
        names = {theirs: ours for ours, theirs in self.renamed.items()}
        return {names.get(name.lstrip("_"), name): value for name, value in given.items()}


def own_arguments(op: Op, *inputs: Spec) -> Arguments:
    return op.arguments


def _named(arguments: Arguments, renamed: Mapping[str, str]) -> Arguments:
    return {renamed.get(name, name): value for name, value in arguments.items()}


def layer_row(
    target: str,
    arguments: Callable[..., Arguments] = own_arguments,
    *,
    stored: Mapping[str, WeightLayout] | None = None,
    also: str = "",
    **fields: Any,
) -> Row:
    """An op that is a layer class, built with `arguments(op, *input_specs)`. `also` names other such classes."""

    def spell(op: Op, *inputs: Spec) -> Spelling:
        return layer(target, len(inputs), stored, **_named(arguments(op, *inputs), row.renamed))

    row = Row(spell, f"{target.rpartition('.')[2]} {also}", **fields)
    return row


def function_row(target: str, arguments: Callable[..., Arguments] = own_arguments, **fields: Any) -> Row:
    """An op that is a function of its inputs and of `arguments(op, *input_specs)`."""

    def spell(op: Op, *inputs: Spec) -> Spelling:
        return function(target, len(inputs), **_named(arguments(op, *inputs), row.renamed))

    row = Row(spell, **fields)
    return row


def shared(row: Row, names: str) -> dict[str, Row]:
    """One row for several ops."""
    return dict.fromkeys(names.split(), row)


def collect_rows(package: str, folders: Iterable[str]) -> dict[str, Row]:
    """The `ROWS` of every module of a package, so that adding a family touches no list."""
    rows: dict[str, Row] = {}
    for module in pkgutil.iter_modules(folders):
        rows |= importlib.import_module(f"{package}.{module.name}").ROWS
    return rows


def ops_by_layer(rows: Mapping[str, Row]) -> dict[str, str]:
    return {name: op for op, row in rows.items() for name in row.layers.split()}


def ops_by_call(rows: Mapping[str, Row]) -> dict[str, tuple[str, Reader | None]]:
    """For each function, its op and its reader."""
    return {
        name: (op, reader) for op, row in rows.items() for names, reader in row.calls.items() for name in names.split()
    }
