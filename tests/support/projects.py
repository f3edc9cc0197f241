"""A user's folder, with cases and the hazardous adapters, for tests of the runner and the plug-in."""

import contextlib
import importlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from harness.adapter import registry
from harness.case import load_cases
from harness.cli import main
from harness.store import read_run

PATIENCE = 180
CASE = """\
inputs:
  x: {shape: [4, 3]}
model:
  - {op: linear, name: fc, out_features: 2}
  - {op: tanh, name: squash}
  - {op: mean, name: loss}
train: {steps: 3, optimizer: {type: sgd, lr: 0.1}}
"""
KNOWN_CRASH = """\
differences:
  - id: linear-crash
    adapters: hazardous
    versions: ">=0"
    op: linear
    status: crash
    message: SIGSEGV
    reason: It always has.
"""
ADAPTERS = {"hazardous": "hazards:Hazardous", "elsewhere": "hazards:Elsewhere"}


class Project:
    def __init__(self, root):
        self.root, self.site, self.cases = root, root / "site", root / "cases"
        self.cases.mkdir(parents=True)
        self.site.mkdir()
        shutil.copy(Path(__file__).with_name("hazards.py"), self.site)
        self.install("hazards", ADAPTERS)
        search = os.pathsep.join(filter(None, [str(self.site), os.environ.get("PYTHONPATH")]))
        self.environment = os.environ | {"PYTHONPATH": search, "OPENBLAS_NUM_THREADS": "1"}

    def install(self, package, adapters):
        info = self.site / f"{package}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        lines = [f"{name} = {value}\n" for name, value in adapters.items()]
        (info / "entry_points.txt").write_text("".join([f"[{registry.GROUP}]\n", *lines]))
        forget_adapters()

    def write(self, name, more="", text=CASE):
        path = self.cases / f"{name}.yaml"
        path.parent.mkdir(exist_ok=True)
        draft = path.with_suffix(".draft")
        draft.write_text(text + more)
        return draft.replace(path)

    def load(self, *names):
        return [case for name in names for case in load_cases(self.write(name))]

    def log(self):
        """The case and the worker of each time that a hazardous adapter was set to work."""
        log = self.cases / "log"
        return [tuple(line.split()) for line in log.read_text().splitlines()] if log.exists() else []

    def family(self):
        """Waits for a worker to start its children, and gives all three."""
        wait_for((self.cases / "family").exists)
        return [int(pid) for pid in (self.cases / "family").read_text().split()]

    def run(self, *arguments):
        return CliRunner().invoke(main, ["run", *arguments], catch_exceptions=False)

    def report(self, out="parity-report"):
        return read_run(self.root / out)

    def statuses(self, out="parity-report"):
        return {result.case: result.status for result in self.report(out).results}

    @contextlib.contextmanager
    def spawn(self, *arguments, module="harness", **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
        command = [sys.executable, "-m", module, *arguments]
        with subprocess.Popen(command, cwd=self.root, env=self.environment, **options) as process:
            try:
                yield process
            finally:
                process.kill()


def forget_adapters():
    importlib.invalidate_caches()
    registry._entry_points.cache_clear()
    registry.load_adapter.cache_clear()
    sys.modules.pop("hazards", None)


@contextlib.contextmanager
def entered(root):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PARITY_CACHE_DIR", raising=False)
        # Or else each of the many workers would spend most of its life compiling the harness.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        project = Project(root)
        patch.chdir(root)
        patch.syspath_prepend(project.site)
        try:
            yield project
        finally:
            forget_adapters()


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def are_gone(pids):
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            if psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
                return False
    return True
