"""One cache serves calls of any size, layout and range, stays bounded, and skips no validation."""

import gc
import logging
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
import strategies as gen
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import hotbin
from hotbin._dispatch import plan_cache

# Each takes `create(size)`, which returns indices below 100, a size, and a range.
CALLS = {
    "length": lambda create, size, ends: hotbin.bincount(create(size), length=100),
    "inferred length": lambda create, size, ends: hotbin.bincount(create(size)),
    "varying length": lambda create, size, ends: hotbin.bincount(create(size), length=4096 + size % 256),
    "weights": lambda create, size, ends: hotbin.bincount(create(size), create(size) / 2, length=np.int64(100)),
    "scalar weight": lambda create, size, ends: hotbin.bincount(create(size), ends[1], length=100),
    "where": lambda create, size, ends: hotbin.bincount(create(size), length=100, where=create(size) > 9),
    "out": lambda create, size, ends: hotbin.bincount(create(size), length=100, out=create(100), accumulate=True),
    "strided": lambda create, size, ends: hotbin.bincount(create(2 * size)[::2], length=100),
    "row size": lambda create, size, ends: hotbin.bincount(create(4 * size).reshape(4, -1), length=100, axis=1),
    "row count": lambda create, size, ends: hotbin.bincount(create(4 * size).reshape(-1, 4), length=100, axis=1),
    "range": lambda create, size, ends: hotbin.histogram(create(size) / 2, 50, ends),
    "NumPy range": lambda create, size, ends: hotbin.histogram(create(size), 50, np.array(ends), density=True),
    "automatic range": lambda create, size, ends: hotbin.histogram(create(size) * ends[1], 50),
    "edges": lambda create, size, ends: hotbin.histogram(create(size), np.linspace(*ends, 20)),
    "histogram2d": lambda create, size, ends: hotbin.histogram2d(create(size), create(size), 8, [ends, ends]),
    "histogramdd": lambda create, size, ends: hotbin.histogramdd(create(3 * size).reshape(-1, 3), 4, [ends] * 3),
    "update": lambda create, size, ends: hotbin.Histogram(50, ends).update(create(size)),
}


def count_new_plans(caplog):
    return sum(record.getMessage().startswith("New plan") for record in caplog.records)


@pytest.fixture
def empty_cache():
    plan_cache._entries.clear()
    return plan_cache._entries


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_new_sizes_and_ranges_create_few_plans(engine, call, caplog, empty_cache):
    rng = np.random.default_rng(0)
    with caplog.at_level(logging.DEBUG, "hotbin"):
        for size in rng.permutation(np.arange(1100, 2000))[:60].tolist():
            value_range = rng.uniform(-9, 9), rng.uniform(50, 150)
            call(lambda size: engine.from_numpy(rng.integers(0, 100, size)), size, value_range)
    assert 1 <= count_new_plans(caplog) <= 8


def check_random_calls(engine, rng, call_count):
    """Calls with one choice of dtypes and options, which therefore share cache entries."""
    dtype, weight_dtype = rng.choice(["uint8", "int64", "float32"]), rng.choice([None, "int32", "float64"])
    ndim, has_mask = int(rng.integers(1, 4)), rng.random() < 0.3
    axis = None if rng.random() < 0.5 else int(rng.integers(ndim))
    for _ in range(call_count):
        shape = tuple(rng.integers(0, [0, 300, 20, 8][ndim], ndim).tolist())
        values, bin_count = rng.uniform(0, 255, shape).astype(dtype), int(rng.choice([3, 64, rng.integers(257, 300)]))
        arrays = {"where": rng.random(shape[-1:]) < 0.7} if has_mask else {}
        if weight_dtype:
            arrays["weights"] = gen.create_exact_weights(rng, weight_dtype, shape)
        options = {name: gen.create_strided_view(engine, rng, array) for name, array in arrays.items()}
        view = gen.create_strided_view(engine, rng, values)
        if dtype != "float32" and rng.random() < 0.5:
            counts = hotbin.bincount(view, length=bin_count, axis=axis, **options)
            expected = oracle.bincount(values, bin_count, axis=axis, **arrays)
        else:
            value_range = rng.uniform(-9, 99), rng.uniform(100, 300)
            counts, edges = hotbin.histogram(view, bin_count, value_range, axis=axis, **options)
            edges = engine.to_numpy(edges)
            assert_array_equal(edges, np.histogram_bin_edges(values, bin_count, value_range), strict=True)
            expected = oracle.histogram(values, edges, axis=axis, **arrays)
        assert_array_equal(engine.to_numpy(counts), expected, strict=True)


@settings(max_examples=10)
@given(gen.random_generators)
def test_calls_through_a_warm_cache_equal_the_oracle(engine, rng):
    check_random_calls(engine, rng, 12)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64"])
def test_a_cached_plan_infers_each_length(engine, dtype):
    rng = np.random.default_rng(0)
    for limit, minlength in rng.choice([1, 5, 250, 300, 301], (40, 2)).tolist():
        indices = rng.integers(0, limit, 100).astype(dtype)
        expected = np.bincount(indices, minlength=minlength)
        out = engine.from_numpy(np.full(310, -1)) if limit % 2 else None
        counts = engine.to_numpy(hotbin.bincount(engine.from_numpy(indices), minlength=minlength, out=out))
        assert_array_equal(counts, expected if out is None else np.pad(expected, (0, 310 - expected.size)))


def test_full_cache_stays_bounded_and_correct(engine, empty_cache, monkeypatch):
    monkeypatch.setattr(plan_cache, "MAX_ENTRY_COUNT", 8)
    indices = np.arange(50) % 7
    for length in [*range(7, 40)] * 2:
        counts = hotbin.bincount(engine.from_numpy(indices), length=length)
        assert_array_equal(engine.to_numpy(counts), np.bincount(indices, minlength=length))
        assert len(empty_cache) <= 8


def test_threads_share_a_full_cache(empty_cache, monkeypatch):
    monkeypatch.setattr(plan_cache, "MAX_ENTRY_COUNT", 8)

    def count_indices(length):
        return hotbin.bincount(np.arange(length), length=length).tolist() == [1] * length

    with ThreadPoolExecutor(4) as executor:
        assert all(executor.map(count_indices, [*range(2, 100)] * 4))
    assert len(empty_cache) <= 8 + 4


def test_cycle_slightly_larger_than_the_cache_mostly_hits(empty_cache, monkeypatch, caplog):
    indices, lengths = np.arange(10), [*range(1, 221)] * 5
    for length in lengths:
        hotbin.bincount(indices, length=length)
    monkeypatch.setattr(plan_cache, "MAX_ENTRY_COUNT", len(empty_cache) * 9 // 10)
    empty_cache.clear()
    with caplog.at_level(logging.DEBUG, "hotbin"):
        for length in lengths:
            hotbin.bincount(indices, length=length)
    assert count_new_plans(caplog) < 0.5 * len(lengths)


def test_cache_keeps_no_array_alive(empty_cache):
    arrays = [np.arange(9), np.ones(9), np.ones(9, bool), np.zeros(9), np.linspace(0, 9, 4)]
    hotbin.bincount(*arrays[:2], where=arrays[2], out=arrays[3])
    arrays.extend(hotbin.histogram(arrays[0], arrays[4], density=True))
    references = [*map(weakref.ref, arrays)]
    del arrays
    gc.collect()
    assert [reference() for reference in references] == [None] * 7


INDICES = np.array([[0, 1, 1], [3, 2, 0]])
MASK, WEIGHTS, EDGES = INDICES > 0, INDICES / 2, np.array([0.0, 1, 4])
# The function, valid arguments, the arguments that replace some of them, and the error.
INVALID_CALLS = [
    ("bincount", {"x": INDICES}, {"x": -INDICES}, ValueError),
    ("bincount", {"x": INDICES[0, :1]}, {"x": np.array(1)}, ValueError),
    ("bincount", {"x": INDICES, "length": 4}, {"length": 4.0}, TypeError),
    ("bincount", {"x": INDICES, "length": 4}, {"minlength": 5}, ValueError),
    ("bincount", {"x": INDICES, "length": 4}, {"minlength": 0.0}, TypeError),
    ("bincount", {"x": INDICES, "length": 4}, {"length": -4}, ValueError),
    ("bincount", {"x": INDICES, "length": 4}, {"accumulate": True}, ValueError),
    ("bincount", {"x": INDICES, "length": 4}, {"backend": "gpu"}, ValueError),
    ("bincount", {"x": INDICES, "axis": 1}, {"axis": 1.0}, TypeError),
    ("bincount", {"x": INDICES, "axis": 1}, {"x": INDICES[0]}, np.exceptions.AxisError),
    ("bincount", {"x": INDICES, "axis": (0, 1)}, {"axis": (1, 1)}, ValueError),
    ("bincount", {"x": INDICES, "weights": WEIGHTS}, {"weights": WEIGHTS.reshape(3, 2)}, ValueError),
    ("bincount", {"x": INDICES, "weights": WEIGHTS}, {"weights": WEIGHTS[None]}, ValueError),
    ("bincount", {"x": INDICES, "weights": 1}, {"weights": 2**63}, OverflowError),
    ("bincount", {"x": INDICES, "where": MASK}, {"where": MASK[:, :2]}, ValueError),
    ("bincount", {"x": INDICES, "where": True}, {"where": 1}, TypeError),
    ("bincount", {"x": INDICES[:0], "where": INDICES[:0]}, {"x": INDICES, "where": INDICES}, TypeError),
    ("bincount", {"x": INDICES, "length": 3, "out": INDICES[0]}, {"out": INDICES[0, :2]}, ValueError),
    ("bincount", {"x": INDICES, "length": 3, "out": INDICES[0]}, {"out": WEIGHTS[0]}, TypeError),
    ("bincount", {"x": INDICES, "length": 3, "out": INDICES[0]}, {"out": INDICES[:1]}, ValueError),
    ("histogram", {"a": WEIGHTS, "bins": 2, "range": (0, 1)}, {"bins": 2.0}, TypeError),
    ("histogram", {"a": WEIGHTS, "bins": 2, "range": (0, 1)}, {"range": (1, 0)}, ValueError),
    ("histogram", {"a": WEIGHTS, "bins": 2, "range": (0.0, 1.0)}, {"range": (0.0, np.nan)}, ValueError),
    ("histogram", {"a": WEIGHTS}, {"a": WEIGHTS + np.inf}, ValueError),
    ("histogram", {"a": WEIGHTS, "bins": EDGES}, {"bins": EDGES[::-1]}, ValueError),
    ("histogram", {"a": WEIGHTS, "bins": EDGES}, {"bins": EDGES[None]}, ValueError),
    ("histogram2d", {"x": WEIGHTS, "y": WEIGHTS}, {"y": WEIGHTS[0]}, ValueError),
    ("histogram2d", {"x": WEIGHTS, "y": WEIGHTS}, {"y": WEIGHTS.reshape(3, 2)}, ValueError),
    ("histogramdd", {"sample": WEIGHTS, "bins": (2, 2, 2)}, {"bins": (2, 2)}, ValueError),
]


@pytest.mark.parametrize(("function_name", "valid", "replacements", "error"), INVALID_CALLS)
def test_invalid_call_raises_after_a_similar_valid_call(engine, function_name, valid, replacements, error):
    def call_function(arguments):
        arrays = {name: engine.from_numpy(each) for name, each in arguments.items() if isinstance(each, np.ndarray)}
        return getattr(hotbin, function_name)(**arguments | arrays)

    for _ in range(2):
        call_function(valid)
        with pytest.raises(error):
            call_function(valid | replacements)


@given(st.permutations(range(5)))
def test_arguments_with_equal_dtypes_are_not_confused(order):
    flags = np.array([True, False, False])
    calls = [
        (lambda: hotbin.histogramdd([flags], 2, weights=flags), [0, 1]),
        (lambda: hotbin.histogramdd([flags], 2, [(0, 1)], where=~flags), [2, 0]),
        (lambda: hotbin.histogramdd([np.ma.array(flags, mask=~flags)], 2, [(0, 1)]), [0, 1]),
        (lambda: hotbin.histogramdd([flags, flags], 2), [[2, 0], [0, 1]]),
        (lambda: hotbin.histogramdd([flags], 2, weights=True), [2, 1]),
    ]
    for index in order:
        assert calls[index][0]()[0].tolist() == calls[index][1]
