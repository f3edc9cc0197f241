"""The one op that is the engine's own: drawing a dropout mask."""

import math

import numpy as np

from harness.ops import Call, Op, Spec
from harness.ops.arrays import Array, namespace
from harness.ops.definition import Fraction
from harness.ops.specs import Slot


class DropoutMask(Op):
    """True with probability 1 - p at each element of x.

    It is the SplitMix64 sequence from the buffer `position` on. Being a pure function of a buffer, it is the
    same in both modes and on every device, and checkpoints hold its state.
    """

    name = "dropout_mask"
    p: Fraction

    def infer(self, x: Spec) -> Spec:
        return Spec(x.shape, "bool")

    def slots(self, x: Spec) -> dict[str, Slot]:
        return {"position": Slot((1,), (0, 0), is_buffer=True)}

    def forward(self, call: Call, x: Array, position: Array) -> Array:
        xp = namespace(x)
        if not call.training:
            return xp.ones(x.shape, dtype=bool)
        count = math.prod(x.shape)
        call.buffers = {"position": position + count}
        bits = (position + xp.arange(count)).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        return ((bits >> np.uint64(32)) >= np.uint64(round(self.p * 2**32))).reshape(x.shape)
