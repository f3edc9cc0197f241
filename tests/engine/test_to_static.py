import functools
import linecache

import numpy as np
import pytest

from harness import engine
from harness.engine import InputSpec, Tensor, functional
from support.engine_models import Dygraph, adam, assert_same_bits, cnn, images, normal

LAST = None
SEEN = []


class Model(engine.Layer):
    """Its forward pass is whichever function it is given."""

    def __init__(self, body):
        engine.seed(0)
        self.left, self.right, self.body = engine.Linear(2, 2), engine.Linear(2, 2), body

    def forward(self, x):
        return self.body(self, x)


def if_elif(self, x):
    mean = x.mean()
    if mean < -1:
        temporary: engine.Tensor = x.sum(0)
        x = self.left(x) + temporary
    elif mean < 1:
        temporary = x * x
        x = self.right(temporary)
    return x - mean


def early_returns(self, x):
    if x.mean() > -1:
        x = self.left(x)
        if x.mean() > 0.5:
            return x, x * 2
        x = x + 1
    y = self.right(x)
    return y, x


def expressions(self, x):
    mean = x.mean()
    scale = 2.0 if -1 < mean < 1 else 0.5
    return {"y": self.left(x) * scale if not mean > 1 or (self.training and mean > 100) else x, "count": 3}


def loops(self, x):
    for position, layer in enumerate([self.left, self.right, None]):
        if layer is None:
            break
        if x.mean() > 0:
            x, flag = layer(x), True
        else:
            flag = False
        if flag and position:
            x = -x
    return [x * 2 if x.mean() > bound else x for bound in (0, 1)]


def _helper(x, *, factor=3.0):
    if x.mean() > 0:
        return x * factor
    return -x


def helpers(self, x):
    def inner(value):
        return _helper(value) if value.sum() < 1 else self.left(value)

    return functools.partial(_helper, factor=2.0)(inner(x))


class Base(engine.Layer):
    def forward(self, x):
        return x * 3 if x.mean() < 1 else x


class Derived(Base):
    __shift = 5.0

    def forward(self, x):
        if x.mean() > -1:
            return super().forward(x) + self.__shift + Derived.__shift
        return x


def sublayers(self, x):
    return engine.Sequential(Derived(), self.left)(x)


def _results(layer, x):
    x = Tensor(x, requires_grad=True)
    for parameter in layer.parameters():
        parameter.grad = None
    result = layer(x)
    outputs = [result["y"]] if isinstance(result, dict) else result if isinstance(result, list | tuple) else [result]
    sum((output * output).sum() for output in outputs).backward()
    return type(result), [each.data for each in outputs] + [each.grad for each in (x, *layer.parameters())]


@pytest.mark.parametrize("body", [if_elif, early_returns, expressions, loops, helpers, sublayers])
def test_one_program_takes_every_branch_and_trains(body, tmp_path):
    model = Model(body)
    converted = engine.to_static(model, [InputSpec((None, 2))])
    engine.save_layer(tmp_path, converted)
    loaded, programs = engine.load_layer(tmp_path).train(), set()
    for size, shift in enumerate([-3, -0.5, 0.5, 3, 20], start=1):
        x = normal(size, 2) * 0.1 + shift
        kind, expected = _results(model, x)
        got_kind, got = _results(converted, x)
        assert got_kind is kind is _results(loaded, x)[0]
        assert_same_bits(_results(loaded, x)[1][:2], got[:2])
        for first, second in zip(got, expected, strict=True):
            assert (first is None) == (second is None)
            assert first is None or np.allclose(first, second, rtol=1e-5, atol=1e-6)
        programs.add(converted.program)
    assert len(programs) == 1
    assert "case" in converted.program.op_names()


def test_the_python_code_runs_once_for_each_mode_and_buffers_are_kept():
    class Counted(engine.Layer):
        def __init__(self):
            self.inner = cnn()

        def forward(self, x):
            calls.append(self.training)
            return self.inner(x)

    calls, batches = [], images(3)
    eager, converted = Dygraph(cnn(), adam, None), Dygraph(engine.to_static(Counted()), adam, None)
    assert_same_bits(eager.train(batches), converted.train(batches))
    assert_same_bits(list(eager.weights().values()), converted.weights().values())
    assert_same_bits([eager.model.eval()(batches[0][0]).data], [converted.model.eval()(batches[0][0]).data])
    assert calls == [True, False]


def test_freezing_and_other_arguments_take_effect():
    class Scaled(engine.Linear):
        def forward(self, x, scale):
            return super().forward(x) * scale

    model = Scaled(2, 1)
    converted, x = engine.to_static(model), normal(1, 2)
    assert converted(x, scale=2.0).item() == 2 * converted(x, scale=1.0).item()
    model.weight.requires_grad = False
    converted(x, scale=1.0).backward()
    assert (model.weight.grad, model.bias.grad) == (None, 1)
    with engine.no_grad():
        assert not converted(x, scale=1.0).requires_grad


def test_generated_source_converts(monkeypatch):
    text = "def body(self, x):\n    if x.sum() > 0:\n        x = x * 2\n    return x\n"
    names = {}
    exec(compile(text, "<generated>", "exec"), names)
    with pytest.raises(engine.ConversionError, match="<generated>, line 2"):
        engine.to_static(Model(names["body"]))(Tensor([1.0]))
    monkeypatch.setitem(linecache.cache, "<generated>", (len(text), None, text.splitlines(True), "<generated>"))
    converted = engine.to_static(Model(names["body"]))
    assert [converted(Tensor([x])).item() for x in (1.0, -1.0)] == [2, -1]


def while_loop(self, x):
    while x.sum() > 0:  # refused
        x = x - 1
    return x


def break_on_tensor(self, x):
    for _ in range(3):
        if x.sum() > 0:  # refused
            break
    return x


def reads_a_value(self, x):
    return x * x.sum().item()  # refused


def reads_a_weight(self, x):
    return x * float(self.left.bias.numpy()[0])  # refused


def reads_the_batch_size(self, x):
    return x if x.shape[0] == 1 else -x  # refused


def sets_an_attribute(self, x):
    if x.sum() > 0:  # refused
        self.flag = True
    return x


def appends(self, x):
    terms = [x]
    if x.sum() > 0:  # refused
        terms.append(x)
    return sum(terms)


def appends_to_a_global(self, x):
    if x.sum() > 0:  # refused
        SEEN.append(1)
    return x


def sets_a_global(self, x):
    global LAST
    if x.sum() > 0:  # refused
        LAST = 1
    return x


def assigns_on_one_side(self, x):
    if x.sum() > 0:
        y = x
    return y  # refused


def returns_unlike(self, x):
    if x.sum() > 0:  # refused
        return x.sum()
    return x


def picks_a_layer(self, x):
    return (self.left if x.sum() > 0 else self.right)(x)  # refused


def has_many_conditions(self, x):
    return x if x > 0 else -x  # refused


def swallows_the_refusal(self, x):
    try:
        return functional.relu(x) if float(x.sum()) else x  # refused
    except Exception:
        return x


@pytest.mark.parametrize(
    "body",
    [
        *(
            while_loop,
            break_on_tensor,
            reads_a_value,
            reads_a_weight,
            reads_the_batch_size,
            sets_an_attribute,
        ),
        *(appends, sets_a_global, assigns_on_one_side, returns_unlike, picks_a_layer, has_many_conditions),
        *(appends_to_a_global, swallows_the_refusal),
    ],
)
def test_what_cannot_be_converted_is_refused_with_its_line(body):
    with pytest.raises(engine.ConversionError, match=r"(?s)test_to_static\.py, line \d+: .*# refused$"):
        engine.to_static(Model(body), [InputSpec((None, 2))])(normal(1, 2))
