"""The float64 audit: allowances, causes, expectations."""

from .cell import judge

__all__ = ["judge"]
