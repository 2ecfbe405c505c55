"""Builds the task graphs. A binner is the value of a Dask array with no axes."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from hotbin._adapters import to_numpy
from hotbin._core import dtypes
from hotbin._core.dtypes import FLOAT64, INT64, DType
from hotbin._dispatch import deferred
from hotbin._dispatch.bin_arguments import BinArguments, create_binner, infer_edge_dtype
from hotbin._dispatch.histogram import split_columns
from hotbin._dispatch.validation import Axis, Function, Inputs, validate_inputs
from hotbin._integrations.dask import tasks
from hotbin._integrations.dask.recomputation import recompute_after

# The number of partial results that one task adds. Each is as large as the result.
FAN_IN = 8


class LazyBins(NamedTuple):
    """The data is computed after the `dependencies`, which may themselves read it. See also `tasks.count_chunk`."""

    binners: Sequence[Any]
    bin_counts: Sequence[float]
    dependencies: Sequence[Any] = ()
    automatic_columns: tuple[tuple[int, bool], ...] = ()


def bincount(
    x: Any,
    weights: Any,
    minlength: Any,
    length: Any,
    axis: Axis,
    where: Any,
    out: Any,
    accumulate: Any,
    deterministic: bool | None,
    backend: str | None,
) -> Any:
    inputs, bin_count, is_final = deferred.validate_bincount(
        x, weights, minlength, length, axis, where, out, accumulate, backend
    )
    return _build_sums(inputs, build_index_bins(inputs, bin_count, is_final), bool(deterministic))


def histogram(
    function: Function,
    sample: Any,
    bins: Any,
    ranges: Any,
    density: bool,
    weights: Any,
    axis: Axis,
    where: Any,
    deterministic: bool | None,
    shared_edges: bool = True,
) -> tuple[Any, list[Any]]:
    columns = split_columns(sample) if function == "histogramdd" else sample
    inputs = validate_inputs(function, columns, weights, where, axis)
    all_arguments = deferred.validate_bins(function, inputs, bins, ranges, shared_edges)
    if (arguments := all_arguments[0]).is_per_row:
        arguments = arguments._replace(edge_dtype=infer_edge_dtype(inputs.columns[0].dtype, arguments))
        return _build_row_histogram(inputs, arguments, density, bool(deterministic))
    lazy_bins, edges = build_range_bins(inputs, all_arguments)
    sums = _build_sums(inputs, lazy_bins, bool(deterministic))
    return _build_density(inputs, sums, edges, bool(deterministic)) if density else sums, edges


def build_index_bins(inputs: Inputs, bin_count: int, is_final: bool) -> LazyBins:
    """Unless `is_final`, `bin_count` is a minimum."""
    if is_final:
        return LazyBins([_build_value(tasks.get_constant, bin_count)], [bin_count])
    infer_binner = partial(tasks.infer_index_binner, inputs.columns[0].name, inputs.batch_shape)
    binner = _build_value(infer_binner, bin_count, *_build_extrema(inputs, 0))
    return LazyBins([binner], [math.nan], [binner], ((0, False),))


def build_range_bins(inputs: Inputs, all_arguments: Sequence[BinArguments]) -> tuple[LazyBins, list[Any]]:
    """Bins that all rows share, and each column's edges."""
    binners, edges, dependencies = [], [], []
    for index, (column, arguments) in enumerate(zip(inputs.columns, all_arguments, strict=True)):
        edge_dtype = infer_edge_dtype(column.dtype, arguments)
        arguments, pending = arguments._replace(edge_dtype=edge_dtype), arguments.pending_arrays
        if arguments.is_automatic or pending:
            sources = [each.array for each in pending] or _build_extrema(inputs, index, arguments.is_finite)
            description = arguments.fill_pending(map(deferred.drop_array, pending))
            binner = _build_value(partial(tasks.create_pending_binner, column.dtype), description, *sources)
            dependencies.append(binner)
        else:
            binner = _build_value(tasks.get_constant, create_binner(column.dtype, arguments))
        binners.append(binner)
        meta, new_axes = create_meta(inputs, edge_dtype, 1), {"e": arguments.edge_count}
        edges.append(da.blockwise(partial(tasks.copy_edges, meta), "e", binner, "", new_axes=new_axes, meta=meta))
    automatic_columns = tuple((index, each.is_finite) for index, each in enumerate(all_arguments) if each.is_automatic)
    return LazyBins(binners, [each.bin_count for each in all_arguments], dependencies, automatic_columns), edges


def _build_row_histogram(
    inputs: Inputs, arguments: BinArguments, density: bool, deterministic: bool
) -> tuple[Any, list[Any]]:
    """With a range for each row. The extrema keep the reduced axes, so that each chunk gets those of its rows."""
    axes = tuple(range(len(inputs.columns[0].shape)))
    batch_axes = tuple(axis for axis in axes if axis not in inputs.axes)
    pairs = _build_chunk_extrema(
        inputs, partial(tasks.find_chunk_row_extrema, drop_arrays(inputs), arguments.is_finite), 0, inputs.axes
    )
    # Dask's own `min` and `max` refuse blocks without rows.
    minima, maxima = (
        da.reduction(pairs[..., index], function, function, inputs.axes, keepdims=True, dtype=pairs.dtype)
        for index, function in enumerate((np.min, np.max))
    )
    barrier = _build_value(partial(tasks.check_row_extrema, inputs.axes), arguments, minima, maxima)
    ranges = da.blockwise(
        partial(tasks.RowRanges, inputs.axes),
        axes,
        *(barrier, (), minima, axes, maxima, axes),
        meta=np.empty((0,) * len(axes), object),
    )
    meta = create_meta(inputs, np.dtype(arguments.edge_dtype), len(batch_axes) + 1)
    edges = da.blockwise(
        partial(tasks.compute_row_edges, meta),
        (*batch_axes, len(axes)),
        ranges,
        axes,
        new_axes={len(axes): arguments.edge_count},
        meta=meta,
    )
    sums = _build_sums(inputs, LazyBins([ranges], [arguments.bin_count], [barrier]), deterministic)
    return _build_density(inputs, sums, [edges], deterministic) if density else sums, [edges]


def map_chunks(task: Callable[..., Any], inputs: Inputs, bins: LazyBins, dtype: DType, token: str) -> Any:
    """The results of `task(inputs, *binners, *chunks)`. Each reduced axis has one index for each chunk."""
    arrays = align_chunks(inputs)
    ndim, arrays = arrays[0].ndim, recompute_after(arrays, bins.dependencies) if bins.dependencies else arrays
    bin_axes = {axis: (extent,) for axis, extent in enumerate(bins.bin_counts, ndim)}
    return da.blockwise(
        partial(task, drop_arrays(inputs)),
        (*range(ndim), *bin_axes),
        *add_indices([*bins.binners, *arrays], ndim),
        token=token,
        new_axes=bin_axes,
        adjust_chunks=dict.fromkeys(inputs.axes, 1),
        align_arrays=False,
        meta=create_meta(inputs, dtype, ndim + len(bin_axes)),
    )


def has_split_rows(inputs: Inputs) -> bool:
    return any(inputs.columns[0].array.numblocks[axis] > 1 for axis in inputs.axes)


def _build_sums(inputs: Inputs, bins: LazyBins, deterministic: bool) -> Any:
    dtype = inputs.sum_dtype
    if deterministic and dtype != INT64 and has_split_rows(inputs):
        raise ValueError(
            "`deterministic=True` cannot sum float `weights` across Dask chunks, since the bits would depend on the "
            "chunking; rechunk the reduced axes to one chunk, or use integer weights"
        )
    partial_sums = map_chunks(
        partial(tasks.count_chunk, deterministic, bins.automatic_columns), inputs, bins, dtype, "hotbin-count"
    )
    if dtype != INT64 or inputs.weights is None:
        return partial_sums.sum(inputs.axes, split_every=FAN_IN)
    meta = create_meta(inputs, dtype, partial_sums.ndim - len(inputs.axes))
    add_sums = tasks.add_integer_sums
    return da.reduction(partial_sums, add_sums, add_sums, inputs.axes, dtype=dtype, split_every=FAN_IN, meta=meta)


def _build_extrema(inputs: Inputs, index: int, is_finite_only: bool = False) -> list[Any]:
    """The minimum and the maximum of a column, as `tasks.convert_extrema` takes them."""
    axes = tuple(range(len(inputs.columns[0].shape)))
    pairs = _build_chunk_extrema(
        inputs, partial(tasks.find_chunk_extrema, drop_arrays(inputs), index, is_finite_only), index, axes
    )
    return [pairs.min(axes)[0], pairs.max(axes)[1]]


def _build_chunk_extrema(inputs: Inputs, task: Callable[..., Any], index: int, reduced_axes: Sequence[int]) -> Any:
    arrays = align_chunks(inputs)
    axes = tuple(range(arrays[0].ndim))
    return da.blockwise(
        task,
        (*axes, len(axes)),
        *add_indices(arrays, len(axes)),
        token="hotbin-extrema",
        new_axes={len(axes): 2},
        adjust_chunks=dict.fromkeys(reduced_axes, 1),
        align_arrays=False,
        meta=np.empty((0,) * (len(axes) + 1), dtypes.get_value_dtype(inputs.columns[index].dtype)),
    )


def _build_density(inputs: Inputs, sums: Any, edges: Sequence[Any], deterministic: bool) -> Any:
    axes = tuple(range(sums.ndim))
    return da.blockwise(
        partial(tasks.compute_chunk_density, deterministic),
        axes,
        *(sums, axes),
        *[
            part
            for each, axis in zip(edges, axes[-len(edges) :], strict=True)
            for part in (each, (*axes[: each.ndim - 1], axis))
        ],
        token="hotbin-density",
        align_arrays=False,
        meta=create_meta(inputs, np.promote_types(sums.dtype, FLOAT64), sums.ndim),
    )


def _build_value(function: Callable[..., Any], constant: Any, *arrays: Any) -> Any:
    """The lazy value of `function(constant, *arrays)`, which receives each array in one piece."""
    indexed = [part for each in arrays for part in (each, tuple(range(each.ndim)))]
    meta = np.empty((), object)
    return da.blockwise(partial(function, constant), (), *indexed, token="hotbin-bins", concatenate=True, meta=meta)


def align_chunks(inputs: Inputs) -> list[Any]:
    """The operands other than scalars, as Dask arrays whose chunks match or broadcast."""
    data = inputs.columns[0].array
    arrays = [data]
    for operand in inputs.operands[1:]:
        if isinstance(operand.array, np.generic):
            continue
        array = operand.array if isinstance(operand.array, da.Array) else da.from_array(to_numpy(operand.array), -1)
        chunks = []
        for actual, expected in zip(array.chunks, data.chunks[data.ndim - array.ndim :], strict=True):
            is_known = not math.isnan(sum(actual) + sum(expected))
            if not is_known and actual != (1,) and len(actual) != len(expected):
                raise ValueError(
                    f"`{operand.name}` cannot be matched with chunks of unknown size; call compute_chunk_sizes() first"
                )
            chunks.append((1,) if sum(actual) == 1 != sum(expected) else expected if is_known else actual)
        arrays.append(array.rechunk(tuple(chunks)))
    return arrays


def add_indices(arrays: Sequence[Any], ndim: int) -> list[Any]:
    return [part for array in arrays for part in (array, tuple(range(ndim - array.ndim, ndim)))]


def drop_arrays(inputs: Inputs) -> Inputs:
    return deferred.replace_operands(inputs, [*map(deferred.drop_array, inputs.operands)])._replace(units=())


def create_meta(inputs: Inputs, dtype: DType, ndim: int) -> Any:
    """An empty array of the library of the chunks' results."""
    return tasks.convert_like(np.empty((0,) * ndim, dtype), da.utils.meta_from_array(inputs.columns[0].array))
