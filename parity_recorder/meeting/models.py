"""Names a program's weights, and describes the modules that hold them."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ..dtypes import UNITS, widened
from ..events import Site
from .access import Access
from .events import Held, Model, Module, Sketch, Statistic


class Models:
    def __init__(self, access: Access, receive: Callable[[Model, dict[str, list[Any]]], None]) -> None:
        """`receive` is shown each model before it first runs, with the tensors that stand for each of its names."""
        self._access, self._receive = access, receive
        self._seen: weakref.WeakSet[Any] = weakref.WeakSet()
        self._prefixes: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self.storages: weakref.WeakSet[Any] = weakref.WeakSet()
        """Those of all weights."""
        self._uses: weakref.WeakKeyDictionary[Any, tuple[int, Site]] = weakref.WeakKeyDictionary()
        """Since the last step."""
        self._buffers: dict[int, tuple[Any, Any, Sketch]] = {}
        """Each buffer, its values when its model first ran, and its sketch at the last step."""
        self._bound: weakref.WeakKeyDictionary[Any, dict[str, int]] = weakref.WeakKeyDictionary()
        """For each model, the `id` of the buffer that each name stood for when it was last seen."""
        self._loose: dict[int, tuple[Any, str]] = {}
        """The parameters that an optimizer holds and no module does, with their names."""
        self._described: set[str] = set()

    def notice(self, is_first_step: bool) -> None:
        """Call it before a module runs."""
        access = self._access
        for root in access.roots():
            if root in self._seen:
                continue
            self._seen.add(root)
            model, tensors = self._describe(root, "")
            copies = {name: [tensor] for name, tensor in tensors.items()}
            for master, name in self._masters(tensors):
                copies[name].append(master)
            for own, *masters in copies.values():
                if access.storage(own) not in self._uses and is_first_step:
                    access.settle(own)
                    for master in masters:
                        # Either was made from the other.
                        is_copy = np.array_equal(access.real(master), widened(access.real(own)))
                        values = access.stored(own if is_copy else master)
                        access.start_shadow(master, values)
                        access.start_shadow(own, values)
                self.storages.update(map(access.storage, (own, *masters)))
            for name, tensor in tensors.items():
                access.name_value(tensor, name)
            if is_first_step and tensors:
                self._receive(model, copies)
            for held in (held for module in model.modules for held in module.weights.values() if held.is_buffer):
                buffer = tensors[held.name]
                self._buffers[id(buffer)] = buffer, access.stored(buffer), access.sketch(buffer)
                self._bound.setdefault(root, {})[held.name] = id(buffer)

    @property
    def buffers(self) -> list[Any]:
        return [buffer for buffer, _, _ in self._buffers.values()]

    def sketch_buffers(self) -> None:
        self._buffers = {
            key: (each, first, self._access.sketch(each)) for key, (each, first, _) in self._buffers.items()
        }

    def note_use(self, tensor: Any) -> bool:
        """Whether an operand is a weight, or a view of one."""
        storage = self._access.storage(tensor)
        if storage not in self.storages and not self._access.is_trained(tensor):
            return False
        self.storages.add(storage)
        if storage not in self._uses and (site := self._access.site()).phase == "forward":
            self._uses[storage] = len(self._uses), site
        return True

    def named(self, parameters: list[Any]) -> tuple[dict[int, str], list[Model], dict[str, Statistic]]:
        """At a step of these parameters: the names by `id`, the models that are new, and the buffers that changed."""
        access, ours = self._access, set(map(id, parameters))
        roots = [(root, self._describe(root, "")[1]) for root in access.roots()]
        for root, own in roots:
            self._follow_buffers(self._bound.get(root, {}), own)
        roots.sort(key=lambda each: ours.isdisjoint(map(id, each[1].values())))
        tensors: dict[str, Any] = {}
        models = []
        # A model that was built anew and loaded takes over the names of the one that no longer runs.
        for root, own in sorted(roots, key=lambda each: each[0] not in self._prefixes):
            if not any(id(each) in ours or access.storage(each) in self._uses for each in own.values()):
                continue
            if set(map(id, own.values())) <= set(map(id, tensors.values())):
                continue
            is_taken = not tensors.keys().isdisjoint(own)
            prefix = self._prefixes.setdefault(root, f"{type(root).__name__}#{len(self._prefixes) + 1}." * is_taken)
            model, own = self._describe(root, prefix)
            tensors |= own
            models.append(model)
        names = {id(tensor): name for name, tensor in tensors.items()}
        statistics = self._statistics(tensors)
        self._name_loose(tensors)
        names = {key: name for key, (_, name) in self._loose.items()} | names
        if loose := {names[id(each)]: each for each in parameters if names[id(each)] not in tensors}:
            held = {name: self._held(name, tensor, False) for name, tensor in loose.items()}
            models.append(
                Model([self._placed(Module(name, "", weights={"weight": held[name]}), [loose[name]]) for name in held])
            )
        new = self._with_values(models, {names[id(each)]: each for each in parameters} | tensors)
        self._uses.clear()
        return names, new, statistics

    def _follow_buffers(self, bound: dict[str, int], tensors: dict[str, Any]) -> None:
        """A pass may rebind a buffer instead of writing to it, as in `self.mean = 0.9 * self.mean + x`."""
        for name, key in bound.items():
            if key in self._buffers and name in tensors and id(tensors[name]) not in self._buffers:
                old, first, sketch = self._buffers[key]
                if list(old.shape) == list(tensors[name].shape):
                    del self._buffers[key]
                    bound[name] = id(tensors[name])
                    self._buffers[bound[name]] = tensors[name], first, sketch

    def _with_values(self, models: list[Model], tensors: dict[str, Any]) -> list[Model]:
        new = []
        for model in models:
            names = {held.name: None for module in model.modules for held in module.weights.values()}
            if not self._described.issuperset(names):
                self._described.update(names)
                for name in names if self._access.ranks()[0] == 0 else ():
                    first = self._buffers.get(id(tensors[name]))
                    model.values[name] = first[1] if first else self._access.stored(tensors[name])
                new.append(model)
        return new

    def _statistics(self, tensors: dict[str, Any]) -> dict[str, Statistic]:
        changed = {}
        for name, tensor in tensors.items():
            if id(tensor) in self._buffers:
                _, first, before = self._buffers[id(tensor)]
                after = self._access.sketch(tensor)
                self._buffers[id(tensor)] = tensor, first, after
                if not np.array_equal(before.rows, after.rows, equal_nan=True):
                    changed[name] = Statistic(before, after)
        return changed

    def _name_loose(self, tensors: dict[str, Any]) -> None:
        in_modules = set(map(id, tensors.values()))
        for master, name in self._masters(tensors, may_be_stale=True):
            self._loose.setdefault(id(master), (master, name))
        for position, parameter in enumerate(self._access.optimized()):
            if id(parameter) not in in_modules:
                self._loose.setdefault(id(parameter), (parameter, f"parameter {position}"))

    def _masters(self, tensors: dict[str, Any], may_be_stale: bool = False) -> list[tuple[Any, str]]:
        """An optimizer may hold copies of a model's weights, in float32. Each goes by the name of its original.

        Once all models are known, copies that a load has left behind are known by their order.
        """
        access, optimized = self._access, self._access.optimized()
        in_modules, held = set(map(id, tensors.values())), set(map(id, optimized))
        free = {name: each for name, each in tensors.items() if id(each) not in held and access.is_trained(each)}
        loose = [each for each in optimized if id(each) not in in_modules and id(each) not in self._loose]
        loose, found = list(filter(access.is_tensor, loose)), []
        if may_be_stale and [list(each.shape) for each in loose] == [list(each.shape) for each in free.values()]:
            return list(zip(loose, free, strict=True))
        for master in loose:
            if (name := next((name for name, each in free.items() if self._is_copy(master, each)), None)) is not None:
                del free[name]
                found.append((master, name))
        return found

    def _is_copy(self, master: Any, weight: Any) -> bool:
        if list(master.shape) != list(weight.shape):
            return False
        fine, coarse = (widened(self._access.real(each)) for each in (master, weight))
        return bool(np.allclose(fine, coarse, rtol=2 * UNITS[self._access.dtype(weight)], atol=2.0**-24))

    def _describe(self, root: Any, prefix: str) -> tuple[Model, dict[str, Any]]:
        modules, tensors, by_id = [], {}, {}
        for module, roles in self._access.modules(root):
            module.path = f"{prefix}{module.path}".strip(".")
            for role, (tensor, is_buffer) in roles.items():
                if id(tensor) not in by_id:
                    by_id[id(tensor)] = self._held(f"{module.path}.{role}".lstrip("."), tensor, is_buffer)
                module.weights[role] = by_id[id(tensor)]
                tensors[module.weights[role].name] = tensor
            modules.append(self._placed(module, [tensor for tensor, _ in roles.values()]))
        return Model(modules), tensors

    def _held(self, name: str, tensor: Any, is_buffer: bool) -> Held:
        return Held(name, list(tensor.shape), self._access.dtype(tensor), self._access.is_trained(tensor), is_buffer)

    def _placed(self, module: Module, tensors: list[Any]) -> Module:
        uses = [use for tensor in tensors if (use := self._uses.get(self._access.storage(tensor)))]
        # A tied weight was first used elsewhere.
        if uses and all(held.name.rpartition(".")[0] in (module.path, "") for held in module.weights.values()):
            module.first_use, module.site = min(uses, key=lambda use: use[0])
        return module
