"""Each engine against the oracle and NumPy, on generated inputs."""

import math

import numpy as np
import oracle
import pytest
import strategies as gen
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import hotbin

RANGES = [(0, 1), (-4, 4), (0.1, 0.7), (-128, 128), (0, 255), (-1e-3, 3e5), (1000, 1000.5), (2**53, 2**53 + 2**20)]
RANGES += [(-(2.0**63), 2.0**63), (-1e38, 1e38), (0, 1e-40), (np.float32(-0.3), np.float32(7.7)), (3, 3)]
RANGES += [(np.float64(0.1), np.float64(9.9)), (np.int64(-5), np.int64(300))]
BIN_COUNTS = st.sampled_from([1, 2, 7, 64, 256, 1000, 4099, 70_000])
DTYPES = st.sampled_from(gen.INTEGER_DTYPES + gen.FLOAT_DTYPES + ["float32", "float64"])


def widen_values(data):
    return data.astype({"float16": "float32", "bool": "uint8"}.get(data.dtype.name, data.dtype))


def cover_clipped_values(edges, value_range, dtype):
    """NumPy's edges, with the outer ones moved outwards to the floats that clipping to `value_range` produces."""
    if np.dtype(dtype).kind == "f":
        with np.errstate(over="ignore"):
            low, high = np.array(value_range).astype(dtype).tolist()
        edges[0] = low if -math.inf < low < edges.item(0) else edges[0]
        edges[-1] = high if edges.item(-1) < high < math.inf else edges[-1]
    return edges


def draw_options(draw, rng, shape, with_axis=True):
    options = {"axis": draw(gen.axes(len(shape)))} if with_axis else {}
    if draw(st.booleans()):
        options["weights"] = gen.create_exact_weights(
            rng, draw(st.sampled_from(gen.WEIGHT_DTYPES)), draw(gen.broadcastable_shapes(shape))
        )
    if draw(st.booleans()):
        options["where"] = np.asarray(rng.random(draw(gen.broadcastable_shapes(shape))) < 0.7)
    return options


def convert_options(engine, rng, options):
    arrays = {name: gen.create_strided_view(engine, rng, each) for name, each in options.items() if name != "axis"}
    return {**options, **arrays, "deterministic": bool(rng.integers(2))}


def count_rows(shape, options):
    return 1 if options["axis"] is None else math.prod(np.delete(shape, options["axis"]))


def assert_result_equal(engine, result, expected):
    assert_array_equal(engine.to_numpy(result), expected, strict=True)


@given(st.data(), gen.random_generators, st.sampled_from(gen.INTEGER_DTYPES), gen.shapes, BIN_COUNTS)
def test_bincount_with_length_equals_the_oracle(engine, data, rng, dtype, shape, length):
    indices = rng.choice(gen.create_boundary_values([*rng.integers(0, length, 40), length], dtype), shape)
    options = draw_options(data.draw, rng, shape)
    assume(count_rows(shape, options) * length < 10**6)
    result = hotbin.bincount(
        gen.create_strided_view(engine, rng, indices), length=length, **convert_options(engine, rng, options)
    )
    assert_result_equal(engine, result, oracle.bincount(indices, length, **options))


@given(
    gen.random_generators,
    st.sampled_from(gen.INTEGER_DTYPES),
    st.integers(0, 5000),
    BIN_COUNTS,
    st.sampled_from([0, 3, 256, 300]),
)
def test_bincount_grows_like_numpy(engine, rng, dtype, size, index_limit, minlength):
    indices = rng.integers(0, min(index_limit, 2 if dtype == "bool" else np.iinfo(dtype).max + 1), size).astype(dtype)
    result = hotbin.bincount(gen.create_strided_view(engine, rng, indices), minlength=minlength)
    assert_result_equal(engine, result, np.bincount(indices.astype(np.int64), minlength=minlength))


@given(st.data(), gen.random_generators, DTYPES, gen.shapes, BIN_COUNTS, st.sampled_from(RANGES))
def test_uniform_bins_equal_the_oracle(engine, data, rng, dtype, shape, bins, value_range):
    try:
        edges = np.histogram_bin_edges(widen_values(np.zeros(0, dtype)), bins, value_range)
    except ValueError:
        with pytest.raises(ValueError, match="Too many bins"):
            hotbin.histogram(engine.from_numpy(np.zeros(3, dtype)), bins, value_range)
        return
    edges = cover_clipped_values(edges, value_range, dtype)
    boundaries = np.concatenate([rng.choice(edges, 200), edges[[0, -1]], rng.uniform(edges[0], edges[-1], 100)])
    values = rng.choice(gen.create_boundary_values(boundaries, dtype), shape)
    options = draw_options(data.draw, rng, shape)
    assume(count_rows(shape, options) * bins < 10**6)
    counts, actual_edges = hotbin.histogram(
        gen.create_strided_view(engine, rng, values), bins, value_range, **convert_options(engine, rng, options)
    )
    assert_result_equal(engine, actual_edges, edges)
    assert_result_equal(engine, counts, oracle.histogram(values, edges, **options))


@st.composite
def explicit_edges(draw, rng):
    count = draw(st.sampled_from([2, 3, 10, 101, 1500, 9000]))
    factories = [
        lambda: rng.normal(0, 50, count),
        lambda: rng.normal(0, 1, count).astype(np.float32),
        lambda: np.geomspace(1e-45, 1e40, count),
        lambda: rng.integers(-300, 300, count),
        lambda: rng.integers(-(2**63), 2**63, count),
        lambda: rng.integers(2**63 - 9, 2**63 + 9, count, np.uint64),
        lambda: np.array([-np.inf, *rng.normal(0, 9, count - 2), np.inf]),
        lambda: rng.uniform(300, 400, count),
    ]
    return np.sort(draw(st.sampled_from(factories))())


@given(st.data(), gen.random_generators, DTYPES, gen.shapes)
def test_explicit_edges_equal_the_oracle(engine, data, rng, dtype, shape):
    edges = data.draw(explicit_edges(rng))
    values = rng.choice(
        gen.create_boundary_values(np.concatenate([rng.choice(edges, 200), edges[[0, -1]]]), dtype), shape
    )
    options = draw_options(data.draw, rng, shape)
    assume(count_rows(shape, options) * edges.size < 10**6)
    edges_argument = engine.from_numpy(edges) if data.draw(st.booleans()) else edges
    counts, actual_edges = hotbin.histogram(
        gen.create_strided_view(engine, rng, values), edges_argument, **convert_options(engine, rng, options)
    )
    assert_result_equal(engine, actual_edges, edges)
    assert_result_equal(engine, counts, oracle.histogram(values, edges, **options))


@given(
    gen.random_generators,
    DTYPES,
    gen.shapes,
    st.sampled_from([1, 10, 257, "auto", "fd", "sturges", "scott"]),
    st.booleans(),
)
def test_automatic_range_matches_numpy(engine, rng, dtype, shape, bins, masked):
    values = rng.normal(50, 15, shape).clip(0, 127).astype(dtype)
    mask = rng.random(shape) < 0.5 if masked else np.ones(shape, bool)
    where = gen.create_strided_view(engine, rng, mask) if masked else None
    counts, actual_edges = hotbin.histogram(gen.create_strided_view(engine, rng, values), bins, where=where)
    edges = np.histogram_bin_edges(widen_values(values)[mask], bins)
    assert_result_equal(engine, actual_edges, edges)
    assert_result_equal(engine, counts, oracle.histogram(values, edges, where=mask))


@given(st.data(), gen.random_generators, st.lists(DTYPES, min_size=1, max_size=3), gen.shapes)
def test_joint_histograms_equal_the_oracle(engine, data, rng, dtypes, shape):
    bins = [data.draw(st.sampled_from([1, 5, 40, np.array([-2, 0.1, 0.1, 3, 90])])) for _ in dtypes]
    value_ranges = [data.draw(st.sampled_from(RANGES[:5])) for _ in dtypes]
    edges = np.histogramdd(np.zeros((0, len(dtypes))), bins, value_ranges)[1]
    edges = [
        cover_clipped_values(each, value_range, dtype) if type(bin_count) is int else each
        for each, bin_count, value_range, dtype in zip(edges, bins, value_ranges, dtypes, strict=True)
    ]
    columns = [
        rng.choice(gen.create_boundary_values(each, dtype), shape) for each, dtype in zip(edges, dtypes, strict=True)
    ]
    options = draw_options(data.draw, rng, shape, with_axis=False)
    sample = [gen.create_strided_view(engine, rng, column) for column in columns]
    counts, actual_edges = hotbin.histogramdd(sample, bins, value_ranges, **convert_options(engine, rng, options))
    for actual, expected in zip(actual_edges, edges, strict=True):
        assert_result_equal(engine, actual, expected)
    assert_result_equal(engine, counts, oracle.histogramdd(columns, edges, **options))


@given(gen.random_generators, st.sampled_from(["float32", "float64", "int32"]), st.integers(2, 900), st.booleans())
def test_joint_histograms_equal_numpy(engine, rng, dtype, size, density):
    points = rng.normal(0, 30, (size, 3)).astype(dtype)
    counts, edges = hotbin.histogramdd(engine.from_numpy(points), (3, 4, 5), density=density)
    expected, expected_edges = np.histogramdd(points, (3, 4, 5), density=density)
    assert_array_equal(engine.to_numpy(counts), expected)
    for actual, each in zip(edges, expected_edges, strict=True):
        assert_result_equal(engine, actual, each)
    x, y = points[:, 0], points[:, 1]
    results = hotbin.histogram2d(engine.from_numpy(x), engine.from_numpy(y), [-99, 0, 7, 99], density=density)
    for actual, each in zip(results, np.histogram2d(x, y, [-99, 0, 7, 99], density=density), strict=True):
        assert_array_equal(engine.to_numpy(actual), each)


@given(gen.random_generators, st.sampled_from([7, [-3, -1, 0.5, 4]]), st.booleans(), st.booleans())
def test_density_of_each_row_equals_numpy(engine, rng, bins, weighted, deterministic):
    values, weights = rng.normal(size=(3, 200)), rng.random((3, 200)) if weighted else np.ones((3, 200), int)
    options = {"weights": engine.from_numpy(weights), "axis": 1, "deterministic": deterministic}
    density, _ = hotbin.histogram(engine.from_numpy(values), bins, (-3, 3), True, **options)
    expected = [np.histogram(row, bins, (-3, 3), True, each)[0] for row, each in zip(values, weights, strict=True)]
    np.testing.assert_allclose(engine.to_numpy(density), expected, rtol=1e-12)
