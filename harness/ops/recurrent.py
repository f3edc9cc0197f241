"""What recurrent ops share: stacked layers, two directions, and the walk through time."""

import random
from typing import Any, ClassVar, Literal, TypeAlias

from .arrays import Array, handed_on, namespace
from .definition import Size, variant
from .op import Call, Gradients, Op, require_float
from .specs import OBJECT_ELEMENTS, Draw, Proposal, Shape, Slot, Spec, require

Carried: TypeAlias = tuple[Array, ...]
"""What one time step hands to the next, or its gradients. The hidden state comes first."""


class Recurrent(Op):
    """x is [batch, time, features]. A state is [layers * directions, batch, hidden_size]."""

    optional_inputs: ClassVar[tuple[str, ...]] = ("h0",)
    gate_count: ClassVar[int] = 1
    hidden_size: Size
    num_layers: Size = 1
    bias: bool = True
    bidirectional: bool = False
    batch_first: Literal[True] = True
    output: Literal["sequence", "hidden"] = "sequence"

    def step(self, from_x: Array, from_h: Array, state: Carried) -> tuple[Carried, Any]:
        """The next state from the projections of x and h, and what `step_back` needs."""
        raise NotImplementedError

    def step_back(self, grads: Carried, saved: Any) -> tuple[Array, Array, Carried]:
        """The gradients of the two projections, and of the state by every other way."""
        raise NotImplementedError

    @property
    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    def suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: self.directions]

    def state_shape(self, batch: int) -> Shape:
        return (self.num_layers * self.directions, batch, self.hidden_size)

    def infer(self, x: Spec, *initial: Spec) -> Spec:
        require_float(x, *initial)
        require(len(x.shape) == 3, f"needs an input of [batch, time, features], but was given {x}")
        state = Spec(self.state_shape(x.shape[0]), x.dtype)
        require(len(initial) in (0, len(self.optional_inputs)), "needs both initial states, or neither")
        for given in initial:
            require(given == state, f"needs an initial state {state}, but was given {given}")
        sequence = Spec((*x.shape[:2], self.directions * self.hidden_size), x.dtype)
        return sequence if self.output == "sequence" else state

    def slots(self, x: Spec, *initial: Spec) -> dict[str, Slot]:
        rows, shapes = self.gate_count * self.hidden_size, dict[str, Shape]()
        for layer in range(self.num_layers):
            features = self.directions * self.hidden_size if layer else x.shape[-1]
            for suffix in self.suffixes(layer):
                shapes[f"weight_ih{suffix}"] = (rows, features)
                shapes[f"weight_hh{suffix}"] = (rows, self.hidden_size)
                if self.bias:
                    shapes[f"bias_ih{suffix}"] = shapes[f"bias_hh{suffix}"] = (rows,)
        return {name: Slot.by_fan_in(shape, self.hidden_size) for name, shape in shapes.items()}

    def working_elements(self, x: Spec, *initial: Spec) -> int:
        """The gates and states of every time step, each an array of its own, and a sweep's weights as objects."""
        batch, time, _ = x.shape
        step = (self.gate_count + 2) * (batch * self.hidden_size + 4 * OBJECT_ELEMENTS)
        return self.num_layers * self.directions * (time * step + 500 * OBJECT_ELEMENTS)

    def starting_state(self, x: Array, initial: Carried) -> Carried:
        zeros = namespace(x).zeros(self.state_shape(x.shape[0]), dtype=x.dtype)
        return initial or (zeros,) * len(self.optional_inputs)

    def times(self, length: int, suffix: str) -> range:
        return range(length)[:: -1 if suffix.endswith("_reverse") else 1]

    def passed_back(self, grad: Array) -> Array:
        """The part of a state's gradient that reaches the time step before."""
        return grad

    def sweep(self, x: Array, state: Carried, weights: dict[str, Array], suffix: str) -> tuple[Array, Carried, Any]:
        """One direction of one layer: its outputs, its last state, and what `sweep_back` needs."""
        from_x, recurrent = x @ weights[f"weight_ih{suffix}"].T, weights[f"weight_hh{suffix}"].T
        if self.bias:
            from_x = from_x + weights[f"bias_ih{suffix}"]
        length = x.shape[1]
        before, after, saved = ([None] * length for _ in range(3))
        for time in self.times(length, suffix):
            before[time] = state[0]
            from_h = state[0] @ recurrent + weights[f"bias_hh{suffix}"] if self.bias else state[0] @ recurrent
            state, saved[time] = self.step(from_x[:, time], from_h, state)
            state = tuple(map(handed_on, state))
            after[time] = state[0]
        return namespace(x).stack(after, axis=1), state, (x, before, saved)

    def sweep_back(
        self, grad: Array, carried: Carried, record: Any, weights: dict[str, Array], suffix: str
    ) -> tuple[Array, Carried, Gradients]:
        """The gradients of a sweep's input, of its first state and of its weights."""
        xp, (x, before, saved) = namespace(grad), record
        to_x, to_h = [None] * len(saved), [None] * len(saved)
        for time in reversed(self.times(len(saved), suffix)):
            to_x[time], to_h[time], direct = self.step_back((carried[0] + grad[:, time], *carried[1:]), saved[time])
            hidden = to_h[time] @ weights[f"weight_hh{suffix}"]
            earlier = hidden if direct[0] is None else hidden + direct[0], *direct[1:]
            carried = tuple(handed_on(self.passed_back(each)) for each in earlier)
        projections = {
            "ih": (xp.stack(to_x, axis=1), x),
            "hh": (xp.stack(to_h, axis=1), xp.stack(before, axis=1)),
        }
        gradients = {}
        for kind, (projected, source) in projections.items():
            rows = projected.reshape(-1, projected.shape[-1])
            gradients[f"weight_{kind}{suffix}"] = rows.T @ source.reshape(-1, source.shape[-1])
            if self.bias:
                gradients[f"bias_{kind}{suffix}"] = rows.sum(axis=0)
        return projections["ih"][0] @ weights[f"weight_ih{suffix}"], carried, gradients

    def forward(self, call: Call, x: Array, *initial: Array, **weights: Array) -> Array:
        xp, start = namespace(x), self.starting_state(x, initial)
        last, call.saved = list[Carried](), []
        for layer in range(self.num_layers):
            outputs = []
            for suffix in self.suffixes(layer):
                output, state, record = self.sweep(x, tuple(part[len(last)] for part in start), weights, suffix)
                outputs.append(output)
                last.append(state)
                call.saved.append(record)
            x = xp.concatenate(outputs, axis=-1)
        if self.output == "sequence":
            return x
        return xp.stack([state[0 if self.output == "hidden" else 1] for state in last])

    def backward(self, call: Call, grad: Array, x: Array, *initial: Array, **weights: Array) -> Gradients:
        xp, size = namespace(x), self.hidden_size
        ends = [xp.zeros(self.state_shape(x.shape[0]), dtype=x.dtype)] * len(self.optional_inputs)
        if self.output != "sequence":
            ends[0 if self.output == "hidden" else 1] = grad
            grad = xp.zeros((*x.shape[:2], self.directions * size), dtype=x.dtype)
        gradients, starts = dict[str, Array](), dict[int, Carried]()
        for layer in reversed(range(self.num_layers)):
            below = []
            for direction, suffix in enumerate(self.suffixes(layer)):
                index, own = layer * self.directions + direction, grad[..., direction * size :][..., :size]
                carried = tuple(part[index] for part in ends)
                to_input, starts[index], to_weights = self.sweep_back(own, carried, call.saved[index], weights, suffix)
                below.append(to_input)
                gradients |= to_weights
            grad = sum(below[1:], below[0])
        for part, name in enumerate(self.optional_inputs[: len(initial)]):
            gradients[name] = xp.stack([starts[index][part] for index in sorted(starts)])
        return gradients | {"x": grad}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if len(shape) != 3:
            return None
        size, layers, both_ways = rng.randint(1, 4), rng.choice([1, 1, 2]), rng.random() < 0.4
        states = ["hidden", "cell"][: len(cls.optional_inputs)]
        arguments = {
            "hidden_size": size,
            "num_layers": layers,
            "bidirectional": both_ways,
            "batch_first": True,
            "bias": rng.random() < 0.8,
            "output": rng.choice(["sequence", "sequence", *states]),
        }
        initial = (Draw((layers * (2 if both_ways else 1), shape[0], size)),) * len(states)
        return Proposal(arguments, initial if rng.random() < 0.4 else ())


@variant("initial_state_ignored", "the initial state is zero, whatever is given")
class _InitialStateIgnored(Recurrent):
    def starting_state(self, x: Array, initial: Carried) -> Carried:
        return super().starting_state(x, ())


@variant("reverse_runs_forward", "the reverse direction reads the sequence forwards")
class _ReverseRunsForward(Recurrent):
    def times(self, length: int, suffix: str) -> range:
        return range(length)


@variant("no_gradient_through_time", "no gradient passes from one time step to the one before")
class _NoGradientThroughTime(Recurrent):
    def passed_back(self, grad: Array) -> Array:
        return namespace(grad).zeros_like(grad)


@variant("recurrent_bias_dropped", "bias_hh is not added")
class _RecurrentBiasDropped(Recurrent):
    def forward(self, call: Call, x: Array, *initial: Array, **weights: Array) -> Array:
        zeros = {name: 0 * bias for name, bias in weights.items() if name.startswith("bias_hh")}
        return super().forward(call, x, *initial, **(weights | zeros))
