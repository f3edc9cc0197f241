"""The precision that a node works in."""

from dataclasses import dataclass

from harness.ops.dtypes import Dtype
from harness.ops.specs import Spec


@dataclass(frozen=True)
class Precision:
    storage: Dtype
    """Of its float outputs."""
    compute: Dtype
    """Of its arithmetic. A good half-precision kernel computes in float32, and rounds once."""
    casts: bool = False
    """Whether autocast first rounds each float operand to `storage`, and so its gradient too."""

    def converts(self, operand: Spec) -> bool:
        """Whether an operand, and so its gradient, may pass through `storage`. A scalar gives way to a tensor."""
        return self.casts or (self.storage.is_half and not operand.shape)
