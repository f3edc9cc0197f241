"""Adapters that really crash, hang and leak. A case's name says what befalls it at step 1.

`support.projects` installs a copy of this file as a third party's package.
"""

import ctypes
import os
import signal
import subprocess
import sys

from parity_adapters.own import Dygraph

hoard = []


def hang():
    # In C and holding the interpreter's lock, so that no Python thread or handler can step in.
    while True:
        ctypes.PyDLL(None).sleep(1000)


def start_children(folder):
    if (forked := os.fork()) == 0:
        hang()
    spawned = subprocess.Popen(["sleep", "1000"])
    (folder / "draft").write_text(f"{os.getpid()} {forked} {spawned.pid}")
    (folder / "draft").rename(folder / "family")


def befall(hazard, folder):
    if hazard.startswith("family"):
        start_children(folder)
    if hazard.endswith("segfault"):
        print("last words", file=sys.stderr, flush=True)
        ctypes.string_at(0)
    elif hazard.endswith("hang") and not (folder / "mended").exists():
        hang()
    elif hazard == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif hazard == "exit":
        os._exit(3)
    elif hazard == "hog":
        hoard.append(b"x" * (400 << 20))
        hang()
    elif hazard == "leak":
        hoard.append(b"x" * (60 << 20))
    elif hazard == "raise":
        print("about to raise", file=sys.stderr)
        raise RuntimeError("the kernel gave up")
    elif hazard == "noisy":
        os.write(1, b"\x00\xff noise\n" * 50_000)
        os.write(2, b"\x00\xff noise\n" * 50_000)
    elif hazard == "flaky" and not (folder / "struck").exists():
        (folder / "struck").touch()
        os.abort()


class Hazardous(Dygraph):
    default = False

    def prepare(self, case, device):
        with (case.origin.path.parent / "log").open("a") as log:
            print(case.name, os.getpid(), file=log)
        return super().prepare(case, device) | {"threads": os.environ["OPENBLAS_NUM_THREADS"]}

    def start(self, job):
        trainer, steps = super().start(job), iter(range(10**6))
        honest_step, hazard = trainer.step, job.case.name.partition("-")[0]

        def step(*arguments):
            if next(steps) == 1:
                job.announce("fc", "backward")
                befall(hazard, job.case.origin.path.parent)
            record = honest_step(*arguments)
            if hazard == "wrong":
                record.gradients["fc.weight"] = record.gradients["fc.weight"] * 1.5
            return record

        trainer.step = step
        return trainer


class Elsewhere(Hazardous):
    """Its framework is the module `elsewhere`, which a test writes, or leaves out."""

    framework = "elsewhere"
    install = "pip install elsewhere"
    oldest_version = "1.0"

    def version(self):
        import elsewhere

        return elsewhere.VERSION
