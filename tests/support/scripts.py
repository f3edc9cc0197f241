"""For tests of shrinking and of scripts."""

import contextlib
import dataclasses
import math
import runpy
import shutil
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

from harness.case import load_cases
from harness.cli import main
from harness.repro.script import scripts
from harness.shrink.moves import Witness
from support import faulty, projects

NO_DEADLINE = math.inf


def case_from(folder, text, name="case"):
    path = folder / f"{name}.yaml"
    path.write_text(textwrap.dedent(text), encoding="utf-8")
    return load_cases(path)[0]


def witness_on(pool, case, adapter, **wanted):
    """The first finding that has these fields."""
    (result,) = pool.run([case], [adapter])
    fitting = [each for each in result.findings if all(getattr(each, key) == value for key, value in wanted.items())]
    assert fitting, result.reason
    return Witness(case, result, fitting[0])


def script_for(witness, adapter):
    """The most direct script of a finding, as another adapter would play it."""
    return next(scripts(dataclasses.replace(witness, result=witness.result.model_copy(update={"adapter": adapter}))))


def status_in_torch(script, folder):
    """Runs a script in this process, which saves importing PyTorch again."""
    import torch

    path = folder / "script.py"
    path.write_text(script, encoding="utf-8")
    try:
        runpy.run_path(str(path))
    except SystemExit as ending:
        return ending.code
    finally:
        torch.set_default_dtype(torch.float32)
    return 0


@contextlib.contextmanager
def faulty_project(root):
    """A user's folder in which the adapter `faulty` is installed."""
    with projects.entered(root) as project:
        shutil.copy(Path(__file__).with_name("faulty.py"), project.site)
        project.install("faulty", faulty.ADAPTERS)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYTHONPATH", project.environment["PYTHONPATH"])
            yield project


def parity(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
