"""Runs a case on the backend, and shows the harness what it computed."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from importlib.metadata import version

import numpy as np

from harness.adapter import Adapter, Feed, Job, Node, Optimizer, Record, Step, Trace, Trainer, edge

from .ops import OPS, Array
from .optimizers import OPTIMIZERS

Tape = list[tuple[Node, Callable[[Array], Sequence[Array | None]]]]


class Tiny(Adapter):
    framework = "tiny_backend"
    features = ("accumulate", "events", "groups", "shared")

    @property
    def ops(self) -> Collection[str]:
        return OPS

    @property
    def optimizers(self) -> Collection[str]:
        return OPTIMIZERS

    def version(self) -> str:
        return version("tiny-backend")

    def start(self, job: Job) -> Trainer:
        return TinyTrainer(job)


class TinyTrainer(Trainer):
    """It never writes into an array, so all that it hands over stays as it was."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.parameters: dict[str, Array] = dict(job.weights)
        self.accumulated: dict[str, Array] = {}
        self.states: dict[str, dict[str, Array]] = {}
        self.updates: Counter[str] = Counter()

    def weights(self) -> dict[str, Array]:
        return dict(self.parameters)

    def step(self, step: Step, feeds: Sequence[Feed]) -> Record:
        (feed,) = feeds
        objective = self.job.stage.objectives[step.objective]
        trace = Trace(values=dict(feed.inputs))
        tape = self.forward(step, trace)
        upstream = np.ones_like(trace.values[objective.loss]) if feed.upstream is None else feed.upstream
        gradients = self.backward(step, tape, trace, {**self.accumulated, objective.loss: upstream})
        record = Record([trace], {path: gradients.get(path) for path in self.parameters})
        self.accumulated = {}
        if objective.optimizer and step.updates:
            self.update(objective.optimizer, step, gradients)
            record.optimizer_state = {path: dict(state) for path, state in self.states.items()}
        elif objective.optimizer:
            self.accumulated = {path: gradients[path] for path in self.parameters if path in gradients}
        return record

    def forward(self, step: Step, trace: Trace) -> Tape:
        tape: Tape = []
        for node in self.job.graph(step.objective):
            assert isinstance(node, Node), "only an adapter with the feature `branches` is given a Branch"
            self.job.announce(node.name, "forward")
            inputs = [trace.values[path] for path in node.inputs]
            weights = [self.parameters[path] for path in node.weights.values()]
            trace.values[node.name], backward = OPS[node.op.name](*inputs, *weights, **node.op.arguments)
            tape.append((node, backward))
        return tape

    def backward(self, step: Step, tape: Tape, trace: Trace, start: dict[str, Array]) -> dict[str, Array]:
        needing, gradients = self.job.case.needing_gradient(step), dict(start)
        for node, backward in reversed(tape):
            if node.name not in needing or node.name not in gradients:
                continue
            self.job.announce(node.name, "backward")
            shares = zip([*node.inputs, *node.weights.values()], backward(gradients[node.name]), strict=True)
            for position, (path, share) in enumerate(shares):
                if path in needing and share is not None:
                    gradients[path] = gradients[path] + share if path in gradients else share
                    if position < len(node.inputs):
                        trace.gradients[edge(node.name, position)] = share
        trace.gradients |= {path: gradients.get(path) for path in trace.values if path in needing}
        return gradients

    def update(self, optimizer: Optimizer, step: Step, gradients: dict[str, Array]) -> None:
        self.job.announce(None, "update")
        for group in optimizer.groups:
            rule = OPTIMIZERS[group.rule.name]
            arguments = group.rule.arguments | {"lr": optimizer.base_rate(group, step.lr)}
            for path in filter(gradients.__contains__, group.parameters):
                self.updates[path] += 1
                state, count = self.states.setdefault(path, {}), self.updates[path]
                self.parameters[path] = rule(self.parameters[path], gradients[path], state, count, **arguments)
