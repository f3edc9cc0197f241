"""Convolution and its transpose."""

import math
import random
from typing import Literal

from .arrays import Array, namespace
from .definition import Size, variant
from .op import Call, Gradients
from .padding import COPYING_MODES, Widths, check_copies, copying_elements, fold_copies, pad_with_copies, widest_copy
from .specs import Proposal, Shape, Slot, Spec, require
from .unfolding import as_rows, spread, unfolded
from .windows import (
    Counts,
    Sizes,
    Slide,
    Slides,
    Spatial,
    batch_first,
    output_sizes,
    proposed,
    register_ranks,
    span,
    unfolded_elements,
)

# How planes meet: n is the batch, g the groups, c and o the channels before and after a convolution.
_TO_OUTPUT, _TO_INPUT, _TO_WEIGHT = "ngc,goc->ngo", "ngo,goc->ngc", "ngc,ngo->goc"


class _Filter(Spatial):
    weighs_by_zero = True
    out_channels: Size
    kernel_size: Sizes
    stride: Sizes = 1
    dilation: Sizes = 1
    groups: Size = 1
    bias: bool = True

    def check_layout(self, x: Spec) -> None:
        super().check_layout(x)
        for side, channels in (("input", x.shape[1]), ("output", self.out_channels)):
            require(channels % self.groups == 0, f"{self.groups} groups do not divide {channels} {side} channels")

    def geometry(self) -> list[tuple[int, int, int]]:
        """Kernel size, stride and dilation along each axis."""
        return list(zip(*map(self.each_axis, (self.kernel_size, self.stride, self.dilation)), strict=True))

    def convolved(self, result: Array, subscripts: str, signal: Array, kernel: Array) -> Array:
        """`result` itself. The referee is told what it was made from, since a GPU may compute it by a transform."""
        rule = getattr(namespace(result), "convolved", None)
        if rule is None:
            return result
        # Winograd's method needs windows that overlap, and a kernel without gaps.
        axes = sum(size > 1 and stride == dilation == 1 for size, stride, dilation in self.geometry())
        return rule(result, subscripts, signal, kernel, self.groups, axes)

    def weight_and_bias(self, *channels: int) -> dict[str, Slot]:
        shape = (*channels, *self.each_axis(self.kernel_size))
        fan_in = math.prod(shape[1:])
        slots = {"weight": Slot.by_fan_in(shape, fan_in)}
        if self.bias:
            slots["bias"] = Slot.by_fan_in((self.out_channels,), fan_in)
        return slots

    @classmethod
    def propose_channels(cls, rng: random.Random, channels: int) -> dict[str, object]:
        groups = rng.choice([1, *(count for count in range(1, channels + 1) if channels % count == 0)])
        return {"out_channels": groups * rng.randint(1, 3), "groups": groups, "bias": rng.random() < 0.75}


class Conv(_Filter):
    """y[n, o, i] = bias[o] + sum over c, k of weight[o, c, k] * x[n, c, i * stride + k * dilation - padding].

    c runs over the input channels of o's group. `same` pads dilation * (kernel_size - 1) in all, with
    the odd element at the end. `padding_mode` fills the padding as `pad` does.
    """

    padding: Counts | Literal["same", "valid"] = 0
    padding_mode: Literal["zeros", "reflect", "replicate", "circular"] = "zeros"

    def widths(self) -> Widths:
        if self.padding == "same":
            totals = [span(kernel, dilation) - 1 for kernel, _, dilation in self.geometry()]
            sides = [(total // 2, total - total // 2) for total in totals]
        else:
            sides = [(width, width) for width in self.each_axis(0 if self.padding == "valid" else self.padding)]
        return [(0, 0), (0, 0), *sides]

    def slides(self, shape: Shape) -> Slides:
        """The windows over the input, once any padding other than zeros is part of it."""
        slides = []
        for size, (before, after), axis in zip(shape[2:], self.widths()[2:], self.geometry(), strict=True):
            kernel, stride, dilation = axis
            padded = size + before + after
            windows = (padded - span(kernel, dilation)) // stride + 1
            extent, ahead = (size, before) if self.padding_mode == "zeros" else (padded, 0)
            slides.append(Slide(extent, kernel, stride, dilation, ahead, windows))
        return tuple(slides)

    def infer(self, x: Spec) -> Spec:
        self.check_layout(x)
        if self.padding == "same":
            require(max(self.each_axis(self.stride)) == 1, "padding 'same' needs a stride of 1")
        check_copies(self.padding_mode, x.shape, self.widths())
        sizes = output_sizes(self.slides(x.shape))
        require(min(sizes) >= 1, f"the kernel is larger than the padded input, {x}")
        return Spec((x.shape[0], self.out_channels, *sizes), x.dtype)

    def slots(self, x: Spec) -> dict[str, Slot]:
        return self.weight_and_bias(self.out_channels, x.shape[1] // self.groups)

    def working_elements(self, x: Spec) -> int:
        copies = copying_elements(self.padding_mode, x.shape, self.widths())
        return unfolded_elements(math.prod(x.shape[:2]), self.slides(x.shape)) + copies

    def forward(self, call: Call, x: Array, weight: Array, bias: Array = None) -> Array:
        slides = self.slides(x.shape)
        if self.padding_mode != "zeros":
            x = pad_with_copies(x, self.padding_mode, self.widths())
        windows = unfolded(x, slides, self.groups, ones=bias is not None)
        call.saved = slides, windows
        y = batch_first(windows.times(weight, bias).reshape(self.out_channels, *output_sizes(slides), -1))
        return self.convolved(y, _TO_OUTPUT, x, weight)

    def backward(self, call: Call, grad: Array, x: Array, weight: Array, bias: Array = None) -> Gradients:
        slides, windows = call.saved
        rows = as_rows(grad, self.groups)
        gradients = {}
        if "x" in call.needs:
            gradients["x"] = self.convolved(spread(weight, rows, slides), _TO_INPUT, grad, weight)
            if self.padding_mode != "zeros":
                gradients["x"] = fold_copies(gradients["x"], self.padding_mode, self.widths(), x.shape)
        if "weight" in call.needs or "bias" in call.needs:
            of_weight, of_bias = windows.gradients(rows, weight.shape)
            gradients["weight"] = self.convolved(of_weight, _TO_WEIGHT, x, grad)
            gradients["bias"] = None if bias is None else of_bias
        return gradients

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if len(shape) != cls.rank + 2:
            return None
        mode = rng.choice(COPYING_MODES) if rng.random() < 0.25 else "zeros"
        named = rng.choice([None, None, None, "same", "same", "valid"])
        axes = []
        for size in shape[2:]:
            limit = widest_copy(mode, size)
            room = 3 if limit is None else min(limit, 3)
            padding = 0 if named else rng.randint(0, min(room, 2))
            longest = 2 * room + 1 if named == "same" else size + 2 * padding
            dilation = rng.choice([1, 1, 2, 3])
            kernel = rng.randint(1, min(4 if cls.rank < 3 else 3, (longest - 1) // dilation + 1))
            axes.append((kernel, 1 if named == "same" else rng.choice([1, 1, 2, 3]), dilation, padding))
        arguments = cls.propose_channels(rng, shape[1]) | {"padding_mode": mode}
        arguments |= proposed(rng, ("kernel_size", "stride", "dilation", "padding"), axes)
        return Proposal(arguments | {"padding": named} if named else arguments)


class ConvTranspose(_Filter):
    """y[n, o, i * stride + k * dilation - padding] += x[n, c, i] * weight[c, o, k], starting from bias[o].

    o runs over the output channels of c's group. `output_padding` lengthens the output at its end.
    """

    padding: Counts = 0
    output_padding: Counts = 0

    def slides(self, shape: Shape) -> Slides:
        """The windows over the output, one for each position of the input."""
        paddings = zip(self.each_axis(self.padding), self.each_axis(self.output_padding), strict=True)
        slides = []
        for windows, (padding, extra), axis in zip(shape[2:], paddings, self.geometry(), strict=True):
            kernel, stride, dilation = axis
            size = (windows - 1) * stride + span(kernel, dilation) - 2 * padding + extra
            slides.append(Slide(size, kernel, stride, dilation, padding, windows))
        return tuple(slides)

    def infer(self, x: Spec) -> Spec:
        self.check_layout(x)
        for extra, (_, stride, dilation) in zip(self.each_axis(self.output_padding), self.geometry(), strict=True):
            require(extra < max(stride, dilation), "output_padding must be below the stride or the dilation")
        sizes = [slide.size for slide in self.slides(x.shape)]
        require(min(sizes) >= 1, f"the padding leaves no output from {x}")
        return Spec((x.shape[0], self.out_channels, *sizes), x.dtype)

    def slots(self, x: Spec) -> dict[str, Slot]:
        return self.weight_and_bias(x.shape[1], self.out_channels // self.groups)

    def working_elements(self, x: Spec) -> int:
        return unfolded_elements(x.shape[0] * self.out_channels, self.slides(x.shape))

    def forward(self, call: Call, x: Array, weight: Array, bias: Array = None) -> Array:
        y = self.convolved(spread(weight, as_rows(x, self.groups), self.slides(x.shape)), _TO_INPUT, x, weight)
        return y if bias is None else y + bias.reshape(-1, *(1,) * self.rank)

    def backward(self, call: Call, grad: Array, x: Array, weight: Array, bias: Array = None) -> Gradients:
        windows = unfolded(grad, self.slides(x.shape), self.groups)
        gradients = {}
        if "x" in call.needs:
            rows = windows.times(weight, None)
            gradients["x"] = self.convolved(batch_first(rows.reshape(*x.shape[1:], -1)), _TO_OUTPUT, grad, weight)
        if "weight" in call.needs:
            of_weight, _ = windows.gradients(as_rows(x, self.groups), weight.shape)
            gradients["weight"] = self.convolved(of_weight, _TO_WEIGHT, grad, x)
        if "bias" in call.needs:
            gradients["bias"] = grad.sum(axis=(0, *range(2, grad.ndim)))
        return gradients

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if len(shape) != cls.rank + 2:
            return None
        axes = []
        for size in shape[2:]:
            kernel, stride, dilation = rng.randint(1, 3), rng.choice([1, 2, 2, 3]), rng.choice([1, 1, 2])
            padding = rng.randint(0, min(2, ((size - 1) * stride + span(kernel, dilation) - 1) // 2))
            axes.append((kernel, stride, dilation, padding, rng.randrange(stride)))
        names = ("kernel_size", "stride", "dilation", "padding", "output_padding")
        return Proposal(cls.propose_channels(rng, shape[1]) | proposed(rng, names, axes))


register_ranks(Conv, "conv")
register_ranks(ConvTranspose, "conv_transpose")


@variant("same_padding_ignores_dilation", "with padding 'same', the dilation is ignored")
class _SameIgnoresDilation(Conv):
    def geometry(self) -> list[tuple[int, int, int]]:
        if self.padding != "same" or self.padding_mode != "zeros":
            return super().geometry()
        return [(kernel, stride, 1) for kernel, stride, _ in super().geometry()]


@variant("kernel_flipped", "the kernel is flipped: a true convolution, not a cross-correlation")
class _KernelFlipped(_Filter):
    def flip(self, weight: Array) -> Array:
        return weight[(..., *(slice(None, None, -1),) * self.rank)]

    def forward(self, call: Call, x: Array, weight: Array, bias: Array = None) -> Array:
        return super().forward(call, x, self.flip(weight), bias)

    def backward(self, call: Call, grad: Array, x: Array, weight: Array, bias: Array = None) -> Gradients:
        gradients = super().backward(call, grad, x, self.flip(weight), bias)
        return gradients | {"weight": self.flip(gradients["weight"])} if "weight" in gradients else gradients


@variant("kernel_transposed", "the kernel's last two axes are swapped")
class _KernelTransposed(_Filter):
    def swap(self, weight: Array) -> Array:
        square = self.rank > 1 and weight.shape[-1] == weight.shape[-2]
        return weight.swapaxes(-1, -2) if square else weight

    def forward(self, call: Call, x: Array, weight: Array, bias: Array = None) -> Array:
        return super().forward(call, x, self.swap(weight), bias)

    def backward(self, call: Call, grad: Array, x: Array, weight: Array, bias: Array = None) -> Gradients:
        gradients = super().backward(call, grad, x, self.swap(weight), bias)
        return gradients | {"weight": self.swap(gradients["weight"])} if "weight" in gradients else gradients


@variant("bias_dropped", "the bias is not added")
class _BiasDropped(_Filter):
    def forward(self, call: Call, x: Array, weight: Array, bias: Array = None) -> Array:
        return super().forward(call, x, weight, None if bias is None else namespace(bias).zeros_like(bias))

    def backward(self, call: Call, grad: Array, x: Array, weight: Array, bias: Array = None) -> Gradients:
        gradients = super().backward(call, grad, x, weight, bias)
        return gradients if bias is None else gradients | {"bias": namespace(bias).zeros_like(bias)}


@variant("odd_padding_first", "the odd element of 'same' padding goes at the start, not the end")
class _OddPaddingFirst(Conv):
    def widths(self) -> Widths:
        return [(after, before) for before, after in super().widths()]
