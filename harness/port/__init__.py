"""Compare users' own Python models: a reference and its port."""

from .check import KnownDifferenceWarning, ParityError, assert_parity, check_parity
from .wording import summary

__all__ = ["KnownDifferenceWarning", "ParityError", "assert_parity", "check_parity", "summary"]
