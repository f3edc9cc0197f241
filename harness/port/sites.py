"""Says where a recorded call is, in the terms of the comparison."""

import dataclasses
import traceback

from harness.adapter.models import ROOT
from harness.compare.trace import LOSS
from parity_recorder.events import Site, Value
from parity_recorder.lines import Lines


def _lines() -> Lines:
    lines = Lines()
    for frame, _ in traceback.walk_stack(None):
        lines.see(frame)
    return lines


class Sites:
    """Gives a call the model's path for its module, and takes away the line that only asked for the comparison."""

    def __init__(self) -> None:
        self.is_in_loss = False
        self._of_loss: set[tuple[str | None, ...]] = set()
        self._caller = _lines()

    def line(self) -> str | None:
        """The model's line that is running. A bare `Sequential` has none."""
        lines = _lines()
        if lines.library not in (None, self._caller.library):
            return lines.library
        return None if lines.user == self._caller.user else lines.user

    def renamed(self, site: Site) -> Site:
        key = site.module, site.source, site.library_source
        self._of_loss.update([key] * self.is_in_loss)
        is_loss = self.is_in_loss or (site.phase == "backward" and key in self._of_loss)
        return dataclasses.replace(
            site,
            module=LOSS if is_loss else "" if site.module == ROOT else site.module,
            source=None if site.source == self._caller.user else site.source,
            library_source=None if site.library_source == self._caller.library else site.library_source,
        )

    def add(self, values: dict[int, Value], value: Value) -> None:
        value.site = self.renamed(value.site)
        values[value.id] = value
