"""Starts `python script.py ...` as a fork of a process that has imported the frameworks, which saves seconds a run."""

import importlib.util
import multiprocessing
import os
import runpy
import sys
import traceback
from pathlib import Path

from harness.audit.launch import Launch


class Forked:
    """As much of `subprocess.Popen` as a `Launch` uses."""

    def __init__(self, words, folder):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__, "torch", "torch._dynamo", *os.environ.get("PRELOAD", "").split()])
        (out, out_end), (err, err_end) = context.Pipe(False), context.Pipe(False)
        self._process = context.Process(target=_run, args=(words, folder, Path.cwd(), out_end, err_end))
        self._process.start()
        self.pid = self._process.pid
        self.stdout, self.stderr = (os.fdopen(os.dup(each.fileno()), "rb") for each in (out, err))
        for end in out, out_end, err, err_end:
            end.close()

    def poll(self):
        return self._process.exitcode

    def kill(self):
        self._process.kill()

    def wait(self):
        self._process.join()


def _run(words, folder, directory, out, err):
    from parity_recorder.attaching import record_frameworks

    os.setsid()
    multiprocessing.set_start_method("fork", force=True)
    os.chdir(directory)
    os.dup2(out.fileno(), 1)
    os.dup2(err.fileno(), 2)
    if "parity_recorder.lines" in sys.modules:
        importlib.reload(sys.modules["parity_recorder.lines"])
    sys.argv, sys.path[0] = words[1:], str(Path(words[1]).resolve().parent)
    record_frameworks(str(folder))
    try:
        runpy.run_path(words[1], run_name="__main__")
    except Exception:
        traceback.print_exc()
        sys.exit(1)


def fork_commands(patch):
    original = Launch._start

    def start(launch, package):
        return Forked(launch._words, launch._folder) if launch._words[0] == "python" else original(launch, package)

    patch.setattr(Launch, "_start", start)
