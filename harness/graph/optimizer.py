"""An optimizer: its rule, its groups of parameters, its schedule and its clipping."""

from dataclasses import dataclass

from harness.ops import Clip, Rule, Schedule
from harness.ops.scaling import LossScaling


@dataclass(frozen=True)
class Group:
    rule: Rule
    parameters: tuple[str, ...]


@dataclass(frozen=True)
class Optimizer:
    rule: Rule
    """Its arguments outside any group."""
    groups: tuple[Group, ...]
    """Every parameter that it trains at any step. The rules differ in their arguments only."""
    schedule: Schedule | None = None
    """Advances after each of this optimizer's updates."""
    clip: Clip | None = None
    loss_scale: LossScaling | None = None

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(path for group in self.groups for path in group.parameters)

    def base_rate(self, group: Group, lr: float | None) -> float:
        """A group's rate once an event has set the optimizer's to `lr`. Groups keep their ratios."""
        if lr is None:
            return group.rule.lr
        return lr if group.rule.lr == self.rule.lr else lr * group.rule.lr / self.rule.lr
