"""Datasets, samplers, batches, places and the generator loader."""

import itertools
import threading
import time
import traceback

import numpy as np
import pytest

from harness.engine.data import ArrayDataset, BatchSampler, DataLoader, GeneratorLoader, buffered_shuffle
from harness.engine.place import Place
from harness.errors import InputError


def values(loader):
    return [batch.data.tolist() for batch in loader]


def prefetch_threads():
    return [thread for thread in threading.enumerate() if thread.name == "parity-prefetch"]


@pytest.fixture(params=["map", "generator"])
def make_loader(request):
    def make(samples, batch_size, **options):
        if request.param == "map":
            return DataLoader(samples, batch_size, **options)
        return GeneratorLoader(lambda: samples, batch_size, **options)

    return make


@pytest.mark.parametrize(
    ("source", "drop_last", "expected"),
    [
        (5, False, [[0, 1], [2, 3], [4]]),
        (5, True, [[0, 1], [2, 3]]),
        (4, False, [[0, 1], [2, 3]]),
        (0, False, []),
        (np.array([7, 3, 3]), False, [[7, 3], [3]]),
    ],
)
def test_sampler_batches_and_length(source, drop_last, expected):
    sampler = BatchSampler(source, 2, drop_last=drop_last)
    assert list(sampler) == expected
    assert len(sampler) == len(expected)


def test_shuffled_order_depends_on_seed_and_epoch_alone():
    sampler = BatchSampler(range(100, 130), 4, shuffle=True, seed=3)
    first, second = list(sampler), list(sampler)
    assert first != second
    assert sorted(itertools.chain(*second)) == list(range(100, 130))
    resumed = BatchSampler(range(100, 130), 4, shuffle=True, seed=3)
    resumed.epoch = 1
    assert list(resumed) == second
    assert list(BatchSampler(range(100, 130), 4, shuffle=True, seed=4)) not in (first, second)


@pytest.mark.parametrize("buffer_size", [1, 2, 10, 500])
def test_buffered_shuffle_permutes_within_its_buffer(buffer_size):
    order = list(buffered_shuffle(range(200), buffer_size, [1, 2]))
    assert sorted(order) == list(range(200))
    assert (order == sorted(order)) == (buffer_size == 1)
    assert all(item < position + buffer_size for position, item in enumerate(order))
    assert order == list(buffered_shuffle(range(200), buffer_size, np.random.default_rng([1, 2])))


def test_buffered_shuffle_streams():
    source = itertools.count()
    next(buffered_shuffle(source, 10, 0))
    assert next(source) == 10


def test_buffered_shuffle_reaches_every_order():
    assert len({tuple(buffered_shuffle(range(3), 3, seed)) for seed in range(60)}) == 6


def test_a_batch_has_the_structure_and_dtypes_of_a_sample(make_loader):
    images, labels = np.arange(12, dtype="float32").reshape(4, 3), np.arange(4, dtype="int32")
    ((x, y),) = make_loader(ArrayDataset(images, labels), 4)
    (named,) = make_loader(ArrayDataset(image=images, label=labels), 4)
    (bare,) = make_loader(ArrayDataset(images), 4)
    for found, expected in [(x, images), (y, labels), (named["label"], labels), (bare.data, images)]:
        np.testing.assert_array_equal(found, expected, strict=True)
    assert list({**named}) == ["image", "label"]
    assert (len(named), len(bare), bare.place) == (2, 4, Place("cpu"))


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([np.zeros(2), np.zeros(3)], r"sample 1 is float64\[3\], but its sample 0 is float64\[2\]"),
        ([np.float32(1), np.float64(1)], "sample 1 is float64"),
        ([(1, 2), (1,)], "must agree"),
        ([{"a": 1}, {"a": 1, "b": 2}], "must agree"),
        (["a", "b"], "found a str"),
        ([None, None], "found a NoneType"),
        ([[np.zeros(2), 1]], "found a list"),
        ([{"a": {"b": 1}}], "found a dict"),
    ],
)
def test_samples_that_do_not_stack_are_refused(make_loader, samples, message):
    with pytest.raises(InputError, match=message):
        list(make_loader(samples, 2))


def test_a_source_may_reuse_its_buffer(make_loader):
    buffer = np.zeros(1)

    class Refilling(ArrayDataset):
        def __getitem__(self, index):
            buffer[0] = super().__getitem__(index)
            return buffer

    assert values(make_loader(Refilling([1, 2]), 2)) == [[[1], [2]]]


@pytest.mark.parametrize(("drop_last", "tail"), [(True, []), (False, [[("cpu:0", [4, 5])]])])
def test_places_get_a_batch_each(make_loader, drop_last, tail):
    loader = make_loader(range(6), 2, places=["cpu", "cpu:1"], drop_last=drop_last)
    steps = [[(str(batch.place), batch.data.tolist()) for batch in step] for step in loader]
    assert steps == [[("cpu:0", [0, 1]), ("cpu:1", [2, 3])], *tail]


def test_every_field_is_put_by_its_place(make_loader):
    class Marking(Place):
        def put(self, array):
            return self.index, array.tolist()

    ((batch,),) = make_loader([(1, 2)], 1, places=[Marking("cpu", 3)])
    assert batch.data == ((3, [1]), (3, [2]))


@pytest.mark.parametrize(
    ("places", "drop_last", "steps"), [("cpu", True, 25), (["cpu"] * 2, True, 12), (["cpu"] * 2, False, 13)]
)
def test_length_counts_steps(places, drop_last, steps):
    loader = DataLoader(range(400), 16, places=places, drop_last=drop_last)
    assert len(loader) == len(list(loader)) == steps
    assert len(loader.batch_sampler) == 25


def test_any_sized_iterable_is_a_batch_sampler():
    assert values(DataLoader([5, 6, 7], batch_sampler=[[2, 0], [1]])) == [[7, 5], [6]]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ArrayDataset(), "one or more"),
        (lambda: ArrayDataset([1], y=[1]), "all named"),
        (lambda: ArrayDataset([1], [1, 2]), "same number of rows"),
        (lambda: ArrayDataset(1), "same number of rows"),
        (lambda: BatchSampler(-1, 1), "number of samples"),
        (lambda: BatchSampler([0.5], 1), "an index"),
        (lambda: BatchSampler(4, True), "batch_size"),
        (lambda: buffered_shuffle([], 0, 0), "buffer_size"),
        (lambda: DataLoader([1]), "batch_size"),
        (lambda: DataLoader(iter([1]), 1), "GeneratorLoader"),
        (lambda: DataLoader([1], 1, batch_sampler=[[0]]), "leave out"),
        (lambda: DataLoader([1], shuffle=True, batch_sampler=[[0]]), "leave out"),
        (lambda: DataLoader([1], batch_sampler=iter([[0]])), "must have a length"),
        (lambda: list(DataLoader([1], batch_sampler=[[]])), "at least one sample"),
        (lambda: DataLoader([1], 1, workers=-1), "workers"),
        (lambda: DataLoader([1], 1, prefetch=0), "prefetch"),
        (lambda: DataLoader([1], 1, places=[]), "at least one place"),
        (lambda: DataLoader([1], 1, places="tpu"), "unknown place"),
        (lambda: DataLoader([1], 1, start_method="spwan"), "did you mean 'spawn'"),
        (lambda: GeneratorLoader(iter([1]), 1), "must be a function"),
        (lambda: GeneratorLoader(list, 1, capacity=0), "capacity"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_generator_loader_starts_again_on_each_pass():
    loader = GeneratorLoader(lambda: iter(range(5)), 2)
    assert values(loader) == values(loader) == [[0, 1], [2, 3], [4]]
    assert not prefetch_threads()


def test_generator_loader_runs_ahead_to_its_capacity_and_stops_when_left():
    made, full, closed = [], threading.Event(), threading.Event()

    def endless():
        try:
            for number in itertools.count():
                made.append(number)
                if len(made) == 5:  # one taken, three waiting, one in hand
                    full.set()
                yield number
        finally:
            closed.set()

    for _ in GeneratorLoader(endless, 1, capacity=3):
        assert full.wait(60)
        time.sleep(0.1)
        break
    assert closed.wait(60)
    assert len(made) == 5
    assert not prefetch_threads()


@pytest.mark.parametrize("kind", [KeyError, SystemExit])
def test_generator_exception_follows_the_batches_before_it(kind):
    def broken():
        yield from range(3)
        raise kind("no more")

    batches = iter(GeneratorLoader(broken, 2))
    assert next(batches).data.tolist() == [0, 1]
    with pytest.raises(kind, match="no more") as caught:
        next(batches)
    assert traceback.extract_tb(caught.tb)[-1].name == "broken"
    assert not prefetch_threads()
