"""Learning-rate schedules, in closed form. `n` counts the updates made, and `lr` is the optimizer's rate."""

import math
import random
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from .definition import Count, Fraction, NonNegative, Positive, Real, Size, variant
from .rule import Schedule, register

Factor = Annotated[Real, Field(gt=0, le=1)]


def _along_cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def _along_line(start: float, end: float, progress: float) -> float:
    return start + (end - start) * progress


@variant("schedule_restarted", "the schedule started over when the checkpoint was loaded")
class _Restarted(Schedule):
    def resumed_rate(self, base: float, updates: int, resumed_at: int) -> float:
        return self.rate(base, updates - resumed_at)


@variant("schedule_ahead", "the schedule is one step ahead")
class _Ahead(Schedule):
    def rate(self, base: float, updates: int) -> float:
        return super().rate(base, updates + 1)


@variant("schedule_behind", "the schedule is one step behind")
class _Behind(Schedule):
    def rate(self, base: float, updates: int) -> float:
        return super().rate(base, max(updates - 1, 0))


@variant("schedule_at_start", "the schedule is still at its first rate")
class _AtStart(Schedule):
    def rate(self, base: float, updates: int) -> float:
        return super().rate(base, 0)


@register
class Step(Schedule):
    """lr * gamma^floor(n / step_size)."""

    name = "step"
    step_size: Size
    gamma: Positive = 0.1

    def rate(self, base: float, updates: int) -> float:
        return base * self.gamma ** (updates // self.step_size)

    @classmethod
    def propose(cls, rng: random.Random) -> dict[str, object]:
        return {"step_size": rng.randint(1, 3), "gamma": rng.choice([0.1, 0.7])}


@register
class MultiStep(Schedule):
    """lr * gamma^k, where k milestones are at most n."""

    name = "multi_step"
    milestones: Annotated[tuple[Count, ...], Field(min_length=1)]
    gamma: Positive = 0.1

    def rate(self, base: float, updates: int) -> float:
        return base * self.gamma ** sum(milestone <= updates for milestone in self.milestones)

    @classmethod
    def propose(cls, rng: random.Random) -> dict[str, object]:
        return {"milestones": sorted(rng.sample(range(1, 6), 2)), "gamma": rng.choice([0.1, 0.7])}


@register
class Exponential(Schedule):
    """lr * gamma^n."""

    name = "exponential"
    gamma: Positive

    def rate(self, base: float, updates: int) -> float:
        return base * self.gamma**updates

    @classmethod
    def propose(cls, rng: random.Random) -> dict[str, object]:
        return {"gamma": rng.choice([0.5, 0.9])}


@register
class CosineAnnealing(Schedule):
    """eta_min + (lr - eta_min) * (1 + cos(pi * n / T_max)) / 2. After T_max it rises again."""

    name = "cosine_annealing"
    T_max: Size
    eta_min: NonNegative = 0.0

    def rate(self, base: float, updates: int) -> float:
        return _along_cosine(base, self.eta_min, updates / self.T_max)

    @classmethod
    def propose(cls, rng: random.Random) -> dict[str, object]:
        return {"T_max": rng.randint(2, 8), "eta_min": rng.choice([0.0, 1e-4])}


@register
class CosineAnnealingWarmRestarts(Schedule):
    """Half a cosine from lr to eta_min, over and over. It takes T_0 updates, then T_mult times as many."""

    name = "cosine_annealing_warm_restarts"
    T_0: Size
    T_mult: Size = 1
    eta_min: NonNegative = 0.0

    def rate(self, base: float, updates: int) -> float:
        period = self.T_0
        while self.T_mult > 1 and updates >= period:
            updates, period = updates - period, period * self.T_mult
        return _along_cosine(base, self.eta_min, updates % period / period)

    @classmethod
    def propose(cls, rng: random.Random) -> dict[str, object]:
        return {"T_0": rng.randint(1, 4), "T_mult": rng.randint(1, 3), "eta_min": rng.choice([0.0, 1e-4])}


@register
class LinearRamp(Schedule):
    """lr times a factor that goes in a line from start_factor to end_factor over total_iters updates."""

    name = "linear"
    start_factor: Factor = 1 / 3
    end_factor: Fraction = 1.0
    total_iters: Size = 5

    def rate(self, base: float, updates: int) -> float:
        return base * _along_line(self.start_factor, self.end_factor, min(updates / self.total_iters, 1))

    @classmethod
    def propose(cls, rng: random.Random) -> dict[str, object]:
        return {
            "start_factor": rng.choice([0.1, 1.0]),
            "end_factor": rng.choice([0.3, 1.0]),
            "total_iters": rng.randint(1, 5),
        }


@register
class Polynomial(Schedule):
    """lr * (1 - n / total_iters)^power, and 0 after total_iters."""

    name = "polynomial"
    total_iters: Size = 5
    power: Positive = 1.0

    def rate(self, base: float, updates: int) -> float:
        rate: float = base * max(1 - updates / self.total_iters, 0.0) ** self.power
        return rate

    @classmethod
    def propose(cls, rng: random.Random) -> dict[str, object]:
        return {"total_iters": rng.randint(2, 8), "power": rng.choice([0.5, 1.0, 2.0])}


@register
class OneCycle(Schedule):
    """From max_lr / div_factor up to max_lr at n = pct_start * total_steps - 1, then down to
    max_lr / div_factor / final_div_factor at n = total_steps - 1, along half cosines or lines.

    With `three_phase`, it first comes back to where it began, as fast as it rose. `max_lr` defaults to lr.
    Momentum is not cycled. A case may make no more than total_steps updates; in the engine, the rate then stays.
    """

    name = "one_cycle"
    total_steps: Size
    max_lr: Positive | None = None
    pct_start: Factor = 0.3
    anneal_strategy: Literal["cos", "linear"] = "cos"
    div_factor: Positive = 25.0
    final_div_factor: Positive = 1e4
    three_phase: bool = False
    cycle_momentum: Literal[False] = False

    @model_validator(mode="after")
    def _check_phases(self) -> Self:
        rising = self.pct_start * self.total_steps
        if rising <= 1 or (2 * rising - 1 if self.three_phase else rising) >= self.total_steps:
            raise ValueError("pct_start and total_steps leave a phase with no steps")
        return self

    def rate(self, base: float, updates: int) -> float:
        peak = base if self.max_lr is None else self.max_lr
        first = peak / self.div_factor
        rise = float(self.pct_start) * self.total_steps - 1
        corners = [(rise, peak), (2 * rise, first)] if self.three_phase else [(rise, peak)]
        corners.append((self.total_steps - 1, first / self.final_div_factor))
        along = _along_cosine if self.anneal_strategy == "cos" else _along_line
        begin, start = 0.0, first
        for finish, end in corners:
            if updates <= finish:
                return along(start, end, (updates - begin) / (finish - begin))
            begin, start = finish, end
        return start

    @classmethod
    def propose(cls, rng: random.Random) -> dict[str, object]:
        return {
            "total_steps": rng.choice([10, 13, 20]),
            "pct_start": rng.choice([0.3, 0.25]),
            "anneal_strategy": rng.choice(["cos", "linear"]),
            "div_factor": rng.choice([25.0, 4.0]),
            "final_div_factor": rng.choice([1e4, 10.0]),
            "three_phase": rng.random() < 0.3,
        }
