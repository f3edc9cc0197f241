"""Resolves the tensor paths that a case's other sections name."""

from collections.abc import Iterable

from harness.errors import unknown_name
from harness.support.documents import DocumentError, Location

from .nodes import GraphBuilder

GRAD = ".grad"


class Paths:
    def __init__(self, built: GraphBuilder) -> None:
        self._built = built
        self.parameters = tuple(path for path, weight in built.weights.items() if not weight.is_buffer)

    def node(self, name: str, location: Location) -> str:
        """A node outside any branch."""
        nodes = {known: path for known, path in self._built.top.names.items() if path not in self._built.inputs}
        if name not in nodes:
            raise DocumentError(location, unknown_name("node", name, nodes))
        return nodes[name]

    def tensor(self, path: str, location: Location) -> str:
        """Any input, node or weight, or its gradient."""
        base = path.removesuffix(GRAD)
        found = self._built.aliases.get(base, base)
        if found not in self._built.specs:
            known = [*self._built.specs, *self._built.aliases]
            raise DocumentError(location, unknown_name("tensor", path, [*known, *(name + GRAD for name in known)]))
        return found + path[len(base) :]

    def parameters_of(self, names: Iterable[str], location: Location) -> tuple[str, ...]:
        """The parameters with these paths, or inside the nodes with these paths."""
        owners = {path: path for path in self.parameters}
        owners |= {alias: path for alias, path in self._built.aliases.items() if path in self.parameters}
        found: set[str] = set()
        for name in names:
            inside = {path for known, path in owners.items() if known == name or known.startswith(name + ".")}
            if not inside:
                valid = {*owners, *(known.rpartition(".")[0] for known in owners)}
                raise DocumentError(location, unknown_name("parameter, or node with parameters,", name, valid))
            found |= inside
        return tuple(path for path in self.parameters if path in found)
