"""Find and replace the tensors inside tuples, lists, mappings and dataclasses."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any


def _children(tree: Any) -> dict[Any, Any]:
    if isinstance(tree, Mapping):
        return dict(tree)
    if isinstance(tree, tuple | list):
        return dict(enumerate(tree))
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    return {}


def leaves(tree: Any, is_leaf: Callable[[Any], bool]) -> dict[str, Any]:
    """The leaves in order, by a label such as `[1][0]` or `['logits']`."""
    found = {}
    pending = [("", tree)]
    while pending:
        label, node = pending.pop()
        if is_leaf(node):
            found[label] = node
        else:
            pending += reversed([(f"{label}[{key!r}]", child) for key, child in _children(node).items()])
    return found


def replaced(tree: Any, replacements: Mapping[int, Any]) -> Any:
    """The tree with the objects of these ids replaced. Containers with no change are kept, not copied."""
    if id(tree) in replacements:
        return replacements[id(tree)]
    old = _children(tree)
    new = {key: replaced(child, replacements) for key, child in old.items()}
    changed = {key: child for key, child in new.items() if child is not old[key]}
    if not changed:
        return tree
    if isinstance(tree, tuple):
        return getattr(type(tree), "_make", type(tree))(new.values())
    result = copy.copy(tree)
    for key, child in changed.items():
        if isinstance(tree, Mapping | list):
            result[key] = child
        else:
            object.__setattr__(result, key, child)
    return result
