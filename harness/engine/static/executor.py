"""Runs programs."""

import weakref
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from harness.errors import InputError, unknown_name
from harness.ops.arrays import Array, namespace

from ..checks import as_array, spec_of
from ..place import Place, to_host
from ..tensor import Tensor, Weight
from ..update import Store, average
from .inlining import inlined
from .plan import Plan, PlanFunction
from .program import Program, Update
from .variable import Specs, Variable, described, shape_of

Shapes: TypeAlias = tuple[Any, ...]
"""The shape and dtype of each feed."""

RUNS_BEFORE_INLINING = 64
"""Inlining a plan costs about as much as it saves in this many runs."""
_MOST_PLANS = 64


class Scope:
    """The values that last from run to run: weights, and optimizers' rates, counts and state."""

    def __init__(self) -> None:
        self.values: Store = {}
        """As they are, on their place."""

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def __iter__(self) -> Iterator[str]:
        return (name for name, value in self.values.items() if not isinstance(value, tuple))

    def __getitem__(self, name: str) -> Array:
        """A copy on the host."""
        if name not in self.values:
            raise InputError(unknown_name("variable of the scope", name, self))
        return np.array(to_host(self.values[name]))

    def __setitem__(self, name: str, value: Any) -> None:
        """Replace a value by one of the same shape and dtype."""
        present = self[name]
        array = np.array(to_host(value), None if hasattr(value, "dtype") else present.dtype, order="C")
        if (array.shape, array.dtype) != (present.shape, present.dtype):
            raise InputError(f"{name!r} is {spec_of(present)}, so it cannot take {array.dtype}{list(array.shape)}")
        is_number = isinstance(self.values[name], int | float)
        self.values[name] = array.item() if is_number else namespace(self.values[name]).asarray(array)


class Executor:
    """Runs programs on one place, or data-parallel on several. Its `scope` lives on the first."""

    def __init__(self, places: str | Place | Sequence[str | Place] = "cpu", scope: Scope | None = None) -> None:
        self.places = [Place.parse(place) for place in ([places] if isinstance(places, str | Place) else places)]
        if not self.places:
            raise InputError("an executor needs at least one place")
        self.scope = Scope() if scope is None else scope
        self._plans: weakref.WeakKeyDictionary[Program, dict[Any, _Prepared]] = weakref.WeakKeyDictionary()

    def run(
        self,
        program: Program,
        feed: Mapping[Any, Any] | None = None,
        fetch: Sequence[Any] = (),
        *,
        host: bool = True,
    ) -> list[Array]:
        """Run once on the first place, and give the values of the variables, names or weights in `fetch`.

        A weight is read after any update. A gradient that did not arrive, or a variable of a branch that
        was not taken, is None. With `host=False`, the values stay on the place.
        """
        feed, home, values = feed or {}, self.places[0], self.scope.values
        prepared = self._prepare(program, feed, fetch)
        with home.active():
            for update, arrays in prepared.start(home, values, feed):
                if update is not None:
                    _update(update, values, arrays)
        return prepared.finish(arrays, host)

    def initialize(self, startup: Program) -> None:
        """Run a startup program, but keep the values that the scope already has."""
        fresh = Executor(self.places)
        fresh.run(startup)
        self.scope.values |= fresh.scope.values | self.scope.values

    def run_parallel(
        self,
        program: Program,
        feeds: Sequence[Mapping[Any, Any]],
        fetch: Sequence[Any] = (),
        *,
        host: bool = True,
    ) -> list[list[Array]]:
        """Run each place on its own feed, and give each place's fetches.

        An update takes the mean of the places' gradients. The first place's buffers are kept.
        """
        if len(feeds) != len(self.places):
            raise InputError(f"{len(self.places)} places need a feed each, but there are {len(feeds)}")
        if any(feed.keys() != feeds[0].keys() for feed in feeds):
            raise InputError("every place must be fed the same inputs")
        prepared, values, places = self._prepare(program, feeds[0], fetch), self.scope.values, self.places
        stores = [values, *(prepared.copied(values, place) for place in places[1:])]
        runs = [prepared.start(*each) for each in zip(places, stores, feeds, strict=True)]
        while True:
            stops = []
            for place, run in zip(places, runs, strict=True):
                with place.active():
                    stops.append(next(run))
            update = stops[0][0]
            if any(other is not update for other, _ in stops):
                raise InputError("the places took branches that update differently, so there is no step to share")
            if update is None:
                return [prepared.finish(fetched, host) for _, fetched in stops]
            self._update_all(update, [grads for _, grads in stops], stores)

    def _update_all(self, update: Update, grads: list[list[Array]], stores: list[Store]) -> None:
        home, values = self.places[0], stores[0]
        with home.active():
            gathered = [[None if grad is None else home.put(grad) for grad in each] for each in grads]
            _update(update, values, [average(shares) for shares in zip(*gathered, strict=True)])
        for place, store in zip(self.places[1:], stores[1:], strict=True):
            store.update({name: place.put(values[name]) for name in update.parameters})

    def _prepare(self, program: Program, feed: Mapping[Any, Any], fetch: Sequence[Any]) -> "_Prepared":
        if not isinstance(fetch, list | tuple):
            raise InputError("fetch must be a list of variables")
        plans = self._plans.get(program) or self._plans.setdefault(program, {})
        key = (program.version, tuple(feed), tuple(fetch))
        prepared = plans.get(key)
        if prepared is None:
            if len(plans) >= _MOST_PLANS:
                plans.clear()
            prepared = plans[key] = _Prepared(program, feed, fetch)
        if not self.scope.values.keys() >= prepared.plan.reads:
            missing = min(prepared.plan.reads - self.scope.values.keys())
            raise InputError(f"the scope has no {missing!r}; run the startup program first")
        return prepared


def _update(update: Update, values: Store, grads: list[Array]) -> None:
    updated = update.updater(values, [values[name] for name in update.parameters], grads)
    values.update(zip(update.parameters, updated, strict=True))


class _Prepared:
    """A plan, with its functions for each place and the shapes that it has been checked on."""

    def __init__(self, program: Program, feed: Mapping[Any, Any], fetch: Sequence[Any]) -> None:
        self._inputs = {key: find_variable(program, key) for key in feed}
        names = [variable.name for variable in self._inputs.values()]
        for name in names:
            if name not in program.inputs or names.count(name) > 1:
                raise InputError(f"cannot feed {name!r}; feed each of {program.inputs} at most once")
        fetched = [None if each is None else find_variable(program, each) for each in fetch]
        self.plan = Plan(program, names, [None if variable is None else variable.name for variable in fetched])
        self._runs: dict[tuple[Place, bool], PlanFunction] = {}
        self._finished: Counter[Shapes] = Counter()
        self._inlined: dict[Shapes, PlanFunction | None] = {}
        self._lasting = [variable is not None and variable.persistent for variable in fetched]

    def copied(self, values: Store, place: Place) -> Store:
        """The arrays of the scope that the plan reads, on another place."""
        return {name: place.put(values[name]) for name in self.plan.reads if hasattr(values[name], "dtype")}

    def start(self, place: Place, store: Store, feed: Mapping[Any, Any]) -> Iterator[Any]:
        arrays = [place.put(_fed(feed[key], variable)) for key, variable in self._inputs.items()]
        shapes = tuple([(array.shape, array.dtype) for array in arrays])
        if place.kind == "cpu" and self._finished[shapes] >= RUNS_BEFORE_INLINING:
            if shapes not in self._inlined:
                self._inlined[shapes] = inlined(self.plan, store, arrays)
            if function := self._inlined[shapes]:
                return function(store, *arrays)
        checked = not self._finished[shapes]
        if checked:
            for array, variable in zip(arrays, self._inputs.values(), strict=True):
                check_feed(array, variable.name, variable.specs)
        function = self._runs.get((place, checked))
        if function is None:
            function = self._runs[place, checked] = self.plan.bind(place.put, checked)["run"]
        return self._counting(function(store, *arrays), shapes)

    def _counting(self, run: Iterator[Any], shapes: Shapes) -> Iterator[Any]:
        for stop in run:
            if stop[0] is None:
                self._finished[shapes] += 1
            yield stop

    def finish(self, fetched: list[Array], host: bool) -> list[Array]:
        # A sparse update writes in place, so the caller gets a copy of what lives in the scope.
        values = [
            value.copy() if lasting and hasattr(value, "dtype") else value
            for value, lasting in zip(fetched, self._lasting, strict=True)
        ]
        return [None if value is None else to_host(value) for value in values] if host else values


def find_variable(program: Program, wanted: Any) -> Variable:
    """The variable that a name, a variable or a weight stands for."""
    if isinstance(wanted, str):
        if wanted not in program.variables:
            raise InputError(unknown_name("variable", wanted, program.variables))
        return program.variables[wanted]
    if isinstance(wanted, Weight) and wanted in program.names:
        return program.variables[program.names[wanted]]
    if isinstance(wanted, Variable) and program.variables.get(wanted.name) is wanted:
        return wanted
    raise InputError(f"the program does not have this {type(wanted).__name__}")


def _fed(value: Any, variable: Variable) -> Array:
    if isinstance(value, Tensor):
        return value.data
    return value if hasattr(value, "dtype") else as_array(value, variable.dtype)


def check_feed(array: Array, name: str, specs: Specs) -> None:
    shape = shape_of(specs)
    fits = len(shape) == len(array.shape) and all(
        size in (None, given) for size, given in zip(shape, array.shape, strict=True)
    )
    if not fits or array.dtype != specs[0].dtype:
        given = f"{array.dtype}{list(array.shape)}"
        raise InputError(f"the input {name!r} is {described(specs)}, but was fed {given}")
