"""Running sums and products."""

import random

from .arrays import Array, namespace, sum_of_products
from .axes import axis_of, propose_dim
from .definition import Integer, variant
from .op import Call, Gradients, Op, register, require_float
from .specs import OBJECT_ELEMENTS, Proposal, Shape, Spec


class Scan(Op):
    dim: Integer

    def infer(self, x: Spec) -> Spec:
        require_float(x)
        axis_of(self.dim, x)
        return x

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        return Proposal({"dim": propose_dim(rng, len(shape))}) if shape else None


@register
class Cumsum(Scan):
    """y[i] = x[0] + ... + x[i], along `dim`. It also adds integers."""

    name = "cumsum"

    def infer(self, x: Spec) -> Spec:
        if x.dtype != "int64":
            return super().infer(x)
        axis_of(self.dim, x)
        return x

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).cumsum(x, self.dim)

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        xp = namespace(x)
        return {"x": xp.flip(xp.cumsum(xp.flip(grad, self.dim), self.dim), self.dim)}


@variant("exclusive", "each sum leaves out its own element")
class _Exclusive(Cumsum):
    def forward(self, call: Call, x: Array) -> Array:
        return super().forward(call, x) - x

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        return {"x": super().backward(call, grad, x)["x"] - grad}


@register
class Cumprod(Scan):
    """y[i] = x[0] * ... * x[i], along `dim`."""

    name = "cumprod"

    def working_elements(self, x: Spec) -> int:
        """The backward pass keeps an array for each position."""
        return 4 * OBJECT_ELEMENTS * x.shape[self.dim]

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).cumprod(x, self.dim)

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        operands = grad, x, call.output
        return {"x": sum_of_products(self._back(*operands), lambda: self._back(*map(abs, operands)), x.shape[self.dim])}

    def _back(self, *operands: Array) -> Array:
        """Back through y[i] = y[i-1] * x[i]. Dividing y by x would be shorter, and wrong at zeros."""
        xp = namespace(*operands)
        grad, x, y = (xp.moveaxis(array, self.dim, 0) for array in operands)
        carried, gradients = grad[-1], []
        for i in range(x.shape[0] - 1, 0, -1):
            gradients.append(carried * y[i - 1])
            carried = grad[i - 1] + carried * x[i]
        return xp.stack([carried, *reversed(gradients)], self.dim)


@variant("gradient_by_division", "the gradient divides the products by an element, and is lost if they leave the range")
class _ByDivision(Cumprod):
    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        xp = namespace(x)
        later = xp.flip(xp.cumsum(xp.flip(grad * call.output, self.dim), self.dim), self.dim)
        return {"x": xp.where(x == 0, super().backward(call, grad, x)["x"], later / x)}
