"""The worker process: `python -m harness.runner.worker ADAPTER CHANNEL BEACON`, the last two descriptors."""

import atexit
import contextlib
import faulthandler
import gc
import importlib
import multiprocessing.util
import os
import signal
import sys
import tempfile
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.support.scratch import scratch_folder

from .loaded import Recorder
from .protocol import BEGAN, BROKEN, DONE, LOADED, READY, Beacon
from .settings import is_shipped

if TYPE_CHECKING:
    from harness.case.model import Case
    from harness.results import Result


def main(adapter: str, channel_descriptor: int, beacon_descriptor: int) -> None:
    # Registered first, it runs last: exit handlers clean up, and the slow unloading of modules is skipped.
    atexit.register(os._exit, 0)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    channel, beacon = Connection(channel_descriptor), Beacon(beacon_descriptor)
    os.close(beacon_descriptor)
    # A loader's process that kept the channel open would hide this one's death.
    os.set_inheritable(channel_descriptor, False)
    os.register_at_fork(after_in_child=channel.close)
    _keep_sockets_in_scratch()
    recorder = Recorder()
    if not is_shipped(adapter):
        recorder.follow_reads()
    try:
        _import_framework(adapter)
    except Exception as error:
        traceback.print_exc()
        channel.send((BROKEN, f"the framework cannot be imported: {type(error).__name__}: {error}"))
        return
    # A framework may have put its own handlers, or none, in place of the ones that show where a crash is.
    faulthandler.disable()
    faulthandler.enable()
    channel.send((LOADED, recorder.news()))
    channel.send((READY, None))
    server = _Server(channel, beacon, recorder)
    while True:
        try:
            request = channel.recv()
        except (EOFError, ConnectionError):
            return
        answer = server.answer(request).model_dump_json()
        channel.send((LOADED, recorder.news()))
        channel.send((DONE, answer))


def _keep_sockets_in_scratch() -> None:
    """`multiprocessing` makes its folder once. The rest of TMPDIR stays, since compilers keep their caches there."""
    tempfile.tempdir = scratch_folder()
    multiprocessing.util.get_temp_dir()
    tempfile.tempdir = None


def _import_framework(name: str) -> None:
    # Imports make no garbage, and looking for some among their objects is a good part of start-up.
    gc.disable()
    try:
        from harness.adapter.registry import load_adapter

        adapter = load_adapter(name)
        # The adapter goes first, as it may have a way of its own to import its framework.
        # If it fails, its own cells say so: other adapters of the framework share this worker.
        with contextlib.suppress(Exception):
            adapter.version()
        importlib.import_module(adapter.framework)
        importlib.import_module("harness.verdict")
        gc.freeze()
    finally:
        gc.enable()


class _Server:
    def __init__(self, channel: Connection, beacon: Beacon, recorder: Recorder) -> None:
        self._channel, self._beacon, self._recorder = channel, beacon, recorder
        self._last: tuple[object, Case] | None = None

    def answer(self, request: dict[str, Any]) -> "Result":
        from harness.adapter.answers import Answers
        from harness.adapter.registry import BrokenAdapterError, load_adapter
        from harness.results import Result
        from harness.verdict import judge

        started, version = time.perf_counter(), None
        if not is_shipped(request["adapter"]):
            self._recorder.follow_reads()
        try:
            adapter = load_adapter(request["adapter"])
            # The verdict says what is wrong with an adapter that has no version.
            with contextlib.suppress(BrokenAdapterError):
                version = Answers(adapter).version()
            self._channel.send((BEGAN, version))
            case, announce = self._case(request), self._beacon.announce
            result = judge(case, adapter, request["device"], announce=announce, nudge=request["nudge"])
        except Exception as error:
            traceback.print_exc()
            result = Result(
                case=request["name"],
                adapter=request["adapter"],
                device=request["device"],
                status="error",
                reason=f"the case could not be judged: {type(error).__name__}: {error}",
                framework_version=version,
            )
        sys.stderr.flush()
        result.seconds = round(time.perf_counter() - started, 4)
        return result

    def _case(self, request: dict[str, Any]) -> "Case":
        """Adapters of one framework take a case one after the other, so the last one is kept."""
        from harness.case.load import build_case
        from harness.case.model import Origin

        identity = request["name"], request["hash"], request["path"], request["data_dir"]
        if self._last is None or self._last[0] != identity:
            self._last = None
            data_dir = Path(request["data_dir"]) if request["data_dir"] else None
            path = Path(request["path"])
            with self._recorder.paused():
                case = build_case(Origin(request["name"], request["document"], path, data_dir, request["choice"]))
            if case.hash != request["hash"]:
                raise ValueError("its data changed during the run")
            self._last = identity, case
        return self._last[1]


if __name__ == "__main__":
    try:
        main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
    except BaseException:
        # A framework called `sys.exit`, say. The parent must see the real status.
        atexit.unregister(os._exit)
        raise
