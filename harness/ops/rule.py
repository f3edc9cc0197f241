"""The definitions of an optimizer's rule, a learning-rate schedule and gradient clipping."""

import random
from typing import Any, TypeAlias, TypeVar

from .arrays import Array
from .definition import Definition, NonNegative

State: TypeAlias = dict[str, Array]
FORMS = ("foreach", "fused", "maximize")
"""The arguments of a rule that an adapter has only if it declares the feature of that name."""


class Rule(Definition):
    """How an optimizer changes one parameter. It treats each element alone."""

    lr: NonNegative = 1e-3

    @property
    def arguments(self) -> dict[str, Any]:
        """Without the `FORMS` that are off, so that an adapter which lacks them can pass all of it on."""
        return {name: value for name, value in self if value or name not in FORMS}

    def differences(self, usual: "Rule") -> dict[str, Any]:
        """The arguments in which a group's rule departs from its optimizer's."""
        return {name: value for name, value in self if value != getattr(usual, name)}

    def initial_state(self) -> dict[str, float]:
        """The arrays kept for each parameter, named as in `torch.optim`, and what they are filled with."""
        return {}

    def update(self, parameter: Array, grad: Array, state: State, step: int, lr: float) -> tuple[Array, State]:
        """What to subtract from the parameter, and the new state.

        `step` counts this parameter's updates from 1. `lr` is the rate in force, after any schedule.
        """
        raise NotImplementedError

    @property
    def is_row_wise(self) -> bool:
        """Whether a sparse gradient changes only its own rows, of the parameter and of the state."""
        return False

    @property
    def roundings(self) -> int:
        """How many times a textbook implementation rounds the parameter itself in one update."""
        return 1

    @classmethod
    def propose(cls, rng: random.Random) -> dict[str, object]:
        """Random valid arguments."""
        return {"lr": rng.choice([0.001, 0.01, 0.1])}


class Schedule(Definition):
    """A learning rate as a function of the number of updates made."""

    def rate(self, base: float, updates: int) -> float:
        raise NotImplementedError

    def resumed_rate(self, base: float, updates: int, resumed_at: int) -> float:
        """The rate in a run that was loaded from a checkpoint after `resumed_at` updates."""
        return self.rate(base, updates)

    @classmethod
    def propose(cls, rng: random.Random) -> dict[str, object]:
        """Random valid arguments."""
        return {}


class Clip(Definition):
    """How the gradients of one update are limited, all together."""

    def apply(self, grads: list[Array]) -> list[Array]:
        """The clipped gradients. A sparse one stays sparse."""
        raise NotImplementedError

    @classmethod
    def propose(cls, rng: random.Random) -> dict[str, object]:
        """Random valid arguments."""
        return {}


RULES: dict[str, type[Rule]] = {}
SCHEDULES: dict[str, type[Schedule]] = {}
CLIPS: dict[str, type[Clip]] = {}
_Registered = TypeVar("_Registered", bound=type[Rule] | type[Schedule] | type[Clip])


def register(definition: _Registered) -> _Registered:
    if issubclass(definition, Rule):
        RULES[definition.name] = definition
    elif issubclass(definition, Schedule):
        SCHEDULES[definition.name] = definition
    else:
        CLIPS[definition.name] = definition
    return definition


def listed_name(definition: Definition | type[Definition]) -> str:
    """Its name in a list of all kinds of definitions, where the schedule `linear` must not be taken for the op."""
    kind = definition if isinstance(definition, type) else type(definition)
    prefix = "schedule_" if issubclass(kind, Schedule) else "clip_" if issubclass(kind, Clip) else ""
    return prefix + definition.name
