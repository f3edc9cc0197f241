"""PyTorch's op table. A row's `calls` are aten ops, beside the one that has the op's own name."""

from harness.adapter.table import collect_rows

ROWS = collect_rows(__name__, __path__)
