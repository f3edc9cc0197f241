"""Ways to cut a flat case. Each gives documents to try, the boldest first; most need mending, and some are invalid."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from harness.adapter.driver import CaseStep
from harness.case.flat import IN_EVAL_MODE, MOST_LITERALS, Plain, literal, plain
from harness.case.model import Case
from harness.case.resizing import linked_axes, resized, without_axes
from harness.case.sources import Table
from harness.ops.arrays import HostArray
from harness.ops.dtypes import float_dtype, widened
from harness.results import Finding, Result

from .drafts import SIDES, entries, objectives, stages
from .isolation import input_keys, own_step, stand_in

_STRUCTURE = ("op", "name", "inputs", "if", "type", "values", "shape", "init", *SIDES)
_SHORT_AXIS = 32


@dataclass(frozen=True)
class Witness:
    """A case that gave the finding."""

    case: Case
    result: Result
    finding: Finding

    @functools.cached_property
    def case_step(self) -> CaseStep | None:
        return own_step(self.case, self.finding.step)

    def copy(self) -> Plain:
        document: Plain = plain(self.case.origin.document)
        return document


Move: TypeAlias = Callable[[Witness], Iterator[Plain]]


def shorter_training(witness: Witness) -> Iterator[Plain]:
    untrained = {key: value for key, value in witness.copy().items() if key not in ("train", "phases")}
    yield plain(untrained)
    yield plain(untrained | {"phases": [IN_EVAL_MODE]})
    document = witness.copy()
    for stage, keys in zip(witness.case.stages, stages(document), strict=False):
        keys["steps"] = min(stage.length, witness.finding.step - stage.first_step + 1)
    if "phases" in document:
        document["phases"] = [phase for phase in document["phases"] if phase["steps"] > 0]
    yield document
    for position, stage in enumerate(witness.case.stages):
        for choice in range(len(stage.objectives)) if len(stage.objectives) > 1 else ():
            document = witness.copy()
            keys = stages(document)[position]
            keys |= keys.pop("alternate")[choice]
            yield document
    document = witness.copy()
    for objective in objectives(document):
        if optimizer := objective.get("optimizer"):
            objective["optimizer"] = {"type": "sgd", "lr": 0.1} | {
                key: optimizer[key] for key in ("schedule", "clip") if key in optimizer
            }
    yield document


def fewer_nodes(witness: Witness) -> Iterator[Plain]:
    yield from _shorter_tails(witness)
    nodes = [(path, entry) for path, entry, _ in entries(witness.copy()["model"])]
    for path, entry in reversed(nodes):
        for side in SIDES if entry["op"] == "cond" else ():
            yield _inlined(witness.copy(), entry["name"], side)
        for recorded in (False, True) if witness.case_step else ():
            assert witness.case_step
            document = _replaced(witness.copy(), entry["name"], entry["name"])
            document["inputs"][entry["name"]] = stand_in(witness.case, witness.case_step, path, recorded)
            yield document
        for source in dict.fromkeys(entry["inputs"]):
            yield _replaced(witness.copy(), entry["name"], source)


def _shorter_tails(witness: Witness) -> Iterator[Plain]:
    """The model up to the guilty node, then up to each later one. An optimizer needs a sum at the end."""
    names = [entry["name"] for entry in witness.case.origin.document["model"]]
    guilty = witness.finding.node.partition(".")[0]
    for end in range(names.index(guilty) + 1 if guilty in names else 1, len(names)):
        document = witness.copy()
        del document["model"][end:]
        if witness.case.optimizers:
            document["model"].append({"op": "sum", "name": names[-1], "inputs": [names[end - 1]]})
        yield document


def _replaced(document: Plain, name: str, source: str) -> Plain:
    """Without a node. What read it reads `source`."""
    for _, entry, siblings in list(entries(document["model"])):
        entry["inputs"] = [source if given == name else given for given in entry["inputs"]]
        if entry.get("if") == name:
            entry["if"] = source
        if entry["name"] == name:
            siblings.remove(entry)
    return document


def _inlined(document: Plain, name: str, side: str) -> Plain:
    """With one side of a branch in its place."""
    branch, siblings = next((entry, held) for _, entry, held in entries(document["model"]) if entry["name"] == name)
    nodes, position = branch.pop(side, []), siblings.index(branch)
    siblings[position:position] = nodes
    return _replaced(document, name, nodes[-1]["name"] if nodes else branch["inputs"][0])


def no_data_files(witness: Witness) -> Iterator[Plain]:
    for recorded in (False, True) if witness.case_step else ():
        assert witness.case_step
        document = witness.copy()
        for name, given in witness.case.inputs.items():
            if isinstance(given.source, Table):
                document["inputs"][name] = stand_in(witness.case, witness.case_step, name, recorded)
        yield document


def smaller_inputs(witness: Witness) -> Iterator[Plain]:
    document = witness.case.origin.document
    shapes = {name: witness.case.specs[name].shape for name in document["inputs"]}
    for name, shape in shapes.items():
        is_literal = "values" in document["inputs"][name]
        for axis, size in enumerate(shape):
            groups = list(linked_axes(shapes, name, axis))
            for kept in _below(size):
                # The values that matter may lie at either end.
                for part in (slice(kept), slice(-kept, None))[: 1 + is_literal]:
                    yield from (resized(document, shapes, axes, part) for axes in groups)
            if size == 1 and len(shape) > 1:
                yield from (without_axes(document, axes) for axes in groups[1:] or groups)
        if is_literal and witness.case.specs[name].dtype == "int64":
            # Smaller labels let the number of classes fall.
            lower = witness.copy()
            lower["inputs"][name]["values"] = np.minimum(document["inputs"][name]["values"], 1).tolist()
            yield lower


def _below(size: int) -> list[int]:
    # A sum that is kept in half precision needs hundreds of terms, which are too many to drop one by one.
    between = [size - (size >> shift) for shift in range(2, size.bit_length() - 1)] if size > _SHORT_AXIS else []
    return [smaller for smaller in dict.fromkeys((1, 2, (size + 1) // 2, *between, size - 1)) if 0 < smaller < size]


def fewer_settings(witness: Witness) -> Iterator[Plain]:
    """Leave out each argument, key, event or phase, and lower each whole number."""
    document = witness.case.origin.document
    if "dtype" in document:
        single = witness.copy()
        for holder in (single, *single["inputs"].values()):
            if holder.get("dtype") == document["dtype"]:
                del holder["dtype"]
        yield single
    for way in ("layout", "autocast", "inference"):
        if way in document:
            yield {key: value for key, value in witness.copy().items() if key != way}
    for index, (holder, key) in enumerate(_settings(document)):
        value = holder[key]
        lower = [*_below(value), *([0] if value > 0 else [])] if type(value) is int else []
        for replacement in (None, *lower):
            copy = witness.copy()
            changed, _ = _settings(copy)[index]
            if replacement is None:
                del changed[key]
            else:
                changed[key] = replacement
            yield copy


def _settings(document: Plain) -> list[tuple[Any, Any]]:
    """Each mapping or list that holds a setting, with the setting's key. Outer ones come first."""
    holders: list[Any] = [document[key] for key in ("train", "phases") if key in document]
    holders += [*(entry for _, entry, _ in entries(document["model"])), *document["inputs"].values()]
    found = []
    for holder in holders:
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            if key not in _STRUCTURE:
                found.append((holder, key))
                if isinstance(holder[key], dict | list):
                    holders.append(holder[key])
    return found


def with_literals(witness: Witness) -> Iterator[Plain]:
    """The values that were drawn, written out: short ones first. Literals stay the same when a shape is cut."""
    case, case_step = witness.case, witness.case_step
    if not case_step or sum(case.specs[path].size for path in (*case.inputs, *case.weights)) > MOST_LITERALS:
        return
    weights = case.initial_weights()
    for digits in (2, 4, None):
        document = witness.copy()
        for name, keys in document["inputs"].items():
            if not keys.get("carry"):
                value = _rounded(case_step.feeds[0].inputs[name], digits)
                document["inputs"][name] = input_keys(case, case.specs[name], value, case.inputs[name].requires_grad)
        for path, entry, _ in entries(document["model"]):
            own = [weight for weight in weights if weight.startswith(f"{path}.") and entry["op"] != "cond"]
            entry["init"] = {
                weight.removeprefix(f"{path}."): literal(_rounded(weights[weight], digits)) for weight in own
            }
        yield document


def _rounded(array: HostArray, digits: int | None) -> HostArray:
    if digits is None or float_dtype(array) is None:
        return array
    return np.char.mod(f"%.{digits}g", widened(array)).astype(float)


CUTS: tuple[Move, ...] = (shorter_training, fewer_nodes, no_data_files)
TRIMS: tuple[Move, ...] = (smaller_inputs, fewer_settings)
