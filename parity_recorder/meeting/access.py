"""How a meeting reads and writes one framework's tensors and modules."""

from __future__ import annotations

import abc
from types import CodeType
from typing import Any

import numpy as np

from ..dtypes import UNITS, widened
from ..events import Site
from ..sketches import weight_sketch
from .events import Module, Sketch


class Access(abc.ABC):
    module_call: CodeType
    """The code that is on the stack while a module runs."""
    positional: str
    """Its name for the positional arguments."""
    has_shadow = True

    @abc.abstractmethod
    def site(self) -> Site: ...

    @abc.abstractmethod
    def is_tensor(self, value: Any) -> bool:
        """Whether it is a tensor whose values can be read."""

    @abc.abstractmethod
    def dtype(self, tensor: Any) -> str: ...

    @abc.abstractmethod
    def storage(self, tensor: Any) -> Any:
        """An object that lives as long as its memory does, and that its views share."""

    @abc.abstractmethod
    def real(self, tensor: Any) -> Any:
        """An array that may share its memory. It holds bfloat16 as its bits."""

    @abc.abstractmethod
    def shadow(self, tensor: Any) -> Any: ...

    @abc.abstractmethod
    def start_shadow(self, tensor: Any, values: Any) -> None: ...

    @abc.abstractmethod
    def overwrite(self, tensor: Any, values: Any) -> None:
        """In place, and unknown to autograd."""

    @abc.abstractmethod
    def value_id(self, tensor: Any) -> int | None:
        """Its id in the trace."""

    @abc.abstractmethod
    def name_value(self, tensor: Any, name: str) -> None:
        """In the trace, it is from now on a weight or an input of this name."""

    @abc.abstractmethod
    def restart_trace(self) -> None:
        """From now on, a tensor that is there already counts as one that no op wrote."""

    @abc.abstractmethod
    def roots(self) -> list[Any]:
        """The modules without a parent that have run, unwrapped."""

    @abc.abstractmethod
    def modules(self, root: Any) -> list[tuple[Module, dict[str, tuple[Any, bool]]]]:
        """Each without its weights, and then those by role: the tensor, and whether it is a buffer."""

    @abc.abstractmethod
    def optimized(self) -> list[Any]:
        """The parameters of all optimizers."""

    @abc.abstractmethod
    def is_trained(self, tensor: Any) -> bool:
        """Whether it is a leaf that needs a gradient."""

    @abc.abstractmethod
    def gradient(self, parameter: Any) -> Any: ...

    @abc.abstractmethod
    def has_gradients(self) -> bool:
        """Whether autograd is on."""

    @abc.abstractmethod
    def ranks(self) -> tuple[int, int]:
        """This rank, and how many there are."""

    def sketch(self, tensor: Any, factor: float = 1.0) -> Sketch:
        real = weight_sketch(self.real(tensor))
        shadow = weight_sketch(self.shadow(tensor)) if self.has_shadow else real
        both = [
            None if one is None else factor * np.stack([one, other], 1) for one, other in zip(real, shadow, strict=True)
        ]
        return Sketch(*both)

    def stored(self, tensor: Any) -> Any:
        """A copy of its values. Half precision is widened, and has the digits that it had before it was rounded."""
        real = self.real(tensor)
        if UNITS.get(self.dtype(tensor), 0) <= UNITS["float32"]:
            return np.array(real)
        with np.errstate(over="ignore"):
            return np.array(self.shadow(tensor) if self.has_shadow else widened(real), np.float32)

    def settle(self, tensor: Any) -> None:
        """Weights and data count as they are stored, whatever made them: a file, a worker or this process."""
        if self.has_shadow and self.dtype(tensor) in UNITS:
            self.start_shadow(tensor, self.stored(tensor))
