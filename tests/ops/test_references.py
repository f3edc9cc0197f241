"""Every op against PyTorch and Paddle, in float64. Only a recorded difference excuses a mismatch."""

import fnmatch
import importlib.util
import itertools
import re

import numpy as np
import pytest

from harness.errors import UnsupportedError
from harness.known.matching import has_arguments
from harness.known.record import KnownDifferences
from harness.ops import OPS
from support.operands import differing, examples, run
from support.references import CrashError, Reference

# Paddle keeps scalar arguments in float32, even in a float64 run.
RTOL = {"torch": 1e-10, "paddle": 2e-6}


@pytest.fixture(scope="module", params=["torch", "paddle"])
def reference(request):
    if importlib.util.find_spec(request.param) is None:
        pytest.skip(f"{request.param} is not installed")
    reference = Reference(request.param)
    yield reference
    reference.close()


@pytest.fixture(scope="module")
def record():
    return KnownDifferences.load().differences


def recorded_for(example, framework, record):
    """The entries that hold for this use of the op, in which every float operand needs a gradient."""
    return [
        entry
        for entry in record
        if example.op.name in (entry.op or ())
        and any(fnmatch.fnmatchcase(framework, pattern) for pattern in entry.adapters)
        and has_arguments(entry, example.op.arguments)
        and entry.when.training in (None, example.training)
        and entry.when.dtype != "float32"
        and not entry.when.features
        and set(entry.when.with_gradient) <= set(example.differentiable)
        and not set(entry.when.without_gradient) & set(example.differentiable)
    ]


def is_recorded_fault(fault, entries):
    if isinstance(fault, CrashError):
        return any(entry.status == "crash" for entry in entries)
    message = f"{type(fault).__name__}: {fault}"
    return any(entry.status == "error" and re.search(entry.message, message) for entry in entries)


def left_unwritten(example, framework):
    """Results that come back as uninitialised memory. No variant can state those, so no entry can."""
    op, rank = example.op, len(example.specs[0].shape)
    if framework == "paddle" and op.name in ("amax", "amin") and rank >= 5 and 1 < len(op.axes(rank)) < rank:
        return ["x.grad"]
    return []


def explaining(got, example, variants, rtol):
    """The fewest of these variants under which the kernels give `got`, or None."""
    for count in range(4):
        for stack in itertools.combinations(variants, count):
            op = example.op
            for entry in stack:
                op = op.varied(entry)
            try:
                with np.errstate(all="ignore"):
                    if not differing(got, run(example.under(op)), rtol):
                        return [entry.key for entry in stack]
            except ValueError:
                # The variant does not apply to operands of these shapes.
                continue
    return None


@pytest.mark.parametrize("name", sorted(OPS))
def test_the_framework_computes_what_the_kernel_does(reference, record, name):
    rtol = RTOL[reference.name]
    compared = 0
    for example in examples(name):
        entries = recorded_for(example, reference.name, record)
        keys = [entry.variant for entry in entries]
        try:
            got = reference.run(example)
        except UnsupportedError:
            continue
        except Exception as fault:
            if is_recorded_fault(fault, entries):
                continue
            raise
        compared += 1
        expected = run(example)
        excused = left_unwritten(example, reference.name)
        if "missing_gradient" in keys:
            excused += [key for key in expected if key not in got]
        got |= {key: expected[key] for key in excused}
        recorded = [entry for entry in OPS[name].variants() if entry.key in keys]
        if explaining(got, example, recorded, rtol) is None:
            fitting = explaining(got, example, OPS[name].variants(), rtol)
            pytest.fail(f"{example}: {differing(got, expected, rtol)} differ; unrecorded fit: {fitting}")
    assert compared, "no example ran"
