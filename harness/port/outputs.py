"""Finds all that a model returns, and pairs the two sides' outputs."""

import inspect
import numbers
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from harness.ops.arrays import HostArray
from harness.support.pytree import children

_DEEPEST = 8


def returned(output: Any, is_tensor: Callable[[Any], bool]) -> tuple[dict[str, Any], list[str]]:
    """The tensors and numbers by a label such as `[1].loc`, and the labels of what cannot be looked into.

    What is no tensor becomes an array. An object that is no container shows the tensors among its attributes.
    """
    found, opaque, seen = dict[str, Any](), list[str](), set[int]()
    waiting = [("", output, 0, False)]
    while waiting:
        label, node, depth, is_attribute = waiting.pop()
        if is_tensor(node):
            found[label] = node
        elif isinstance(node, np.ndarray | numbers.Number | np.bool_):
            if not is_attribute or isinstance(node, np.ndarray):
                found[label] = np.asarray(node)
        elif isinstance(node, str):
            if not is_attribute:
                found[label] = _as_array(node)
        elif node is not None and id(node) not in seen and depth < _DEEPEST:
            seen.add(id(node))
            if isinstance(node, Mapping | tuple | list) or children(node):
                parts = [(f"{label}[{key!r}]", part, depth + 1, is_attribute) for key, part in children(node).items()]
            elif hasattr(node, "__dict__") and not inspect.isroutine(node) and not hasattr(node, "state_dict"):
                parts = [(f"{label}.{key}", part, depth + 1, True) for key, part in vars(node).items()]
                # A normal distribution and a Laplace one hold the same two tensors.
                if "distribution" in type(node).__module__:
                    found[f"{label}.type"] = _as_array(type(node).__name__)
            else:
                parts, opaque = [], opaque + [label] * (not is_attribute)
            waiting += reversed(parts)
    return found, opaque


def _as_array(text: str) -> HostArray:
    return np.array([len(text), *map(ord, text)])


def link_outputs(reference: Mapping[str, HostArray], port: Mapping[str, HostArray]) -> dict[str, str]:
    """From the label of each output of the port to that of the reference: by key, position or size."""
    ours, theirs = list(reference), list(port)
    shared = [label for label in theirs if label in ours and ("'" in label or "." in label)]
    if shared and len(ours) != len(theirs):
        return {label: label for label in theirs if label in ours}
    if len(ours) == len(theirs):
        rest = (label for label in ours if label not in shared)
        return {label: label if label in shared else next(rest) for label in theirs}
    links, start = {}, 0
    for label, value in port.items():
        fitting = [position for position in range(start, len(ours)) if reference[ours[position]].size == value.size]
        if fitting:
            links[label], start = ours[fitting[0]], fitting[0] + 1
    return links or dict(zip(theirs[:1], ours[:1], strict=False))


def missing_keys(reference: Collection[str], port: Collection[str], links: Mapping[str, str]) -> list[str]:
    """Where both return a dict: the reference's entries that the port lacks. Nested ones, such as a cache, may go."""
    keyed = [label for label in reference if re.fullmatch(r"\['[^']*'\]", label)]
    # What the port has left over may be those entries under other names.
    if set(keyed).isdisjoint(port) or any(label not in links for label in port):
        return []
    return [label for label in keyed if label not in links.values()]
