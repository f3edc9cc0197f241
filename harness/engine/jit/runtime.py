"""What rewritten functions call. A condition that is no tensor is decided at once, as Python would."""

import ast
import functools
import linecache
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from harness.support.pytree import Nest

from ..layer import Layer
from ..mode import BUILDER, refusal
from ..static.builder import Builder, current_builder
from ..static.variable import Variable
from ..tensor import Operand
from .rewrite import RUNTIME, rewritten

Side = Callable[[], Any]
_UNBOUND = object()
_LIBRARIES = {*sys.stdlib_module_names, "harness", "numpy", "pydantic", "scipy"}


def converted(callee: Any) -> Any:
    """The same callable with its branches rewritten, or as it is if it has no source that could hold one."""
    if isinstance(callee, types.MethodType):
        return types.MethodType(converted(callee.__func__), callee.__self__)
    if isinstance(callee, functools.partial):
        return functools.partial(converted(callee.func), *callee.args, **callee.keywords)
    if not isinstance(callee, types.FunctionType):
        call = getattr(type(callee), "__call__", None)  # noqa: B004
        return types.MethodType(converted(call), callee) if isinstance(call, types.FunctionType) else callee
    code = callee.__code__
    if _is_library(callee) or RUNTIME in code.co_freevars:
        return callee
    new_code = _rewritten_code(code, "".join(linecache.getlines(code.co_filename, callee.__globals__)))
    if new_code is None:
        return callee
    cells = dict(zip(code.co_freevars, callee.__closure__ or (), strict=True))
    cells[RUNTIME] = types.CellType(sys.modules[__name__])
    closure = tuple(cells.get(name, types.CellType()) for name in new_code.co_freevars)
    function = types.FunctionType(new_code, callee.__globals__, callee.__name__, callee.__defaults__, closure)
    function.__kwdefaults__ = callee.__kwdefaults__
    return function


def _is_library(function: types.FunctionType) -> bool:
    return function.__globals__.get("__name__", "").partition(".")[0] in _LIBRARIES


@functools.lru_cache(maxsize=1024)
def _rewritten_code(code: types.CodeType, source: str) -> types.CodeType | None:
    found = [node for node in ast.walk(ast.parse(source)) if _is_source_of(node, code)]
    if len(found) != 1:
        return None
    assert isinstance(found[0], ast.FunctionDef | ast.Lambda)
    function = rewritten(found[0])
    # The outer function makes the free variables free again; the class mangles private names as before.
    owners = [part for part in code.co_qualname.split(".")[-2:-1] if part.isidentifier()]
    text = f"def outer({', '.join([RUNTIME, *code.co_freevars])}):\n class {owners[0] if owners else '_'}: pass"
    module: Any = ast.parse(text)
    if owners and owners[0] not in code.co_freevars:
        module.body[0].body.insert(0, ast.Global([owners[0]]))
    module.body[0].body[-1].body = [function if isinstance(function, ast.stmt) else ast.Expr(function)]
    compiled = compile(ast.fix_missing_locations(module), code.co_filename, "exec")
    for _ in ("outer", "class", "function"):
        compiled = [each for each in compiled.co_consts if isinstance(each, types.CodeType)][-1]
    return compiled


def _is_source_of(node: Any, code: types.CodeType) -> bool:
    if isinstance(node, ast.Lambda):
        return code.co_name == "<lambda>" and node.lineno == code.co_firstlineno
    if not isinstance(node, ast.FunctionDef) or node.name != code.co_name:
        return False
    return min([node.lineno, *(part.lineno for part in node.decorator_list)]) == code.co_firstlineno


def _is_open(test: Any) -> bool:
    return isinstance(test, Operand) and BUILDER.get() is not None


def choose(test: Any, then: Side, otherwise: Side) -> Any:
    """`then() if test else otherwise()`."""
    if not _is_open(test):
        return then() if test else otherwise()
    return finish(test, then, otherwise, (), stores=False)


def both(first: Any, second: Side) -> Any:
    return choose(first, second, lambda: first)


def either(first: Any, second: Side) -> Any:
    return choose(first, lambda: first, second)


def negated(value: Any) -> Any:
    return choose(value, lambda: False, lambda: True)


def truth(value: Any) -> Any:
    return choose(value, lambda: True, lambda: False)


def finish(test: Any, then: Side, otherwise: Side, names: Sequence[str], stores: bool) -> Any:
    """An `if` whose sides both run on to the function's end. It gives what the function returns."""
    if not _is_open(test):
        return then() if test else otherwise()
    fork = _Fork(test, then, otherwise, names, stores)
    merged, problems = fork.merge({"": fork.returned})
    if problems:
        raise refusal(f"the two sides of this branch on a tensor give {problems['']}")
    return merged[""]


def assign(test: Any, then: Side, otherwise: Side, names: Sequence[str], stores: bool) -> None:
    """An `if` whose sides assign to `names`."""
    if not _is_open(test):
        (then if test else otherwise)()
        return
    fork = _Fork(test, then, otherwise, names, stores)
    merged, problems = fork.merge(fork.assigned)
    # A name that the sides leave unlike is often a temporary. Unbound, it is an error only if it is read.
    _write(fork.cells, {name: merged.get(name, _UNBOUND) for name in fork.cells})
    fork.builder.unmerged.update(problems)


class _Fork:
    """Both sides of a branch on a tensor, each recorded in a block from the same starting values."""

    def __init__(self, test: Any, then: Side, otherwise: Side, names: Sequence[str], stores: bool) -> None:
        if stores:
            raise refusal("a branch on a tensor cannot assign to an attribute or an item; assign to a local")
        self.builder: Builder = current_builder()
        self.condition = self.builder.condition(test)
        self.cells = {name: cell for name, cell in _cells(then).items() if name in names}
        self.blocks, self.returned = [], []
        self.assigned: dict[str, list[Any]] = {name: [] for name in self.cells}
        before = {name: _read(cell) for name, cell in self.cells.items()}
        for side in (then, otherwise):
            _write(self.cells, before)
            with self.builder.inside() as block:
                self.returned.append(_call_without_effects(side))
            self.blocks.append(block)
            for name, cell in self.cells.items():
                self.assigned[name].append(_read(cell))

    def merge(self, pairs: Mapping[str, Sequence[Any]]) -> tuple[dict[str, Any], dict[str, str]]:
        """One value for each pair that a program can choose between, and what is wrong with the others."""
        merged, problems, nests = {}, {}, {}
        for name, (first, second) in pairs.items():
            if first is second:
                merged[name] = first
                continue
            first, second = self._lifted(first, second), self._lifted(second, first)
            (nest, ours), (other, theirs) = self._variables(first, 0), self._variables(second, 1)
            if nest != other or [each.specs for each in ours] != [each.specs for each in theirs]:
                problems[name] = f"{_described(first)} and {_described(second)}"
                continue
            nests[name] = (nest, len(ours))
            for block, results in zip(self.blocks, (ours, theirs), strict=True):
                block.results += tuple(result.name for result in results)
        outputs = iter(self.builder.switch([self.condition], self.blocks))
        for name, (nest, count) in nests.items():
            merged[name] = nest.fill([next(outputs) for _ in range(count)])
        return merged, problems

    def _variables(self, value: Any, side: int) -> tuple[Nest, list[Variable]]:
        nest, operands = Nest.of(value, Operand | np.ndarray)
        with self.builder.inside(self.blocks[side]):
            return nest, [self.builder.variable(operand) for operand in operands]

    def _lifted(self, value: Any, other: Any) -> Any:
        """A number that depends on the side taken becomes a tensor."""
        if not isinstance(value, int | float) or (isinstance(other, int | float) and value == other):
            return value
        if isinstance(other, Operand | np.ndarray):
            return np.asarray(value, other.dtype) if isinstance(value, bool) == (other.dtype == "bool") else value
        floats = (each.dtype for each in self.builder.main.variables.values() if each.specs[0].is_float)
        return np.asarray(value, "bool" if isinstance(value, bool) else next(floats, "float32"))


def _described(value: Any) -> str:
    if value is _UNBOUND:
        return "no value"
    return value.description if isinstance(value, Variable) else f"{value!r:.80}"


def _cells(function: Any) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def _read(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNBOUND


def _write(cells: Mapping[str, types.CellType], values: Mapping[str, Any]) -> None:
    for name, cell in cells.items():
        cell.cell_contents = values[name]
        if values[name] is _UNBOUND:
            del cell.cell_contents


def _call_without_effects(side: Side) -> Any:
    """Both sides are recorded, so one's change to a list or a layer would happen on either path."""
    held: dict[int, tuple[Any, list[Any]]] = {}
    waiting: list[Any] = [side]
    while waiting:
        value = waiting.pop()
        if isinstance(value, types.FunctionType) and id(value) not in held:
            held[id(value)] = (value, [])
            if not _is_library(value):
                waiting += map(_read, _cells(value).values())
                waiting += map(value.__globals__.get, value.__code__.co_names)
        elif isinstance(value, list | tuple | dict | set | Layer) and id(value) not in held:
            held[id(value)] = (value, _contents(value))
            waiting += held[id(value)][1]
    result = side()
    for value, before in held.values():
        if list(map(id, before)) != list(map(id, _contents(value))):
            raise refusal(f"a branch on a tensor cannot change a {type(value).__name__} from outside it")
    return result


def _contents(value: Any) -> list[Any]:
    if isinstance(value, Layer):
        value = vars(value)
    if isinstance(value, dict):
        return [*value, *value.values()]
    return [] if callable(value) else list(value)
