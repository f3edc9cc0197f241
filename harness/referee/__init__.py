"""The float64 referee: recordings in, findings out. It runs nothing but its own kernels."""

from .auditing import Audit, audit

__all__ = ["Audit", "audit"]
