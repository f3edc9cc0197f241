"""Seeded, valid, small cases. Each op and optimizer proposes its own arguments."""

import json
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from harness.case.load import build_case
from harness.case.model import Case, Origin
from harness.ops import CLIPS, OPS, RULES, SCHEDULES, ShapeError, Spec
from harness.ops.specs import Domain, Draw, IndexRange, Proposal

_MOST_ELEMENTS = 4000
_ATTEMPTS = 40
_INTEGERS = IndexRange(5, low=-4)
"""For an op that takes any."""
_RANGES: dict[Domain, tuple[float, float]] = {"positive": (0.2, 3), "unit": (0.05, 0.95)}
_MOST_NODES = 5


def random_case(seed: int) -> Case:
    """A model of a few ops, with a random schedule."""
    rng = random.Random(seed)
    names = list(OPS)
    document = random_document(rng, [rng.choice(names) for _ in range(rng.randint(1, _MOST_NODES))])
    return case_of(f"random_{seed}", document)


def case_of(name: str, document: dict[str, Any]) -> Case:
    return build_case(Origin(name, document, Path(f"{name}.yaml")))


def random_document(rng: random.Random, ops: Sequence[str], optimizer: str | None = None) -> dict[str, Any]:
    """A case that uses the first of these ops, and each later one that fits where it comes.

    With `optimizer`, a model that has parameters is sure to be trained, and by that one.
    """
    model = _Model(rng, "float64" if rng.random() < 0.2 else "float32")
    model.start(ops[0])
    for name in ops[1:]:
        model.extend(name)
    document = {"seed": rng.randrange(1 << 16), "dtype": model.dtype, "inputs": model.inputs, "model": model.nodes}
    if model.parameters and (optimizer or rng.random() < 0.7):
        model.end_in_a_loss()
        document["train"] = _training(rng, model.parameters, optimizer)
    elif not model.trains:
        document["phases"] = [{"name": "eval", "steps": 1, "events": [{"step": 0, "layers": "eval"}]}]
    if "train" in document and not model.trains:
        document["train"]["events"] = [{"step": 0, "layers": "eval"}]  # type: ignore[index]
    plain: dict[str, Any] = json.loads(json.dumps(document))
    return plain


def _training(rng: random.Random, parameters: Sequence[str], rule: str | None) -> dict[str, Any]:
    def chosen(table: Any) -> dict[str, Any]:
        name = rng.choice(list(table))
        return {"type": name, **table[name].propose(rng)}

    optimizer, steps = chosen({rule: RULES[rule]} if rule else RULES), rng.randint(1, 7)
    train: dict[str, Any] = {"steps": steps, "optimizer": optimizer}
    if rng.random() < 0.2:
        optimizer["schedule"] = chosen(SCHEDULES)
    if rng.random() < 0.15:
        optimizer["clip"] = chosen(CLIPS)
    if rng.random() < 0.15:
        optimizer["groups"] = [{"params": [rng.choice(parameters)], "lr": rng.choice([0.003, 0.05])}]
    if rng.random() < 0.1:
        train["accumulate"] = 2
    if rng.random() < 0.2:
        changes: list[dict[str, Any]] = [{"layers": "eval"}, {"freeze": [rng.choice(parameters)]}]
        changes += [] if "schedule" in optimizer else [{"lr": 0.02}]
        train["events"] = [{"step": rng.randrange(steps), **rng.choice(changes)}]
    return train


class _Model:
    def __init__(self, rng: random.Random, dtype: str) -> None:
        self.rng, self.dtype = rng, dtype
        self.inputs: dict[str, dict[str, Any]] = {}
        self.nodes: list[dict[str, Any]] = []
        self.parameters: list[str] = []
        self.trains = True
        """False if an op takes its input in eval mode only."""
        self._specs: dict[str, Spec] = {}
        self._last = ""

    def start(self, name: str) -> None:
        while not self.nodes:
            shape = tuple(self.rng.choice([1, 2, 2, 3, 3, 4, 4, 5, 6, 8]) for _ in range(self.rng.randint(1, 5)))
            proposal = OPS[name].propose(self.rng, shape)
            if proposal and np.prod(shape) <= _MOST_ELEMENTS:
                self._apply(name, proposal, Draw(shape, proposal.dtype, proposal.domain))

    def extend(self, name: str) -> None:
        shape = self._specs[self._last].shape
        for _ in range(_ATTEMPTS):
            proposal = OPS[name].propose(self.rng, shape)
            if proposal and proposal.dtype == "float" and self._apply(name, proposal, None):
                break
        same = [path for path, spec in self._specs.items() if spec == self._specs[self._last] and path != self._last]
        if same and self.rng.random() < 0.2:
            self._node(self.rng.choice(["add", "mul"]), {}, [self._last, self.rng.choice(same)])

    def end_in_a_loss(self) -> None:
        if shape := self._specs[self._last].shape:
            self._node("mse_loss", {}, [self._last, self._input(Draw(shape), None, False)])

    def _spec(self, draw: Draw) -> Spec:
        return Spec(draw.shape, self.dtype if draw.dtype == "float" else draw.dtype)

    def _apply(self, name: str, proposal: Proposal, first: Draw | None) -> bool:
        op = OPS[name](**proposal.arguments)
        specs = [self._spec(first) if first else self._specs[self._last], *map(self._spec, proposal.others)]
        output = op.infer(*specs)
        if not 0 < output.size <= _MOST_ELEMENTS:
            return False
        ranges, names = op.index_ranges(*specs), op.input_names(len(specs))
        if first:
            inputs = [self._input(first, ranges.get(names[0]), self.rng.random() < 0.8)]
        else:
            inputs = [self._within(proposal.domain)]
        # The harness draws a dropout node's mask by itself.
        for operand, draw in zip(names[1:], proposal.others, strict=True) if name != "dropout" else ():
            inputs.append(self._input(draw, ranges.get(operand), self.rng.random() < 0.5))
        self._node(name, proposal.arguments, inputs, specs)
        if output.dtype == "bool":
            sides = [self._input(Draw(output.shape), None, True) for _ in range(2)]
            self._node("where", {}, [self._last, *sides])
        elif output.dtype == "int64":
            self._look_up(max(specs[0].size, _INTEGERS.high))
        elif output.with_floats(self.dtype).dtype != self.dtype:
            self._node("cast", {"dtype": self.dtype}, [self._last])
        return True

    def _look_up(self, largest: int) -> None:
        """Turn indices back into floats, so that the model can go on. Their numbers are at most `largest`."""
        self._node("index", {}, [self._input(Draw((largest + 1,)), None, True), self._last])

    def _within(self, domain: Domain) -> str:
        """The last tensor, brought into a domain."""
        axis = {"dim": min(1, max(len(self._specs[self._last].shape) - 1, 0))}
        steps: dict[Domain, list[tuple[str, dict[str, Any]]]] = {
            "positive": [("sigmoid", {}), ("add", {"other": 0.25})],
            "unit": [("tanh", {}), ("sigmoid", {})],
            "probabilities": [("tanh", {}), ("softmax", axis)],
            "log_probabilities": [("tanh", {}), ("log_softmax", axis)],
            "signs": [("sign", {})],
        }
        for name, arguments in steps.get(domain, ()):
            self._node(name, arguments, [self._last])
        return self._last

    def _node(self, name: str, arguments: dict[str, Any], inputs: list[str], specs: list[Spec] | None = None) -> None:
        op, specs = OPS[name](**arguments), specs or [self._specs[path] for path in inputs]
        self._last = f"n{len(self.nodes)}"
        self._specs[self._last] = op.infer(*specs).with_floats(self.dtype)
        self.nodes.append({"op": name, "name": self._last, "inputs": inputs, **arguments})
        self.parameters += [f"{self._last}.{slot}" for slot, each in op.slots(*specs).items() if not each.is_buffer]
        try:
            op.check_training(*specs)
        except ShapeError:
            self.trains = False

    def _input(self, draw: Draw, valid: IndexRange | None, requires_grad: bool) -> str:
        name, numbers = f"x{len(self.inputs)}", np.random.default_rng(self.rng.randrange(1 << 32))
        self._specs[name], valid = self._spec(draw), draw.indices or valid
        keys: dict[str, Any] = {"shape": draw.shape}
        if draw.dtype == "int64":
            values = draw.integers(numbers, valid or _INTEGERS)
            if valid and valid.ignored is not None and self.rng.random() < 0.4:
                values[numbers.random(draw.shape) < 0.3] = valid.ignored
            keys = {"values": values.tolist(), "dtype": "int64"}
        elif draw.dtype == "bool":
            keys["dtype"] = "bool"
        elif draw.domain in _RANGES:
            keys["uniform"] = _RANGES[draw.domain]
        elif draw.domain == "signs":
            keys = {"values": np.sign(numbers.standard_normal(draw.shape)).tolist()}
        elif draw.domain != "any":
            weights = np.exp(numbers.standard_normal(draw.shape))
            shares = weights / weights.sum(axis=min(1, len(draw.shape) - 1) if draw.shape else None, keepdims=True)
            keys = {"values": (shares if draw.domain == "probabilities" else np.log(shares)).tolist()}
        if requires_grad and draw.dtype == "float" and draw.domain != "signs":
            keys["requires_grad"] = True
        self.inputs[name] = keys
        return name
