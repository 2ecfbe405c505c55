"""Power-of-two grids, one for each row, whose parameters are on the data's device."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from hotbin._adapters import SIGNATURE_GETTERS, describe_array
from hotbin._core import dtypes
from hotbin._core.binning.binners import RowBinner, get_binner_spec, get_capacity, get_flow_bins
from hotbin._core.binning.ranges import EXPONENT, GRID_WORD_COUNT, MAXIMUM_KEY, MINIMUM_KEY, START
from hotbin._core.dtypes import INT64, UINT64, DType, HostArray
from hotbin._core.plan import HOST
from hotbin._core.reductions import FINITE_EXTREMA
from hotbin._dispatch.operands import Call
from hotbin._dispatch.plan_cache import get_cache_entry, insert_cache_entry
from hotbin._dispatch.planner import create_data_problem, remove_weights

__all__ = ["GRID_WORD_COUNT", "bind_grids", "create_grid_binner", "decode_extents", "find_row_extrema"]


def bind_grids(bin_count: int, grids: Any, arrays: Sequence[Any]) -> Callable[[Call], RowBinner]:
    """A function that grows each row's grid on a GPU to hold a call's finite values, and returns their binner.

    It never waits. Each call has one column, elements, and the same data dtype.

    Args:
        bin_count: At least 2.
        grids: A contiguous int64 array of the shape `rows + (GRID_WORD_COUNT,)`, which starts as zeros.
        arrays: Contiguous sums of the shape `rows + (bin_count + FLOW_BIN_COUNT,)`, which are rebinned in place.
    """
    signatures: list[Any] = [SIGNATURE_GETTERS[type(array)](array) for array in (grids, *arrays)]
    array_keys, (grids_address, *addresses), _ = zip(*signatures, strict=True)
    binner = _create_binner(bin_count, tuple(grids.shape[:-1]), grids_address, grids)

    def grow_grids(call: Call) -> RowBinner:
        spec, pointers, layout, layout_class, _, _ = remove_weights(call)
        launch = get_cache_entry(key := (spec, layout_class, "grid", array_keys))
        if launch is None:
            problem, sum_dtypes = (
                create_data_problem(call, FINITE_EXTREMA),
                [describe_array(a, "").dtype for a in arrays],
            )
            launch = insert_cache_entry(key, spec.backend.create_grid_plan(problem, sum_dtypes, spec.device))
        launch(pointers, layout, grids_address, bin_count, addresses)
        return binner

    return grow_grids


def create_grid_binner(bin_count: int, exponents: HostArray, starts: HostArray) -> RowBinner:
    """A binner for the host, from int64 arrays in the rows' shape. `starts` are taken modulo 2**64."""
    grids = np.zeros((*exponents.shape, GRID_WORD_COUNT), INT64)
    grids[..., EXPONENT], grids[..., START] = exponents, starts
    return _create_binner(bin_count, exponents.shape, grids, grids)


def find_row_extrema(call: Call) -> tuple[HostArray, HostArray]:
    """Each row's finite extrema on the host, as `decode_extents` returns them. This waits for a GPU."""
    spec, _, layout, _, batch_shape, _ = call
    keys: Any = np.zeros((*batch_shape, 2), INT64)
    if layout and spec.data.device != HOST:
        grids = spec.adapter.create_persistent_zeros((*batch_shape, GRID_WORD_COUNT), INT64, spec.data.device)
        bind_grids(2, grids, ())(call)
        keys = spec.adapter.to_numpy(grids)
    elif layout:
        _, pointers, layout, layout_class, _, _ = remove_weights(call)
        key = spec, layout_class, "row_extrema"
        launch = get_cache_entry(key) or insert_cache_entry(
            key, spec.backend.create_row_extrema_plan(create_data_problem(call, FINITE_EXTREMA))
        )
        launch(pointers, layout, (), keys, ())
    return decode_extents(keys, spec.column_dtypes[0])


def decode_extents(grids: HostArray, data_dtype: DType) -> tuple[HostArray, HostArray]:
    """Each row's minimum and maximum in the value dtype. Without finite values they are its reversed limits."""
    dtype = dtypes.get_value_dtype(data_dtype)
    key_dtype = np.dtype(f"u{max(dtype.itemsize, 4)}")
    keys = grids[..., MINIMUM_KEY : MAXIMUM_KEY + 1].view(UINT64).astype(key_dtype)
    is_empty, sign_bit = (keys[..., 0] | keys[..., 1]) == 0, key_dtype.type(1 << 8 * key_dtype.itemsize - 1)
    keys[..., 0] = ~keys[..., 0]
    if dtype.kind != "u":
        keys ^= np.where(keys < sign_bit, ~key_dtype.type(0), sign_bit) if dtype.kind == "f" else sign_bit
    values = keys.view(f"{dtype.kind}{key_dtype.itemsize}").astype(dtype, copy=False)
    values[is_empty] = (
        (np.inf, -np.inf) if dtype.kind == "f" else np.array(dtypes.get_integer_limits(dtype)[::-1], dtype)
    )
    return values[..., 0], values[..., 1]


def _create_binner(bin_count: int, batch_shape: Sequence[int], parameters: Any, owner: object) -> RowBinner:
    spec = get_binner_spec("grid", get_capacity(bin_count), None, None, None, True, bool(batch_shape))
    return tuple.__new__(RowBinner, (spec, bin_count, prod(batch_shape), parameters, owner, get_flow_bins(bin_count)))
