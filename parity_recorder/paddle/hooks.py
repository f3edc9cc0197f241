"""Leads the calls of Paddle's API to the recorder.

A function that the judge reads as a whole is one call. Any other shows as the calls that it makes, which end at the
kernels of `paddle._C_ops` and at the methods that `Tensor` has from C++.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import paddle

_KERNELS = "paddle._C_ops."
_OPERATORS = "add sub mul div truediv floordiv pow mod matmul".split()
_METHODS = [
    *(f"__{side}{name}__" for name in _OPERATORS for side in ("", "r")),
    *"__lt__ __le__ __gt__ __ge__ __eq__ __ne__ __getitem__ __setitem__ clone contiguous copy_ set_value".split(),
]
_MEMORY_ONLY = re.compile(
    r"(empty|share_|shape|numel|is_empty|coalesce_|view_dtype|as_strided|get_core|print|assert|check_numerics|set_?$"
    r"|(en|dis)able_check|sync_c|npu_identity|.*array)"
)
"""Kernels that compute nothing."""


@dataclass(frozen=True)
class Function:
    name: str
    run: Callable[..., Any]
    """Paddle's own."""
    signature: inspect.Signature | None = None


Take = Callable[[Function, tuple[Any, ...], dict[str, Any]], Any]


def _resolved(name: str) -> Any:
    """Some in-place forms exist only as methods."""
    found = functools.reduce(lambda owner, part: getattr(owner, part, None), name.split(".")[1:], paddle)
    return found or getattr(paddle.Tensor, name.removeprefix("paddle."), None)


def _signature(function: Any) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except ValueError:
        return None


@functools.cache
def _forwarding_code(cells: int) -> types.CodeType:
    """A function can be given other code only if that has as many free variables."""
    names = ", ".join(f"cell{number}" for number in range(cells))
    source = (
        f"def outer({names}):\n"
        "    def call(*args, _recorder, **kwargs):\n"
        "        return _recorder(args, kwargs)\n"
        f"        [{names}]\n"
        "    return call"
    )
    scope: dict[str, Any] = {}
    exec(compile(source, "<parity_recorder>", "exec"), scope)
    code: types.CodeType = scope["outer"](*range(cells)).__code__
    return code


class Hooks:
    def __init__(self, functions: Sequence[str], take: Take) -> None:
        self._take = take
        self._changes: list[tuple[Any, str, Any, Any]] = []
        """An owner, an attribute's name, its own value, and ours."""
        self._wrapped: set[Any] = set()
        for name in dict.fromkeys([*functions, *(f"paddle.Tensor.{method}" for method in _METHODS)]):
            self._function(name)
        self._kernels()
        self._read_kernels = [name.removeprefix(_KERNELS) for name in functions if name.startswith(_KERNELS)]

    def install(self) -> None:
        for owner, name, own, ours in self._changes:
            if getattr(owner, name, None) is own:
                setattr(owner, name, ours)
        self.follow_replacements()

    def follow_replacements(self) -> None:
        """A function that has been put in a kernel's place, as a vendor's may be, is held to be that kernel."""
        for name in self._read_kernels:
            if (found := getattr(paddle._C_ops, name, None)) and found not in self._wrapped:
                self._changes.append((paddle._C_ops, name, found, self._wrapper(Function(_KERNELS + name, found))))
                setattr(paddle._C_ops, name, self._changes[-1][-1])

    def remove(self) -> None:
        """What the program has replaced since stays as it is."""
        for owner, name, own, ours in reversed(self._changes):
            if getattr(owner, name, None) is ours:
                setattr(owner, name, own)

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        self.remove()
        try:
            yield
        finally:
            self.install()

    def _function(self, name: str) -> None:
        found = _resolved(name)
        owner, _, last = name.rpartition(".")
        if found is None or owner.endswith("_C_ops"):
            return
        # The decorators outside it turn an argument's other names into its own.
        inner = inspect.unwrap(found)
        if not isinstance(inner, types.FunctionType):
            self._changes.append((_resolved(owner), last, found, self._wrapper(Function(name, found))))
        elif inner not in self._wrapped and inner.__module__.startswith("paddle."):
            self._wrapped.add(inner)
            self._give_other_code(name, inner)

    def _give_other_code(self, name: str, function: types.FunctionType) -> None:
        """It stays the same object, so this reaches whoever has imported or stored it."""
        code, signature = function.__code__, _signature(function)
        own = types.FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
        own.__kwdefaults__ = function.__kwdefaults__
        defaults = {"_recorder": functools.partial(self._take, Function(name, own, signature))}
        self._changes += [
            (function, "__dict__", vars(function), vars(function) | {"__signature__": signature}),
            (function, "__kwdefaults__", function.__kwdefaults__, (function.__kwdefaults__ or {}) | defaults),
            (function, "__code__", code, _forwarding_code(len(code.co_freevars))),
        ]

    def _kernels(self) -> None:
        wrappers = {}
        for owner in ("paddle._C_ops", "paddle._legacy_C_ops"):
            for name, kernel in vars(_resolved(owner)).items():
                if isinstance(kernel, types.BuiltinFunctionType) and not _MEMORY_ONLY.match(name):
                    wrappers[id(kernel)] = self._wrapper(Function(f"{owner}.{name}", kernel))
        # Paddle's own modules import some of them by name.
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] == "paddle" and "libpaddle" not in name and module is not None:
                found = ((key, value) for key, value in vars(module).items() if id(value) in wrappers)
                self._changes += [(module, key, value, wrappers[id(value)]) for key, value in found]

    def _wrapper(self, function: Function) -> Any:
        take = self._take

        @functools.wraps(function.run)
        def call(*args: Any, **kwargs: Any) -> Any:
            return take(function, args, kwargs)

        self._wrapped.add(call)
        return call
