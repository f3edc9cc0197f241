"""Rewrites a much-used plan as the bare NumPy calls that its kernels make on certain shapes.

A dry run on arrays that write down what is done to them gives the calls. They are the same calls in the same order,
so they give the same bits. On small tensors, the kernels' own Python is half of a step.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from harness.ops import Call, SparseRows
from harness.ops.arrays import Array, erf

from ..checks import admit, check_indices
from ..update import Store
from .codegen import Line, function_source
from .plan import Plan, PlanFunction
from .program import Compute

_SIZED_BY_VALUES = ("nonzero", "unique")
_IN_PLACE = "add sub mul truediv floordiv mod pow and or xor rshift".split()
_OTHER_OPERATORS = "matmul neg abs invert lt le gt ge eq ne".split()


class _DependsOnValuesError(Exception):
    """What the plan does next cannot be told from shapes alone."""


def inlined(plan: Plan, scope: Store, feeds: Sequence[Array]) -> PlanFunction | None:
    """The plan for host arrays shaped like these, or None if it branches on a value. The scope is not changed."""
    script = _Script()
    arguments = [script.local(feed) for feed in feeds]
    try:
        with np.errstate(all="call", call=lambda *_: None):
            run = plan.bind(script.held, checked=False, checking=script.checking)["run"]
            *_, (_, results) = script.following(run(_TracedScope(script, scope), *arguments))
            names = [script.held(result).name for result in results]
    except _DependsOnValuesError:
        return None
    source = function_source("run", [each.name for each in arguments], script.lines, names)
    exec(compile(source, "<inlined plan>", "exec"), script.globals)
    function: PlanFunction = script.globals["run"]
    return function


class _Script:
    """The lines so far. It is also the array module that kernels are given."""

    __name__ = "traced"

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.globals: dict[str, Any] = {"SparseRows": SparseRows, "errstate": np.errstate}
        self._locals = 0
        self._mentioned: list[str] = []

    def __getattr__(self, name: str) -> Any:
        if name in _SIZED_BY_VALUES:
            raise _DependsOnValuesError
        found = erf if name == "erf" else getattr(np, name)
        return _Function(self, found) if callable(found) and not isinstance(found, type) else found

    def result_type(self, x: "_Traced") -> Any:
        return x.dtype

    def local(self, value: Any) -> "_Traced":
        self._locals += 1
        return _Traced(self, f"v{self._locals}", value)

    def held(self, value: Any) -> "_Traced":
        return self.assign(self.text(value), value)

    def call(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> "_Traced":
        value = function(*_untraced(arguments), **{key: _untraced(each) for key, each in keywords.items()})
        return self.assign(f"{self.text(function)}({self.listed(arguments, keywords)})", value)

    def listed(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> str:
        return ", ".join([*map(self.text, arguments), *(f"{key}={self.text(each)}" for key, each in keywords.items())])

    def assign(self, expression: str, value: Any) -> "_Traced":
        result = self.local(value)
        # A kernel may have silenced some of NumPy's warnings.
        silenced = ", ".join(f"{kind}={how!r}" for kind, how in np.geterr().items() if how != "call")
        self.emit(f"{f'with errstate({silenced}): ' if silenced else ''}{self.text(result)} = {expression}")
        return result

    def emit(self, statement: str) -> None:
        self.lines.append(Line(1, statement, tuple(self._mentioned)))
        self._mentioned = []

    def text(self, value: Any) -> str:
        """An expression for a value. Only numbered names are ever written."""
        if isinstance(value, _Traced):
            self._mentioned.append(value.name)
            return value.name
        if isinstance(value, SparseRows):
            return f"SparseRows({self.text(value.rows)}, {self.text(value.values)}, {self.text(value.height)})"
        if isinstance(value, list | tuple) and any(isinstance(part, _Traced | SparseRows) for part in value):
            return ("[{}]" if isinstance(value, list) else "({},)").format(", ".join(map(self.text, value)))
        name = f"g{len(self.globals)}"
        self.globals[name] = value
        return name

    def following(self, stops: Iterator[tuple[Any, list[Array]]]) -> Iterator[tuple[Any, list[Array]]]:
        """An update changes no shape, so the dry run writes it down and goes on without it."""
        for update, arrays in stops:
            if update is not None:
                self.emit(f"yield {self.text(update)}, {self.text(arrays)}")
            yield update, arrays

    def checking(self, compute: Compute) -> Callable[..., Array]:
        op = compute.op

        def forward(call: Call, *inputs: Array, **weights: Array) -> Array:
            plain = {name: _untraced(weight) for name, weight in weights.items()}
            for position, valid in admit(op, compute.training, _untraced(inputs), plain).indices:
                self.call(check_indices, op, inputs[position], valid)
            return compute.kernels.forward(call, *inputs, **weights)

        return forward


class _Function:
    def __init__(self, script: _Script, function: Any) -> None:
        self._script, self._function = script, function

    def __call__(self, *arguments: Any, **keywords: Any) -> "_Traced":
        return self._script.call(self._function, *arguments, **keywords)

    def at(self, *arguments: Any) -> None:
        self._script.call(self._function.at, *arguments)


class _TracedScope:
    def __init__(self, script: _Script, values: Store) -> None:
        self._script, self._values = script, values

    def __getitem__(self, name: str) -> "_Traced":
        return self._script.assign(f"scope[{self._script.text(name)}]", self._values[name])

    def __setitem__(self, name: str, value: Any) -> None:
        self._script.emit(f"scope[{self._script.text(name)}] = {self._script.text(value)}")


class _Traced:
    """A local of the script, with the value that it has in the dry run."""

    __array_ufunc__ = None

    def __init__(self, script: _Script, name: str, value: Any) -> None:
        self.script, self.name, self.value = script, name, value

    def __array_namespace__(self) -> _Script:
        return self.script

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.value, name)
        if name == "T":
            return self.script.assign(f"{self.script.text(self)}.T", found)
        if name in ("shape", "ndim", "size", "dtype"):
            return found
        if name in (*_SIZED_BY_VALUES, "item", "tolist") or name.startswith("_") or not callable(found):
            raise _DependsOnValuesError
        return functools.partial(self._method, name)

    def _method(self, name: str, *arguments: Any, **keywords: Any) -> "_Traced":
        script = self.script
        value = getattr(self.value, name)(*_untraced(arguments), **keywords)
        if name == "reshape" and value.shape == self.value.shape:
            return self
        return script.assign(f"{script.text(self)}.{name}({script.listed(arguments, keywords)})", value)

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, index: Any) -> "_Traced":
        if any(getattr(part, "dtype", None) == np.bool_ for part in (index if isinstance(index, tuple) else [index])):
            raise _DependsOnValuesError
        return self.script.call(operator.getitem, self, index)

    def __setitem__(self, index: Any, new: Any) -> None:
        self.script.call(operator.setitem, self, index, new)

    def _refuse(self, *unused: Any, **options: Any) -> Any:
        raise _DependsOnValuesError

    __array__ = __bool__ = __float__ = __int__ = __index__ = _refuse


def _operator(name: str, reflected: bool = False) -> Callable[..., _Traced]:
    def apply(self: _Traced, *other: Any) -> _Traced:
        return self.script.call(getattr(operator, name), *((*other, self) if reflected else (self, *other)))

    return apply


for _name in (*_IN_PLACE, *_OTHER_OPERATORS):
    setattr(_Traced, f"__{_name}__", _operator(f"__{_name}__"))
for _name in _IN_PLACE:
    setattr(_Traced, f"__i{_name}__", _operator(f"__i{_name}__"))
    setattr(_Traced, f"__r{_name}__", _operator(f"__{_name}__", reflected=True))


def _untraced(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_untraced, value)) if type(value) in (list, tuple) else value
    return value.value if isinstance(value, _Traced) else value
