"""How each of Paddle's imperative modes runs a forward pass."""

from ..stepping import Hooked
from .trainer import PaddleTrainer


class DygraphTrainer(Hooked, PaddleTrainer):
    pass
