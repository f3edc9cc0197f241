"""Reports the backward pass call by call, and changes nothing in it.

A hook shows the gradient that arrives at each tensor. Paddle does not show which call gave which share of it, so
afterwards each call's backward pass is run again on the side. Where a tensor has one reader, the real gradient is that
reader's share. Where it has several, the real gradient is held to the sum of their shares.
"""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import paddle

from ..events import Begin, End, Site, Tensor
from .edges import Edge, Edges, Node
from .reruns import FAILURES, Call, Slot, replayed
from .tensors import has_values, instances, is_same, mapped, to_array, unreadable, widened

if TYPE_CHECKING:
    from .calls import Calls

ACCUMULATE = "paddle.autograd.accumulate"
Shadowed = dict[int, tuple[Tensor, Any]]
"""By position: a gradient and its shadow."""


@dataclass(eq=False)
class Forward:
    """What a call's backward pass needs."""

    call: Call
    begin: Begin
    inputs: list[Tensor]
    shadows: list[Any] | None
    edges: dict[int, Edge]
    """By position, the inputs that need a gradient."""


@dataclass
class Pass:
    unseen_readers: set[Node]
    arrived: dict[Edge, Tensor] = field(default_factory=dict)
    passed_on: dict[Edge, Tensor] = field(default_factory=dict)
    """Where the program has hooks of its own: what they made of it."""
    held: dict[Edge, tuple[Tensor | None, Any, int]] = field(default_factory=dict)
    """For a leaf: its `grad` beforehand, the shadow of that, and how many gradients had arrived."""
    shares: defaultdict[Edge, list[Tensor]] = field(default_factory=lambda: defaultdict(list))
    shadows: dict[Edge, Any] = field(default_factory=dict)
    readers: Counter[Edge] = field(default_factory=Counter)

    def is_whole(self, edge: Edge) -> bool:
        """All that its gradient is made of was seen."""
        return edge.node not in self.unseen_readers and not edge.has_earlier_hooks and not edge.node.has_aliases


class Gradients:
    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self.edges = Edges(self._arrives, self._is_passed_on)
        self._passes: list[Pass] = []
        """`recompute` runs one inside another."""
        self.watchers: list[Callable[[list[Any]], None]] = []
        """Each is shown the roots of a backward pass that has added to the parameters' gradients."""

    @property
    def is_running(self) -> bool:
        return bool(self._passes)

    def attach(self) -> None:
        session, eager = self._calls.session, paddle.base.core.eager
        session.undo.callback(self.edges.release)
        session.patch(eager, "run_backward", functools.partial(self._watching, True))
        session.patch(eager, "run_partial_grad", functools.partial(self._watching, False))
        session.patch(paddle.Tensor, "register_hook", self._around_hooks)

    def edges_of(self, tensors: list[Any]) -> dict[int, Edge]:
        if not paddle.is_grad_enabled():
            return {}
        return {at: self.edges.of(each) for at, each in enumerate(tensors) if not each.stop_gradient}

    def follow(
        self, call: Call, begin: Begin, inputs: list[Tensor], shadows: Any, edges: dict[int, Edge], outputs: list[Any]
    ) -> None:
        forward = Forward(call, begin, inputs, shadows if self._calls.session.orders.shadow == "all" else None, edges)
        for position, tensor in enumerate(outputs if edges else ()):
            self.edges.made(tensor, forward, position, list(edges.values()))

    def _around_hooks(self, original: Any) -> Any:
        @functools.wraps(original)
        def register_hook(tensor: Any, hook: Any) -> Any:
            if not self._calls.is_watching or tensor.stop_gradient:
                return original(tensor, hook)
            return self.edges.between_ours(tensor, lambda: original(tensor, hook))

        return register_hook

    def _seen(self, grad: Any) -> Tensor | None:
        if not self._passes or not self._calls.is_watching or grad is None or grad.is_dist() or grad.is_sparse():
            return None
        return self._calls.storages.apart(to_array(grad)) if has_values(grad) else None

    def _arrives(self, edge: Edge, grad: Any) -> None:
        if (seen := self._seen(grad)) is None:
            return
        self._passes[-1].arrived[edge] = seen
        edge.arrivals += 1
        if (leaf := edge.tensor) is not None:
            before = leaf._grad_ivar()
            has_shadow = before is not None and self._calls.shadows_on
            shadow = self._calls.shadows.array(before) if has_shadow else None
            self._passes[-1].held[edge] = self._seen(before), shadow, edge.arrivals

    def _is_passed_on(self, edge: Edge, grad: Any) -> None:
        if (seen := self._seen(grad)) is not None:
            self._passes[-1].passed_on[edge] = seen

    def _watching(self, accumulates: bool, original: Any) -> Any:
        def run(roots: Any, *args: Any) -> Any:
            if not self._calls.is_watching:
                return original(roots, *args)
            seeds, is_retained = args[:2] if accumulates else args[1:3]
            with self._calls.aside():
                self._calls.forward_ends()
                current = self._begun(roots, seeds)
            self._passes.append(current)
            try:
                result = original(roots, *args)
            finally:
                self._passes.pop()
            with self._calls.aside():
                self._report(current, accumulates, is_retained)
                for watch in self.watchers if accumulates and not self._passes else ():
                    watch(roots)
            return result

        return run

    def _begun(self, roots: Any, seeds: Any) -> Pass:
        pairs = zip(roots, seeds or [None] * len(roots), strict=False)
        live = [(root, seed) for root, seed in pairs if not root.stop_gradient and not unreadable(root)]
        edges = [self.edges.of(root) for root, _ in live]
        current = Pass(self.edges.with_unseen_readers([root for root in roots if not root.stop_gradient]))
        for edge, (root, seed) in zip(edges, live, strict=True):
            seed = seed if has_values(seed) else paddle.ones_like(root)
            current.shares[edge].append(self._calls.storages.tensor(seed))
            current.readers[edge] += 1
            current.shadows[edge] = current.shadows.get(edge, 0) + self._calls.shadows.array(seed)
        return current

    def _report(self, current: Pass, accumulates: bool, is_retained: bool) -> None:
        here = dataclasses.replace(self._calls.site(), phase="backward")
        outputs: defaultdict[Forward, list[Edge]] = defaultdict(list)
        for edge in current.arrived:
            if edge.forward:
                outputs[edge.forward].append(edge)
        current.readers.update(edge for forward in outputs for edge in forward.edges.values())
        for forward in sorted(outputs, key=lambda each: -each.begin.id):
            site = dataclasses.replace(forward.begin.site, step=here.step, phase="backward")
            upstream = {edge.position: self._settled(current, edge, site) for edge in outputs.pop(forward)}
            self._backward(current, forward, upstream, site)
        for edge in dict.fromkeys([*current.arrived, *current.shares]):
            if edge.leaf:
                self._to_leaf(current, edge, here, accumulates)
            elif edge in current.arrived and not edge.forward:
                self._settled(current, edge, here)
                reason = "its backward pass is not that of a call which was judged"
                self._calls.unseen(edge.node.name, reason, site=here)
            elif accumulates and edge not in current.arrived:
                self._settled(current, edge, here)
            if not is_retained and edge in current.arrived:
                edge.forward = None

    def _settled(self, current: Pass, edge: Edge, site: Site) -> tuple[Tensor, Any]:
        """Holds a tensor's gradient to the sum of its shares. Gives what is passed on, and the shadow of that."""
        shares, shadow = current.shares.get(edge, []), current.shadows.pop(edge, None)
        arrived = current.arrived.get(edge) or self._calls.storages.apart(np.zeros_like(shares[0].values))
        if shares and not (len(shares) == 1 and is_same(shares[0].values, arrived.values)):
            if not current.is_whole(edge):
                self._calls.unseen(ACCUMULATE, "a share of the gradient comes from code that is not seen", site=site)
            elif edge.device != "cpu":
                self._calls.unseen(ACCUMULATE, "on this device, two runs of a kernel may differ", site=site)
            else:
                self._sum(shares, arrived, site)
        elif shares:
            arrived = shares[0]
        shares.clear()
        passed_on = current.passed_on.get(edge, arrived)
        is_changed = passed_on is not arrived and not is_same(passed_on.values, arrived.values)
        if shadow is None or is_changed or not current.is_whole(edge):
            shadow = widened(passed_on.values) if self._calls.shadows_on else None
        return passed_on if is_changed else arrived, shadow

    def _sum(self, shares: list[Tensor], total: Tensor, site: Site) -> None:
        number, send = next(self._calls.session.call_ids), self._calls.session.sink.send
        send(Begin(number, ACCUMULATE, {"shares": list(shares)}, [], site))
        send(End(number, [total]))

    def _to_leaf(self, current: Pass, edge: Edge, site: Site, accumulates: bool) -> None:
        leaf = edge.tensor
        if leaf is None or leaf.stop_gradient or not (accumulates or edge in current.arrived):
            return
        site = dataclasses.replace(edge.site or site, step=site.step, phase="backward")
        added, shadow = self._settled(current, edge, site)
        if not accumulates or edge not in current.held or (grad := leaf._grad_ivar()) is None:
            return
        before, earlier, arrivals = current.held[edge]
        # The tensor that `grad` gives is new each time, and would take its shadow with it.
        edge.kept = self._calls.storages.of(grad)
        # Between ranks, the gradient has been averaged by now.
        if arrivals != edge.arrivals or paddle.distributed.get_world_size() > 1:
            return
        total = self._calls.storages.tensor(grad)
        if total.dtype == added.dtype:
            self._sum([before, added] if before and before.values.any() else [added], total, site)
        if self._calls.shadows_on:
            self._calls.shadows.assign(grad, shadow if earlier is None else earlier + shadow, total.values)

    def _backward(self, current: Pass, forward: Forward, upstream: Shadowed, site: Site) -> None:
        call, inputs, storages = forward.call, forward.inputs, self._calls.storages
        real = {position: each.values for position, (each, _) in upstream.items()}
        try:
            found = call.gradients([each.values for each in inputs], list(forward.edges), real, is_wide=False)
        except FAILURES:
            current.unseen_readers.update(edge.node for edge in forward.edges.values())
            self._calls.unseen(call.name, "its backward pass cannot be run again", site=site)
            return
        shares: dict[int, Tensor] = {}
        for (position, edge), array in zip(forward.edges.items(), found, strict=True):
            is_only = current.readers[edge] == 1 and current.is_whole(edge) and edge in current.arrived
            array = np.zeros_like(inputs[position].values) if array is None else array
            shares[position] = current.arrived[edge] if is_only else storages.apart(array)
            current.shares[edge].append(shares[position])
            edge.site = forward.begin.site
        missing = [position for position, array in zip(forward.edges, found, strict=True) if array is None]
        self._send(forward, {position: each for position, (each, _) in upstream.items()}, shares, missing, site)
        if forward.shadows is not None:
            wide = {position: shadow for position, (_, shadow) in upstream.items()}
            try:
                shadows = _wide_gradients(forward, forward.shadows, wide)
            except FAILURES:
                shadows = [widened(each.values) for each in shares.values()]
            for edge, shadow in zip(forward.edges.values(), shadows, strict=True):
                current.shadows[edge] = current.shadows.get(edge, 0) + shadow

    def _send(
        self, forward: Forward, upstream: dict[int, Tensor], shares: dict[int, Tensor], missing: list[int], site: Site
    ) -> None:
        """A backward call has its forward call's name and arguments, and writes a `grad` for some of them."""
        number, given = next(self._calls.session.call_ids), forward.call.arguments or {}
        positions = {name: {slot.position for slot in instances(Slot, value)} for name, value in given.items()}
        more = {
            "upstream": [upstream.get(position) for position in range(max(upstream) + 1)],
            "left_without_grad": [name for name in given if positions[name].intersection(missing)],
        }
        begin = dataclasses.replace(forward.begin, id=number, arguments=forward.begin.arguments | more, written=[])
        self._calls.session.sink.send(dataclasses.replace(begin, site=site))
        asked = {f"{name}.grad": value for name, value in given.items() if positions[name].intersection(shares)}
        grads = mapped(asked, lambda each: shares.get(each.position) if isinstance(each, Slot) else None)
        end = End(number, [], {name: list(each) if isinstance(each, tuple) else each for name, each in grads.items()})
        if self._calls.session.orders.calls and begin.op not in self._calls.defined:
            count = len(forward.inputs)
            order = [list(shares).index(slot.position) for slot in instances(Slot, asked) if slot.position in shares]

            def compute(call: Call, arrays: list[Any]) -> list[Any]:
                seeds = dict(zip(upstream, arrays[count:], strict=True))
                found = _wide_gradients(dataclasses.replace(forward, call=call), arrays[:count], seeds)
                return [found[position] for position in order]

            end.replayed = replayed(forward.call, compute, [*forward.inputs, *upstream.values()])
        self._calls.session.sink.send(end)


def _wide_gradients(forward: Forward, arrays: list[Any], upstream: dict[int, Any]) -> list[Any]:
    found = forward.call.gradients(arrays, list(forward.edges), upstream, is_wide=True)
    return [np.zeros(arrays[at].shape) if each is None else each for at, each in zip(forward.edges, found, strict=True)]
