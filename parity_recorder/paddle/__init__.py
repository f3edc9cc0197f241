"""Records Paddle at its Python API, since it has no hook below that."""

from .recorder import Recorder

__all__ = ["Recorder"]
