"""Records each side that is a command, lines the two up, and compares them."""

import contextlib
import shlex
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.audit.launch import Launch
from harness.errors import InputError
from harness.results import CaseInfo, Result
from harness.support.text import counted
from parity_recorder.dtypes import UNITS
from parity_recorder.meeting.events import Asking

from .capturing import Capture, Watch, meeting_orders
from .comparison import RecordingComparison
from .gifts import Giver
from .recording import Recording, Writer, disk_errors, is_recording
from .rounding import SINGLE
from .start import MOST_SEARCHED, Search, Start, lined_up, paired
from .step import SIDES

_MOST_RERUNS = 3
_SHELL = ("&&", "||", "|", ";", ">", ">>", "<", "2>&1")


@dataclass(frozen=True)
class Options:
    steps: int = 3
    timeout: float = 120
    same_weights: bool = False
    same_data: bool = False
    needs_all_steps: bool = False
    """The user has asked for so many, and a saved recording that holds fewer will not do."""


def parse_side(text: str) -> Path | list[str]:
    """A saved recording, or the words of a command."""
    path = Path(text)
    with contextlib.suppress(OSError, ValueError):
        is_program = (
            path.is_file() and path.suffix != ".parity" and (path.suffix == ".py" or path.stat().st_mode & 0o100)
        )
        if path.is_file() and (not is_program or is_recording(path)):
            return path
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InputError(f"cannot read the command {text}: {str(error).lower()}") from None
    if not words:
        raise InputError("a side is empty; give a quoted command or a saved recording")
    if len(words) == 1 and path.suffix == ".parity":
        raise InputError(f"{text}: there is no such recording" if not path.exists() else f"{text} is not a recording")
    return ["sh", "-c", text] if any(word in _SHELL for word in words) else words


class Diff(contextlib.ExitStack):
    """A context manager, which leaves no file behind."""

    def __init__(self, reference: str, other: str, options: Options, show: Callable[[], None] = lambda: None) -> None:
        """`show` is called after each event."""
        super().__init__()
        self._texts, self._options, self._show = (reference, other), options, show
        self._sides = parse_side(reference), parse_side(other)
        if (options.same_weights or options.same_data) and isinstance(self._sides[1], Path):
            raise InputError("--same-weights and --same-data need the second side to be a command, and not a recording")
        self._recordings: dict[int, Recording] = {}
        self._skips: list[int] = []
        self.state = "starting"

    def result(self, name: str) -> Result:
        started = time.monotonic()
        for side, given in enumerate(self._sides):
            if isinstance(given, Path):
                self._recordings[side] = self.enter_context(Recording(given))
                self._skips = self._recordings[side].summary.skipped
        for side in (0, 1):
            if side not in self._recordings:
                self.record(side, self._options.steps)
                self._skips = sorted({*self._skips, *self._recordings[side].summary.skipped})
        self._skip_alike()
        start = self._line_up() if all(map(len, self._both)) else Start([])
        self.state = "comparing"
        comparison = RecordingComparison(self._both, start, self._options.steps, self._options.same_weights)
        result = comparison.result(name)
        if result.status == "pass" and self._options.needs_all_steps and comparison.is_short:
            result.reason = f"{self._options.steps} steps were asked for, and a recording ends before that."
            result.status, result.unjudged = "unjudged", [result.reason]
        result.seconds = time.monotonic() - started
        return result

    @property
    def _both(self) -> tuple[Recording, Recording]:
        return self._recordings[0], self._recordings[1]

    def _can_go_on(self, side: int) -> bool:
        return not isinstance(self._sides[side], Path) and self._recordings[side].summary.is_cut

    def _skip_alike(self) -> None:
        """A step that one side's loss scaler skips is left out of the other too, so that both read the same data."""
        for _ in range(_MOST_RERUNS):
            self._skips = sorted({skip for each in self._both for skip in each.summary.skipped})
            lagging = [at for at, each in enumerate(self._both) if each.summary.skipped != self._skips]
            if not (lagging := [at for at in lagging if not isinstance(self._sides[at], Path)]):
                return
            if any(each.summary.ending or not len(each) for each in self._both):
                return
            self.record(lagging[0], self._options.steps)

    def _line_up(self) -> Start:
        start, steps = lined_up(self._both, paired(self._both)), self._options.steps
        for side in filter(self._can_go_on, (0, 1)) if start.unequal and start.resumed is None else ():
            search = Search(start.matches, side, self._recordings[1 - side].meetings(0)[0], steps)
            if search.is_promising(self._recordings[side]):
                self.record(side, MOST_SEARCHED + steps, search.watch)
                start = lined_up(self._both, start) if len(self._recordings[side]) else start
                break
        if start.resumed is None or isinstance(self._sides[side := 1 - start.resumed], Path):
            return start
        recording, offset = self._recordings[side], max(start.offsets)
        made = recording.summary.steps[offset - 1] + 1
        is_short = recording.summary.steps[-1] + 1 < made + steps and recording.summary.is_cut
        # In half precision, the rounding in a checkpoint would hide too much.
        if is_short or (start.is_bitwise and UNITS[recording.meetings(0)[0].precision] > SINGLE):
            self.record(side, made + steps, restart_after=made if start.is_bitwise else None)
        return start if len(self._recordings[side]) >= offset else Start([])

    def record(self, side: int, steps: int, watch: Watch | None = None, restart_after: int | None = None) -> Recording:
        words, options = self._sides[side], self._options
        assert isinstance(words, list)
        folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="parity-")))
        gifts = Giver(self._recordings[0], folder / "gifts", options.same_weights, options.same_data) if side else None
        orders = meeting_orders(steps + len(self._skips))
        orders.calls, orders.skip, orders.gifts = False, self._skips, str(gifts.folder) if gifts else None
        orders.restart_after = restart_after
        with disk_errors(), Writer(folder / "recording", self._texts[side]) as writer:
            capture = Capture(writer, steps, watch)
            with Launch(words, orders, options.timeout) as launch:
                for sender, event in launch.events():
                    if isinstance(event, Asking) and gifts:
                        gifts.answer(event)
                    capture.take(sender, event)
                    self.state = f"{SIDES[side]} has made {capture.steps} of {counted(steps, 'step')}"
                    self._show()
                    if capture.is_full:
                        break
            capture.finish(launch)
        self._recordings[side] = self.enter_context(Recording(folder / "recording", self._texts[side]))
        return self._recordings[side]


def case_info(reference: str, other: str) -> CaseInfo:
    return CaseInfo(description=f"{other}, against {reference}", tags=["diff"], path=shlex.join([reference, other]))
