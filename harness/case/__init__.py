"""YAML to a typed, shape-checked case, and its data."""

from .load import find_case_files, load_cases
from .model import Case

__all__ = ["Case", "find_case_files", "load_cases"]
