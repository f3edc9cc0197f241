"""Makes a valid case of a flat document that has been cut, by mending what the cut left dangling."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from harness.case.flat import IN_EVAL_MODE, Plain, plain
from harness.case.load import build_case
from harness.case.model import Case, Origin
from harness.graph.nodes import weights_of
from harness.ops.specs import Shape
from harness.support.documents import DocumentError

SIDES = ("then", "else")


def entries(model: list[Plain], scope: str = "") -> Iterator[tuple[str, Plain, list[Plain]]]:
    """Each node of a flat model, those in branches too, with its path and the list that holds it."""
    for entry in model:
        path = scope + entry["name"]
        for side in SIDES if entry["op"] == "cond" else ():
            yield from entries(entry.get(side, []), f"{path}.{side}.")
        yield path, entry, model


def stages(document: Plain) -> list[Plain]:
    return document.get("phases") or ([document["train"]] if "train" in document else [])


def objectives(document: Plain) -> list[Plain]:
    return [objective for stage in stages(document) for objective in stage.get("alternate") or [stage]]


def fitted(values: Any, shape: Shape) -> Any:
    """A literal cut to a shape. One number stands for any shape, and stays."""
    array = np.array(values)
    if array.ndim == len(shape) and all(np.greater_equal(array.shape, shape)):
        return array[tuple(map(slice, shape))].tolist()
    return np.resize(array, shape).tolist() if array.ndim else values


def mended(document: Plain, origin: Origin) -> Case | None:
    """The case, or None if the cut cannot be mended. The document is changed."""
    try:
        _drop_unread(document)
        model = _built(_model_alone(document), origin)
        _mend_weights(document, model)
        _mend_training(document, model)
        return _built(document, origin)
    except DocumentError:
        return None


def _built(document: Plain, origin: Origin) -> Case:
    return build_case(dataclasses.replace(origin, document=document, choice={}, text=""))


def _drop_unread(document: Plain) -> None:
    nodes = list(entries(document["model"]))
    names = {entry["name"] for _, entry, _ in nodes}
    for keys in document["inputs"].values():
        if keys.get("carry") not in names:
            keys.pop("carry", None)
    for holder, key in [(each, "loss") for each in objectives(document)] + _saves(document):
        if holder.get(key) not in names:
            holder.pop(key, None)
    last = document["model"][-1]["name"] if document["model"] else None
    wanted = {objective.get("loss", last) for objective in objectives(document)} or {last}
    wanted |= {holder.get(key, last) for holder, key in _saves(document)}
    wanted |= {keys.get("carry") for keys in document["inputs"].values()}
    for _, entry, siblings in reversed(nodes):
        if entry["name"] not in wanted:
            siblings.remove(entry)
            continue
        wanted.update(entry["inputs"], [entry.get("if")])
        wanted.update(entry[side][-1]["name"] for side in SIDES if entry.get(side))
    document["inputs"] = {name: keys for name, keys in document["inputs"].items() if name in wanted}


def _saves(document: Plain) -> list[tuple[Plain, str]]:
    return [(stage["save"], "output") for stage in stages(document) if stage.get("save", {}).get("as") == "model"]


def _model_alone(document: Plain) -> Plain:
    """Enough of a case to tell its weights and their shapes."""
    alone: Plain = plain({key: value for key, value in document.items() if key not in ("train", "phases")})
    for _, entry, _ in entries(alone["model"]):
        for key in ("init", "frozen", "tie"):
            entry.pop(key, None)
    return alone | {"phases": [IN_EVAL_MODE]}


def _mend_weights(document: Plain, model: Case) -> None:
    weights = weights_of(model.model)
    for path, entry, _ in entries(document["model"]):
        own = {
            weight.removeprefix(f"{path}."): model.specs[weight] for weight in weights if weight.startswith(f"{path}.")
        }
        entry["init"] = {
            slot: given if isinstance(given, dict) else fitted(given, own[slot].shape)
            for slot, given in entry.get("init", {}).items()
            if slot in own
        }
        entry["frozen"] = [slot for slot in entry.get("frozen", []) if slot in own]
        entry["tie"] = {slot: to for slot, to in entry.get("tie", {}).items() if slot in own and to in weights}
        _drop_empty(entry, "init", "frozen", "tie")


def _mend_training(document: Plain, model: Case) -> None:
    def keep_existing(holder: Plain, key: str) -> None:
        holder[key] = [path for path in holder.get(key, []) if path in model.weights]
        _drop_empty(holder, key)

    for optimizer in filter(None, (objective.get("optimizer") for objective in objectives(document))):
        groups = optimizer.get("groups", [])
        for holder in (optimizer, *groups):
            keep_existing(holder, "params")
        optimizer["groups"] = [group for group in groups if "params" in group]
        _drop_empty(optimizer, "groups")
    for stage in stages(document):
        for event in stage.get("events", []):
            keep_existing(event, "freeze")
            keep_existing(event, "unfreeze")
        stage["events"] = [
            event
            for event in stage.get("events", [])
            if len(event) > 1 and event.get("step", 0) < stage.get("steps", 0)
        ]
        _drop_empty(stage, "events")
    _drop_empty(document, "phases")


def _drop_empty(holder: Plain, *keys: str) -> None:
    for key in keys:
        if key in holder and not holder[key]:
            del holder[key]
