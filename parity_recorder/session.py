"""What the recorders of all frameworks share: counting steps, patching, and ending the program."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

from .events import Begin, End, Note, Orders, Sink, Site, Skipped, Stopped

Watch = Callable[..., None]
_MOST_SKIPPED = 40
"""A loss scaler halves its scale at each skipped step, so after this many it is not the scale's fault."""


class Enough(SystemExit):
    """Unwinds the program as `sys.exit()` does, so that its files are flushed and its workers are joined."""


class _WithoutCalls:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink

    def send(self, event: Any) -> None:
        if not isinstance(event, (Begin, End)):
            self._sink.send(event)


class Session:
    """A context manager. A subclass attaches to its framework in `attach`, and leaves the undoing to `self.undo`."""

    def __init__(self, sink: Sink, orders: Orders, ends_program: bool = False) -> None:
        self.sink: Sink = sink if orders.calls else _WithoutCalls(sink)
        self.orders, self._ends_program = orders, ends_program
        self.is_recording = False
        self.step = 0
        self.call_ids = itertools.count()
        self.undo = contextlib.ExitStack()
        self._counts: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._skipped = 0

    def attach(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Any:
        with contextlib.ExitStack() as self.undo:
            self.attach()
            self.undo = self.undo.pop_all()
        self.is_recording = True
        return self

    def __exit__(self, *raised: object) -> None:
        self.is_recording = False
        self.undo.close()

    def patch(self, owner: Any, name: str, wrap: Callable[[Any], Any]) -> None:
        """Put `wrap(original)` in an attribute's place, until the session ends."""
        original = vars(owner)[name]
        setattr(owner, name, wrap(original))
        self.undo.callback(setattr, owner, name, original)

    def patch_method(self, owner: Any, name: str, before: Watch | None = None, after: Watch | None = None) -> None:
        """Have a method show its positional arguments, its object first, before or after it runs."""

        def wrap(original: Any) -> Any:
            @functools.wraps(original)
            def method(*args: Any, **kwargs: Any) -> Any:
                if before:
                    before(*args)
                result = original(*args, **kwargs)
                if after:
                    after(*args)
                return result

            return method

        self.patch(owner, name, wrap)

    @property
    def optimizers(self) -> list[Any]:
        return list(self._counts)

    def optimizer_made(self, optimizer: Any) -> None:
        self._counts.setdefault(optimizer, 0)

    def before_step(self, optimizer: Any) -> None:
        """Where another optimizer never steps, this is the first that shows that the last step is over."""
        count = self._counts.setdefault(optimizer, 0)
        if not self.is_recording or (self.orders.steps is not None and count >= self.orders.steps):
            self._stop()
        self.step = max(self.step, count)

    def after_step(self, optimizer: Any) -> None:
        """Optimizers that take turns, as in a GAN, make one step between them."""
        self._counts[optimizer] = self._counts.get(optimizer, 0) + 1
        self._skipped, counts = 0, list(self._counts.values())
        self.step = max(self.step, min(count for count in counts if count or max(counts) == 1))
        if self.orders.steps is not None and min(counts) >= self.orders.steps:
            self._stop()

    def step_skipped(self, site: Site) -> None:
        self.sink.send(Skipped(site))
        self._skipped += 1
        if self._skipped >= _MOST_SKIPPED and self.orders.steps is not None:
            self._stop()

    def wrong_custom_backward(self, name: str, size: float, site: Site) -> None:
        text = f"The custom backward of {name} is not the derivative of its forward: a gradient is off by {size:.2g}"
        self.sink.send(Note("custom_backward", f"{text} of its size.", size, site))

    def _stop(self) -> None:
        was_recording, self.is_recording = self.is_recording, False
        if was_recording:
            self.sink.send(Stopped())
        if not self._ends_program:
            return
        if was_recording:
            raise Enough(0)
        # The program caught that, and trains on.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)
