"""The plain recurrent layer, the LSTM and the GRU: what each does at one time step."""

import dataclasses
import math
import random
from typing import Any, Literal

from .activations import sigmoid
from .arrays import Array, largest, namespace
from .definition import variant
from .op import register
from .recurrent import Carried, Recurrent
from .specs import Proposal, Shape


@register
class Rnn(Recurrent):
    """h = f(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh) at each time step. f is `nonlinearity`.

    x is [batch, time, features]. `output` picks the last layer's h at every step, or the last h of every
    layer and direction, as [layers * directions, batch, hidden_size]. h0 has that shape, and defaults to 0.
    """

    name = "rnn"
    nonlinearity: Literal["tanh", "relu"] = "tanh"

    def step(self, from_x: Array, from_h: Array, state: Carried) -> tuple[Carried, Any]:
        xp, total = namespace(from_x), from_x + from_h
        hidden = xp.tanh(total) if self.nonlinearity == "tanh" else xp.maximum(total, 0.0)
        return (hidden,), hidden

    def step_back(self, grads: Carried, saved: Any) -> tuple[Array, Array, Carried]:
        total = grads[0] * (1 - saved * saved if self.nonlinearity == "tanh" else saved > 0)
        return total, total, (None,)

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        proposal, own = super().propose(rng, shape), {"nonlinearity": rng.choice(["tanh", "relu"])}
        return proposal and dataclasses.replace(proposal, arguments=proposal.arguments | own)


class Gated(Recurrent):
    """The rows of each weight are cut into one block for each gate."""

    def gate_order(self) -> str:
        """A letter for each block."""
        raise NotImplementedError

    def split(self, blocks: Array) -> dict[str, Array]:
        size = self.hidden_size
        return {gate: blocks[:, at * size : (at + 1) * size] for at, gate in enumerate(self.gate_order())}

    def joined(self, gates: dict[str, Array]) -> Array:
        blocks = [gates[gate] for gate in self.gate_order()]
        return namespace(*blocks).concatenate(blocks, axis=1)


@register
class Lstm(Gated):
    """x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh is cut into i, f, g and o at each time step.

    c = sigmoid(f) * c + sigmoid(i) * tanh(g), and h = sigmoid(o) * tanh(c). Shapes are as for `rnn`;
    `output: cell` gives the last c.
    """

    name = "lstm"
    optional_inputs = ("h0", "c0")
    gate_count = 4
    output: Literal["sequence", "hidden", "cell"] = "sequence"  # type: ignore[assignment]

    def gate_order(self) -> str:
        return "ifgo"

    def step(self, from_x: Array, from_h: Array, state: Carried) -> tuple[Carried, Any]:
        xp, gates = namespace(from_x), self.split(from_x + from_h)
        i, f, g, o = sigmoid(gates["i"]), sigmoid(gates["f"]), xp.tanh(gates["g"]), sigmoid(gates["o"])
        cell = f * state[1] + i * g
        squashed = xp.tanh(cell)
        return (o * squashed, cell), (i, f, g, o, state[1], squashed)

    def step_back(self, grads: Carried, saved: Any) -> tuple[Array, Array, Carried]:
        i, f, g, o, cell_before, squashed = saved
        cell = grads[1] + grads[0] * o * (1 - squashed * squashed)
        gates = {
            "i": cell * g * i * (1 - i),
            "f": cell * cell_before * f * (1 - f),
            "g": cell * i * (1 - g * g),
            "o": grads[0] * squashed * o * (1 - o),
        }
        total = self.joined(gates)
        return total, total, (None, cell * f)


@variant("gates_igfo", "the gates are in the order input, candidate, forget, output")
class _GatesIgfo(Lstm):
    def gate_order(self) -> str:
        return "igfo"


@variant("gates_ifog", "the gates are in the order input, forget, output, candidate")
class _GatesIfog(Lstm):
    def gate_order(self) -> str:
        return "ifog"


@variant("forget_bias_one", "1 is added to the forget gate")
class _ForgetBiasOne(Lstm):
    def split(self, blocks: Array) -> dict[str, Array]:
        gates = super().split(blocks)
        return gates | {"f": gates["f"] + 1}


@register
class Gru(Gated):
    """a = x @ weight_ih.T + bias_ih and b = h @ weight_hh.T + bias_hh are each cut into r, z and n.

    r = sigmoid(a_r + b_r), z = sigmoid(a_z + b_z), n = tanh(a_n + r * b_n), and h = (1 - z) * n + z * h.
    Shapes are as for `rnn`.
    """

    name = "gru"
    gate_count = 3

    def gate_order(self) -> str:
        return "rzn"

    def step(self, from_x: Array, from_h: Array, state: Carried) -> tuple[Carried, Any]:
        a, b = self.split(from_x), self.split(from_h)
        r, z = sigmoid(a["r"] + b["r"]), sigmoid(a["z"] + b["z"])
        n = namespace(from_x).tanh(a["n"] + r * b["n"])
        return ((1 - z) * n + z * state[0],), (r, z, n, b["n"], state[0])

    def step_back(self, grads: Carried, saved: Any) -> tuple[Array, Array, Carried]:
        r, z, n, recalled, hidden_before = saved
        candidate = grads[0] * (1 - z) * (1 - n * n)
        gates = {"r": candidate * recalled * r * (1 - r), "z": grads[0] * (hidden_before - n) * z * (1 - z)}
        return (
            self.joined(gates | {"n": candidate}),
            self.joined(gates | {"n": candidate * r}),
            (grads[0] * z,),
        )


@variant("closed_reset_gate_is_nan", "the gradient is NaN where the reset gate rounds to 0")
class _ClosedResetGateIsNan(Gru):
    def step_back(self, grads: Carried, saved: Any) -> tuple[Array, Array, Carried]:
        r, z, n, recalled, hidden_before = saved
        recalled = namespace(r).where(r < 1 / largest(r), math.nan, recalled)
        return super().step_back(grads, (r, z, n, recalled, hidden_before))


@variant("gates_zrn", "the gates are in the order update, reset, candidate")
class _GatesZrn(Gru):
    def gate_order(self) -> str:
        return "zrn"


@variant("update_gate_inverted", "the update gate weighs the candidate, not the old state")
class _UpdateGateInverted(Gru):
    # 1 - sigmoid(z) is sigmoid(-z).
    def split(self, blocks: Array) -> dict[str, Array]:
        gates = super().split(blocks)
        return gates | {"z": -gates["z"]}

    def joined(self, gates: dict[str, Array]) -> Array:
        return super().joined(gates | {"z": -gates["z"]})
