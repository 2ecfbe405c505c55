"""Exact quantiles of Dask arrays: by chunk where rows fit in one, and otherwise by the passes of a `RankSearch`."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.core import flatten

from hotbin._adapters import describe_array, to_numpy
from hotbin._adapters.base import Argument, Shape
from hotbin._backends.cpu.quantiles import search, tuning
from hotbin._backends.cpu.quantiles.long_rows import run_pass
from hotbin._backends.cpu.quantiles.search import RankSearch
from hotbin._core import reductions
from hotbin._core.dtypes import HostArray
from hotbin._core.plan import HOST
from hotbin._dispatch.planner import create_data_problem
from hotbin._dispatch.quantile import QuantileOptions, check_row_size, compute_quantiles, parse_arguments
from hotbin._dispatch.validation import Axis, Inputs, validate_inputs
from hotbin._integrations.dask.graphs import FAN_IN, add_indices, align_chunks, create_meta, drop_arrays, has_split_rows
from hotbin._integrations.dask.recomputation import recompute_after
from hotbin._integrations.dask.tasks import convert_like, prepare_chunks, unwrap_block

# The bits of the first pass, the rows that one search has, and the bins of their tables in a later pass.
_GRID_BITS, _MAX_SEARCH_ROWS, _MAX_TABLE_BINS = 16, 16, 2**21


class _Request(NamedTuple):
    inputs: Inputs
    q: HostArray
    options: QuantileOptions

    def create_search(self, batch_shape: Shape) -> RankSearch:
        dtype, row_count = self.inputs.columns[0].dtype, math.prod(batch_shape)
        selection, grid = self.options.create_selection(dtype), search.create_grid(dtype, _GRID_BITS, self.q)
        return RankSearch(dtype, selection, self.q, self.options.method, row_count, grid, _MAX_TABLE_BINS)


class _Progress(NamedTuple):
    """A pass's result for a block of rows, or the search after it."""

    batch_shape: Shape
    value: Any


def quantile(a: Any, q: Any, axis: Axis, method: str, keepdims: bool, where: Any, skips_nan: bool) -> Any:
    inputs = validate_inputs("histogram", (a,), None, where, axis)
    data = inputs.columns[0]
    q, options = parse_arguments(q, method, skips_nan, data)
    if type(q) is Argument:
        raise TypeError("`q` must not be lazy; compute() it first")
    if math.prod(inputs.batch_shape):
        check_row_size(data.size, options)
    inputs = _rechunk_rows(inputs, q.size)
    request, arrays = _Request(drop_arrays(inputs), q, options), align_chunks(inputs)
    ndim, dtype = arrays[0].ndim, options.create_selection(data.dtype).result_dtype
    batch_axes = [each for each in range(ndim) if each not in inputs.axes]
    meta = create_meta(inputs, dtype, len(batch_axes) + 1)
    if not has_split_rows(inputs):
        function, sources = partial(_select_in_chunk, request), add_indices(arrays, ndim)
    else:
        function, sources = partial(_write_quantiles, meta), [_build_searches(request, arrays, batch_axes), batch_axes]
    rows = da.blockwise(
        function,
        (*batch_axes, ndim),
        *sources,
        token="hotbin-quantile",
        new_axes={ndim: q.size},
        align_arrays=False,
        meta=meta,
    )
    rows = da.moveaxis(rows, -1, 0)
    if keepdims:
        rows = rows[(slice(None), *[None if each in inputs.axes else slice(None) for each in range(ndim)])]
    if len(options.q_shape) == 2:
        return da.stack([rows[start : start + options.q_shape[1]] for start in range(0, q.size, options.q_shape[1])])
    return rows if options.q_shape else rows[0]


def _rechunk_rows(inputs: Inputs, q_count: int) -> Inputs:
    """Whole rows, if a chunk has too little of each to amortise a table. Otherwise few rows in each chunk."""
    array, axes = inputs.columns[0].array, inputs.axes
    if not has_split_rows(inputs) or math.isnan(array.size):
        return inputs
    row_size, part_size = (math.prod([shape[axis] for axis in axes]) for shape in (array.shape, array.chunksize))
    chunk_size, chunks = math.prod(array.chunksize), dict.fromkeys(axes, -1)
    if q_count and (row_size > chunk_size or part_size >= 2**_GRID_BITS):
        chunks, row_limit = {}, max(min(_MAX_SEARCH_ROWS, tuning.MAX_RANK_COUNT // (2 * q_count)), 1)
    else:
        row_limit = max(chunk_size // max(row_size, 1), 1)
    for axis in reversed(range(array.ndim)):
        if axis not in axes:
            extent = max(array.chunksize[axis], 1)
            chunks[axis] = array.chunks[axis] if extent <= row_limit else row_limit
            row_limit //= min(extent, row_limit)
    array = array.rechunk(chunks)
    return inputs._replace(columns=(inputs.columns[0]._replace(array=array),))


def _build_searches(request: _Request, arrays: list[Any], batch_axes: list[int]) -> Any:
    """The complete search of each block of rows. The graph has the passes that the least favourable data needs."""
    data, axes, ndim = arrays[0], request.inputs.axes, arrays[0].ndim
    row_count = math.prod([max(data.chunks[axis]) for axis in batch_axes])
    leaf_count = math.inf if math.isnan(row_count) else max(2 * row_count * request.q.size, 1)
    digit_bits = search.select_digit_bits(int(min(leaf_count, _MAX_TABLE_BINS)), _MAX_TABLE_BINS)
    pass_count = 1 + max(-(-(8 * data.dtype.itemsize - _GRID_BITS) // digit_bits), 0)
    searches, chunks = None, arrays

    def build_step(function: Any, indices: Sequence[int], *sources: Any, **options: Any) -> Any:
        meta = np.empty((0,) * len(indices), object)
        return da.blockwise(
            function, indices, *sources, token="hotbin-search", align_arrays=False, meta=meta, **options
        )

    for _ in range(pass_count):
        previous = (None, None) if searches is None else (searches, batch_axes)
        if searches is not None:
            chunks = recompute_after(arrays, [build_step(_discard_searches, (), *previous)])
        results = build_step(
            partial(_run_chunk_pass, request),
            range(ndim),
            *previous,
            *add_indices(chunks, ndim),
            adjust_chunks=dict.fromkeys(axes, 1),
        )
        meta = np.empty((0,) * len(batch_axes), object)
        options = {"dtype": object, "split_every": FAN_IN, "concatenate": False, "meta": meta}
        total = da.reduction(results, _keep_result, _merge_results, axes, combine=_merge_results, **options)
        searches = build_step(partial(_advance_search, request), batch_axes, *previous, total, batch_axes)
    return searches


def _select_in_chunk(request: _Request, *chunks: Any) -> Any:
    call = prepare_chunks(request.inputs, [*map(unwrap_block, chunks)], False)
    return compute_quantiles(call, request.q, request.options)


def _run_chunk_pass(request: _Request, previous: _Progress | None, *chunks: Any) -> _Progress:
    if previous is not None and previous.value.is_complete:
        return _Progress(previous.batch_shape, None)
    # The passes run on the host.
    chunks = tuple(each if describe_array(each, "a").device == HOST else to_numpy(each) for each in chunks)
    _, pointers, layout, _, batch_shape, _ = call = prepare_chunks(request.inputs, chunks, False)
    if 0 in batch_shape:
        return _Progress(batch_shape, None)
    problem = create_data_problem(call, reductions.COUNT)
    state = request.create_search(batch_shape) if previous is None else previous.value
    return _Progress(batch_shape, run_pass(state, problem, pointers, layout and problem.layout))


def _keep_result(result: _Progress, axis: Any, keepdims: bool) -> _Progress:
    return result


def _merge_results(nested_results: Any, axis: Any, keepdims: bool) -> _Progress:
    batch_shapes, results = zip(*flatten([nested_results]), strict=True)
    return _Progress(batch_shapes[0], results[0] and search.merge_results(results))


def _advance_search(request: _Request, previous: _Progress | None, total: _Progress) -> _Progress:
    state = request.create_search(total.batch_shape) if previous is None else previous.value
    return _Progress(total.batch_shape, state if total.value is None else state.apply_pass(total.value))


def _discard_searches(searches: Any) -> None:
    """The next pass reads no chunk before this task has run."""


def _write_quantiles(meta: Any, progress: _Progress) -> Any:
    result = np.empty((*progress.batch_shape, progress.value.q.size), meta.dtype)
    progress.value.write_quantiles(result)
    return convert_like(result, meta)
