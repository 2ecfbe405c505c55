"""A call that reuses a cached plan must still read its own arrays and bins."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal

import hotbin

LAYOUTS = {
    "points": lambda points: points,
    "columns": lambda points: [points[:, 0], points[:, 1]],
    "one column twice": lambda points: [points[:, 1], points[:, 1]],
    "every other point": lambda points: points[1::2],
}
BINS = {
    "range": lambda iteration: ([4, 3], [(0, 9 + iteration % 2), (1, 8)]),
    "automatic": lambda iteration: (5, None),
    "few edges": lambda iteration: ([np.array([0.5, 2 + iteration, 9]), np.arange(4 + iteration % 2)], None),
    "many edges": lambda iteration: ([np.linspace(0, 3 + iteration, 300) ** 2, 2], None),
}


@pytest.mark.parametrize("bins", BINS.values(), ids=BINS)
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_cached_joint_plan_reads_new_arrays_and_bins(engine, layout, bins):
    rng, live_arrays = np.random.default_rng(0), []
    for iteration in range(4):
        points = rng.integers(0, 10 + iteration, (60, 2)).astype(np.float32)
        sample = layout(points)
        columns = sample if isinstance(sample, list) else list(sample.T)
        weights, mask = rng.integers(0, 9, len(columns[0])), rng.random(len(columns[0])) < 0.8
        live_arrays.append([layout(engine.from_numpy(points)), engine.from_numpy(weights), engine.from_numpy(mask)])
        engine_sample, options = live_arrays[-1][0], {"weights": live_arrays[-1][1], "where": live_arrays[-1][2]}
        counts, edges = hotbin.histogramdd(engine_sample, *bins(iteration), **options)
        edges = [engine.to_numpy(each) for each in edges]
        for actual, expected in zip(
            edges, np.histogramdd([each[mask] for each in columns], *bins(iteration))[1], strict=True
        ):
            np.testing.assert_allclose(actual, expected, rtol=1e-6)
        assert_array_equal(engine.to_numpy(counts), oracle.histogramdd(columns, edges, weights=weights, where=mask))
        if isinstance(engine_sample, list):
            assert_array_equal(
                engine.to_numpy(hotbin.histogram2d(*engine_sample, *bins(iteration), **options)[0]),
                engine.to_numpy(counts),
            )


def test_cached_plan_reads_new_reversed_views():
    rng = np.random.default_rng(1)
    for points in [rng.random((50, 3))[::-1, ::-1] for _ in range(3)]:
        for value_range in (None, [(0, 1)] * 3):
            assert_array_equal(hotbin.histogramdd(points, 3, value_range)[0], np.histogramdd(points, 3, value_range)[0])


def test_edges_may_be_modified_after_the_call(engine):
    values, edges = engine.from_numpy(np.arange(1000.0)), np.arange(0.0, 1001, 2)
    results = []
    for _ in range(3):
        results.append((hotbin.histogram(values, edges), edges.copy()))
        edges += 100
    for (counts, actual_edges), expected_edges in results:
        assert_array_equal(engine.to_numpy(actual_edges), expected_edges)
        assert_array_equal(engine.to_numpy(counts), np.histogram(np.arange(1000.0), expected_edges)[0])


def test_small_host_calls_share_a_plan_between_inferred_lengths(caplog):
    rows = np.arange(900).reshape(3, 300)
    hotbin.bincount((rows % 7).astype(np.uint8), axis=1)
    with caplog.at_level("DEBUG", "hotbin"):
        for length in range(1, 257):
            indices = (rows % length).astype(np.uint8)
            assert_array_equal(hotbin.bincount(indices, axis=1), [np.bincount(row) for row in indices])
    assert not caplog.records
