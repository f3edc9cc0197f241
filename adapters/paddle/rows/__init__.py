"""Paddle's op table. A row's `calls` are functions and methods, by their full names."""

from harness.adapter.table import collect_rows

ROWS = collect_rows(__name__, __path__)
