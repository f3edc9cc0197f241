"""Writes a case as a flat document: no matrix, sequential or unroll, and every name and input spelt out."""

import json
from typing import Any, TypeAlias

from harness.graph import Optimizer
from harness.graph.nodes import Branch, Graph, Node, all_items
from harness.graph.shapes import mask_of
from harness.ops.arrays import HostArray
from harness.ops.definition import Definition
from harness.ops.dtypes import widened

from . import matrix
from .files import DataFiles
from .limits import DEFAULT_MEMORY_GIB, GIB
from .model import Case
from .sources import Random
from .training import Event, Objective, Stage

Plain: TypeAlias = dict[str, Any]
"""A case's document, or a mapping inside one."""

IN_EVAL_MODE: Plain = {"name": "eval", "steps": 1, "events": [{"step": 0, "layers": "eval"}]}
MOST_LITERALS = 20_000
"""The numbers that a shrunk case may spell out. A case file has a limited size."""


def plain(value: Any) -> Any:
    """A deep copy, with lists for tuples."""
    return json.loads(json.dumps(value))


def literal(array: HostArray) -> Any:
    """Floats take the fewest digits that give the same bits in their dtype."""
    array = widened(array)
    return (array.astype(str).astype(float) if array.dtype.kind == "f" else array).tolist()


def arguments_of(definition: Definition) -> Plain:
    return definition.model_dump(exclude_defaults=True)


def choice_of(definition: Definition) -> Plain:
    return {"type": definition.name, **arguments_of(definition)}


def heading(case: Case) -> Plain:
    keys = {"seed": (case.seed, 0), "dtype": (case.dtype, "float32"), "tf32": (case.tf32, False)}
    keys |= {"autocast": (case.autocast, None), "inference": (case.inference, False), "layout": (case.layout, None)}
    keys["memory_gib"] = (case.memory_limit / GIB, DEFAULT_MEMORY_GIB)
    return {key: value for key, (value, usual) in keys.items() if value != usual}


class Flat:
    """It leaves out `expect`, `compare` and `loosen`, which would not survive a cut."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self.names = {name: name for name in case.inputs}
        """The new name of each input and node."""
        taken = set(case.inputs)
        for item in all_items(case.model):
            name = item.name.replace(".", "_")
            while name in taken:
                name += "_"
            taken.add(name)
            self.names[item.name] = name
        self._weights: dict[str, str] = {}
        self._initial = case.initial_weights()
        self._fits_in_literals = sum(value.size for value in self._initial.values()) <= MOST_LITERALS

    def document(self) -> Plain:
        document = heading(self._case) | {"inputs": self._inputs(), "model": self._graph(self._case.model, "")}
        stages = [self._stage(stage) for stage in self._case.stages]
        if self._case.stages[0].name is not None:
            document["phases"] = stages
        elif self._case.optimizers:
            document["train"] = stages[0]
        copied: Plain = plain(document)
        return copied

    def _inputs(self) -> Plain:
        origin = self._case.origin
        inputs: Plain = plain(matrix.substituted(origin.document, origin.choice)["inputs"])
        files = DataFiles(origin.path, origin.data_dir)
        for name, keys in inputs.items():
            if carry := self._case.inputs[name].carry:
                keys["carry"] = self.names[carry]
            for kind in ("file", "text"):
                if keys.get(kind) and (found := files.find(keys[kind])):
                    keys[kind] = str(found.absolute())
        return inputs

    def _graph(self, graph: Graph, scope: str) -> list[Plain]:
        return [self._node(item, scope) if isinstance(item, Node) else self._branch(item, scope) for item in graph]

    def _branch(self, branch: Branch, scope: str) -> Plain:
        name, sides = self.names[branch.name], {"then": branch.then, "else": branch.otherwise}
        passed_on = next((block.result for block in sides.values() if not block.nodes), branch.condition)
        entry = {"op": "cond", "name": name, "inputs": [self.names[passed_on]], "if": self.names[branch.condition]}
        return entry | {side: self._graph(block.nodes, f"{scope}{name}.{side}.") for side, block in sides.items()}

    def _node(self, node: Node, scope: str) -> Plain:
        name = self.names[node.name]
        inputs = [self.names[path] for path in node.inputs if path != mask_of(node.name)]
        entry: Plain = {"op": node.op.name, "name": name, "inputs": inputs, **arguments_of(node.op)}
        slots = node.op.slots(*(self._case.specs[path] for path in node.inputs))
        for slot, path in node.weights.items():
            weight = self._case.weights[path]
            if path in self._weights and not weight.is_buffer:
                entry.setdefault("tie", {})[slot] = self._weights[path]
                continue
            self._weights[path] = f"{scope}{name}.{slot}"
            source = weight.source
            # A draw follows from the path, so a weight keeps its values under a new one only as a literal.
            if self._fits_in_literals and (self._weights[path] != path or not isinstance(source, Random)):
                entry.setdefault("init", {})[slot] = literal(self._initial[path])
            elif isinstance(source, Random) and (source.first, source.second) != slots[slot].uniform:
                entry.setdefault("init", {})[slot] = {source.kind: [source.first, source.second]}
            if weight.frozen:
                entry.setdefault("frozen", []).append(slot)
        return entry

    def _paths(self, paths: tuple[str, ...]) -> list[str]:
        return [self._weights[path] for path in paths]

    def _stage(self, stage: Stage) -> Plain:
        objectives = [self._objective(each) for each in stage.objectives]
        keys: Plain = {"name": stage.name, "mode": stage.mode, "steps": stage.length}
        keys |= objectives[0] if len(objectives) == 1 else {"alternate": objectives}
        keys |= {
            "first_batch": stage.first_batch if stage.first_step or stage.first_batch else None,
            "losses": "outside" if stage.losses_outside else None,
            "accumulate": stage.accumulate if stage.accumulate > 1 else None,
            "places": stage.places if stage.places > 1 else None,
            "sorted_gradients": stage.sorted_gradients or None,
            "events": [self._event(event) for event in stage.events] or None,
        }
        if stage.loader:
            keys["loader"] = {key: value for key, value in vars(stage.loader).items() if key != "batch_size"}
        if stage.load:
            keys["load"] = {"from": stage.load.stage, "as": stage.load.kind}
        if save := stage.save:
            files = save.program_file and {"program": save.program_file, "parameters": save.parameters_file}
            keys["save"] = _present(
                {"as": save.kind, "output": save.output and self.names[save.output], "files": files}
            )
        return _present(keys)

    def _objective(self, objective: Objective) -> Plain:
        optimizer = objective.optimizer and self._optimizer(objective.optimizer)
        return _present({"loss": self.names[objective.loss], "optimizer": optimizer})

    def _optimizer(self, optimizer: Optimizer) -> Plain:
        groups = []
        for group in optimizer.groups:
            if own := group.rule.differences(optimizer.rule):
                groups.append({"params": self._paths(group.parameters), **own})
        is_partial = len(optimizer.parameters) < len(self._case.stages[0].parameters)
        return choice_of(optimizer.rule) | _present(
            {
                "params": self._paths(optimizer.parameters) if is_partial else None,
                "groups": groups or None,
                "schedule": optimizer.schedule and choice_of(optimizer.schedule),
                "clip": optimizer.clip and choice_of(optimizer.clip),
                "loss_scale": optimizer.loss_scale and (arguments_of(optimizer.loss_scale) or True),
            }
        )

    def _event(self, event: Event) -> Plain:
        return _present(
            {
                "step": event.position,
                "freeze": self._paths(event.freeze) or None,
                "unfreeze": self._paths(event.unfreeze) or None,
                "layers": {True: "train", False: "eval", None: None}[event.training],
                "lr": event.lr,
                "batch": event.batch_size,
            }
        )


def _present(keys: Plain) -> Plain:
    return {key: value for key, value in keys.items() if value is not None}
