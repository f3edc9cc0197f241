"""A Llama written for Paddle, in which one slip at a time can be planted."""

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional

WIDTH, HEADS, SHARED_HEADS, VOCABULARY, INNER = 32, 4, 2, 50, 48
SIZE = WIDTH // HEADS


def reference(attention="eager", **changes):
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"vocab_size": VOCABULARY, "hidden_size": WIDTH, "intermediate_size": INNER, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": HEADS, "num_key_value_heads": SHARED_HEADS, "initializer_range": 0.1}
    return LlamaForCausalLM(LlamaConfig(**sizes | changes, use_cache=False, attn_implementation=attention)).train()


def tokens(rows=2, length=10):
    ids = np.random.default_rng(0).integers(3, VOCABULARY, (rows, length))
    return {"input_ids": ids, "labels": ids.copy()}


def linear(before, after):
    return nn.Linear(before, after, bias_attr=False)


class Norm(nn.Layer):
    def __init__(self):
        super().__init__()
        self.weight = self.create_parameter([WIDTH], default_initializer=nn.initializer.Constant(1.0))

    def forward(self, x):
        return x * paddle.rsqrt(x.astype("float32").pow(2).mean(-1, keepdim=True) + 1e-6) * self.weight


class Attention(nn.Layer):
    def __init__(self, slip):
        super().__init__()
        self.wq, self.wk, self.wv = (linear(WIDTH, heads * SIZE) for heads in (HEADS, SHARED_HEADS, SHARED_HEADS))
        self.wo, self.slip = linear(WIDTH, WIDTH), (slip,)
        frequencies = (5e5 if slip == "rotary_base" else 1e4) ** -(np.arange(0, SIZE, 2) / SIZE)
        self.register_buffer("frequencies", paddle.to_tensor(frequencies, "float32"), persistable=False)

    def rotated(self, x):
        angles = paddle.outer(paddle.arange(x.shape[2], dtype="float32"), self.frequencies)
        if "rotary_layout" in self.slip:
            even, odd = x[..., 0::2], x[..., 1::2]
            pairs = [even * angles.cos() - odd * angles.sin(), odd * angles.cos() + even * angles.sin()]
            return paddle.stack(pairs, -1).flatten(3)
        first, second = x.chunk(2, -1)
        return paddle.concat(
            [first * angles.cos() - second * angles.sin(), second * angles.cos() + first * angles.sin()], -1
        )

    def repeated(self, x):
        times = HEADS // SHARED_HEADS
        return x.tile([1, times, 1, 1]) if "key_value_head_order" in self.slip else x.repeat_interleave(times, 1)

    def forward(self, x):
        rows, length, _ = x.shape
        q, k, v = (
            each(x).reshape([rows, length, -1, SIZE]).transpose([0, 2, 1, 3]) for each in (self.wq, self.wk, self.wv)
        )
        if "clipping" in self.slip:
            q = q.clip(-0.5, 0.5)
        scores = paddle.matmul(self.rotated(q), self.repeated(self.rotated(k)), transpose_y=True)
        scores = scores / (WIDTH if "attention_scale" in self.slip else SIZE) ** 0.5
        back = np.arange(length)[:, None] - np.arange(length)
        hidden = (back < 0) & ("causality" not in self.slip) | (back > 3) & ("attention_mask" in self.slip)
        weights = functional.softmax(scores + paddle.to_tensor(np.where(hidden, -1e9, 0), "float32"))
        return self.wo((weights @ self.repeated(v)).transpose([0, 2, 1, 3]).flatten(2))


class Block(nn.Layer):
    def __init__(self, slip):
        super().__init__()
        self.attention_norm, self.attention, self.ffn_norm = Norm(), Attention(slip), Norm()
        self.gate, self.up, self.down = linear(WIDTH, INNER), linear(WIDTH, INNER), linear(INNER, WIDTH)

    def forward(self, x):
        x = x + self.attention(self.attention_norm(x))
        normed = self.ffn_norm(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


class Llama(nn.Layer):
    def __init__(self, slip=None):
        super().__init__()
        self.table, self.blocks = nn.Embedding(VOCABULARY, WIDTH), nn.Sequential(Block(slip), Block(slip))
        self.norm, self.head, self.slip = Norm(), linear(WIDTH, VOCABULARY), (slip,)

    def forward(self, input_ids, labels):
        logits = self.head(self.norm(self.blocks(self.table(input_ids))))
        scores, due = (logits, labels) if "label_shift" in self.slip else (logits[:, :-1], labels[:, 1:])
        total = functional.cross_entropy(scores.reshape([-1, VOCABULARY]), due.reshape([-1]), reduction="sum")
        count = int(np.prod((labels if "loss_denominator" in self.slip else due).shape))
        return {"loss": total / count, "logits": logits}
