"""Turns the events of a command's processes into a recording."""

import collections
import dataclasses
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from harness.audit.endings import how_it_ended
from harness.audit.launch import Launch
from harness.audit.program import orders_for
from parity_recorder.channel import encode
from parity_recorder.events import Hello, Orders, Site, Stopped, Value
from parity_recorder.meeting.events import Meeting, Model

from .recording import Ending, Writer

_HEADER = 100
"""The bytes that it takes to name and describe an array."""
Watch = Callable[[Meeting], int | None]


def meeting_orders(steps: int) -> Orders:
    return dataclasses.replace(orders_for(steps), shadow="all", meet=True)


@dataclass
class _Process:
    hello: Hello
    values: dict[int, Value] = field(default_factory=dict)
    models: list[Model] = field(default_factory=list)


@dataclass
class _Rank:
    """It may be several processes in a row, as when a command stops and resumes."""

    steps: list[int] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    """The weights that the latest step has updated so far."""
    waiting: tuple[Meeting, list[Value]] | None = None
    """The latest meeting. Another optimizer may yet step on the same gradients."""
    is_full: bool = False


class Capture:
    def __init__(self, writer: Writer, steps: int, watch: Watch | None = None) -> None:
        """`watch` is shown the first rank's meetings, and may say how many steps to record from the present one on."""
        self._writer, self._summary, self._limit, self._watch = writer, writer.summary, steps, watch
        self._processes: dict[Hashable, _Process] = {}
        self._ranks: dict[int, _Rank] = collections.defaultdict(_Rank)
        self._attempts = 0
        self._is_stopped = False
        self._last: Site | None = None

    @property
    def steps(self) -> int:
        return min((each.steps[-1] + 1 for each in self._all_ranks() if each.steps), default=0)

    @property
    def is_full(self) -> bool:
        """Whether every rank has gone past the last step that is wanted."""
        return all(each.is_full for each in self._all_ranks())

    @property
    def is_sound(self) -> bool:
        """Whether it made a step, and did not fail."""
        return bool(self._summary.steps) and not self._summary.ending

    @property
    def step_size(self) -> int:
        """About the bytes that the first rank's latest step will take. Its text is compressed."""
        text, *arrays = encode(self._ranks[0].waiting)
        return len(text) // 8 + sum(len(each) + _HEADER for each in arrays)

    def _all_ranks(self) -> list[_Rank]:
        return [self._ranks[rank] for rank in range(self._summary.ranks)]

    def take(self, sender: Hashable, event: Any) -> None:
        match event:
            case Hello():
                self._processes[sender] = _Process(event)
            case Value():
                self._processes[sender].values[event.id], self._last = event, event.site
            case Model():
                self._processes[sender].models.append(event)
            case Meeting():
                self._meet(self._processes[sender], event)
            case Stopped():
                self._is_stopped = True

    def _meet(self, process: _Process, meeting: Meeting) -> None:
        rank, trace, summary = self._ranks[meeting.rank], _behind_losses(process.values, meeting), self._summary
        models, process.models, process.values = process.models, [], {}
        is_new_step = not rank.steps or not meeting.updates or not rank.names.isdisjoint(meeting.updates)
        step = rank.steps[-1] + is_new_step if rank.steps else 0
        if rank.is_full or step >= self._limit:
            rank.is_full = True
            return
        summary.framework, summary.version, summary.ranks = (
            process.hello.framework,
            process.hello.version,
            meeting.ranks,
        )
        rank.names = set(meeting.updates) | (set() if is_new_step else rank.names)
        for model in models if meeting.rank == 0 else ():
            if not set(summary.weights).issuperset(model.values):
                self._writer.add_model(model)
        if rank.waiting and not is_new_step and not meeting.passes:
            _join(rank.waiting[0], meeting)
            return
        self._flush(rank)
        rank.steps.append(step)
        rank.waiting = meeting, trace
        if meeting.rank == 0:
            summary.skipped += range(self._attempts, self._attempts + meeting.skipped)
            self._attempts += meeting.skipped + 1
            if self._watch and (more := self._watch(meeting)) is not None:
                self._limit = min(self._limit, step + more)

    def _flush(self, rank: _Rank) -> None:
        if rank.waiting:
            self._writer.add_meeting(len(rank.steps) - 1, *rank.waiting)

    def finish(self, launch: Launch) -> None:
        summary, ranks = self._summary, self._all_ranks()
        for rank in ranks:
            self._flush(rank)
        summary.steps = min((each.steps for each in ranks), key=len)
        summary.is_cut = self.is_full or (self._is_stopped and bool(summary.steps) and self.steps >= self._limit)
        if not summary.framework and self._processes:
            summary.framework, summary.version = dataclasses.astuple(next(iter(self._processes.values())).hello)
        if not summary.is_cut and launch.exit_status != 0:
            summary.ending = Ending(*how_it_ended(launch), launch.output, self._last.source if self._last else None)


def _join(first: Meeting, second: Meeting) -> None:
    first.updates |= second.updates
    first.statistics |= second.statistics
    first.gaps += second.gaps
    first.unread += second.unread
    first.schedule_steps = max(first.schedule_steps, second.schedule_steps)


def _behind_losses(values: dict[int, Value], meeting: Meeting) -> list[Value]:
    """Without what the program only logs or evaluates."""
    wanted = {number for each in meeting.passes for number in (each.loss_value, *each.gradient_values.values())}
    kept = []
    for value in reversed(values.values()):
        if value.id in wanted:
            wanted.update(value.inputs)
            kept.append(value)
    return kept[::-1]
