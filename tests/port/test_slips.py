"""Each planted slip gives one finding, at its layer, with its cause."""

import re

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("paddle")

import torch
from paddle import nn as pnn
from paddle.nn import functional as pf
from paddle.vision.models.resnet import BasicBlock
from torch import nn

from harness import check_parity
from support.port_models import encoders, in_paddle, in_torch, lstms, normal, only, resnets, training, unexpected

IMAGES, TOKENS = normal(4, 3, 8, 8), normal(3, 5, 8)


class NoResidual(BasicBlock):
    def forward(self, x):
        return self.relu(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))


@pytest.mark.parametrize(
    ("owner", "name", "layer", "node", "phase", "words"),
    [
        ("one", "bn2", lambda: pnn.BatchNorm2D(4, epsilon=1e-3), "one.bn2", "forward", ["2.body.4", "0.001"]),
        ("two", "bn1", lambda: pnn.BatchNorm2D(8, epsilon=1.01e-5), "two.bn1", "forward", ["epsilon"]),
        ("one", "bn1", lambda: pnn.BatchNorm2D(4, momentum=0.1), "one.bn1", "state", ["momentum is 0.1"]),
        ("", "stem", lambda: pnn.Conv2D(3, 4, 3), "stem", "forward", ["padding is 1"]),
        ("", "stem", lambda: pnn.Conv2D(3, 4, 3, 1, 1, padding_mode="reflect"), "stem", "forward", ["reflect"]),
        ("", "pool", lambda: pnn.MaxPool2D(3, 2), "pool", "forward", ["padding is 1"]),
        ("", "pool", lambda: pnn.AvgPool2D(3, 2, 1), "pool", "forward", ["MaxPool2d", "AvgPool2D"]),
        ("", "one", lambda: NoResidual(4, 4), "one.bn2 -> two.conv1", "forward", ["residual", "of pool"]),
    ],
)
def test_slip_in_a_resnet(owner, name, layer, node, phase, words):
    reference, port = resnets()
    setattr(getattr(port, owner, port), name, layer())
    only(check_parity(reference, port, IMAGES), node, phase, *words)


def test_wrong_activation_layer():
    reference, port = resnets()
    port.one.relu = pnn.LeakyReLU()
    first, second = unexpected(check_parity(reference, port, IMAGES))
    assert (first.node, first.cause) == ("one.relu", "the reference uses ReLU and the port LeakyReLU")
    assert second.cause == "the reference applies relu and the port leaky_relu with a slope of 0.01"


def test_frozen_weight():
    reference, port = resnets()
    port.two.conv2.weight.stop_gradient = True
    only(check_parity(reference, port, IMAGES, **training()), "two.conv2", "backward", "frozen in the port")


def test_port_left_in_train_mode():
    reference, port = resnets()
    only(check_parity(reference.eval(), port, IMAGES), "one.bn1", "forward", "eval mode")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (training("Adam", "AdamW", {"weight_decay": 0.01}, {"weight_decay": 0.01}), "decoupled"),
        (training("Adam", "AdamW"), "AdamW"),
        (training(theirs={"epsilon": 1e-7}), "epsilon is 1e-08"),
        (training(theirs={"beta2": 0.99}), "betas"),
        (training("SGD", "Momentum", {"momentum": 0.9}, {"use_nesterov": True}), "nesterov"),
        (training("SGD", "SGD", theirs={"learning_rate": 0.002}), "lr is 0.001"),
    ],
)
def test_slip_in_the_optimizer(options, words):
    reference = nn.Sequential(nn.Linear(5, 5), nn.Tanh(), nn.Linear(5, 4))
    port = pnn.Sequential(pnn.Linear(5, 5), pnn.Tanh(), pnn.Linear(5, 4))
    only(check_parity(reference, port, normal(4, 5), **options), "optimizer", "update", words)


def test_slip_in_the_loss():
    options = training() | {"loss": (nn.CrossEntropyLoss(), pnn.CrossEntropyLoss(reduction="sum"))}
    only(check_parity(nn.Linear(5, 4), pnn.Linear(5, 4), normal(4, 5), **options), "loss", "forward", "reduction")


class NoSecondResidual(pnn.TransformerEncoderLayer):
    def forward(self, src, src_mask=None):
        src = self.norm1(src + self.dropout1(self.self_attn(src)))
        return self.norm2(self.dropout2(self.linear2(self.dropout(pf.relu(self.linear1(src))))))


@pytest.mark.parametrize(
    ("name", "value", "node", "words"),
    [
        ("norm2", lambda: pnn.LayerNorm(8, 1e-6), "layers.1.norm2", ["epsilon is 1e-05"]),
        ("activation", lambda: pf.gelu, "layers.1.linear1 -> layers.1.linear2", ["relu in the reference and gelu"]),
        ("self_attn", lambda: pnn.MultiHeadAttention(8, 4, 0.1), "layers.1.self_attn", ["num_heads"]),
        ("dropout2", lambda: pnn.Dropout(0.3), "layers.1.dropout2", ["0.1", "0.3"]),
        ("dropout1", lambda: pnn.Identity(), "layers.1.dropout1", ["the port none"]),
        ("__class__", lambda: NoSecondResidual, "layers.1.linear2 -> layers.1.norm2", ["residual"]),
    ],
)
def test_slip_in_an_encoder(name, value, node, words):
    reference, port = encoders()
    setattr(port.layers[1], name, value())
    only(check_parity(reference, port, TOKENS), node, "forward", *words)


def test_lstm_that_reads_time_first():
    only(check_parity(*lstms(time_major=True), normal(3, 3, 6)), "model", "forward", "batch_first")


def two_layers(between, eps=1e-5):
    def forward(self, x):
        return self.last(between(self.norm(self.first(x))))

    reference = nn.Sequential(nn.Linear(4, 6), nn.LayerNorm(6), nn.Linear(6, 2))
    port = in_paddle(forward, first=pnn.Linear(4, 6), norm=pnn.LayerNorm(6, eps), last=pnn.Linear(6, 2))
    return check_parity(reference, port, normal(3, 4))


@pytest.mark.parametrize(
    ("between", "phase", "words"),
    [
        (lambda x: x * 1.0001, "forward", "1.0001 times"),
        (lambda x: x + 0.5, "forward", "plus 0.5"),
        (lambda x: x.T.reshape([3, 6]), "forward", "another order"),
        (lambda x: pf.softmax(x), "forward", "only the port applies softmax"),
        (lambda x: x.detach(), "backward", "missing in the port"),
        (lambda x: 0.5 * x + 0.5 * x.detach(), "backward", "0.5 times"),
    ],
)
def test_slip_between_layers(between, phase, words):
    only(two_layers(between), "norm -> last", phase, words)


def test_two_slips_are_two_findings_in_order():
    result = two_layers(lambda x: x.detach(), eps=1e-3)
    assert [(finding.node, finding.phase) for finding in result.findings] == [
        ("norm", "forward"),
        ("norm -> last", "backward"),
    ]


def test_slip_on_a_skip_connection_is_reported_once():
    def stack(scale):
        def forward(self, x):
            for index, layer in enumerate(self.layers):
                x = x + layer(x) * (scale if index == 0 else 1)
            return x

        return in_torch(forward, layers=nn.ModuleList(nn.Linear(4, 4) for _ in range(4)))

    only(check_parity(stack(1), stack(2), normal(3, 4)), "layers.0 -> layers.1", "forward")


def test_slip_after_a_harmless_rewrite_is_the_only_finding():
    layers = {name: nn.Linear(4, 4, bias=False) for name in "abc"}
    reference = in_torch(lambda self, x: self.c(self.b(self.a(x * 2)).relu()), **layers)
    port = in_torch(lambda self, x: self.c(self.b(self.a(x) * 2).tanh()), **layers)
    only(check_parity(reference, port, normal(3, 4)), "b -> c", "forward", "relu and the port tanh")


def test_wrong_table_is_not_overwritten():
    def with_table(base):
        model = in_torch(lambda self, x: self.fc(x + self.table), fc=nn.Linear(4, 4))
        model.register_buffer("table", torch.sin(torch.arange(3)[:, None] / base ** (torch.arange(4) / 4)))
        return model

    only(check_parity(with_table(10000), with_table(1000), normal(3, 4)), "input -> fc", "forward", "table")


def test_dropout_left_on_in_eval_mode():
    reference = in_torch(lambda self, x: self.fc(x), fc=nn.Linear(4, 4))
    port = in_paddle(lambda self, x: pf.dropout(self.fc(x), 0.2), fc=pnn.Linear(4, 4))
    only(check_parity(reference, port, normal(3, 4), mode="eval"), "model", "forward", "0.2")


def test_output_in_another_layout():
    reference = in_torch(lambda self, x: self.fc(x), fc=nn.Linear(4, 3))
    port = in_paddle(lambda self, x: self.fc(x).T, fc=pnn.Linear(4, 3))
    only(check_parity(reference, port, normal(3, 4)), "fc -> output", "forward", "another order")


def test_precision_lost_only_in_float32():
    reference = in_torch(lambda self, x: self.fc(x), fc=nn.Linear(4, 4))
    port = in_torch(lambda self, x: self.fc(x) + 1e5 - 1e5, fc=nn.Linear(4, 4))
    only(check_parity(reference, port, normal(3, 4)), "output", "forward", "precision")


def test_padding_that_makes_the_port_raise_is_still_named():
    reference = nn.Sequential(nn.Conv2d(3, 2, 3, padding=1), nn.Flatten(), nn.Linear(128, 4))
    port = pnn.Sequential(pnn.Conv2D(3, 2, 3), pnn.Flatten(), pnn.Linear(128, 4))
    only(check_parity(reference, port, IMAGES), "0", "forward", "padding")


def test_port_that_raises_is_an_error():
    port = in_paddle(lambda self, x: self.fc(x).reshape([5]), fc=pnn.Linear(4, 2))
    result = check_parity(nn.Linear(4, 2), port, normal(3, 4))
    assert (result.status, result.findings[0].check) == ("error", "fault")


def test_other_kernel_size_names_the_layer_and_both_shapes():
    reference, port = nn.Conv2d(3, 2, 3, padding=1), pnn.Conv2D(3, 2, 5, padding=2)
    (shapes,) = check_parity(reference, port, IMAGES).findings
    assert "[2, 3, 3, 3]" in shapes.message and "[2, 3, 5, 5]" in shapes.message
    assert "kernel_size is 3" in shapes.cause


def test_weights_that_only_one_side_ties():
    reference, port = (nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 5)) for _ in range(2))
    reference[1].weight = reference[0].weight
    only(check_parity(reference, port, np.array([1, 2])), "1", "backward", "the reference ties them")


def test_compiler_that_changes_the_maths():
    def leaks(graph, examples):
        for node in graph.graph.nodes:
            if node.target is torch.relu:
                node.target = torch.nn.functional.leaky_relu
        graph.recompile()
        return graph

    model = in_torch(lambda self, x: torch.relu(self.fc(x)), fc=nn.Linear(4, 4))
    result = check_parity(model, torch.compile(model, backend=leaks), normal(3, 4))
    only(result, "output", "forward", "compiled form")


@pytest.mark.nightly
def test_inductor_pooling_gradient():
    pool = nn.AvgPool2d((1, 3), (1, 2), (0, 1), ceil_mode=True)
    model = nn.Sequential(nn.Conv2d(3, 2, 1), pool, nn.Conv2d(2, 2, 1))
    only(check_parity(model, torch.compile(model), normal(2, 3, 4, 4)), "0", "backward", "compiled form")


def test_slip_behind_a_layer_that_starts_at_zero():
    reference, port = (
        nn.Sequential(nn.Linear(4, 4), activation, nn.Linear(4, 2)) for activation in (nn.ReLU(), nn.Tanh())
    )
    nn.init.zeros_(reference[2].weight)
    only(check_parity(reference, port, normal(3, 4)), "1", "forward", "Tanh")


def test_dropout_of_a_port_left_in_train_mode_is_one_finding():
    reference, port = encoders()
    only(check_parity(reference.eval(), port, TOKENS), "layers.0.self_attn", "forward", "port in train mode")


def test_what_follows_from_a_frozen_weight_in_paddle_is_known():
    reference, port = resnets()
    port.one.bn1.weight.stop_gradient = True
    result = check_parity(reference, port, IMAGES)
    assert "recorded difference" in unexpected(result)[0].message
    allowed = re.findall(r"allow=\['(.*?)'\]", result.reason)
    only(check_parity(reference, port, IMAGES, allow=allowed), "one.bn1", "backward", "frozen in the port")


def test_slip_in_a_model_that_cannot_be_cast_to_float64():
    mix = torch.randn(4, 4)
    reference = in_torch(lambda self, x: self.fc(x @ mix), fc=nn.Linear(4, 4))
    port = in_torch(lambda self, x: self.fc(x @ mix) * 1.0001, fc=nn.Linear(4, 4))
    result = check_parity(reference, port, normal(3, 4))
    only(result, "fc -> output", "forward")
