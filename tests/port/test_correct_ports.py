"""Correct ports raise no alarm, however they are written."""

import dataclasses

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("paddle")

import paddle
import torch
from paddle import nn as pnn
from paddle.nn import functional as pf
from torch import nn
from torch.nn import functional as tf
from torch.utils.checkpoint import checkpoint

from harness import assert_parity
from support.port_models import encoders, in_paddle, in_torch, lstms, normal, resnets, training

TOKENS = normal(3, 5, 8)


def agrees(*args, **options):
    result = assert_parity(*args, strict=True, **options)
    assert not any("float32" in note for note in result.notes), result.notes
    return result


@pytest.mark.parametrize(
    ("order", "mode"),
    [
        (1, "train"),
        (-1, "eval"),
        *(pytest.param(*each, marks=pytest.mark.nightly) for each in [(1, "eval"), (-1, "train")]),
    ],
)
def test_encoders_and_lstms(mode, order):
    optimizers = training()["optimizer"][::order]
    agrees(*encoders()[::order], TOKENS, mode=mode, optimizer=optimizers, steps=2)
    agrees(*lstms()[::order], normal(3, 5, 6), mode=mode, optimizer=optimizers, steps=2)


def test_resnet_with_other_names_and_order():
    agrees(*resnets(), normal(4, 3, 8, 8), mode="eval", **training())


def test_encoder_with_a_padding_mask_in_each_convention():
    padding = np.arange(5) >= np.array([[5], [3], [2]])
    inputs = {"src": TOKENS, "src_key_padding_mask": padding}
    agrees(*encoders(), inputs, port_inputs=(TOKENS, ~padding[:, None, None]), mode="eval")


def test_whole_transformer():
    reference, port = nn.Transformer(8, 2, 1, 1, 16, batch_first=True), pnn.Transformer(8, 2, 1, 1, 16)
    port.encoder.norm, port.decoder.norm = pnn.LayerNorm(8), pnn.LayerNorm(8)
    agrees(reference, port, (TOKENS, normal(3, 4, 8, seed=1)))


def test_sequence_first_against_batch_first():
    reference = nn.TransformerEncoderLayer(8, 2, 16)
    agrees(reference, pnn.TransformerEncoderLayer(8, 2, 16), TOKENS, port_inputs=lambda x: x.swapaxes(0, 1))


def test_channels_last_inside_the_port():
    reference = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 1))
    port = in_paddle(
        lambda self, x: self.fc(pf.relu(self.conv(x.transpose([0, 2, 3, 1])))).transpose([0, 3, 1, 2]),
        conv=pnn.Conv2D(3, 4, 3, data_format="NHWC"),
        fc=pnn.Linear(4, 4),
    )
    agrees(reference, port, normal(2, 3, 6, 6))


def test_code_arranged_otherwise():
    """Explicit padding, pooling before ReLU, and a scale on the other side of a layer."""
    reference = in_torch(
        lambda self, x: self.fc(self.pool(self.relu(self.conv(x))).flatten(1) * 0.3),
        conv=nn.Conv2d(3, 4, 3, padding=1),
        relu=nn.ReLU(),
        pool=nn.MaxPool2d(2),
        fc=nn.Linear(36, 4, bias=False),
    )
    port = in_paddle(
        lambda self, x: self.fc(self.relu(self.pool(self.conv(self.pad(x)))).flatten(1)) * 0.3,
        pad=pnn.Pad2D(1),
        conv=pnn.Conv2D(3, 4, 3),
        relu=pnn.ReLU(),
        pool=pnn.MaxPool2D(2),
        fc=pnn.Linear(36, 4, bias_attr=False),
    )
    agrees(reference, port, normal(4, 3, 6, 6), **training())


def test_last_output_against_last_state_and_a_loop_of_cells():
    def looped(self, x):
        state = None
        for time in range(x.shape[1]):
            _, state = self.cell(x[:, time], state)
        return self.fc(state[0])

    lstm, head = nn.LSTM(8, 4, batch_first=True), nn.Linear(4, 4)
    reference = in_torch(lambda self, x: self.fc(self.rnn(x)[0][:, -1]), rnn=lstm, fc=head)
    by_state = in_paddle(lambda self, x: self.fc(self.rnn(x)[1][0][-1]), rnn=pnn.LSTM(8, 4), fc=pnn.Linear(4, 4))
    agrees(reference, by_state, TOKENS)
    agrees(reference, in_paddle(looped, cell=pnn.LSTMCell(8, 4), fc=pnn.Linear(4, 4)), TOKENS)


@pytest.mark.parametrize("by_head", [False, True])
def test_fused_against_separate_projections(by_head):
    def forward(self, x):
        fused = self.qkv(x)
        parts = (
            fused.view(3, 5, 2, 3, 4).permute(3, 0, 2, 1, 4)
            if by_head
            else fused.view(3, 5, 3, 2, 4).permute(2, 0, 3, 1, 4)
        )
        return self.proj(tf.scaled_dot_product_attention(*parts, dropout_p=0.1).transpose(1, 2).flatten(2))

    reference = in_torch(forward, qkv=nn.Linear(8, 24), proj=nn.Linear(8, 8))
    result = agrees(reference, pnn.MultiHeadAttention(8, 2, 0.1), TOKENS, optimizer=training()["optimizer"])
    assert any("2 heads" in note for note in result.notes) == by_head


def test_like_branches_that_run_in_another_order():
    def reference_forward(self, x):
        return self.w2(tf.silu(self.w1(x)) * self.w3(x))

    def port_forward(self, x):
        return self.down(self.up(x) * pf.silu(self.gate(x)))

    reference = in_torch(reference_forward, **{name: nn.Linear(8, 8) for name in ("w1", "w2", "w3")})
    port = in_paddle(port_forward, **{name: pnn.Linear(8, 8) for name in ("gate", "up", "down")})
    assert any("w1 with gate" in note for note in agrees(reference, port, TOKENS).notes)


def test_bare_square_weights_and_a_hand_written_norm():
    def norm(self, x):
        centred = x.float() - x.mean(-1, keepdim=True)
        return centred / (centred.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt() * self.gamma + self.beta

    reference = in_torch(
        lambda self, x: self.norm(x @ self.mix),
        mix=nn.Parameter(torch.randn(8, 8)),
        norm=in_torch(norm, beta=nn.Parameter(torch.randn(8)), gamma=nn.Parameter(torch.randn(8))),
    )
    agrees(reference, pnn.Sequential(pnn.Linear(8, 8, bias_attr=False), pnn.LayerNorm(8)), TOKENS)


def test_tied_weights_a_layer_called_twice_and_structured_outputs():
    @dataclasses.dataclass
    class Output:
        logits: object
        hidden: object

    def reference_forward(self, ids):
        hidden = self.mix(self.mix(self.embed(ids)).tanh())
        return Output(self.head(hidden), hidden)

    def port_forward(self, ids):
        hidden = self.mix(self.mix(self.table(ids)).tanh())
        return {"hidden": hidden, "logits": paddle.matmul(hidden, self.table.weight, transpose_y=True) + self.bias}

    reference = in_torch(reference_forward, embed=nn.Embedding(7, 4), mix=nn.Linear(4, 4), head=nn.Linear(4, 7))
    reference.head.weight = reference.embed.weight
    port = in_paddle(
        port_forward, table=pnn.Embedding(7, 4), mix=pnn.Linear(4, 4), bias=paddle.create_parameter([7], "float32")
    )
    agrees(reference, port, np.array([[1, 2, 2], [0, 6, 3]]), optimizer=training()["optimizer"])


def test_position_tables_made_with_other_formulas():
    angles = torch.arange(200)[:, None] * torch.exp(torch.arange(8) * -np.log(1e4) / 8)
    reference = in_torch(lambda self, x: self.fc(x + self.table[:150]), fc=nn.Linear(8, 4))
    reference.register_buffer("table", angles.sin(), persistent=False)
    table = np.sin(np.arange(150)[:, None] / 1e4 ** (np.arange(8) / 8)).astype(np.float32)
    port = in_paddle(lambda self, x: self.fc(x + self.table), fc=pnn.Linear(8, 4), table=paddle.to_tensor(table))
    agrees(reference, port, normal(2, 150, 8))


def test_noise_is_shared():
    reference = in_torch(lambda self, x: self.fc(x) * torch.randn_like(x), fc=nn.Linear(8, 8))
    port = in_paddle(lambda self, x: self.fc(x) * paddle.randn(x.shape, dtype="float32"), fc=pnn.Linear(8, 8))
    assert any("random draws" in note for note in agrees(reference, port, TOKENS).notes)


def test_model_that_cannot_run_in_float64():
    mix = torch.randn(8, 8)
    reference = in_torch(lambda self, x: self.fc(self.first(x).relu() @ mix), first=nn.Linear(8, 8), fc=nn.Linear(8, 4))
    port = in_paddle(
        lambda self, x: self.fc(pf.relu(self.first(x)) @ paddle.to_tensor(mix.numpy()).astype(x.dtype)),
        first=pnn.Linear(8, 8),
        fc=pnn.Linear(8, 4),
    )
    result = assert_parity(reference, port, normal(4, 8), **training())
    assert "Without a shadow" not in result.scope


@pytest.mark.parametrize(
    "options",
    [
        training("SGD", "Momentum", {"momentum": 0.9, "weight_decay": 0.1}, {"weight_decay": 0.1}),
        training("AdamW", "AdamW"),
        training("Adam", "Adam", {"weight_decay": 0.1, "amsgrad": True}, {"weight_decay": 0.1, "amsgrad": True}),
        training("Adagrad", "Adagrad", theirs={"learning_rate": 0.01, "epsilon": 1e-10}),
        training("Adadelta", "Adadelta", theirs={"learning_rate": 1.0, "rho": 0.9}),
        training("NAdam", "NAdam"),
        training("RAdam", "RAdam"),
    ],
)
def test_optimizers(options):
    agrees(nn.Linear(5, 4), pnn.Linear(5, 4), normal(4, 5), steps=8, **options)


@pytest.mark.parametrize(("full_graph", "mode"), [(True, "train"), (True, "eval"), (False, "train")])
def test_paddle_model_and_its_static_form(full_graph, mode):
    reference, port = encoders()
    agrees(reference, paddle.jit.to_static(port, full_graph=full_graph), TOKENS, mode=mode)


def test_torch_model_and_its_compiled_and_exported_forms():
    model = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    agrees(model, torch.compile(model, backend="eager"), TOKENS)
    agrees(model, torch.export.export(model, (torch.from_numpy(TOKENS),)).module(), TOKENS)


def test_like_towers_that_run_in_another_order():
    def tower(layers):
        return layers.Sequential(layers.Linear(8, 8), layers.Tanh(), layers.Linear(8, 8), layers.LayerNorm([5, 8]))

    reference = in_torch(lambda self, x: self.left(x) * 2 + self.right(-x), left=tower(nn), right=tower(nn))
    port = in_paddle(lambda self, x: self.text(-x) + self.image(x) * 2, image=tower(pnn), text=tower(pnn))
    agrees(reference, port, TOKENS)


def test_sparse_embeddings_and_a_scripted_model():
    reference, ids = nn.Embedding(5, 4, sparse=True), np.array([1, 3, 1])
    agrees(reference, pnn.Embedding(5, 4, sparse=True), ids, optimizer=training("SGD", "SGD")["optimizer"])
    agrees(reference, torch.jit.script(reference), ids)


@pytest.mark.parametrize("reentrant", [True, False])
def test_refactoring_that_adds_checkpointing(reentrant):
    def forward(self, x):
        return checkpoint(self.block, self.first(x), use_reentrant=reentrant)

    first, block = nn.Linear(8, 8), nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 2))
    agrees(nn.Sequential(first, block), in_torch(forward, first=first, block=block), TOKENS)


def test_gradients_may_differ_exactly_at_a_kink():
    """At zero, PyTorch's leaky ReLU has the left slope and Paddle's the right one."""
    reference, port = (layers.Sequential(layers.LeakyReLU(), layers.Linear(8, 2)) for layers in (nn, pnn))
    agrees(reference, port, np.maximum(TOKENS, 0))
