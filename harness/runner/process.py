"""A worker process, as its parent sees it."""

import contextlib
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from typing import Any, Literal

import psutil

from harness.errors import InputError
from harness.support import scratch
from harness.support.labels import split_label

from .loaded import FileSet, Loaded
from .protocol import BEACON_SIZE, BEGAN, BROKEN, DONE, LOADED, READY, Beacon
from .settings import MIB, Settings

START_UP_SECONDS = 120
"""What importing a framework may take beyond the timeout."""
_EXIT_SECONDS = 2
# On a GPU the first cases load CUDA's libraries, which alone can take 2 GiB.
_MOST_GROWTH, _MOST_GROWTH_ON_GPU = 1024 * MIB, 4096 * MIB
_STDERR_BYTES, _STDERR_LINES, _LONGEST_LINE = 200_000, 60, 400
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# Left alone, glibc gives each step's large arrays back to the system, and the next step faults every page in anew.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 * MIB), "MALLOC_TRIM_THRESHOLD_": str(512 * MIB)}
# The parts of a dumped stack that say nothing about the framework.
_NOISE = re.compile(r'Extension modules: |  File "(<frozen runpy>|.*/harness/(runner|verdict)/.*)", line \d+ in ')
# Its input closes when the parent ends, however it ends. A thread in the worker could not stand in for
# it, as a framework that hangs may hold the interpreter's lock.
_GUARD = ("/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0")
# What differs from one prompt or terminal to the next.
_SESSION_VARIABLES = re.compile(
    r"_|OLDPWD|SHLVL|COLUMNS|LINES|WINDOWID|TMUX(_PANE)?|SSH_(CLIENT|CONNECTION|TTY|AUTH_SOCK)|GPG_TTY"
    r"|(TERM|ITERM|XDG)_SESSION_ID|PYTEST_CURRENT_TEST|PARITY_CACHE_DIR"
)


def inherited_variables() -> dict[str, str]:
    """The variables that workers get. C code can read any of them unseen, so all are in the cache's key."""
    return {name: value for name, value in os.environ.items() if not _SESSION_VARIABLES.fullmatch(name)}


class WorkerLostError(Exception):
    def __init__(self, status: Literal["crash", "timeout", "error"], problem: str) -> None:
        super().__init__(problem)
        self.status = status


class Worker:
    """Serves the adapters that share a framework and an interpreter with the one that `label` names."""

    def __init__(self, label: str, settings: Settings) -> None:
        self.label, self._settings = label, settings
        self.ready = self.busy = False
        self.version: str | None = None
        self.loaded = Loaded()
        self._beats, self._ready_size = 0, 0
        self._progressed = self._submitted = time.monotonic()
        self._resources = contextlib.ExitStack()
        try:
            self._launch()
        except BaseException as error:
            self._resources.close()
            if isinstance(error, OSError):
                raise InputError(f"cannot start a worker for {label}: {error}") from None
            raise

    def _launch(self) -> None:
        python, keep = self._settings.python_for(self.label), self._resources.enter_context
        self._stderr = keep(tempfile.TemporaryFile("a+b", buffering=0))  # noqa: SIM115
        folder = keep(tempfile.TemporaryDirectory(prefix="parity-", ignore_cleanup_errors=True))
        self.channel, theirs = multiprocessing.Pipe()
        keep(self.channel)
        with theirs, tempfile.TemporaryFile(buffering=0) as shared:
            shared.write(bytes(BEACON_SIZE))
            self.beacon = keep(contextlib.closing(Beacon(shared.fileno())))
            descriptors = theirs.fileno(), shared.fileno()
            nowhere = subprocess.DEVNULL
            guard = keep(
                subprocess.Popen(_GUARD, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, process_group=0)
            )
            adapter = split_label(self.label)[0]
            self._process = keep(
                subprocess.Popen(
                    [python, "-P", "-m", "harness.runner.worker", adapter, *map(str, descriptors)],
                    stdin=nowhere,
                    stdout=nowhere,
                    stderr=self._stderr,
                    pass_fds=descriptors,
                    process_group=guard.pid,
                    env=self._environment() | {scratch.VARIABLE: folder},
                )
            )
        self._resources.callback(self._kill_group, guard.pid)

    def _environment(self) -> dict[str, str]:
        environment = {"GLOG_minloglevel": "2", "PYTHONHASHSEED": "0", **inherited_variables()}
        if not self._settings.memory_limit:
            environment = _ALLOCATOR | environment
        environment |= dict.fromkeys(_THREAD_VARIABLES, str(self._settings.threads))
        if split_label(self.label)[1] is None:
            environment["PYTHONPATH"] = os.pathsep.join(entry or os.curdir for entry in sys.path)
        return environment

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    @property
    def seconds(self) -> float:
        """Since it was given its cell."""
        return time.monotonic() - self._submitted

    def submit(self, request: dict[str, Any]) -> None:
        self.busy, self.version = True, None
        self._stderr.truncate(0)
        self.beacon.clear()
        self._progressed = self._submitted = time.monotonic()
        # If it has just died, the next poll says how.
        with contextlib.suppress(ConnectionError):
            self.channel.send(request)

    def poll(self) -> str | None:
        """The result as JSON, once there is one. After a `WorkerLostError`, the worker must be stopped."""
        alive = self.alive
        while self.channel.poll():
            try:
                kind, content = self.channel.recv()
            except (EOFError, OSError):
                raise self._death() from None
            if kind == READY:
                self.ready, self._ready_size = True, self._resident(self._family())
            elif kind == BROKEN:
                raise WorkerLostError("error", content)
            elif kind == BEGAN:
                self.version = content
            elif kind == LOADED:
                files, stamp, whole = content
                self.loaded = Loaded(self.loaded.file_sets + ((FileSet(files, stamp),) if files else ()), whole)
            elif kind == DONE:
                self.busy = False
                return str(content)
        if not alive:
            raise self._death()
        if self.busy or not self.ready:
            self._check_memory()
            self._check_progress()
        return None

    def is_bloated(self, device: str) -> bool:
        """Whether earlier cases left so much behind that the next one should have a new worker."""
        limit = self._settings.memory_limit
        most = _MOST_GROWTH if device == "cpu" else _MOST_GROWTH_ON_GPU
        allowed = min(most, (limit - self._ready_size) // 2) if limit else most
        return self._resident(self._family(children=bool(limit))) - self._ready_size > allowed

    def stderr(self) -> str | None:
        """The end of what it wrote since it was given its cell."""
        descriptor = self._stderr.fileno()
        start = max(0, os.fstat(descriptor).st_size - _STDERR_BYTES)
        lines = os.pread(descriptor, _STDERR_BYTES, start).decode(errors="replace").splitlines()
        kept = [line[-_LONGEST_LINE:] for line in lines if not _NOISE.match(line)]
        return "\n".join(kept[-_STDERR_LINES:]).strip() or None

    def dismiss(self) -> None:
        """Let an idle worker begin to exit by itself, so that its framework can clean up."""
        self.channel.close()

    def stop(self) -> None:
        """End it and all that it started."""
        try:
            if self.channel.closed and self.ready and not self.busy:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(_EXIT_SECONDS)
        finally:
            self._resources.close()

    def _kill_group(self, group: int) -> None:
        # A child can leave the group, but not the family.
        for member in self._family():
            with contextlib.suppress(psutil.Error):
                member.kill()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)

    def _family(self, children: bool = True) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            if self.alive:
                process = psutil.Process(self._process.pid)
                return [process, *(process.children(recursive=True) if children else ())]
        return []

    @staticmethod
    def _resident(processes: list[psutil.Process]) -> int:
        """A forked child shares most of its pages with the worker, so only its own are counted."""
        total = 0
        for index, process in enumerate(processes):
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().uss if index else process.memory_info().rss
        return total

    def _check_memory(self) -> None:
        limit = self._settings.memory_limit
        if limit and self._resident(self._family()) > limit:
            raise WorkerLostError("crash", f"the worker went over the memory limit of {limit / MIB:,.0f} MiB")

    def _check_progress(self) -> None:
        beats, now = self.beacon.read().beats, time.monotonic()
        if beats != self._beats:
            self._beats, self._progressed = beats, now
        allowed = self._settings.timeout + (0 if self.ready else START_UP_SECONDS)
        if now - self._progressed > allowed:
            # The worker answers with its Python stack, which shows where it hangs.
            self._process.send_signal(signal.SIGUSR1)
            time.sleep(0.2)
            raise WorkerLostError("timeout", f"the worker made no progress for {allowed:g} s")

    def _death(self) -> WorkerLostError:
        try:
            code = self._process.wait(self._settings.timeout)
        except subprocess.TimeoutExpired:
            return WorkerLostError("crash", "the worker closed its channel")
        if code >= 0:
            return WorkerLostError("crash", f"the worker exited with status {code}")
        name = {member.value: member.name for member in signal.Signals}.get(-code, f"signal {-code}")
        meaning = (signal.strsignal(-code) or "unknown").lower()
        hint = ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
        return WorkerLostError("crash", f"the worker died of {name} ({meaning}{hint})")
