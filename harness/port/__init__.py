"""Compare users' own Python models: a reference and its port."""

from .check import ParityError, assert_parity, check_parity
from .wording import summary

__all__ = ["ParityError", "assert_parity", "check_parity", "summary"]
