"""Recomputes one place's step in float64, each node from what the adapter recorded around it."""

import copy
import math
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from harness.graph import Feed, Node, Trace, edge
from harness.graph.nodes import Graph, differentiable_inputs, taken_nodes
from harness.ops import Call, Op, Spec
from harness.ops.arrays import Array
from harness.ops.dtypes import FLOATS, Dtype
from harness.ops.rounding import PassName
from harness.ops.sparse import dense

from .bounded import Bounded
from .choices import along_route, nudged, rerouted, with_jumps
from .hypotheses import Maths

_LARGE = 6_000_000
"""Elements of all tensors. With its bound, its gradient and what kernels save, each takes some sixty bytes."""
_NODES_KEPT = 2


class Reader(NamedTuple):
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
    specs: Mapping[str, Spec]
    weights: Mapping[str, Array]
    feed: Feed
    trace: Trace
    loss_scale: float = 1.0


class Replay:
    """Nodes are computed when asked for. A tensor that was not recorded takes the referee's own value, bound
    and all, so a run of such nodes is judged as one stretch.

    Of a large model only the latest nodes are kept. The others are computed again when they are asked for.
    """

    def __init__(self, given: Pass, maths: Maths) -> None:
        self.given, self.maths = given, maths
        self.nodes: dict[str, Node] = {}
        self.producers: dict[str, Node] = {}
        """By the path of each output."""
        self.readers: dict[str, list[Reader]] = {}
        self.needing = set(given.sources)
        self.writers: dict[str, list[Node]] = {}
        """For each weight, the nodes that use it, in order."""
        self._order: dict[str, int] = {}
        self._needs: dict[str, set[str]] = {}
        self._operands: dict[str, Array] = {}
        self._calls: dict[str, tuple[Op, Call, list[Array], dict[str, Array]]] = {}
        self._shares: dict[str, dict[str, Array]] = {}
        self._buffers: dict[str, Array] = {}
        self._buffers_before: dict[str, dict[str, Array]] = {}
        """What each node that changes buffers found in them."""
        self._is_large = sum(spec.size for spec in given.specs.values()) > _LARGE
        self._latest: list[str] = []
        self._has_casts = False
        for node in taken_nodes(given.graph, self._is_true):
            self._add(node)

    def _is_true(self, condition: str) -> bool:
        return bool(np.all(self._value(condition))) != (condition == self.maths.hypothesis.flipped)

    def _add(self, node: Node) -> None:
        self._order[node.name] = len(self.nodes)
        self.nodes[node.name] = node
        self._has_casts |= bool(node.precision and node.precision.casts)
        self.producers |= dict.fromkeys(node.outputs, node)
        floats = [path for path in node.outputs if self.given.specs[path].is_float]
        uses = [(path, name, edge(node.name, position)) for position, name, path in differentiable_inputs(node)]
        operands = [*uses, *((path, name, None) for name, path in node.weights.items())]
        self._needs[node.name] = {operand for path, operand, _ in operands if path in self.needing}
        for path, operand, key in operands:
            if path in self.needing and floats:
                self.readers.setdefault(path, []).append(Reader(node, operand, key))
                self.needing.update(floats)
        for path in node.weights.values():
            self.writers.setdefault(path, []).append(node)

    def output(self, path: str) -> Array:
        node = self.producers[path]
        output = self._called(node)[1].output
        return output[node.outputs.index(path)] if node.further_outputs else output

    def buffer(self, path: str) -> Array:
        """A buffer after the last node that uses it."""
        for node in self.writers.get(path, ()):
            self._called(node)
        return self._weight(path)

    def shares(self, node: Node) -> dict[str, Array]:
        """The gradients that a node sends to its operands."""
        if node.name not in self._shares:
            for later in self.backward_stretch([node], self._shares) if self._hidden_readers(node) else [node]:
                self._backward(later)
        return self._shares[node.name]

    def share(self, reader: Reader) -> Array:
        return self.shares(reader.node).get(reader.operand)

    def gradient(self, path: str) -> Array:
        """The sum of a tensor's shares, with recorded ones taken as they are."""
        recorded = self.given.trace.gradients
        shares = [
            self.maths.operand(recorded[reader.edge]) if reader.edge in recorded else self.share(reader)
            for reader in self.readers.get(path, ())
        ]
        if path == self.given.loss:
            upstream = self.given.feed.upstream
            upstream = np.full(self._value(path).shape, self.given.loss_scale) if upstream is None else upstream
            is_shaken = self.maths.hypothesis.shaken and self.given.feed.upstream is not None
            shares.append(self.maths.operand(upstream) if is_shaken else self.maths.xp.exact(upstream))
        return self.stored_total(shares, self.gradient_storage(path))

    def gradient_storage(self, path: str) -> Dtype | None:
        """The narrowest dtype that a gradient passes through. Under autocast that is its readers'."""
        spec = self.given.specs[path]
        own = FLOATS.get(spec.dtype)
        if spec.shape and not self._has_casts:
            return own
        casts = (reader.node.precision for reader in self.unrecorded_readers(path))
        dtypes = [own, *(each.storage for each in casts if each and each.converts(spec))]
        return min(filter(None, dtypes), key=lambda dtype: dtype.bits, default=None)

    def stored_total(self, terms: Iterable[Array], storage: Dtype | None) -> Array:
        """A sum of tensors that are added one to another, each stored, as is each sum but the last."""
        present = [term for term in terms if term is not None]
        if len(present) < 2 or storage is None or not storage.is_half:
            return self.total(present)
        total = self.total(self.maths.taken(self.stored(term, storage)) for term in present)
        partial = sum(np.abs(term.value) for term in present)
        return total.xp.make(total.value, total.bound() + math.sqrt(len(present) - 2) * storage.half_ulp(partial))

    def total(self, shares: Iterable[Array]) -> Array:
        present = [share for share in shares if share is not None]
        if len(present) <= 2:
            return sum(present[1:], present[0]) if present else None
        # As one sum, so that the bound holds for any order of adding them.
        return self.maths.xp.stack(present).sum(axis=0)

    def upstream(self, path: str) -> Array:
        """The gradient that a node is given for one of its outputs."""
        recorded = self.given.trace.gradients
        if path in recorded:
            return self.maths.operand(recorded[path])
        return self.stored(self.gradient(path), self.gradient_storage(path))

    def applied(self, node: Node) -> tuple[Op, list[Array], dict[str, Array]]:
        """The op, inputs and weights that a node was computed with."""
        op, _, inputs, weights = self._called(node)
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
        recorded = self.given.trace.values
        return [self.producers[path] for path in node.inputs if path in self.producers and path not in recorded]

    def _hidden_readers(self, node: Node) -> list[Node]:
        hidden = (path for path in node.outputs if path not in self.given.trace.gradients)
        return [reader.node for path in hidden for reader in self.unrecorded_readers(path)]

    def _called(self, node: Node) -> tuple[Op, Call, list[Array], dict[str, Array]]:
        if node.name not in self._calls:
            for earlier in self.forward_stretch([node], self._calls) if self._hidden_inputs(node) else [node]:
                self._forward(earlier)
        return self._calls[node.name]

    def stored(self, result: Array, storage: Dtype | None) -> Array:
        """A result that the run does not show was rounded to its dtype all the same."""
        if not isinstance(result, Bounded) or storage is None or storage.bits >= result.xp.dtype.bits:
            return result
        if result.error is None and np.array_equal(storage.rounded(result.value), result.value):
            return result
        bound = result.bound() + result.xp.storing_error(result.value, storage)
        # Equal values are all rounded one way, which random errors would not show.
        value = storage.rounded(result.value) if self.maths.hypothesis.jitter else result.value
        return self.maths.jittered(result.xp.make(value, bound))

    def _position(self, node: Node) -> int:
        return self._order[node.name]

    def _value(self, path: str) -> Array:
        if path not in self._operands:
            given = self.given.trace.values.get(path, self.given.feed.inputs.get(path))
            if given is None:
                self._operands[path] = self.stored(self.output(path), FLOATS.get(self.given.specs[path].dtype))
            else:
                self._operands[path] = self.maths.operand(given)
        return self._operands[path]

    def _weight(self, path: str) -> Array:
        if path in self._buffers:
            return self._buffers[path]
        if path not in self._operands:
            self._operands[path] = self.maths.operand(self.given.weights[path])
        return self._operands[path]

    def _input(self, node: Node, path: str, maths: Maths) -> Array:
        value, spec = maths.taken(self._value(path), node.precision), self.given.specs[path]
        if node.precision and spec.is_float and not spec.shape and not node.precision.casts:
            # A wider scalar may be brought to the dtype of the other operands first.
            return value if FLOATS[spec.dtype].bits <= node.precision.storage.bits else maths.xp.stored(value)
        return value

    def _maths(self, node: Node, during: PassName) -> Maths:
        """A backward kernel that is given what the forward pass saved is one kernel, which rounds once."""
        if node.name in self.given.trace.saved:
            return self.maths.of(node, self.given.specs, "backward", is_one_kernel=True)
        return self.maths.of(node, self.given.specs, during)

    def _route_in_sight(self, node: Node) -> Array:
        """Where a top-k's input is hidden, another node may show which of its elements it takes."""
        shown, route = self.given.trace.values, node.op.giving_indices()
        if route is None or node.inputs[0] in shown or node.inputs[0] not in self.producers:
            return None
        twins = (each for each in self.nodes.values() if each.inputs == node.inputs and each.op == route)
        indices = next((shown[each.name] for each in twins if each.name in shown), None)
        if indices is None or indices.shape != self.given.specs[node.name].shape:
            return None
        return indices.astype(np.int64) % self.given.specs[node.inputs[0]].shape[node.op.arguments["dim"]]

    def _forward(self, node: Node) -> None:
        maths = self._maths(node, "forward")
        op = maths.definition(node.op, node.layer)
        inputs = [self._input(node, path, maths) for path in node.inputs]
        if op.has_kinks and maths.hypothesis.nudge:
            inputs[0] = nudged(maths.hypothesis.nudge, *inputs)
        if (indices := self._route_in_sight(node)) is not None:
            op, inputs = along_route(op, inputs[0], indices)
        elif maths.hypothesis.rerouted:
            op, inputs = rerouted(op, inputs, maths.hypothesis.rerouted)
        weights = {name: maths.taken(self._weight(path), node.precision) for name, path in node.weights.items()}
        weights |= self._buffers_before.get(node.name, {})
        call = Call(self.given.training, self._needs[node.name])
        if (saved := self.given.trace.saved.get(node.name)) is not None:
            op.resume(call, {name: maths.operand(array) for name, array in saved.items()}, *inputs)
            self._calls[node.name] = op, call, inputs, weights
            return

        def outputs(call: Call, inputs: list[Array]) -> dict[str, Array]:
            output = op.forward(call, *inputs, **weights)
            named = zip(node.outputs, output if node.further_outputs else [output], strict=True)
            return {path: maths.result(each) if self.given.specs[path].is_float else each for path, each in named}

        results = outputs(call, inputs)
        if maths.hypothesis.undecided and op.has_kinks:
            results = with_jumps(op, inputs, results, lambda moved: outputs(Call(call.training), moved))
        call.output = tuple(results.values()) if node.further_outputs else results[node.name]
        if call.buffers and node.name not in self._buffers_before:
            self._buffers_before[node.name] = {name: weights[name] for name in call.buffers}
            self._buffers |= {node.weights[name]: maths.jittered(value) for name, value in call.buffers.items()}
        self._calls[node.name] = op, call, inputs, weights
        self._make_room(node)

    def _stands_alone(self, node: Node) -> bool:
        """Whether the recording holds all that lies around it. Forgetting part of a stretch would repeat the rest."""
        is_seen = all(path in self.given.trace.values for path in node.outputs)
        return is_seen and not self._hidden_inputs(node) and not self._hidden_readers(node)

    def _make_room(self, node: Node) -> None:
        if not self._is_large or not self._stands_alone(node):
            return
        self._latest = [*(name for name in self._latest if name != node.name), node.name]
        if len(self._latest) > _NODES_KEPT:
            oldest = self.nodes[self._latest.pop(0)]
            del self._calls[oldest.name]
            self._shares.pop(oldest.name, None)
            for path in (*oldest.inputs, *oldest.weights.values()):
                self._operands.pop(path, None)

    def _for_half_backward(self, node: Node, maths: Maths) -> tuple[Op, Call, list[Array], dict[str, Array]]:
        """The forward pass in the backward pass's arithmetic, with an output that may be the stored one."""
        op, call, inputs, weights = self._called(node)
        if maths is self._maths(node, "forward"):
            call = copy.copy(call)
        else:
            inputs, weights = list(map(maths.taken, inputs)), {name: maths.taken(weights[name]) for name in weights}
            op = op if node.op.other_ways() or node.op.giving_indices() else maths.definition(node.op, node.layer)
            call = Call(call.training, call.needs)
            call.output = op.forward(call, *inputs, **weights)
        if isinstance(call.output, Bounded) and call.output.error is not None:
            call.output = maths.xp.stored(call.output)
        return op, call, inputs, weights

    def _backward(self, node: Node) -> None:
        maths = self._maths(node, "backward")
        grads = [maths.taken(self.upstream(path)) for path in node.outputs]
        if all(grad is None for grad in grads):
            self._shares[node.name] = {}
            return
        op, call, inputs, weights = self._called(node)
        self._make_room(node)
        if node.precision and node.precision.storage.is_half:
            op, call, inputs, weights = self._for_half_backward(node, maths)

        def shares(call: Call, inputs: list[Array]) -> dict[str, Array]:
            given = op.backward(call, tuple(grads) if node.further_outputs else grads[0], *inputs, **weights)
            return {name: maths.jittered(dense(share)) for name, share in given.items()}

        def again(moved: list[Array]) -> dict[str, Array]:
            other = Call(call.training, call.needs)
            other.output = op.forward(other, *moved, **weights)
            return shares(other, moved)

        usual = shares(call, inputs)
        self._shares[node.name] = with_jumps(op, inputs, usual, again) if maths.hypothesis.undecided else usual


def _reached(nodes: Iterable[Node], neighbours: Callable[[Node], list[Node]], done: Container[str]) -> list[Node]:
    found: dict[str, Node] = {}
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if node.name not in found and node.name not in done:
            found[node.name] = node
            pending += neighbours(node)
    return list(found.values())
