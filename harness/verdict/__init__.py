"""Judges a case: makes its runs, hands them to the referee, and holds them to the case's own expectations."""

from .cell import judge

__all__ = ["judge"]
