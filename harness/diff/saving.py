"""`parity audit --save`."""

import contextlib
import shlex
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from rich.filesize import decimal

from harness.support.text import counted
from parity_recorder.events import Orders
from parity_recorder.meeting.events import Meeting

from .capturing import Capture, meeting_orders
from .recording import Writer, check_destination, disk_errors, move_in


@contextlib.contextmanager
def saving(
    path: Path, words: Sequence[str], steps: int, say: Callable[[str], None]
) -> Iterator[tuple[Orders, Capture]]:
    """The recording is moved to `path` if the block ends well, and if the command made a step and did not fail."""
    check_destination(path)
    sizes: list[int] = []

    def foresee(meeting: Meeting) -> None:
        if not sizes:
            sizes.append(writer.size + steps * meeting.ranks * capture.step_size)
            say(f"parity: {path} will hold this run's starting weights and data, in about {decimal(sizes[0])}")

    with tempfile.TemporaryDirectory(prefix="parity-") as folder:
        with disk_errors(), Writer(draft := Path(folder) / "recording", shlex.join(words)) as writer:
            yield meeting_orders(steps), (capture := Capture(writer, steps, foresee))
        if capture.is_sound:
            move_in(draft, path)
            say(f"parity: saved {counted(capture.steps, 'step')} to {path} ({decimal(path.stat().st_size)})")
        else:
            say(f"parity: {path} was not written: the command {'failed' if writer.summary.ending else 'made no step'}")
