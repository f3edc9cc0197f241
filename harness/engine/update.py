"""One optimizer step, as a function of a store of named values. Both executors call it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from harness.ops import Clip, Rule, Schedule, SparseRows
from harness.ops.arrays import Array
from harness.ops.sparse import dense

from .tape import add_present

Store: TypeAlias = dict[str, Any]
"""A static scope's values, or a dygraph optimizer's own. Rates and counts are Python numbers."""


class Keys(NamedTuple):
    """Where a store holds what belongs to one parameter."""

    rate: str
    step: str
    state: dict[str, str]


class Gradients(NamedTuple):
    """Of an optimizer's parameters, in their order, at its latest call."""

    summed: Sequence[Array]
    """With all that has accumulated since the last update."""
    clipped: Sequence[Array] | None = None


@dataclass(frozen=True)
class Updater:
    name: str
    rules: tuple[Rule, ...]
    keys: tuple[Keys, ...]
    schedule: Schedule | None
    clip: Clip | None
    accumulate: int

    def key(self, what: str) -> str:
        """`calls` and `updates` are counts, and `gradients` holds `Gradients`."""
        return f"{self.name}.{what}"

    def is_accumulating(self, store: Store) -> bool:
        return bool(store[self.key("calls")] % self.accumulate)

    def rate(self, store: Store, key: str) -> float:
        base: float = store[key]
        return base if self.schedule is None else float(self.schedule.rate(base, store[self.key("updates")]))

    def __call__(self, store: Store, parameters: Sequence[Array], grads: Sequence[Array]) -> Sequence[Array]:
        """The new parameters. One without a gradient is left alone, and so is its state."""
        if self.is_accumulating(store):
            grads = list(map(add_present, store[self.key("gradients")].summed, grads))
        store[self.key("calls")] += 1
        if self.is_accumulating(store):
            store[self.key("gradients")] = Gradients(grads)
            return parameters
        clipped = self._clipped(grads)
        store[self.key("gradients")] = Gradients(grads, clipped)
        updated = list(parameters)
        for position, grad in enumerate(clipped or grads):
            if grad is not None:
                updated[position] = self._update(store, position, parameters[position], grad)
        store[self.key("updates")] += 1
        return updated

    def _clipped(self, grads: Sequence[Array]) -> list[Array] | None:
        if self.clip is None:
            return None
        limited = iter(self.clip.apply([grad for grad in grads if grad is not None]))
        return [None if grad is None else next(limited) for grad in grads]

    def _update(self, store: Store, position: int, parameter: Array, grad: Array) -> Array:
        rule, keys = self.rules[position], self.keys[position]
        step = store[keys.step] = store[keys.step] + 1
        rate = self.rate(store, keys.rate)
        if isinstance(grad, SparseRows) and rule.is_row_wise:
            # In place, so that the step does not grow with the table.
            grad = grad.merged()
            rows, values = grad.rows, parameter[grad.rows]
            state = {name: store[key][rows] for name, key in keys.state.items()}
            change, state = rule.update(values, grad.values, state, step, rate)
            for name, key in keys.state.items():
                store[key][rows] = state[name]
            parameter[rows] = values - change
            return parameter
        state = {name: store[key] for name, key in keys.state.items()}
        change, state = rule.update(parameter, dense(grad), state, step, rate)
        for name, key in keys.state.items():
            store[key] = state[name]
        return parameter - change


def average(grads: Sequence[Array]) -> Array:
    """The mean of one parameter's gradients over places. A place without one counts as zero."""
    total = None
    for grad in grads:
        total = add_present(total, grad)
    if total is None or len(grads) == 1:
        return total
    if isinstance(total, SparseRows):
        return SparseRows(total.rows, total.values / len(grads), total.height)
    return total / len(grads)
