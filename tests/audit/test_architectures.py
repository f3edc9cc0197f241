"""One AdamW step of real architectures: no false alarm, and nearly every call judged by a definition."""

import re

import pytest

import harness

pytest.importorskip("transformers")

from support.architectures import ARCHITECTURES, built, step

IN_CI = ("LlamaForCausalLM", "MixtralForCausalLM", "ResNetForImageClassification")
STALLED_SUM = "torch-layer-norm-gradient-summed-in-half"
WITH_STALLED_SUMS = ("SwinForImageClassification", "ConvNextV2ForImageClassification")
"""Under autocast, PyTorch's gradients of their layer norms' biases really are 5% to 30% off."""


@pytest.mark.parametrize("autocast", [False, True], ids=["float32", "autocast"])
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in IN_CI else pytest.mark.nightly) for name in ARCHITECTURES]
)
def test_a_step_raises_no_false_alarm(name, autocast):
    model, batch = built(name)
    with harness.audited(allow=[STALLED_SUM] * (autocast and name in WITH_STALLED_SUMS)) as audit:
        step(model, batch, autocast, fused=autocast)
    assert audit.result.status in (("pass", "known") if autocast else ("pass",))
    total, defined, *_ = map(int, re.findall(r"\d+", audit.result.scope["Arithmetic calls"].replace(",", "")))
    assert defined >= 0.99 * total > 100
