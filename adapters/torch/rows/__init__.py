"""How PyTorch spells each op."""

from ...spelling import collect_rows

ROWS = collect_rows(__name__, __path__)
