"""Error over allowance by node and step, in a fixed amount of memory."""

import math

from harness.results import Heat, Phase

_COLUMNS = 40
_MOST_ROWS = 100
_LARGEST = 1e30


class HeatMap:
    def __init__(self, steps: int | None) -> None:
        self._span = math.ceil((steps or 1) / _COLUMNS)
        self._columns = math.ceil((steps or 1) / self._span)
        self._rows: dict[Phase, dict[str, list[float | None]]] = {}

    def add(self, phase: Phase, row: str, step: int, ratio: float) -> None:
        while step // self._span >= self._columns:
            self._grow()
        rows = self._rows.setdefault(phase, {})
        cells = rows.get(row) or rows.setdefault(row, [None] * self._columns)
        cells[step // self._span] = max(cells[step // self._span] or 0.0, min(ratio, _LARGEST))

    def _grow(self) -> None:
        """A run of unknown length gains a column, or once it has all of them, joins them in pairs."""
        joined = 1 if self._columns < _COLUMNS else 2
        for cells in (cells for rows in self._rows.values() for cells in rows.values()):
            spans = (cells[start : start + joined] for start in range(0, self._columns, joined))
            cells[:] = [*(max((cell for cell in span if cell is not None), default=None) for span in spans), None]
        self._span, self._columns = self._span * joined, self._columns // joined + 1

    def finished(self) -> dict[Phase, Heat]:
        """A model with too many nodes keeps those with the largest errors."""
        maps = {}
        for phase, rows in self._rows.items():
            peaks = {name: max(cell or 0 for cell in cells) for name, cells in rows.items()}
            shown = set(sorted(rows, key=peaks.__getitem__, reverse=True)[:_MOST_ROWS])
            names = [name for name in rows if name in shown]
            ratios = [[cell and float(f"{cell:.2g}") for cell in rows[name]] for name in names]
            maps[phase] = Heat(nodes=names, steps_per_column=self._span, ratios=ratios)
        return maps
