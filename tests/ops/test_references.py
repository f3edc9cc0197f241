"""Every op against PyTorch and Paddle, in float64. Only a recorded difference excuses a mismatch."""

import importlib.resources
import importlib.util
import itertools

import numpy as np
import pytest

from harness.errors import UnsupportedError
from harness.ops import OPS
from support.operands import differing, examples, run
from support.references import Reference

# Paddle keeps scalar arguments and some constants in float32, even in a float64 run.
RTOL = {"torch": 1e-10, "paddle": 2e-6}


@pytest.fixture(scope="module", params=["torch", "paddle"])
def reference(request):
    if importlib.util.find_spec(request.param) is None:
        pytest.skip(f"{request.param} is not installed")
    reference = Reference(request.param)
    yield reference
    reference.close()


def recorded_variants(framework, name):
    folder = importlib.resources.files("parity_cases") / "known_differences"
    record = (
        "".join(file.read_text() for file in folder.iterdir() if file.is_file()) if folder.is_dir() else ""
    )
    return [entry for entry in OPS[name].variants() if entry.key in record]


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
def test_the_framework_computes_what_the_kernel_does(reference, name):
    rtol, recorded = RTOL[reference.name], recorded_variants(reference.name, name)
    compared = 0
    for example in examples(name):
        try:
            got = reference.run(example)
        except UnsupportedError:
            continue
        compared += 1
        if explaining(got, example, recorded, rtol) is None:
            fitting = explaining(got, example, OPS[name].variants(), rtol)
            pytest.fail(f"{example}: {differing(got, run(example), rtol)} differ; unrecorded fit: {fitting}")
    assert compared, "the row refused every example"
