"""Checks that need the whole case."""

from collections.abc import Mapping

from harness.graph.nodes import Node, all_nodes, free_inputs, needed_for, weights_of
from harness.ops import ShapeError
from harness.support.documents import DocumentError, Location

from .literals import check_size
from .model import Case
from .nodes import is_same
from .training import Stage

# These hand their input's values on, so a label that passes through them is still checked.
_KEEPING_VALUES = frozenset("flatten identity permute reshape squeeze transpose unflatten unsqueeze".split())


def check_indices(case: Case) -> None:
    """Labels and ids lie in the range of the ops that read them."""
    origins = {name: name for name in case.inputs}
    checked = set()
    for node in all_nodes(case.model):
        if node.inputs[0] in origins and (node.op.name in _KEEPING_VALUES or node.name.endswith(".item")):
            origins[node.name] = origins[node.inputs[0]]
        ranges = node.op.index_ranges(*(case.specs[path] for path in node.inputs))
        for operand, path in zip(node.op.input_names(len(node.inputs)), node.inputs, strict=True):
            if operand not in ranges or path not in origins or (origins[path], ranges[operand]) in checked:
                continue
            valid, name = ranges[operand], origins[path]
            checked.add((name, valid))
            values = case.inputs[name].source.possible().ravel()
            outside = values[((values < valid.low) | (values >= valid.high)) & (values != valid.ignored)]
            if outside.size:
                raise DocumentError(
                    ("inputs", name),
                    f"input {name!r} can hold {outside[-1]}, which is out of range: "
                    f"node {node.name!r} ({node.op.name}) takes {valid.low} to {valid.high - 1}",
                )


def check_stage(case: Case, stage: Stage, location: Location, nodes: Mapping[str, Location]) -> None:
    layers = {event.position: event.training for event in stage.events if event.training is not None}
    trains = layers.get(0, stage.training) or any(layers.values())
    for size in (None, *sorted(stage.batch_sizes)):
        try:
            specs = case.specs_at(size)
        except ShapeError as error:
            raise DocumentError(location, f"a batch of {size} does not fit {error}") from None
        for name, given in case.inputs.items():
            if given.carry and (size or not is_same(specs[given.carry], specs[name], case.autocast)):
                problem = "the batch size cannot change" if size else f"that is {specs[given.carry]}, not {specs[name]}"
                raise DocumentError(("inputs", name), f"input {name!r} carries {given.carry!r}, but {problem}")
        for node in all_nodes(case.model):
            check_size(specs[node.name], location, f"node {node.name!r}")
            if trains:
                _check_training(node, [specs[path] for path in node.inputs], nodes[node.name])
    if stage.load and stage.load.kind == "model":
        _check_loaded_model(case, stage, location)


def _check_training(node: Node, specs: list[object], location: Location) -> None:
    try:
        node.op.check_training(*specs)
    except ShapeError as error:
        raise DocumentError(location, f"node {node.name!r} ({node.op.name}) {error}") from None


def _check_loaded_model(case: Case, stage: Stage, location: Location) -> None:
    assert stage.load and stage.load.save.output
    output = stage.load.save.output
    saved = needed_for(case.model, [output])
    carried = [given.carry for given in case.inputs.values() if given.carry]
    wanted = [*(objective.loss for objective in stage.objectives), *carried]
    rest = needed_for(case.model, wanted, given=[output])
    hidden = {item.name for item in saved}.intersection(item.name for item in rest)
    hidden |= set(weights_of(saved)).intersection(weights_of(rest))
    if hidden:
        raise DocumentError(location, f"the saved model gives only {output!r}, but the loss also needs {min(hidden)!r}")
    if output not in (*wanted, *free_inputs(rest)):
        raise DocumentError(location, f"the loss does not use {output!r}, the output of the saved model")
