"""One optimizer step, as a function of a store of named values. Both executors call it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from harness.ops import Clip, Rule, Schedule, SparseRows
from harness.ops.arrays import Array, namespace
from harness.ops.sparse import dense

from .tape import add_present

Store: TypeAlias = dict[str, Any]
"""A static scope's values, or a dygraph optimizer's own. Rates and counts are Python numbers."""

_FEW_ROWS = 64
_SMALL = 1 << 13
"""Up to this many elements, copying a parameter costs less than the calls of a rule that keeps state."""


class StoreKeys(NamedTuple):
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
    keys: tuple[StoreKeys, ...]
    schedule: Schedule | None
    clip: Clip | None
    accumulate: int

    def key(self, what: str) -> str:
        """`calls` and `updates` are counts, and `gradients` holds `Gradients`."""
        return f"{self.name}.{what}"

    def is_accumulating(self, store: Store) -> bool:
        return self.accumulate > 1 and bool(store[self.key("calls")] % self.accumulate)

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
        updated = self._updated(store, parameters, clipped or grads)
        store[self.key("updates")] += 1
        return updated

    def _clipped(self, grads: Sequence[Array]) -> list[Array] | None:
        if self.clip is None:
            return None
        limited = iter(self.clip.apply([grad for grad in grads if grad is not None]))
        return [None if grad is None else next(limited) for grad in grads]

    def _updated(self, store: Store, parameters: Sequence[Array], grads: Sequence[Array]) -> list[Array]:
        updated = list(parameters)
        alike: dict[tuple[Any, ...], list[int]] = {}
        for position, grad in enumerate(grads):
            if grad is None:
                continue
            rule, keys, parameter = self.rules[position], self.keys[position], parameters[position]
            step = store[keys.step] = store[keys.step] + 1
            is_sparse = type(grad) is SparseRows
            if is_sparse and rule.is_row_wise:
                _update_rows(rule, store, keys, parameter, grad, self.rate(store, keys.rate))
            elif keys.state and not is_sparse and parameter.size <= _SMALL:
                alike.setdefault((keys.rate, step, parameter.dtype), []).append(position)
            else:
                updated[position] = _update(rule, store, keys, parameter, dense(grad), self.rate(store, keys.rate))
        for positions in alike.values():
            self._update_together(store, positions, updated, grads)
        return updated

    def _update_together(
        self, store: Store, positions: list[int], parameters: list[Array], grads: Sequence[Array]
    ) -> None:
        """Rules treat each element alone, so small parameters joined end to end get the same bits in fewer calls."""
        rule, keys = self.rules[positions[0]], [self.keys[position] for position in positions]
        join = namespace(parameters[positions[0]]).concatenate
        changes, state = rule.update(
            join([parameters[position] for position in positions], None),
            join([grads[position] for position in positions], None),
            {name: join([store[each.state[name]] for each in keys], None) for name in keys[0].state},
            store[keys[0].step],
            self.rate(store, keys[0].rate),
        )
        start = 0
        for position, each in zip(positions, keys, strict=True):
            parameter = parameters[position]
            part, shape = slice(start, start + parameter.size), parameter.shape
            start = part.stop
            parameters[position] = parameter - changes[part].reshape(shape)
            for name, key in each.state.items():
                store[key] = state[name][part].reshape(shape)


def _update(rule: Rule, store: Store, keys: StoreKeys, parameter: Array, grad: Array, rate: float) -> Array:
    state = {name: store[key] for name, key in keys.state.items()} if keys.state else {}
    change, state = rule.update(parameter, grad, state, store[keys.step], rate)
    for name, key in keys.state.items():
        store[key] = state[name]
    return parameter - change


def _update_rows(rule: Rule, store: Store, keys: StoreKeys, table: Array, grad: SparseRows, rate: float) -> None:
    """In place, so that the step does not grow with the table."""
    if _may_repeat(grad.rows):
        grad = grad.merged()
    rows, values = grad.rows, table.take(grad.rows, 0)
    state = {name: store[key].take(rows, 0) for name, key in keys.state.items()}
    change, state = rule.update(values, grad.values, state, store[keys.step], rate)
    for name, key in keys.state.items():
        store[key][rows] = state[name]
    table[rows] = values - change


def _may_repeat(rows: Array) -> bool:
    """A few rows on the host are often all different, which a set shows sooner than sorting does."""
    return not isinstance(rows, np.ndarray) or rows.size > _FEW_ROWS or len(set(rows.tolist())) < rows.size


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
