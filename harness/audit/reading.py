"""Reads a recorded call as claims on the catalogue, through its framework's table of kernels."""

import functools
from collections.abc import Iterator, Mapping
from importlib.metadata import entry_points
from typing import Any, NamedTuple

import numpy as np

from harness.adapter.calls import Kernel, KernelCall
from harness.ops.dtypes import BFLOAT16, FLOATS
from parity_recorder.events import Begin, End, Tensor

_EACH = "_foreach_"


class Part(NamedTuple):
    """A call, or what a call on lists of tensors does with one member of each."""

    call: KernelCall
    owner: str
    """The parameter that it works on, if any."""


@functools.cache
def kernel_table(framework: str) -> Mapping[str, Kernel]:
    tables = entry_points(group="parity_harness.kernels", name=framework)
    return {name: kernel for table in tables for name, kernel in table.load().items()}


def kernel_name(op: str) -> str:
    """`aten._foreach_add_` is read as `add`."""
    name = op.partition(".")[2].removeprefix(_EACH)
    return name if name.endswith("__") else name.removesuffix("_")


def defined_ops(framework: str, namespace: str) -> list[str]:
    """Every form of the kernels that need no replay."""
    names = (name for name, kernel in kernel_table(framework).items() if not kernel.is_partial)
    return [f"{namespace}.{start}{name}{end}" for name in names for start in ("", _EACH) for end in ("", "_")]


def array_of(tensor: Tensor) -> Any:
    return tensor.values.view(BFLOAT16.name) if tensor.dtype == BFLOAT16.name else tensor.values


def tensors_of(values: Any) -> Iterator[Tensor]:
    for value in values:
        yield from (each for each in (value if isinstance(value, list) else [value]) if isinstance(each, Tensor))


def outputs_of(end: End) -> list[Tensor]:
    return list(tensors_of([*end.results, *end.written.values()]))


def has_floats(begin: Begin, end: End) -> bool:
    return any(each.dtype in FLOATS for each in (*tensors_of(begin.arguments.values()), *outputs_of(end)))


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(part) for part in value]
    return array_of(value) if isinstance(value, Tensor) else value


def _part(name: str, arguments: Mapping[str, Any], results: list[Any], written: Mapping[str, Any]) -> Part:
    owner = next((tensor.name for tensor in tensors_of(arguments.values()) if tensor.name), "")
    given, after = ({key: _plain(value) for key, value in each.items()} for each in (arguments, written))
    return Part(KernelCall(name, given, _plain(results), after), owner)


def parts_of(begin: Begin, end: End) -> Iterator[Part]:
    name, arguments = kernel_name(begin.op), begin.arguments
    lists = [each for each in arguments.values() if isinstance(each, list) and any(tensors_of(each))]
    if not begin.op.partition(".")[2].startswith((_EACH, "_fused_")) or not lists:
        yield _part(name, arguments, end.results, end.written)
        return
    for position in range(len(lists[0])):

        def member(value: Any, position: int = position) -> Any:
            return (value[position] if value else None) if isinstance(value, list) else value

        written = {key: member(value) for key, value in end.written.items()}
        results = [*map(member, end.results)] or [written[begin.written[0]]]
        own = {key: member(value) for key, value in arguments.items()}
        if isinstance(scalars := own.get("scalars"), Tensor):
            own["scalars"] = float(np.asarray(scalars.values)[position])
        yield _part(name, own, results, written)
