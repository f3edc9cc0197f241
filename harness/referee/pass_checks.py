"""The checks of a step's forward pass, buffers and backward pass."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from harness.graph import Branch, Node, RecordedStep
from harness.graph.nodes import all_nodes, edge
from harness.ops.arrays import Array
from harness.ops.dtypes import FLOATS, Dtype, widened
from harness.ops.recurrent import Recurrent
from harness.ops.sparse import SparseRows, dense
from harness.results import Phase

from .bounded import Bounded
from .bounded.array import value_of
from .chains import JITTERS
from .checks import DOES_NOT_APPLY, Check, Problem, Suspect, dtype_problem
from .distortions import MISSING_GRADIENT
from .hypotheses import TRUTH, Cause, Distortion, Hypothesis, Maths
from .layout import for_windows
from .measure import SAFETY
from .replay import Pass, Reader, Replay
from .selections import Selections

_DENSE_FOR_SPARSE = Problem(
    "is a dense table, expected rows and values", Cause("dense_gradient", "the gradient is dense")
)
_REPLAYS_KEPT = 3


class PassChecks:
    def __init__(
        self,
        step: RecordedStep,
        maths: Callable[[Hypothesis], Maths],
        previous: Mapping[str, Array],
        accumulating: bool,
        loss_scale: float | None = None,
    ) -> None:
        """`previous` has the step before's parameter gradients, which count if `accumulating`."""
        self._step, self.maths = step, maths
        self._previous, self._accumulating = previous, accumulating
        self._loosened = maths(TRUTH).conditions.loosened
        graph, tensors = step.graph, step.tensors
        self._weights = {*tensors.parameters, *tensors.buffers}
        self._branches = {item.name: item for item in graph if isinstance(item, Branch)}
        given = graph, step.loss, step.training, step.needs_gradient, tensors.specs, step.before
        self._passes = [
            Pass(*given, feed, for_windows(trace, all_nodes(graph)), loss_scale or 1.0)
            for feed, trace in zip(step.feeds, step.record.places, strict=False)
        ]
        self._truth = [Replay(given, maths(TRUTH)) for given in self._passes]
        self._selections = list(map(Selections, self._passes))
        self._may_be_deep = any(map(_hides_nodes, self._truth))
        self._has_half = any(map(_is_half, all_nodes(graph)))
        self._others: dict[tuple[int, Hypothesis], Replay] = {}
        self._noises: dict[bool, dict[tuple[str, str], float]] = {}

    def replay(self, place: int, hypothesis: Hypothesis) -> Replay:
        if hypothesis is TRUTH or hypothesis == TRUTH:
            return self._truth[place]
        replay = self._others.pop((place, hypothesis), None) or Replay(self._passes[place], self.maths(hypothesis))
        self._others[place, hypothesis] = replay
        if len(self._others) > _REPLAYS_KEPT:
            del self._others[next(iter(self._others))]
        return replay

    def forward(self) -> Iterator[Check]:
        for place, truth in enumerate(self._truth):
            yield from (self._output(place, path) for path in truth.producers if path in truth.given.trace.values)

    def state(self) -> Iterator[Check]:
        yield from (self._buffer(path) for path in self._step.tensors.buffers if path in self._step.after)

    def backward(self) -> Iterator[Check]:
        """In the order of the backward pass: each node's shares, then the sum that its input gets."""
        seen: set[str] = set()
        for node in reversed(self._truth[0].nodes.values()):
            for place, truth in enumerate(self._truth):
                recorded = truth.given.trace.gradients
                for path in node.outputs:
                    if path in recorded and path in truth.needing:
                        yield self._gradient(place, path)
                for position, path in enumerate(node.inputs):
                    if (key := edge(node.name, position)) in recorded:
                        yield from (
                            self._share(place, path, each) for each in truth.readers.get(path, ()) if each.edge == key
                        )
            for path in node.weights.values():
                if path in self._step.record.gradients and path not in seen:
                    seen.add(path)
                    yield self._parameter_gradient(path)
        for place, truth in enumerate(self._truth):
            others = [
                path for path in truth.producers if path not in self._truth[0].producers and path in truth.needing
            ]
            for name in (*others, *self._step.tensors.inputs):
                if name in truth.given.trace.gradients:
                    yield self._gradient(place, name)
        yield from (self._parameter_gradient(path) for path in self._step.record.gradients if path not in seen)

    def _noise(self, name: tuple[str, str], in_order: bool) -> float:
        """All of the step's chains are measured at once, since a whole pass is too large to keep for each."""
        if in_order not in self._noises:
            checks = [check for check in (*self.forward(), *self.state(), *self.backward()) if check.is_chain]
            noises = self._noises[in_order] = {}
            for jitter, check in itertools.product(JITTERS, checks):
                key = check.node, check.subject or check.tensor
                noises[key] = max(noises.get(key, 0.0), _moved(check, jitter.but(in_order=in_order)))
        return self._noises[in_order][name]

    def _check(
        self,
        phase: Phase,
        path: str,
        blamed: Node | None,
        got: Array,
        expect: Callable[[Hypothesis], Array],
        stretch: Callable[[], Sequence[Node]],
        place: int = 0,
        slips: Sequence[Distortion] = (),
        **more: Any,
    ) -> Check:
        base = path.removesuffix(".grad")
        due = self._step.tensors.specs[base].dtype
        more.setdefault("problem", dtype_problem(got, due))
        more.setdefault("storage", self._truth[place].gradient_storage(base) if base != path else FLOATS.get(due))
        if place:
            more["subject"] = f"{more.get('subject') or path} on place {place}"
        owner = base.rpartition(".")[0] if base in self._weights else base
        op = "cond" if blamed and blamed.name in self._branches else blamed.op.name if blamed else "gradient_sum"
        truth = self._truth[place]

        found: list[Suspect] = []

        def suspects() -> list[Suspect]:
            # `functools.cache` would take longer to set up than most checks take.
            if not found:
                found.extend(Suspect(node.name, node.layer, node.op) for node in stretch())
            return found

        def operands() -> list[Array]:
            arrays = []
            for node in stretch():
                _, inputs, weights = truth.applied(node)
                arrays += [
                    *inputs,
                    *weights.values(),
                    *(map(truth.upstream, node.outputs) if phase == "backward" else ()),
                ]
                # Infinities may meet inside a node, and its gradient is then computed from NaN.
                if phase == "backward" and any(np.any(value_of(each) == np.inf) for each in inputs):
                    arrays += map(truth.output, node.outputs)
            return [value_of(array) for array in arrays if array is not None]

        def makes_nan() -> bool:
            for node in stretch():
                _, inputs, weights = truth.applied(node)
                operands, results = [*inputs, *weights.values()], list(map(truth.output, node.outputs))
                if phase == "backward":
                    operands += map(truth.upstream, node.outputs)
                    results += truth.shares(node).values()
                if _are_finite(operands) and not _are_finite(results):
                    return True
            return False

        def all_slips() -> list[Distortion | Hypothesis]:
            flips = [
                Hypothesis(flipped=branch.condition, own_cause=Cause("other_branch", "the other branch was taken"))
                for branch in self._branches.values()
            ]
            return [*flips, *slips]

        name = blamed.name if blamed else owner
        return Check(
            phase,
            path,
            name,
            op,
            blamed.layer if blamed else owner,
            widened(got),
            expect,
            suspects,
            all_slips,
            operands,
            noise=functools.partial(self._noise, (name, more.get("subject") or path)),
            may_be_deep=self._may_be_deep,
            makes_nan=makes_nan,
            passes_half=lambda: self._has_half and any(map(_is_half, stretch())),
            passes_narrower=lambda: any(_storage(node, truth.maths).wider for node in stretch()),
            widen=self._loosened.get(path, 1),
            **more,
        )

    def _output(self, place: int, path: str) -> Check:
        truth = self._truth[place]
        node, got = truth.producers[path], truth.given.trace.values[path]

        def expect(hypothesis: Hypothesis) -> Array:
            return self.replay(place, hypothesis).output(path)

        def nearest(hypothesis: Hypothesis) -> Array:
            replay = self.replay(place, hypothesis)
            op, (_, inputs, _) = replay.maths.changed(node.op, node.layer), replay.applied(node)
            slack = self._slack(place, node, inputs[0]) if op.routes else 0
            return op.nearest_output(widened(got), *map(value_of, inputs), slack=slack)

        stretch = functools.partial(truth.forward_stretch, [node])
        selected = functools.partial(self._selections[place].output, node)
        return self._check("forward", path, node, got, expect, stretch, place, tie=nearest, selected=selected)

    def _slack(self, place: int, node: Node, x: Array) -> Array:
        """How far the input of a choice may be off. Deep in a stretch, a measurement caps its bound."""
        if not isinstance(x, Bounded) or x.error is None:
            return 0
        truth = self._truth[place].applied(node)[1][0].value
        jittered = (self.replay(place, jitter).applied(node)[1][0].value for jitter in JITTERS)
        noise = max(np.nan_to_num(np.abs(each - truth)).max() for each in jittered)
        return SAFETY * np.fmin(x.error, noise + x.xp.unit * np.abs(x.value))

    def _buffer(self, path: str) -> Check:
        truth = self._truth[0]
        users = truth.writers.get(path, [])
        return self._check(
            "state",
            path,
            users[-1] if users else None,
            self._step.after[path],
            lambda hypothesis: self.replay(0, hypothesis).buffer(path),
            lambda: truth.forward_stretch(users),
        )

    def _stretch_behind(self, place: int, readers: Sequence[Reader]) -> list[Node]:
        truth = self._truth[place]
        return truth.forward_stretch(truth.backward_stretch(reader.node for reader in readers))

    def _tie(self, place: int, readers: Sequence[Reader], got: Array) -> Callable[[Hypothesis], Array] | None:
        if len(readers) != 1 or got is None:
            return None
        (reader,) = readers

        def nearest(hypothesis: Hypothesis) -> Array:
            replay = self.replay(place, hypothesis)
            _, inputs, _ = replay.applied(reader.node)
            op = replay.maths.changed(reader.node.op, reader.node.layer)
            arrays = map(value_of, (replay.upstream(reader.node.name), *inputs))
            return op.nearest_subgradient(reader.operand, got.astype(np.float64), *arrays)

        return nearest

    def _share(self, place: int, path: str, reader: Reader) -> Check:
        got = self._truth[place].given.trace.gradients[reader.edge or ""]
        return self._check(
            "backward",
            f"{path}.grad",
            reader.node,
            got,
            lambda hypothesis: self.replay(place, hypothesis).share(reader),
            lambda: self._stretch_behind(place, [reader]),
            place,
            tie=self._tie(place, [reader], got),
            subject=f"its share of {path}.grad",
            storage=self._share_storage(path, reader.node),
        )

    def _share_storage(self, path: str, node: Node) -> Dtype | None:
        spec, precision = self._step.tensors.specs[path], node.precision
        own = FLOATS.get(spec.dtype)
        is_narrower = precision and precision.converts(spec) and own and precision.storage.bits < own.bits
        return precision.storage if precision and is_narrower else own

    def _gradient(self, place: int, path: str) -> Check:
        truth = self._truth[place]
        readers, got = truth.unrecorded_readers(path), truth.given.trace.gradients[path]
        return self._check(
            "backward",
            f"{path}.grad",
            readers[0].node if readers else None,
            got,
            lambda hypothesis: self.replay(place, hypothesis).gradient(path),
            lambda: self._stretch_behind(place, readers),
            place,
            tie=self._tie(place, truth.readers.get(path, ()), got) if readers else None,
            selected=functools.partial(self._selections[place].gradient, path, truth.readers.get(path, ())),
        )

    def _parameter_gradient(self, path: str) -> Check:
        truth, places = self._truth[0], range(len(self._truth))
        got, previous = self._step.record.gradients[path], widened(dense(self._previous.get(path)))
        users = truth.writers.get(path, [])

        def expect(hypothesis: Hypothesis) -> Array:
            replays = [self.replay(place, hypothesis) for place in places]
            first, storage = replays[0], replays[0].gradient_storage(path)
            total = first.stored_total((replay.gradient(path) for replay in replays), storage)
            mean = total if total is None or len(places) == 1 else first.stored(total, storage) / len(places)
            return first.stored_total([mean, first.maths.operand(previous) if self._accumulating else None], storage)

        def stretch() -> list[Node]:
            stretches = (self._stretch_behind(place, self._truth[place].readers.get(path, ())) for place in places)
            return list({node.name: node for nodes in stretches for node in nodes}.values())

        problems = {}
        is_sparse = bool(users) and all(node.op.arguments.get("sparse") for node in users)
        if is_sparse and got is not None and not isinstance(got, SparseRows):
            problems["problem"] = _DENSE_FOR_SPARSE
        slips = self._slips(path, previous, users[-1].op.name) if users else []
        blamed = users[-1] if users else None
        return self._check("backward", f"{path}.grad", blamed, dense(got), expect, stretch, 0, slips, **problems)

    def _slips(self, path: str, previous: Array, op: str) -> list[Distortion]:
        """Ways in which the training loop, and not the op, spoils a parameter's gradient."""
        slips = []
        if previous is not None and self._accumulating:
            cause = Cause("not_accumulated", "the gradient of the step before is not kept")
            slips.append(Distortion(cause, op, lambda expected: expected - previous))
            slips.append(Distortion(MISSING_GRADIENT, op, lambda _: previous))
        elif previous is not None:
            cause = Cause("not_cleared", "the gradient of the step before is not cleared")
            slips.append(Distortion(cause, op, lambda expected: expected + previous))
        if len(self._truth) > 1:
            cause = Cause("first_place_only", "only the first place's gradient is used")
            slips.append(Distortion(cause, op, lambda _: self._truth[0].gradient(path)))
            cause = Cause("places_summed", "the places' gradients are summed, not averaged")
            slips.append(Distortion(cause, op, lambda expected: expected * len(self._truth)))
        return slips


def _is_half(node: Node) -> bool:
    return node.precision is not None and node.precision.storage.is_half


def _storage(node: Node, maths: Maths) -> Dtype:
    return node.precision.storage if node.precision else maths.conditions.dtype


def _hides_nodes(replay: Replay) -> bool:
    trace = replay.given.trace
    return any(
        isinstance(node.op, Recurrent)
        or path not in trace.values
        or (path in replay.needing and path not in trace.gradients)
        for path, node in replay.producers.items()
    )


def _are_finite(arrays: Sequence[Array]) -> bool:
    return all(np.isfinite(value_of(array)).all() for array in arrays if array is not None)


def _moved(check: Check, hypothesis: Hypothesis) -> float:
    try:
        truth = value_of(check.expect(TRUTH))
        moved = np.abs(value_of(check.expect(hypothesis)) - truth)[np.isfinite(truth)]
    except DOES_NOT_APPLY:
        return np.inf
    return float(np.nan_to_num(moved, nan=np.inf, posinf=np.inf).max(initial=0))
