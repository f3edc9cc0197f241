"""Variants of a case that leave its defaults behind, where bugs hide."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from harness.graph.nodes import Node, all_nodes
from harness.graph.shapes import input_specs
from harness.ops.recurrent import Recurrent
from harness.support.documents import DocumentError
from harness.support.yaml_text import case_text

from . import matrix
from .execution import Sweep, executions
from .feeds import Feeds
from .flat import IN_EVAL_MODE, MOST_LITERALS, Plain, literal, plain
from .load import build_case
from .model import Case
from .resizing import lengthened, linked_axes, resized
from .schema import as_list

__all__ = ["sweeps"]

_MOVED_VALUES = {
    "near_100": (1, 100),
    "near_minus_100": (1, -100),
    "wide": (100, 0),
    "tiny": (1e-6, 0),
    "large_mean": (1, 10_000),
}
_ABOUT_THE_ORIGINAL = ("expect", "compare")
_LONGEST, _SHORTEST_LONG = 3000, 300
"""A sum of ones stalls at 2,048 in float16, and at 256 in bfloat16."""
_MOST_WHEN_LONG = 40_000


def sweeps(case: Case) -> Iterator[Case]:
    """Each valid variant, named `case+label`. A variant differs from the case in one respect."""
    for variant in filter(None, (swept(case, sweep) for sweep in possible_sweeps(case))):
        origin = dataclasses.replace(variant.origin, text=case_text(variant.origin.document))
        yield dataclasses.replace(variant, origin=origin)


def swept(case: Case, sweep: Sweep) -> Case | None:
    """The variant, without the text of a file, which is slow to write."""
    label, documents = sweep
    for document in documents():
        origin = dataclasses.replace(case.origin, name=f"{case.name}+{label}", document=document, choice={}, swept=True)
        try:
            return build_case(dataclasses.replace(origin, text=""))
        except DocumentError:
            continue
    return None


def possible_sweeps(case: Case) -> list[Sweep]:
    """Nothing is built yet, so some of these will turn out not to be valid."""
    return list(_Sweeps(case).all())


class _Sweeps:
    def __init__(self, case: Case) -> None:
        self._case = case
        whole = matrix.substituted(case.origin.document, case.origin.choice)
        self._document = {key: value for key, value in whole.items() if key not in _ABOUT_THE_ORIGINAL}

    def all(self) -> Iterator[Sweep]:
        case = self._case
        for node in {node.layer: node for node in all_nodes(case.model)}.values():
            yield from self._of_layer(node)
        for name in self._document["inputs"]:
            yield from self._of_input(name)
        if any(next(stage.steps()).training for stage in case.stages):
            yield _sweep("eval", self._in_eval_mode)
        if not case.optimizers and case.specs[case.model[-1].name].size > 1:
            yield _sweep("summed", self._summed)
        yield from executions(case, self._document)

    def _of_layer(self, node: Node) -> Iterator[Sweep]:
        for slot, path in node.weights.items():
            weight = self._case.weights[path]
            if path == f"{node.layer}.{slot}" and not weight.is_buffer:
                if not weight.frozen:
                    yield _sweep(f"frozen={path}", self._frozen, node, slot)
                if "weights" not in self._document:
                    yield _sweep(f"zeros={path}", self._zero_weight, node, slot)
        specs = input_specs(node, self._case.specs)
        for argument in (name for name, value in node.op.arguments.items() if value is True):
            left = node.op.model_copy(update={argument: False}).slots(*specs)
            if len(left) < len(node.weights):
                yield _sweep(f"absent={node.layer}.{argument}", self._absent, node, argument, list(left))

    def _of_input(self, name: str) -> Iterator[Sweep]:
        spec, given = self._case.specs[name], self._case.inputs[name]
        if spec.is_float:
            label = "no_gradient" if given.requires_grad else "gradient"
            yield _sweep(f"{label}={name}", self._with_keys, name, {"requires_grad": not given.requires_grad})
        is_first = name == next(iter(self._document["inputs"]))
        if is_first:
            yield from (
                _sweep(f"size_one={axis}", self._size_one, name, axis)
                for axis in np.flatnonzero(np.subtract(spec.shape, 1)).tolist()
            )
        if (is_first or spec.dtype == "int64") and self._may_be_lengthened():
            yield from (_sweep(f"long={name}.{axis}", self._long, name, axis) for axis in range(len(spec.shape)))
        if spec.dtype == "int64" and spec.size > 1:
            yield _sweep(f"one_index={name}", self._with_values, name, _all_as_the_first)
        if spec.is_float and self._takes_any_value(name):
            yield _sweep(f"ones={name}", self._with_keys, name, {"scale": 0, "offset": 1})
            yield _sweep(f"zeros={name}", self._zeros, name)
            yield _sweep(f"ties={name}", self._ties, name)
            for label, (scale, offset) in _MOVED_VALUES.items():
                keys = {"scale": given.source.scale * scale, "offset": given.source.offset * scale + offset}
                yield _sweep(f"{label}={name}", self._with_keys, name, keys)

    def _may_be_lengthened(self) -> bool:
        """A computed position could leave the table that it is looked up in, and a long recurrence is slow to judge."""
        nodes = all_nodes(self._case.model)
        return not any(self._case.specs[node.name].dtype == "int64" or isinstance(node.op, Recurrent) for node in nodes)

    def _takes_any_value(self, name: str) -> bool:
        """Not if the case gives it a range, or a loss reads it as a target or a probability."""
        for node in all_nodes(self._case.model):
            operands = dict(zip(node.op.input_names(len(node.inputs)), node.inputs, strict=True))
            if operands.get("target") == name or (node.op.name == "binary_cross_entropy" and name in node.inputs):
                return False
        return not self._document["inputs"][name].get("uniform")

    def _editing(self, node: Node) -> tuple[Plain, Plain]:
        """A copy of the document, and the node's entry in it."""
        document = plain(self._document)
        layers, entry = document["model"], Plain()
        for name in node.layer.split("."):
            if entry.get("op") == "cond":
                layers, entry = entry[name], {}
                continue
            layers[:] = [{"op": each} if isinstance(each, str) else each for each in layers]
            entry = next(each for at, each in enumerate(layers) if _name_of(each, at) == name)
            layers = entry.get("layers")
        return document, entry

    def _frozen(self, node: Node, slot: str) -> Iterator[Plain]:
        document, entry = self._editing(node)
        entry["frozen"] = [*as_list(entry.get("frozen", [])), slot]
        yield document

    def _zero_weight(self, node: Node, slot: str) -> Iterator[Plain]:
        document, entry = self._editing(node)
        entry.setdefault("init", {})[slot] = 0
        yield document

    def _absent(self, node: Node, argument: str, left: list[str]) -> Iterator[Plain]:
        document, entry = self._editing(node)
        entry[argument] = False
        entry["frozen"] = [slot for slot in as_list(entry.get("frozen", [])) if slot in left]
        for key in ("init", "tie"):
            entry[key] = {slot: value for slot, value in entry.get(key, {}).items() if slot in left}
        yield document

    def _with_keys(self, name: str, keys: Plain) -> Iterator[Plain]:
        document = plain(self._document)
        document["inputs"][name] |= keys
        yield document

    def _with_values(self, name: str, change: Callable[[Any], Any]) -> Iterator[Plain]:
        """The first batch, changed, at every step."""
        case, stage = self._case, self._case.stages[0]
        if case.specs[name].size <= MOST_LITERALS and not case.inputs[name].carry:
            batch = Feeds(case, stage).at(dataclasses.replace(next(stage.steps()), batch_size=None), 0).inputs[name]
            document = plain(self._document)
            values = literal(np.asarray(change(batch), batch.dtype))
            document["inputs"][name] = {"values": values, "requires_grad": case.inputs[name].requires_grad}
            yield document

    def _zeros(self, name: str) -> Iterator[Plain]:
        yield from self._with_values(name, _half_zeroed)
        yield from self._with_keys(name, {"scale": 0, "offset": 0})

    def _ties(self, name: str) -> Iterator[Plain]:
        yield from self._with_values(name, _to_halves)
        yield from self._with_keys(name, {"scale": 0, "offset": 0.5})

    def _size_one(self, name: str, axis: int) -> Iterator[Plain]:
        shapes = {given: self._case.specs[given].shape for given in self._document["inputs"]}
        for axes in reversed(list(linked_axes(shapes, name, axis))):
            yield resized(self._document, shapes, axes, slice(1))

    def _long(self, name: str, axis: int) -> Iterator[Plain]:
        shapes = {given: self._case.specs[given].shape for given in self._document["inputs"]}
        for axes in reversed(list(linked_axes(shapes, name, axis))):
            names = [given for given, _ in axes]
            across = max(self._case.specs[given].size for given in names) // shapes[name][axis]
            are_literals = any("values" in self._document["inputs"][given] for given in names)
            length = min(_LONGEST, (MOST_LITERALS if are_literals else _MOST_WHEN_LONG) // across)
            if len(set(names)) == len(names) and shapes[name][axis] < _SHORTEST_LONG <= length:
                yield lengthened(self._document, axes, length)

    def _summed(self) -> Iterator[Plain]:
        document = plain(self._document)
        document["model"].append({"op": "sum"})
        yield document

    def _in_eval_mode(self) -> Iterator[Plain]:
        document = plain(self._document)
        stages = [stage for stage in (document.get("train"), *document.get("phases", [])) if stage]
        for stage in stages:
            if "events" in stage or stage is stages[0] or not document.get("train"):
                others = [event | {"layers": None} for event in stage.get("events", [])]
                stage["events"] = [*IN_EVAL_MODE["events"], *others]
        yield document if stages else document | {"phases": [plain(IN_EVAL_MODE)]}


def _sweep(label: str, documents: Callable[..., Iterable[Plain]], *arguments: Any) -> Sweep:
    return label, functools.partial(documents, *arguments)


def _name_of(entry: Plain, position: int) -> str:
    return f"{entry['op']}_{position}" if entry.get("name") is None else str(entry["name"])


def _half_zeroed(batch: Any) -> Any:
    return np.where(np.abs(batch) <= np.median(np.abs(batch)), 0, batch)


def _all_as_the_first(batch: Any) -> Any:
    return np.full_like(batch, batch.flat[0])


def _to_halves(batch: Any) -> Any:
    """Many kinks lie at multiples of a half too."""
    return np.round(batch * 2) / 2
