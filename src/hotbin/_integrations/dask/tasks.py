"""The functions that Dask's workers run. `inputs` describes the whole arrays, and their chunks follow it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.core import flatten

from hotbin._adapters import ADAPTERS, describe_array, to_numpy
from hotbin._adapters.base import ArrayAdapter, Shape
from hotbin._adapters.containers import unwrap_bin_argument
from hotbin._core import dtypes
from hotbin._core.binning.binners import Binner, RangeBinner
from hotbin._core.dtypes import FLOAT64, DType, HostArray
from hotbin._core.plan import HOST, Extrema
from hotbin._core.reductions import check_merged_sums
from hotbin._dispatch.bin_arguments import BinArguments, create_binner, resolve_range
from hotbin._dispatch.bincount import infer_length
from hotbin._dispatch.density import compute_host_density
from hotbin._dispatch.execution import count_indices, count_values, find_extrema
from hotbin._dispatch.grids import find_row_extrema
from hotbin._dispatch.histogram import compute_histogram
from hotbin._dispatch.operands import Call, prepare_call
from hotbin._dispatch.ranges import convert_row_extrema, create_automatic_binner, create_finite_binner
from hotbin._dispatch.validation import Inputs, Masks, check_result_size, check_same_device

_CHANGE_MESSAGE = (
    "`{}` changed between the pass that found its range and the pass that counts it; "
    "persist() it first, or pass `range` or `length`"
)


@dataclass(frozen=True)
class RowRanges:
    """The extrema of a block of rows, in which each of the reduced `axes` has the extent 1."""

    axes: tuple[int, ...]
    arguments: BinArguments
    minima: HostArray
    maxima: HostArray

    def prepare_extrema(self, adapter: ArrayAdapter = ADAPTERS[np.ndarray], device: int = HOST) -> Call:
        return convert_row_extrema(adapter, device, self.minima.squeeze(self.axes), self.maxima.squeeze(self.axes))


def count_chunk(
    deterministic: bool, automatic_columns: Sequence[tuple[int, bool]], inputs: Inputs, *binners_and_chunks: Any
) -> Any:
    """One chunk's result, in which each reduced axis has the extent 1.

    `automatic_columns` has the index of each column whose range came from the data, and whether it is "finite".
    """
    binners, chunks = binners_and_chunks[: len(inputs.columns)], binners_and_chunks[len(inputs.columns) :]
    call = prepare_chunks(inputs, chunks, deterministic)
    if isinstance(binners[0], RowRanges):
        binners = (_create_row_binner(binners[0], call),)
    if isinstance(binners[0], int):
        sums = count_indices(call, binners[0], may_synchronize=True)
    else:
        sums = count_values(call, binners, may_synchronize=True)
    if automatic_columns and (inputs.weights is not None or sums.sum() != chunks[0].size):
        check_automatic_ranges(automatic_columns, inputs, call, binners)
    return sums[(*[None if axis in inputs.axes else slice(None) for axis in range(chunks[0].ndim)], ...)]


def add_integer_sums(partial_sums: Any, axis: tuple[int, ...], keepdims: bool) -> Any:
    sums = partial_sums.sum(axis, keepdims=keepdims)
    check_merged_sums(sums, partial_sums.sum(axis, FLOAT64, keepdims=keepdims))
    return sums


def find_chunk_extrema(inputs: Inputs, index: int, is_finite_only: bool, *chunks: Any) -> HostArray:
    """The minimum and the maximum of one column's chunk, or the identities of both if it has no values."""
    dtype = dtypes.get_value_dtype(inputs.columns[index].dtype)
    identities = (math.inf, -math.inf) if dtype.kind == "f" else dtypes.get_integer_limits(dtype)[::-1]
    extrema = find_extrema(prepare_chunks(inputs, chunks, False), index, is_finite_only)
    return np.array(extrema or identities, dtype, ndmin=chunks[0].ndim + 1)


def find_chunk_row_extrema(inputs: Inputs, is_finite: bool, *chunks: Any) -> HostArray:
    call = prepare_chunks(inputs, chunks, False)
    if not is_finite and dtypes.is_float(dtype := inputs.columns[0].dtype):
        resolve_range(dtype, None, find_extrema(call))
    return np.expand_dims(np.stack(find_row_extrema(call), -1), inputs.axes)


def check_row_extrema(
    axes: tuple[int, ...], arguments: BinArguments, minima: HostArray, maxima: HostArray
) -> BinArguments:
    """Raise where `range=None` does for any row."""
    if not arguments.is_finite:
        create_automatic_binner(RowRanges(axes, arguments, minima, maxima).prepare_extrema(), 0, arguments)
    return arguments


def compute_row_edges(meta: Any, ranges: Any) -> Any:
    ranges = unwrap_block(ranges)
    _, (edges,) = compute_histogram(ranges.prepare_extrema(), [ranges.arguments], False, False)
    return convert_like(edges, meta)


def unwrap_block(block: Any) -> Any:
    """Dask wraps a block in one list for each reduced axis."""
    return next(flatten([block]))


def convert_like(array: HostArray, template: Any) -> Any:
    """`array` in the library and on the device of `template`."""
    argument = describe_array(template, "")
    return argument.adapter.from_numpy(array, argument.device)


def convert_extrema(minimum: Any, maximum: Any) -> Extrema:
    return None if minimum > maximum else (minimum.item(), maximum.item())


def get_constant(binner: Binner) -> Binner:
    return binner


def create_pending_binner(dtype: DType, arguments: BinArguments, *sources: Any) -> RangeBinner:
    if arguments.is_automatic:
        create = create_finite_binner if arguments.is_finite else create_binner
        return create(dtype, arguments, convert_extrema(*sources))
    values = (to_numpy(unwrap_bin_argument(each, None, arguments.name)) for each in sources)
    return create_binner(dtype, arguments.fill_pending(values))


def infer_index_binner(name: str, batch_shape: Shape, minlength: int, *extrema: Any) -> int:
    length = infer_length(convert_extrema(*extrema), minlength, name)
    check_result_size(batch_shape, [length], f"`{name}`")
    return length


def copy_edges(meta: Any, binner: RangeBinner) -> Any:
    return convert_like(np.array(binner.edges), meta)


def compute_chunk_density(deterministic: bool, sums: Any, *edges: Any) -> Any:
    return convert_like(compute_host_density(to_numpy(sums), [*map(to_numpy, edges)], deterministic), sums)


def prepare_chunks(inputs: Inputs, chunks: Sequence[Any], deterministic: bool) -> Call:
    remaining, arrays = iter(chunks), []
    data = describe_array(chunks[0], inputs.columns[0].name)
    for operand in inputs.operands:
        arrays.append(next(remaining) if operand.array is None else operand.array)
        if operand.array is not None:
            continue
        name, _, _, dtype, shape, _ = chunk = describe_array(arrays[-1], operand.name)
        extents = zip(shape[::-1], operand.shape[::-1], data.shape[::-1], strict=False)
        if len(shape) != len(operand.shape) or any(own != expected and full != 1 for own, full, expected in extents):
            raise ValueError(
                f"a chunk of `{name}` has shape {shape}, which does not broadcast to the data's {data.shape}"
            )
        if dtype != operand.dtype:
            raise TypeError(f"`{name}` claims dtype {operand.dtype}, but has a chunk of {dtype}; use astype()")
        check_same_device(chunk, data)
    column_count, first_mask = len(inputs.columns), len(arrays) - len(inputs.masks)
    masks = Masks(
        (mask.filled(not value) if isinstance(mask, np.ma.MaskedArray) else mask, value)
        for mask, (_, value) in zip(arrays[first_mask:], inputs.masks, strict=True)
    )
    weights = inputs.weights and arrays[column_count]
    axes = inputs.axes if inputs.batch_shape else None
    return prepare_call("histogramdd", arrays[:column_count], weights, masks or None, axes, deterministic)


def _create_row_binner(ranges: RowRanges, call: Call) -> Binner:
    """A `RowBinner` would clamp values that have left their range, so they are checked first."""
    minima, maxima = (np.expand_dims(each, ranges.axes) for each in find_row_extrema(call))
    if (minima < ranges.minima).any() or (maxima > ranges.maxima).any():
        raise RuntimeError(_CHANGE_MESSAGE.format("a"))
    return create_automatic_binner(ranges.prepare_extrema(call[0].adapter, call[0].data.device), 0, ranges.arguments)


def check_automatic_ranges(
    automatic_columns: Sequence[tuple[int, bool]], inputs: Inputs, call: Call, binners: Sequence[Any]
) -> None:
    for index, is_finite in automatic_columns:
        extrema, binner = find_extrema(call, index, is_finite), binners[index]
        low, high = (0, binner - 1) if isinstance(binner, int) else (binner.low, binner.high)
        if extrema is not None and not low <= extrema[0] <= extrema[1] <= high:
            raise RuntimeError(_CHANGE_MESSAGE.format(inputs.columns[index].name))
