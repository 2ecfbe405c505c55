"""Binning by bit pattern gives each value the bin that the edges define."""

import numpy as np
import pytest

from hotbin._core.binning.binners import add_flow_bins
from hotbin._core.binning.bit_patterns import create_bit_pattern_binner
from hotbin._core.binning.edge_search import create_edge_search_binner
from hotbin._core.dtypes import get_value_dtype
from hotbin._dispatch.execution import count_values
from hotbin._dispatch.operands import prepare_call


def create_values_near_edges(edges, dtype):
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        values = [int(edge) + offset for edge in edges for offset in (-1, 0, 1)]
        return np.array([limits.min, limits.max, *[x for x in values if limits.min <= x <= limits.max]], dtype)
    with np.errstate(over="ignore"):
        values = np.append(edges, [-0.0, np.nan, -np.nan, np.inf, -np.inf, 1e300, -1e300]).astype(dtype)
        return np.concatenate(
            [values, np.nextafter(values, dtype.type("inf")), np.nextafter(values, -dtype.type("inf"))]
        )


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "int32", "uint32", "int64", "uint64"])
def test_bit_patterns_agree_with_an_edge_search(engine, dtype):
    dtype = np.dtype(dtype)
    for relative_error in (0.5, 0.01):
        binner = create_bit_pattern_binner(dtype, relative_error)
        values = create_values_near_edges(binner.edges, dtype)
        search = add_flow_bins(create_edge_search_binner(dtype, binner.edges), get_value_dtype(dtype))
        actual = count_values(prepare_call("update", (engine.from_numpy(values),)), [binner])
        np.testing.assert_array_equal(
            engine.to_numpy(actual), count_values(prepare_call("update", (values,)), [search])
        )


@pytest.mark.parametrize("relative_error", [0.5, 0.01, 1e-4])
def test_float64_values_in_the_normal_range_of_float32(relative_error):
    binner = create_bit_pattern_binner(np.dtype("float64"), relative_error)
    values = create_values_near_edges(np.random.default_rng(0).choice(binner.edges, 5000), np.dtype("float64"))
    values = values[(values == 0) | ((abs(values) >= 2.0**-126) & (abs(values) < 3.4e38))]
    expected = np.bincount(binner.edges.searchsorted(values, "right") - 1, minlength=binner.bin_count + 3)
    np.testing.assert_array_equal(count_values(prepare_call("update", (values,)), [binner]), expected)
