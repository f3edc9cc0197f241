"""Records ops into a program, while `building` has switched the engine to static mode."""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from harness.errors import InputError
from harness.ops import Op, ShapeError, Spec
from harness.ops.precision import common_dtype, taken_as
from harness.ops.specs import require
from harness.support.pytree import Nest

from ..checks import as_array, infer, spec_of
from ..mode import BUILDER, GRAD_ENABLED, ConversionError, refusal, switched
from ..precision import kernels_of
from ..tensor import Operand, Parameter, Tensor, Weight
from ..update import Store, Updater
from .program import Block, Compute, Constant, GradientOf, Instruction, Program, Switch, Update
from .variable import Specs, Variable, declared, shape_of, without_stand_ins


@contextlib.contextmanager
def building(main: Program, startup: Program) -> Iterator[None]:
    """Static mode: ops are recorded in `main`, and the starting values of their weights in `startup`.

    Programs that are to share a scope must share their startup program, which keeps names apart.
    """
    with switched(BUILDER, Builder(main, startup)):
        yield


def placeholder(
    name: str, shape: Sequence[int | None], dtype: str = "float32", requires_grad: bool = False
) -> Variable:
    """An input that is fed at each run. None in its shape is a size that may change from run to run."""
    specs = declared(shape, dtype)
    if requires_grad and not specs[0].is_float:
        raise InputError(f"only a float input can need a gradient, not one of {dtype}")
    builder = current_builder()
    variable = builder.declare(Variable(name, specs, 0, requires_grad, persistent=False))
    builder.main.inputs.append(name)
    return variable


def current_builder() -> "Builder":
    builder = BUILDER.get()
    if not isinstance(builder, Builder):
        raise InputError("this is for static mode; call it inside `with building(main, startup):`")
    return builder


class Builder:
    def __init__(self, main: Program, startup: Program) -> None:
        self.main, self.startup = main, startup
        self.open = [main.block]
        """The block being recorded, after those that it is nested in."""
        self.converts: Callable[[Any], Any] | None = None
        """Set under `to_static`, where it rewrites each function before it is called."""
        self.refused: ConversionError | None = None
        self.unmerged: dict[str, str] = {}
        """Under `to_static`, the Python names that the sides of a branch left unlike, and how."""
        self._inside_layer = False

    def declare(self, variable: Variable) -> Variable:
        if variable.name in self.main.variables:
            raise InputError(f"the program already has a variable named {variable.name!r}")
        self.main.variables[variable.name] = variable
        self.main.version += 1
        return variable

    def temporary(self, label: str, specs: Specs, requires_grad: bool = False) -> Variable:
        name = f"{label}#{len(self.main.variables)}"
        return self.declare(Variable(name, specs, self.open[-1].number, requires_grad, persistent=False))

    def append(self, instruction: Instruction) -> None:
        self.open[-1].ops.append(instruction)
        self.main.version += 1

    @contextlib.contextmanager
    def inside(self, block: Block | None = None) -> Iterator[Block]:
        """Record into a new block, or go on with one."""
        self.main.version += 1
        self.open.append(block or Block(self.main.version))
        try:
            yield self.open[-1]
        finally:
            self.open.pop()

    def variable(self, operand: Any) -> Variable:
        """The variable that stands for a variable, a weight, a tensor or an array."""
        if isinstance(operand, Variable):
            if self.main.variables.get(operand.name) is not operand:
                raise InputError(f"{operand!r} belongs to another program")
            if operand.block and all(block.number != operand.block for block in self.open):
                raise refusal(f"{operand!r} was computed inside a branch, which must return it to be used here")
            return operand
        if isinstance(operand, Weight):
            return self._weight(operand, "weight")
        if isinstance(operand, Tensor) and operand.requires_grad:
            raise refusal("a tensor from outside needs a gradient; make it a Parameter, or pass it as an input")
        value = (operand.data if isinstance(operand, Tensor) else as_array(operand)).copy(order="K")
        constant = self.temporary("constant", (spec_of(value),) * 2)
        self.append(Constant(constant.name, value))
        return constant

    def record(self, op: Op, inputs: Sequence[Any], weights: Mapping[str, Any], training: bool) -> Variable:
        given = [self.variable(operand) for operand in inputs]
        stored = {name: self.variable(weight) for name, weight in weights.items()}
        specs = _infer(op, given, stored)
        named = dict(zip(op.input_names(len(given)), given, strict=True))
        needs = tuple(
            name
            for name, operand in (named | stored).items()
            if operand.requires_grad and name not in op.constant_inputs and specs[0].is_float and GRAD_ENABLED.get()
        )
        operands = [operand.specs[0] for operand in given]
        slots = op.slots(*operands)
        output = self.temporary(op.name, specs, bool(needs))
        self.append(
            Compute(
                op,
                kernels_of(op, operands, {name: weight.specs[0] for name, weight in stored.items()}, specs[0]),
                inputs={name: operand.name for name, operand in named.items()},
                weights={name: weight.name for name, weight in stored.items()},
                output=output.name,
                training=training,
                needs=needs,
                stops_gradient=not GRAD_ENABLED.get(),
                buffers=tuple(name for name in slots if slots[name].is_buffer and stored[name].persistent),
            )
        )
        return output

    def call(
        self,
        forward: Callable[..., Any],
        named_weights: Callable[[], Mapping[str, Weight]],
        inputs: Sequence[Any],
        keywords: Mapping[str, Any],
    ) -> Any:
        """Record a layer. The outermost one names the weights by their paths."""
        outermost, self._inside_layer = not self._inside_layer, True
        try:
            if outermost:
                for name, weight in named_weights().items():
                    self._weight(weight, name)
            if self.converts:
                forward = self.converts(forward)
            return forward(*inputs, **keywords)
        finally:
            self._inside_layer = not outermost

    def choose(self, conditions: Sequence[Any], branches: Sequence[Callable[[], Any]]) -> Any:
        tests = [self.condition(condition) for condition in conditions]
        blocks, nests = [], []
        for branch in branches:
            with self.inside() as block:
                given = branch()
                # A branch may end in `minimize`, whose gradients mean nothing outside it.
                nest, tensors = Nest.of(None if isinstance(given, GradientOf) else given, Operand | np.ndarray)
                results = [self.variable(tensor) for tensor in tensors]
                block.results = tuple((each if GRAD_ENABLED.get() else each.detach()).name for each in results)
            blocks.append(block)
            nests.append(nest)
        if any(nest != nests[0] for nest in nests):
            raise refusal("the branches must give the same number of tensors, and the same values otherwise")
        return nests[0].fill(self.switch(tests, blocks))

    def condition(self, operand: Any) -> Variable:
        variable = self.variable(operand)
        if any(spec.size != 1 for spec in variable.specs):
            raise refusal(f"a condition must have one element, but this is {variable.description}")
        # The backward pass asks again, by when a weight may have changed.
        return variable.detach() if variable.persistent else variable

    def switch(self, conditions: Sequence[Variable], blocks: Sequence[Block]) -> list[Variable]:
        """Append the choice among finished blocks, and give its outputs."""
        outputs = []
        for names in zip(*(block.results for block in blocks), strict=True):
            results = [self.main.variables[name] for name in names if name is not None]
            if any(result.specs != results[0].specs for result in results):
                given = " and ".join(result.description for result in results)
                raise refusal(f"the branches must give the same shape and dtype, but give {given}")
            requires_grad = any(result.requires_grad for result in results)
            outputs.append(self.temporary("case", results[0].specs, requires_grad))
        tests = tuple(condition.name for condition in conditions)
        self.append(Switch(tests, tuple(blocks), tuple(output.name for output in outputs)))
        return outputs

    def name_optimizer(self, optimizer: Hashable, rule: str, earlier: str | None) -> str:
        """The prefix of an optimizer's variables. `earlier` is the one that it has in other programs."""
        if optimizer not in self.startup.names:
            name = self._free_name(earlier or rule, ".calls")
            if earlier and name != earlier:
                raise InputError("an optimizer cannot serve two startup programs here; make a new one")
            self.startup.names[optimizer] = name
        return self.startup.names[optimizer]

    def keep(self, start: Store) -> None:
        """Declare variables of the scope, with the values that they start from."""
        for name, value in start.items():
            self._persistent(name, value)

    def update(self, updater: Updater, parameters: Sequence[Parameter], grads: GradientOf) -> None:
        names = tuple(self._weight(parameter, "weight").name for parameter in parameters)
        found = [grads[parameter] for parameter in parameters]
        self.append(Update(updater, names, tuple(None if grad is None else grad.name for grad in found)))

    def _weight(self, weight: Weight, path: str) -> Variable:
        if weight not in self.startup.names:
            name = self._free_name(weight.name or path)
            if weight.name and name != weight.name:
                raise InputError(f"two variables are named {weight.name!r}")
            self.startup.names[weight] = name
        name = self.startup.names[weight]
        if weight not in self.main.names:
            self._persistent(name, weight.data.copy(order="C"))
            self.main.names[weight] = name
        variable = self.main.variables[name]
        variable.requires_grad = weight.requires_grad
        return variable

    def _persistent(self, name: str, value: Any) -> None:
        specs = (spec_of(as_array(value, "float64" if isinstance(value, float) else None)),) * 2
        if name not in self.startup.variables:
            self.startup.variables[name] = Variable(name, specs, 0, False, persistent=True)
            self.startup.block.ops.append(Constant(name, value))
            self.startup.version += 1
        if name not in self.main.variables or not self.main.variables[name].persistent:
            self.declare(Variable(name, specs, 0, False, persistent=True))

    def _free_name(self, wanted: str, suffix: str = "") -> str:
        name, count = wanted, 0
        while name + suffix in self.startup.variables or name + suffix in self.main.variables:
            count += 1
            name = f"{wanted}_{count}"
        return name


def _infer(op: Op, inputs: Sequence[Variable], weights: Mapping[str, Variable]) -> Specs:
    def under(stand_in: int) -> Any:
        stored = {name: weight.specs[stand_in] for name, weight in weights.items()}
        return infer(op, [operand.specs[stand_in] for operand in inputs], stored)

    if all(operand.specs[0] == operand.specs[1] for operand in (*inputs, *weights.values())):
        return (under(0),) * 2
    op.check_open_axes(*(shape_of(each.specs) for each in inputs))
    try:
        first, second = under(0), under(1)
    except ShapeError as error:
        raise ShapeError(without_stand_ins(str(error))) from None
    ranks = {len(first.shape), len(second.shape)}
    # An unknown size may turn out to be 1, which is where `squeeze` does something else.
    with contextlib.suppress(ShapeError):
        ones = [Spec(tuple(size or 1 for size in shape_of(each.specs)), each.dtype) for each in inputs]
        ranks.add(len(op.infer(*taken_as(ones, common_dtype(op, ones))).shape))
    require(len(ranks) == 1, f"{op.name}: its rank depends on a size that is unknown")
    return first, second
