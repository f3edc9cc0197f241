"""Batches from a Python generator, prepared ahead on a thread."""

import contextlib
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

from harness.engine.data.batches import Distributor, Fields, Places, collate, snapshot
from harness.engine.data.checks import whole_number
from harness.engine.data.sampling import grouped
from harness.errors import InputError

_POLL_SECONDS = 0.02
# A thread cannot be killed, so a generator that is stuck inside one sample is left to end by itself.
_JOIN_SECONDS = 5.0


class GeneratorLoader:
    """Each pass calls `make_samples()` on a thread, which keeps up to `capacity` batches waiting."""

    def __init__(
        self,
        make_samples: Callable[[], Iterable[Any]],
        batch_size: int,
        capacity: int = 2,
        drop_last: bool = False,
        places: Places = "cpu",
    ) -> None:
        if not callable(make_samples):
            raise InputError(
                f"make_samples must be a function that returns samples, not a {type(make_samples).__name__}"
            )
        self._make_samples = make_samples
        self._batch_size = whole_number("batch_size", batch_size)
        self._capacity = whole_number("capacity", capacity)
        self._drop_last = drop_last
        self._distributor = Distributor(places, drop_last)

    def __iter__(self) -> Generator[Any, None, None]:
        return self._distributor.deal(self._prefetch())

    def _prefetch(self) -> Generator[Fields, None, None]:
        channel = _Channel(self._capacity)
        thread = threading.Thread(target=self._produce, args=(channel,), name="parity-prefetch", daemon=True)
        thread.start()
        try:
            while (item := channel.take()) is not None:
                if isinstance(item, BaseException):
                    raise item
                yield item
        finally:
            channel.abandoned.set()
            # The garbage collector may run this on any thread, the producer included.
            if thread is not threading.current_thread():
                thread.join(_JOIN_SECONDS)

    def _produce(self, channel: "_Channel") -> None:
        try:
            with contextlib.closing(self._read_samples(channel.abandoned)) as samples:
                for group in grouped(samples, self._batch_size, self._drop_last):
                    channel.offer(collate(group))
        except BaseException as error:
            channel.offer(error)
        else:
            channel.offer(None)

    def _read_samples(self, abandoned: threading.Event) -> Generator[Fields, None, None]:
        samples: Iterator[Any] = iter(self._make_samples())
        try:
            for sample in samples:
                yield snapshot(sample)
                if abandoned.is_set():
                    return
        finally:
            if isinstance(samples, Generator):
                samples.close()


class _Channel:
    """A bounded queue that the consumer can abandon. It carries batches, then an exception or None."""

    def __init__(self, capacity: int) -> None:
        self._items: queue.Queue[object] = queue.Queue(capacity)
        self.abandoned = threading.Event()

    def take(self) -> object:
        return self._items.get()

    def offer(self, item: object) -> None:
        while not self.abandoned.is_set():
            with contextlib.suppress(queue.Full):
                self._items.put(item, timeout=_POLL_SECONDS)
                return
