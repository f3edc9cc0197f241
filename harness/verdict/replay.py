"""Recomputes one place's step in float64, each node from what the adapter recorded around it."""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from harness.adapter import Feed, Node, Trace, edge
from harness.case.graph import Graph, differentiable_inputs, taken_nodes
from harness.ops import Call, Op
from harness.ops.arrays import Array
from harness.ops.sparse import dense

from .bounded import Bounded
from .bounded.array import value_of
from .choices import nudged, with_jumps
from .hypotheses import Maths


@dataclass(frozen=True)
class Reader:
    """One use of a tensor by a node."""

    node: Node
    operand: str
    edge: str | None


@dataclass(frozen=True)
class Pass:
    """What is given of one place's forward and backward pass."""

    graph: Graph
    loss: str
    training: bool
    sources: frozenset[str]
    """The inputs and parameters that need a gradient."""
    floats: frozenset[str]
    weights: Mapping[str, Array]
    feed: Feed
    trace: Trace


class Replay:
    """Nodes are computed when asked for. A tensor that was not recorded takes the referee's own value, bound
    and all, so a run of such nodes is judged as one stretch."""

    def __init__(self, given: Pass, maths: Maths) -> None:
        self.given, self.maths = given, maths
        self.nodes: dict[str, Node] = {}
        self.readers: dict[str, list[Reader]] = {}
        self.needing = set(given.sources)
        self.writers: dict[str, list[Node]] = {}
        """For each weight, the nodes that use it, in order."""
        self._order: dict[str, int] = {}
        self._operands: dict[str, Array] = {}
        self._calls: dict[str, tuple[Op, Call, list[Array], dict[str, Array]]] = {}
        self._shares: dict[str, dict[str, Array]] = {}
        for node in taken_nodes(given.graph, self._is_true):
            self._add(node)

    def _is_true(self, condition: str) -> bool:
        return bool(np.all(self._value(condition))) != (condition == self.maths.hypothesis.flipped)

    def _add(self, node: Node) -> None:
        self._order[node.name] = len(self.nodes)
        self.nodes[node.name] = node
        uses = [(path, name, edge(node.name, position)) for position, name, path in differentiable_inputs(node)]
        for path, operand, key in [*uses, *((path, name, None) for name, path in node.weights.items())]:
            if path in self.needing and node.name in self.given.floats:
                self.readers.setdefault(path, []).append(Reader(node, operand, key))
                self.needing.add(node.name)
        for path in node.weights.values():
            self.writers.setdefault(path, []).append(node)

    def output(self, node: Node) -> Array:
        for earlier in self.forward_stretch([node], self._calls):
            self._forward(earlier)
        return self._calls[node.name][1].output

    def buffer(self, path: str) -> Array:
        """A buffer after the last node that uses it."""
        for node in self.writers.get(path, ()):
            self.output(node)
        return self._weight(path)

    def share(self, reader: Reader) -> Array:
        """The gradient that a node sends to one of its operands."""
        for later in self.backward_stretch([reader.node], self._shares):
            self._backward(later)
        return self._shares[reader.node.name].get(reader.operand)

    def gradient(self, path: str) -> Array:
        """The sum of a tensor's shares, with recorded ones taken as they are."""
        recorded = self.given.trace.gradients
        shares = [
            self.maths.operand(recorded[reader.edge]) if reader.edge in recorded else self.share(reader)
            for reader in self.readers.get(path, ())
        ]
        if path == self.given.loss:
            upstream = self.given.feed.upstream
            shares.append(self.maths.xp.exact(np.ones(self._value(path).shape) if upstream is None else upstream))
        return self.total(shares)

    def total(self, shares: Iterable[Array]) -> Array:
        present = [share for share in shares if share is not None]
        if len(present) <= 2:
            return sum(present[1:], present[0]) if present else None
        # As one sum, so that the bound holds for any order of adding them.
        return self.maths.xp.stack(present).sum(axis=0)

    def upstream(self, node: Node) -> Array:
        recorded = self.given.trace.gradients
        return self.maths.operand(recorded[node.name]) if node.name in recorded else self.gradient(node.name)

    def applied(self, node: Node) -> tuple[Op, list[Array], dict[str, Array]]:
        """The op, inputs and weights that a node was computed with."""
        self.output(node)
        op, _, inputs, weights = self._calls[node.name]
        return op, inputs, weights

    def unrecorded_readers(self, path: str) -> list[Reader]:
        return [each for each in self.readers.get(path, ()) if each.edge not in self.given.trace.gradients]

    def forward_stretch(self, nodes: Iterable[Node], done: Container[str] = ()) -> list[Node]:
        """These nodes, and those before them whose outputs were not recorded, in order."""
        return sorted(_reached(nodes, self._hidden_inputs, done), key=self._position)

    def backward_stretch(self, nodes: Iterable[Node], done: Container[str] = ()) -> list[Node]:
        """These nodes, and those after them up to recorded gradients, the last first."""
        return sorted(_reached(nodes, self._hidden_readers, done), key=self._position, reverse=True)

    def _hidden_inputs(self, node: Node) -> list[Node]:
        return [self.nodes[path] for path in node.inputs if path in self.nodes and path not in self.given.trace.values]

    def _hidden_readers(self, node: Node) -> list[Node]:
        recorded = node.name in self.given.trace.gradients
        return [] if recorded else [reader.node for reader in self.unrecorded_readers(node.name)]

    def _position(self, node: Node) -> int:
        return self._order[node.name]

    def _value(self, path: str) -> Array:
        if path not in self._operands:
            given = self.given.trace.values.get(path, self.given.feed.inputs.get(path))
            self._operands[path] = self.output(self.nodes[path]) if given is None else self.maths.operand(given)
        return self._operands[path]

    def _weight(self, path: str) -> Array:
        if path not in self._operands:
            self._operands[path] = self.maths.operand(self.given.weights[path])
        return self._operands[path]

    def _forward(self, node: Node) -> None:
        op = self.maths.definition(node.op, node.layer)
        inputs = [self._value(path) for path in node.inputs]
        if op.has_kinks and self.maths.hypothesis.nudge:
            inputs[0] = nudged(self.maths.hypothesis.nudge, *inputs)
        weights = {name: self._weight(path) for name, path in node.weights.items()}
        needs = {name for _, name, path in differentiable_inputs(node) if path in self.needing}
        needs.update(name for name, path in node.weights.items() if path in self.needing)
        call = Call(self.given.training, needs)
        call.output = op.forward(call, *inputs, **weights)
        if node.name in self.given.floats:
            call.output = self._as_supposed(op, call, inputs, weights, self.maths.xp.operand(call.output))
        for name, value in (call.buffers or {}).items():
            self._operands[node.weights[name]] = value
        self._calls[node.name] = op, call, inputs, weights

    def _backward(self, node: Node) -> None:
        shares = {}
        if (grad := self.upstream(node)) is not None:
            self.output(node)
            op, call, inputs, weights = self._calls[node.name]
            shares = _densely(op.backward(call, grad, *inputs, **weights))

            def again(moved: list[Array]) -> dict[str, Array]:
                other = Call(call.training, call.needs)
                other.output = op.forward(other, *moved, **weights)
                return _densely(op.backward(other, self.maths.xp.exact(value_of(grad)), *moved, **weights))

            if self.maths.hypothesis.undecided:
                shares = with_jumps(op, inputs, shares, again)
        self._shares[node.name] = shares

    def _as_supposed(
        self, op: Op, call: Call, inputs: list[Array], weights: dict[str, Array], output: Bounded
    ) -> Array:
        hypothesis = self.maths.hypothesis
        if hypothesis.probe:
            # A NaN may also arise inside a stretch.
            return self.maths.xp.exact(hypothesis.probe.filled(output.value))
        if not hypothesis.undecided or not op.has_kinks:
            return output

        def again(moved: list[Array]) -> dict[str, Array]:
            return {"output": op.forward(Call(call.training), *moved, **weights)}

        return with_jumps(op, inputs, {"output": output}, again)["output"]


def _densely(shares: Mapping[str, Array]) -> dict[str, Array]:
    return {name: dense(share) for name, share in shares.items()}


def _reached(nodes: Iterable[Node], neighbours: Callable[[Node], list[Node]], done: Container[str]) -> list[Node]:
    found: dict[str, Node] = {}
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if node.name not in found and node.name not in done:
            found[node.name] = node
            pending += neighbours(node)
    return list(found.values())
