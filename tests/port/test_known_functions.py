"""An allowed difference inside functional code or attention is known, and hides no slip."""

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("paddle")

from paddle import nn as pnn
from paddle.nn import functional as pf
from torch import nn
from torch.nn import functional as tf

import harness
from support.port_models import in_paddle, in_torch, normal, only, training

RECORDED = [
    "paddle-cross-entropy-mean-counts-ignored",
    "paddle-ceil-mode-empty-window",
    "paddle-attention-blind-query-is-nan",
    "paddle-multi-head-mask-minus-1e9",
]
LABELS = np.array([1, -100, 2, 0])
SEES = np.tril(np.ones((4, 4), bool)) & (np.arange(4) > 0)
"""Causal, and padded on the left, so the first query sees no key."""


def check_parity(*args, **options):
    return harness.check_parity(*args, allow=RECORDED, **options)


def known(result):
    assert result.status == "known", result.reason
    return [(finding.node, finding.variant) for finding in result.findings]


def check(ours, theirs, *inputs, **options):
    reference, port = in_torch(ours, fc=nn.Linear(4, 4)), in_paddle(theirs, fc=pnn.Linear(4, 4))
    return check_parity(reference, port, inputs, **options)


def test_loss_inside_the_model():
    def run(theirs):
        options = {"optimizer": training()["optimizer"], "steps": 2}
        return check(lambda m, x, y: tf.cross_entropy(m.fc(x), y), theirs, normal(4, 4), LABELS, **options)

    assert known(run(lambda m, x, y: pf.cross_entropy(m.fc(x), y))) == [("model", "mean_counts_ignored")]
    only(run(lambda m, x, y: pf.cross_entropy(m.fc(x * 2), y)), "input -> fc", "forward", "2 times")
    only(run(lambda m, x, y: pf.cross_entropy(m.fc(x), y) * 2), "fc -> output", "forward")


def test_loss_of_one_sample_without_a_batch_axis():
    result = check(
        lambda m, x, y: tf.cross_entropy(m.fc(x)[0], y[0]),
        lambda m, x, y: pf.cross_entropy(m.fc(x)[0], y[0]),
        normal(4, 4),
        LABELS,
    )
    assert result.status == "pass", result.reason


def test_the_same_maths_written_by_hand_is_a_slip():
    result = check(
        lambda m, x, y: tf.cross_entropy(m.fc(x), y),
        lambda m, x, y: pf.cross_entropy(m.fc(x), y, reduction="none").mean(),
        normal(4, 4),
        LABELS,
    )
    only(result, "fc -> output", "forward", "0.75 times")


def test_pooling_that_makes_the_port_raise():
    result = check(
        lambda m, x: m.fc(tf.max_pool1d(x, 2, 2, 1, ceil_mode=True)),
        lambda m, x: m.fc(pf.max_pool1d(x, 2, 2, 1, ceil_mode=True)),
        normal(2, 3, 7),
    )
    assert known(result) == [("model", "ceil_mode_empty_window")]


def test_attention_function():
    result = check(
        lambda m, x, sees: tf.scaled_dot_product_attention(*[m.fc(x).transpose(1, 2)] * 3, sees).transpose(1, 2),
        lambda m, x, sees: pf.scaled_dot_product_attention(*[m.fc(x)] * 3, sees),
        normal(2, 4, 3, 4),
        SEES[None, None],
    )
    assert known(result) == [("model", "blind_query_is_nan")]


def test_attention_layer():
    reference, port = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), pnn.TransformerEncoderLayer(4, 2, 8)
    x = normal(2, 4, 4)
    for models, masks in (((reference, port), (~SEES, SEES)), ((port, reference), (SEES, ~SEES))):
        result = check_parity(*models, (x, masks[0]), port_inputs=(x, masks[1]))
        assert known(result) == [("self_attn", "mask_adds_minus_1e9")]
    port.norm2 = pnn.LayerNorm(4, 1e-3)
    only(check_parity(reference, port, (x, ~SEES), port_inputs=(x, SEES)), "norm2", "forward", "epsilon")
