"""SciPy's forms of the arguments and results of binned statistics, in Python that `torch.compile` can trace."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hotbin._api.routing import select_device


def convert_1d_bins(bins: Any, value_range: Any) -> tuple[Any, Any]:
    """SciPy also accepts each argument in a list, as for one of several dimensions."""
    if isinstance(bins, (list, tuple)) and len(bins) == 1:
        bins = bins[0]
    if isinstance(bins, str):
        raise TypeError(f"`bins` must be an integer or edges, not {bins!r}; only histogram takes an estimator")
    is_nested = isinstance(value_range, (list, tuple)) and len(value_range) == 1
    return bins, value_range[0] if is_nested else value_range


def has_several_variables(values: Any, data: Any, is_column: bool) -> bool:
    """Whether `values` has one more axis than a column. A container with labelled axes is aligned by those instead."""
    value_ndim = values.ndim if hasattr(values, "ndim") else _get_ndim(values)
    if value_ndim < 2 or hasattr(values, "dims") or hasattr(values, "columns") or not len(values):
        return False
    if type(values) is np.matrix:
        raise TypeError("`values` cannot be a numpy.matrix, whose rows are matrices too; pass numpy.asarray(values)")
    # The variables of an xarray `Dataset` may have any shape.
    return value_ndim == 1 + _get_ndim(data) if is_column else value_ndim == 2 and not hasattr(data, "data_vars")


def stack_variables(outcomes: Sequence[tuple[Any, Any, Any]]) -> tuple[list[Any], list[Any], Any]:
    """Combine the statistics, edges and bin numbers of each variable."""
    results, edges, bin_numbers = outcomes[0]
    results = [_stack_arrays([each[0][index] for each in outcomes]) for index in range(len(results))]
    if type(edges[0]) is np.ndarray:
        _check_equal_edges([each[1] for each in outcomes])
    elif hasattr(edges[0], "map_blocks"):
        from dask.delayed import delayed

        # Dask's edges have no values yet, so each result depends on a task that compares them.
        check = delayed(_check_equal_edges, pure=True)([list(each[1]) for each in outcomes])
        results = [each.map_blocks(_get_checked_block, check, dtype=each.dtype) for each in results]
    return results, edges, bin_numbers


def _check_equal_edges(edges_by_variable: Sequence[Sequence[Any]]) -> None:
    if not all(all(map(np.array_equal, edges_by_variable[0], edges)) for edges in edges_by_variable[1:]):
        raise ValueError("the nulls of `values` give its rows different automatic ranges; pass `range`")


def _get_checked_block(block: Any, _check: None) -> Any:
    return block


def expand_bin_numbers(bin_numbers: Any, edges: Sequence[Any]) -> Any:
    """Unravel flat bin numbers along a new first axis. One dimension gets no such axis, as in SciPy."""
    if len(edges) == 1:
        return bin_numbers
    coordinates = []
    with select_device(bin_numbers):
        for each in edges[::-1]:
            coordinates.append(bin_numbers % (each.shape[-1] + 1))
            bin_numbers = bin_numbers // (each.shape[-1] + 1)
    return _stack_arrays(coordinates[::-1])


def _get_ndim(value: Any) -> int:
    if isinstance(value, (list, tuple)):
        return 1 + (_get_ndim(value[0]) if len(value) else 0)
    return len(value.shape) if hasattr(value, "shape") else int(hasattr(value, "__len__"))


def _stack_arrays(arrays: list[Any]) -> Any:
    """`numpy.stack` dispatches to CuPy and Dask."""
    first = arrays[0]
    if hasattr(first, "data_ptr"):
        import torch

        return torch.stack(arrays)
    with select_device(first):
        return (first.__array_namespace__() if hasattr(first, "__array_namespace__") else np).stack(arrays)
