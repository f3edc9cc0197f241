"""One optimizer step, as a function of a store of named values. Both executors call it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from harness.ops import Clip, Rule, Schedule, SparseRows
from harness.ops.arrays import Array, namespace
from harness.ops.dtypes import widened
from harness.ops.scaling import LossScaling, Scale
from harness.ops.sparse import dense

from .precision import as_dtype, dtype_of, for_computing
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
    """With all that has accumulated since the last update, and still times any loss scale."""
    clipped: Sequence[Array] | None = None


@dataclass(frozen=True)
class Updater:
    name: str
    rules: tuple[Rule, ...]
    keys: tuple[StoreKeys, ...]
    schedule: Schedule | None
    clip: Clip | None
    accumulate: int
    loss_scale: LossScaling | None
    computes_as_stored: bool
    """Whether its parameters are all float32, or all float64."""

    def key(self, what: str) -> str:
        """`calls` and `updates` are counts, and `gradients` holds `Gradients`.

        Under loss scaling, `scale` is an array, since programs compute with it, and `streak` a count.
        """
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
        usable = grads if self.loss_scale is None else self._unscaled(self.loss_scale, store, grads)
        clipped = self._clipped(usable, parameters)
        store[self.key("gradients")] = Gradients(grads, clipped)
        updated = self._updated(store, parameters, clipped or usable)
        store[self.key("updates")] += 1
        return updated

    def _unscaled(self, scaling: LossScaling, store: Store, grads: Sequence[Array]) -> list[Array]:
        """Moves the scale on. If a gradient is not finite, none is left, which skips the update."""
        held, wide = store[self.key("scale")], list(map(for_computing, grads))
        scale = Scale(float(held), store[self.key("streak")])
        is_skipped = not all(_is_finite(grad) for grad in wide if grad is not None)
        factor, store[self.key("streak")] = scaling.after(scale, is_skipped)
        store[self.key("scale")] = namespace(held).asarray(factor, held.dtype)
        return [None if is_skipped or grad is None else _divided(grad, scale.factor) for grad in wide]

    def _clipped(self, grads: Sequence[Array], parameters: Sequence[Array]) -> list[Array] | None:
        if self.clip is None:
            return None
        present = [grad for grad in grads if grad is not None]
        if self.computes_as_stored:
            limited = iter(self.clip.apply(present))
            return [None if grad is None else next(limited) for grad in grads]
        limited = iter(self.clip.apply(list(map(for_computing, present))))
        pairs = zip(grads, parameters, strict=True)
        return [None if grad is None else as_dtype(next(limited), parameter.dtype) for grad, parameter in pairs]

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
            elif not self.computes_as_stored:
                updated[position] = _update_rounding(rule, store, keys, parameter, grad, self.rate(store, keys.rate))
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


def _update_rounding(rule: Rule, store: Store, keys: StoreKeys, parameter: Array, grad: Array, rate: float) -> Array:
    """The whole rule runs in float32 at least. The parameter and each array of its state are then rounded once."""
    wide = {key: widened(store[key]) for key in keys.state.values()} | {keys.step: store[keys.step]}
    updated = _update(rule, wide, keys, widened(parameter), dense(for_computing(grad)), rate)
    store.update({key: as_dtype(wide[key], parameter.dtype) for key in keys.state.values()})
    return as_dtype(updated, parameter.dtype)


def _update_rows(rule: Rule, store: Store, keys: StoreKeys, table: Array, grad: SparseRows, rate: float) -> None:
    """In place, so that the step does not grow with the table."""
    if (values := widened(grad.values)) is not grad.values:
        grad = SparseRows(grad.rows, values, grad.height)
    if _may_repeat(grad.rows):
        grad = grad.merged()
    rows, values = grad.rows, widened(table.take(grad.rows, 0))
    state = {name: widened(store[key].take(rows, 0)) for name, key in keys.state.items()}
    change, state = rule.update(values, grad.values, state, store[keys.step], rate)
    for name, key in keys.state.items():
        store[key][rows] = state[name]
    table[rows] = values - change


def _may_repeat(rows: Array) -> bool:
    """A few rows on the host are often all different, which a set shows sooner than sorting does."""
    return not isinstance(rows, np.ndarray) or rows.size > _FEW_ROWS or len(set(rows.tolist())) < rows.size


def average(grads: Sequence[Array]) -> Array:
    """The mean of one parameter's gradients over places. A place without one counts as zero."""
    if len(grads) == 1:
        return grads[0]
    present = [grad for grad in grads if grad is not None]
    if not present:
        return None
    total = functools.reduce(add_present, map(for_computing, present))
    return as_dtype(_divided(total, len(grads)), dtype_of(present[0]))


def _divided(grad: Array, divisor: float) -> Array:
    if isinstance(grad, SparseRows):
        return SparseRows(grad.rows, grad.values / divisor, grad.height)
    return grad / divisor


def _is_finite(grad: Array) -> bool:
    values = grad.values if isinstance(grad, SparseRows) else grad
    return bool(namespace(values).isfinite(values).all())
