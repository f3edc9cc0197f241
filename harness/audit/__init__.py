"""Judges every op of a user's own program."""

from .block import AuditError, audited

__all__ = ["AuditError", "audited"]
