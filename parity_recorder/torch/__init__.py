"""Records PyTorch at its dispatcher, which shows backward kernels, optimizer arithmetic and autocast's real dtypes."""

from .recorder import Recorder

__all__ = ["Recorder"]
