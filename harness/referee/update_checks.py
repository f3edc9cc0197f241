"""The checks of a step's clipping and update."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from harness.graph import Group, Optimizer, RecordedStep
from harness.ops import Rule
from harness.ops.arrays import Array
from harness.ops.dtypes import FLOATS, widened
from harness.ops.rounding import Roundings
from harness.ops.rule import State
from harness.ops.scaling import LossScaling, Scale
from harness.ops.sparse import SparseRows, dense

from .bounded import Bounded
from .bounded.array import value_of
from .checks import Check, Suspect, dtype_problem
from .distortions import NO_UPDATE, ROWS_LOST, is_row_lost, lost_rows
from .half_causes import lost_updates, partial_updates, sums_of_rows
from .hypotheses import TRUTH, Cause, Distortion, HalfKernel, Hypothesis, Maths

_STATE_LOST = Hypothesis(afresh=True, own_cause=Cause("state_reset", "the optimizer's state is back at its start"))
_IDLE = Hypothesis(idle=True, own_cause=NO_UPDATE)
_COUNTING_ANEW = frozenset({"state_reset", "step_count_restarted"})


@dataclass
class OptimizerHistory:
    """What the referee knows of one optimizer. State that the adapter does not show is the referee's own."""

    updates: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    states: dict[str, State] = field(default_factory=dict)
    resumed_at: int = 0
    scale: Scale | None = None

    def resumed(self) -> "OptimizerHistory":
        return OptimizerHistory(self.updates, dict(self.counts), dict(self.states), self.updates, self.scale)


class UpdateChecks:
    def __init__(self, step: RecordedStep, maths: Callable[[Hypothesis], Maths], history: OptimizerHistory) -> None:
        self._step, self._maths, self._history = step, maths, history
        self._specs, self._loosened = step.tensors.specs, maths(TRUTH).conditions.loosened
        self._optimizer = step.update.optimizer if step.update and step.update.is_due else None
        self._site = f"..optimizer {step.update.index if step.update else 0}"
        self._groups: dict[str, Group] = {
            path: group
            for group in (self._optimizer.groups if self._optimizer else ())
            for path in group.parameters
            if step.record.gradients.get(path) is not None
        }
        self._scaling = step.update.optimizer.loss_scale if step.update else None
        self._scale = history.scale or Scale(self._scaling.init_scale if self._scaling else 1.0)
        self.loss_scale = self._scale.factor
        self._is_skipped = bool(self._scaling) and not all(map(self._is_finite, self._groups))
        if self._is_skipped:
            self._groups = {}
        # Not `functools.cache` on a method: that is a cycle, which would keep the whole step alive.
        self._last_clipped: tuple[Hypothesis, dict[str, Array]] | None = None
        self._last_updated: tuple[tuple[str, Hypothesis], tuple[Bounded, State]] | None = None
        self._true_states: dict[str, State] = {}
        """Those that the record does not show, which the history will need."""

    def _is_finite(self, path: str) -> bool:
        return bool(np.isfinite(widened(dense(self._step.record.gradients[path]))).all())

    def _maths_of(self, path: str, hypothesis: Hypothesis) -> Maths:
        """An optimizer is usually written as several kernels, which each round. A fused one rounds once."""
        storage = FLOATS[self._specs[path].dtype]
        rule = self._groups[path].rule if self._step.call and path in self._groups else None
        # PyTorch's fused Adagrad is not that exact in float16.
        is_fused = rule and rule.arguments.get("fused") and rule.name != "adagrad"
        half = (
            HalfKernel(storage, Roundings(intermediates=not is_fused), hypothesis.coarser) if storage.is_half else None
        )
        return self._maths(hypothesis).computing_in(storage.compute, half)

    def checks(self) -> Iterator[Check]:
        record = self._step.record
        if self._optimizer and self._scaling and record.loss_scale is not None:
            yield self._scale_check(self._scaling, record.loss_scale)
        if self._optimizer and self._optimizer.clip:
            yield from (self._clip_check(self._optimizer, path) for path in self._groups if path in record.clipped)
        for path in self._step.tensors.parameters:
            if path not in self._step.after:
                continue
            yield self._change_check(path)
            if path in self._groups:
                kept = self._groups[path].rule.initial_state()
                yield from (
                    self._state_check(path, name) for name in record.optimizer_state.get(path, {}) if name in kept
                )

    def advance(self, explained: Callable[[str], Hypothesis]) -> None:
        """Move the history on. `explained` gives the hypothesis that a parameter's update was found to follow."""
        if self._optimizer is None:
            return
        states = {}
        for path, group in self._groups.items():
            shown = self._step.record.optimizer_state.get(path, {})
            shape = self._specs[path].shape
            shown = {
                name: dense(value)
                for name, value in shown.items()
                if np.shape(value) == shape or hasattr(value, "rows")
            }
            own = {} if shown.keys() >= group.rule.initial_state().keys() else self._state_after(path, explained(path))
            states[path] = own | shown
        self._history.states |= states
        for path in states:
            anew = any(cause.key in _COUNTING_ANEW for cause in explained(path).causes)
            self._history.counts[path] = 1 if anew else self._history.counts.get(path, 0) + (not explained(path).idle)
        self._history.updates += 1
        if self._scaling:
            due = self._scaling.after(self._scale, self._is_skipped)
            self._history.scale = due._replace(factor=self._step.record.loss_scale or due.factor)

    def updated(self, path: str, hypothesis: Hypothesis) -> tuple[Bounded, State]:
        """What is subtracted from a parameter, and its new state."""
        if path not in self._groups:
            return self._maths(hypothesis).xp.exact(np.zeros(self._specs[path].shape)), {}
        key = path, hypothesis.but(distortion=None) if hypothesis.distortion else hypothesis
        if self._last_updated is None or self._last_updated[0] != key:
            self._last_updated = key, self._update(*key)
            if hypothesis is TRUTH and not self._step.record.optimizer_state.get(path):
                self._true_states[path] = self._last_updated[1][1]
        return self._last_updated[1]

    def _state_after(self, path: str, hypothesis: Hypothesis) -> State:
        if hypothesis is TRUTH and path in self._true_states:
            return self._true_states[path]
        change, state = self.updated(path, hypothesis)
        if ROWS_LOST not in hypothesis.causes:
            return state
        other_change, other = self._update(path, hypothesis.but(distortion=None), with_gradient=False)
        is_lost = is_row_lost(widened(self._step.before[path]) - self._step.after[path], other_change, change)
        return {name: change.xp.where(is_lost, other[name], value) for name, value in state.items()}

    def _clipped(self, hypothesis: Hypothesis) -> dict[str, Array]:
        if self._last_clipped is None or self._last_clipped[0] != hypothesis:
            self._last_clipped = hypothesis, self._clip(hypothesis)
        return self._last_clipped[1]

    def _rule(self, path: str, hypothesis: Hypothesis) -> Rule:
        """The parameter's rule, with the rate in force as its `lr`."""
        update, group = self._step.update, self._groups[path]
        assert update
        optimizer = update.optimizer
        rate = optimizer.base_rate(group, update.lr)
        if optimizer.schedule:
            rate = (
                self._maths(hypothesis)
                .changed(optimizer.schedule, self._site)
                .resumed_rate(rate, self._history.updates, self._history.resumed_at)
            )
        return group.rule.model_copy(update={"lr": float(rate)})

    def _clip(self, hypothesis: Hypothesis) -> dict[str, Array]:
        narrowest = min(self._groups, key=lambda path: FLOATS[self._specs[path].dtype].bits)
        maths, gradients = self._maths_of(narrowest, hypothesis), self._step.record.gradients
        grads = [maths.operand(gradients[path]) for path in self._groups]
        if self._scaling:
            grads = [grad * (1 / self.loss_scale) for grad in grads]
        if self._optimizer and self._optimizer.clip:
            grads = maths.definition(self._optimizer.clip, self._site).apply(grads)
        return dict(zip(self._groups, grads, strict=True))

    def _update(self, path: str, hypothesis: Hypothesis, with_gradient: bool = True) -> tuple[Bounded, State]:
        maths, recorded = self._maths_of(path, hypothesis), self._step.record.clipped.get(path)
        rule = maths.definition(self._rule(path, hypothesis), self._site)
        grad = maths.taken(self._clipped(hypothesis)[path]) if recorded is None else maths.operand(recorded)
        grad = grad if with_gradient else maths.xp.zeros(grad.shape)
        parameter = maths.operand(self._step.before[path])
        kept = {} if hypothesis.afresh else self._history.states.get(path, {})
        state = {
            name: maths.taken(maths.xp.operand(kept[name])) if name in kept else maths.xp.ones(parameter.shape) * start
            for name, start in rule.initial_state().items()
        }
        if hypothesis.idle:
            return maths.xp.exact(np.zeros(parameter.shape)), state
        count = 1 if hypothesis.afresh else self._history.counts.get(path, 0) + 1
        change, state = rule.update(parameter, grad, state, count, rule.lr)
        return maths.xp.operand(change), state

    def _check(self, path: str, tensor: str, got: Array, expect: Callable[[Hypothesis], Array]) -> Check:
        optimizer = self._step.update.optimizer if self._step.update else None
        node = path.rpartition(".")[0]
        op = optimizer.rule.name if optimizer else "optimizer"

        def suspects() -> list[Suspect]:
            if not optimizer or path not in self._groups:
                return []
            clip = None if path in self._step.record.clipped else optimizer.clip
            definitions = (optimizer.schedule, self._rule(path, TRUTH), clip)
            return [Suspect(node, self._site, definition) for definition in definitions if definition]

        def operands() -> list[Array]:
            gradients = self._step.record.gradients
            read = self._groups if optimizer and optimizer.clip else [path] if path in self._groups else []
            state = self._history.states.get(path, {}).values()
            arrays = self._step.before[path], *(dense(gradients[each]) for each in read), *map(value_of, state)
            return list(map(widened, arrays))

        return Check(
            "update",
            tensor,
            node,
            op,
            self._site,
            widened(got),
            expect,
            suspects,
            operands=operands,
            storage=FLOATS[self._specs[path].dtype],
            widen=self._loosened.get(path, 1),
        )

    def _scale_check(self, scaling: LossScaling, got: float) -> Check:
        def expect(hypothesis: Hypothesis) -> Array:
            maths = self._maths(hypothesis)
            return maths.xp.exact(maths.changed(scaling, self._site).after(self._scale, self._is_skipped).factor)

        name, site = scaling.name, f"{self._site} scale"
        return Check("update", name, name, name, site, np.array(got), expect, lambda: [Suspect(name, site, scaling)])

    def _clip_check(self, optimizer: Optimizer, path: str) -> Check:
        clip = optimizer.clip
        assert clip
        got = dense(self._step.record.clipped[path])
        check = self._check(path, f"{path}.grad", got, lambda hypothesis: self._clipped(hypothesis)[path])
        return dataclasses.replace(
            check,
            op=f"clip_{clip.name}",
            site=f"{self._site} clip",
            suspects=lambda: [Suspect(check.node, self._site, clip)],
            subject=f"the clipped {path}.grad",
        )

    def _state_check(self, path: str, name: str) -> Check:
        got = dense(self._step.record.optimizer_state[path][name])
        check = self._check(path, f"{path}.{name}", got, lambda hypothesis: self.updated(path, hypothesis)[1][name])
        return dataclasses.replace(
            check, slips=lambda: [_STATE_LOST, *self._sparse_slips(path, check, lambda _, state: state[name])]
        )

    def _sparse_slips(
        self, path: str, check: Check, part: Callable[[Bounded, State], Array]
    ) -> Iterator[Distortion | Hypothesis]:
        """`part` picks what the check is about from an update."""
        if isinstance(grad := self._step.record.gradients[path], SparseRows):
            yield from sums_of_rows(check, grad)
            yield lost_rows(check, part(*self._update(path, TRUTH, with_gradient=False)))

    def _change_check(self, path: str) -> Check:
        """An update is judged by the change it made, which may be far smaller than the parameter."""
        storage, problem = (
            FLOATS[self._specs[path].dtype],
            dtype_problem(self._step.after[path], self._specs[path].dtype),
        )
        before, after = widened(self._step.before[path]), widened(self._step.after[path])
        if path not in self._groups:
            check = self._check(path, path, after, lambda _: before)
            return dataclasses.replace(check, subject=f"{path}, which has no update due,")
        # A weight that has become infinite or NaN must not widen its own allowance.
        size = np.maximum(np.abs(before), np.where(np.isfinite(after), np.abs(after), 0))
        roundings = self._groups[path].rule.roundings
        slack = (2 * storage.half_ulp(size) if storage.is_half else np.spacing(size)).astype(float) * (roundings / 2)

        # Each row of a sparse gradient may be added to the parameter on its own, and rounded there.
        grad, additions = self._step.record.gradients[path], np.ones((), int)
        if isinstance(grad, SparseRows):
            additions = np.maximum(np.bincount(grad.rows, minlength=grad.height), 1)[:, None]
            slack = slack * additions if storage.is_half else slack

        def stored(change: Bounded, fall_alike: bool = False) -> Bounded:
            rounded = size * (additions if fall_alike else np.sqrt(additions)) + np.abs(change.value)
            return change.xp.make(-change.value, change.bound() + rounded * change.xp.unit)

        def expect(hypothesis: Hypothesis) -> Bounded:
            return stored(self.updated(path, hypothesis)[0], hypothesis.worst_case or hypothesis.in_order)

        got = np.subtract(after, before, dtype=np.float64)
        check = self._check(path, path, got, expect)

        def slips() -> list[Distortion | Hypothesis]:
            rows = self._sparse_slips(path, check, lambda change, _: stored(change))
            return [_IDLE, _STATE_LOST, *rows, *partial_updates(check, storage), *lost_updates(check.op, before, after)]

        return dataclasses.replace(check, slips=slips, slack=slack, subject=f"the change of {path}", problem=problem)
