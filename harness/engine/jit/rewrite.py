"""Rewrites a function's syntax tree so that its branches and calls go through `runtime`.

Whatever is left as it was cannot go wrong in silence: a variable refuses to be a Python `bool`.
"""

import ast
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

RUNTIME = "_parity_runtime_"
_Node = TypeVar("_Node", bound=ast.expr | ast.stmt)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_LOOPS = (ast.For, ast.While)
_FRAME_READERS = ("super", "locals", "vars", "eval", "exec", "dir")


def rewritten(function: ast.FunctionDef | ast.Lambda) -> ast.FunctionDef | ast.Lambda:
    result: ast.FunctionDef | ast.Lambda = _Expressions().visit(function)
    return ast.fix_missing_locations(result)


def _own_nodes(nodes: Sequence[ast.AST], closed: tuple[type, ...] = _SCOPES) -> Iterator[ast.AST]:
    """These nodes and all inside them, without entering those of the `closed` kinds."""
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        yield node
        if not isinstance(node, closed):
            waiting += ast.iter_child_nodes(node)


def _holds(nodes: Sequence[ast.AST], kinds: Any, closed: tuple[type, ...] = _SCOPES) -> bool:
    return any(isinstance(node, kinds) for node in _own_nodes(nodes, closed))


def _assigned(statements: Sequence[ast.AST]) -> list[str]:
    names = set()
    for node in _own_nodes(statements, _SCOPES + _COMPREHENSIONS):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(name := getattr(node, "name", None), str):
            names.add(name)
    names.update(node.target.id for node in _own_nodes(statements) if isinstance(node, ast.NamedExpr))
    return sorted(names)


def _stores_outside(statements: Sequence[ast.AST]) -> bool:
    """Whether they assign to an attribute or an item of something that they did not make."""
    made = _assigned(statements)
    for node in _own_nodes(statements):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            owner = node.value
            if not (isinstance(owner, ast.Name) and owner.id in made):
                return True
    return False


def _runtime(helper: str, at: ast.AST, *arguments: ast.expr) -> ast.Call:
    function = _on_first_line(ast.Attribute(ast.Name(RUNTIME, ast.Load()), helper, ast.Load()), at)
    return _on_first_line(ast.Call(function, list(arguments), []), at)


def _on_first_line(node: _Node, of: Any) -> _Node:
    """So that an error in the new node is reported at the line that it stands for."""
    node.lineno = node.end_lineno = of.lineno
    node.col_offset = node.end_col_offset = of.col_offset
    return node


def _no_arguments() -> ast.arguments:
    return ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])


def _later(expression: ast.expr) -> ast.Lambda:
    return ast.Lambda(_no_arguments(), expression)


def _keep_truth_only(test: ast.expr) -> None:
    """In a condition, the operands of `and` and `or` need not be alike: each counts as true or false."""
    if isinstance(test, ast.BoolOp):
        for value in test.values:
            _keep_truth_only(value)
        test.values = [_runtime("truth", value, value) for value in test.values]


class _Expressions(ast.NodeTransformer):
    def __init__(self) -> None:
        self._first_argument: str | None = None

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if _holds(node.body, ast.Yield | ast.YieldFrom):
            return node
        outer, arguments = self._first_argument, [*node.args.posonlyargs, *node.args.args]
        self._first_argument = arguments[0].arg if arguments else None
        self.generic_visit(node)
        self._first_argument = outer
        node.body = _Statements(node).body()
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        # Python allows no annotation on a name that is declared nonlocal.
        plain = ast.Pass() if node.value is None else ast.Assign([node.target], self.visit(node.value))
        return ast.copy_location(plain, node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if not (isinstance(node.func, ast.Name) and node.func.id in _FRAME_READERS):
            node.func = _runtime("converted", node.func, node.func)
        elif node.func.id == "super" and not node.args and self._first_argument:
            # A branch becomes a function without arguments, where a bare super() finds no instance.
            node.args = [ast.Name("__class__", ast.Load()), ast.Name(self._first_argument, ast.Load())]
        return node

    def visit_If(self, node: ast.If) -> ast.AST:
        _keep_truth_only(node.test)
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        _keep_truth_only(node.test)
        self.generic_visit(node)
        if _holds([node], ast.NamedExpr):
            return node
        return _runtime("choose", node, node.test, _later(node.body), _later(node.orelse))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        if _holds([node], ast.NamedExpr):
            return node
        result = node.values[-1]
        for value in reversed(node.values[:-1]):
            result = _runtime("both" if isinstance(node.op, ast.And) else "either", node, value, _later(result))
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            _keep_truth_only(node.operand)
        self.generic_visit(node)
        return _runtime("negated", node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """`a < b < c` is `a < b and b < c`, where reading `b` twice is harmless."""
        if len(node.ops) != 2 or not isinstance(node.comparators[0], ast.Name):
            return self.generic_visit(node)
        middle, right = node.comparators
        halves: list[ast.expr] = [
            ast.Compare(node.left, node.ops[:1], [middle]),
            ast.Compare(middle, node.ops[1:], [right]),
        ]
        return self.visit_BoolOp(_on_first_line(ast.BoolOp(ast.And(), halves), node))


class _Statements:
    """Each side of an `if` becomes an inner function that assigns to the outer one's locals."""

    def __init__(self, function: ast.FunctionDef) -> None:
        self._function = function
        self._locals = _assigned(function.body)
        declarations = [node for node in _own_nodes(function.body) if isinstance(node, ast.Global | ast.Nonlocal)]
        self._foreign = {name for node in declarations for name in node.names}
        self._count = 0

    def body(self) -> list[ast.stmt]:
        # An annotation makes a name local to the function without binding it.
        own = [name for name in self._locals if name not in self._foreign]
        declared = [ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(None), None, simple=1) for name in own]
        return [*declared, *self._block(self._function.body, is_last=True)]

    def _block(self, statements: Sequence[ast.stmt], is_last: bool) -> list[ast.stmt]:
        """`is_last` says that the function returns when these statements end."""
        result: list[ast.stmt] = []
        for position, statement in enumerate(statements):
            if not isinstance(statement, ast.If) or not self._can_move([statement]):
                result.append(self._inside(statement))
            elif not _holds([statement], ast.Return):
                result += self._assigning(statement)
            elif is_last and self._can_move(rest := statements[position + 1 :]):
                return result + self._returning(statement, rest)
            else:
                result.append(self._inside(statement))
        return result

    def _can_move(self, statements: Sequence[ast.stmt]) -> bool:
        """Whether they mean the same inside a function of their own."""
        leaves_loop = _holds(statements, ast.Break | ast.Continue, _SCOPES + _LOOPS)
        declares = _holds(statements, ast.Global | ast.Nonlocal)
        return not leaves_loop and not declares and self._foreign.isdisjoint(_assigned(statements))

    def _inside(self, statement: Any) -> Any:
        if not isinstance(statement, _SCOPES):
            for part in (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
                for field in ("body", "orelse", "finalbody"):
                    if getattr(part, field, None):
                        setattr(part, field, self._block(getattr(part, field), is_last=False))
        return statement

    def _assigning(self, statement: ast.If) -> list[ast.stmt]:
        sides, call = self._sides("assign", statement, [], [], is_last=False)
        return [*sides, _on_first_line(ast.Expr(call), statement)]

    def _returning(self, statement: ast.If, rest: Sequence[ast.stmt]) -> list[ast.stmt]:
        """What follows an `if` that may return becomes a function, which each side ends by calling."""
        if not rest:
            sides, call = self._sides("finish", statement, [], [], is_last=True)
            return [*sides, _on_first_line(ast.Return(call), statement)]
        name = self._new_name()
        ending = _on_first_line(ast.Return(ast.Call(ast.Name(name, ast.Load()), [], [])), statement)
        sides, call = self._sides("finish", statement, rest, [ending], is_last=True)
        following = self._define(name, _assigned(rest), self._block(rest, is_last=True), statement)
        return [following, *sides, _on_first_line(ast.Return(call), statement)]

    def _sides(
        self, helper: str, statement: ast.If, rest: Sequence[ast.stmt], ending: list[ast.stmt], is_last: bool
    ) -> tuple[list[ast.stmt], ast.Call]:
        moved = [*statement.body, *statement.orelse, *rest]
        names, stores = _assigned(moved), _stores_outside(moved)
        sides = [
            self._define(self._new_name(), names, self._block([*side, *ending], is_last), statement)
            for side in (statement.body, statement.orelse)
        ]
        functions = [ast.Name(side.name, ast.Load()) for side in sides]
        assigned = ast.Tuple([ast.Constant(name) for name in names], ast.Load())
        return list(sides), _runtime(helper, statement, statement.test, *functions, assigned, ast.Constant(stores))

    def _new_name(self) -> str:
        self._count += 1
        return f"_parity_side_{self._count}_"

    def _define(self, name: str, assigned: list[str], body: list[ast.stmt], at: ast.If) -> ast.FunctionDef:
        header: ast.stmt = ast.Nonlocal(assigned) if assigned else ast.Pass()
        function: ast.FunctionDef = _on_first_line(ast.FunctionDef(name, _no_arguments(), [header, *body], []), at)
        return function
