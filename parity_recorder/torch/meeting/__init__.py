"""Records a PyTorch training for `Orders.meet`, with a shadow through its optimizer."""

from .loop import Loop

__all__ = ["Loop"]
