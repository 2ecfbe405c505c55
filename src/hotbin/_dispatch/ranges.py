"""Automatic ranges that are found and built on the data's device: `range="finite"`, and a range for each row."""

from math import prod
from typing import Any

import numpy as np

from hotbin._adapters.base import ArrayAdapter
from hotbin._core import dtypes, reductions
from hotbin._core.binning.binners import RangeBinner, RowBinner, get_binner_spec, get_capacity
from hotbin._core.binning.edge_search import create_edge_search_binner
from hotbin._core.binning.ranges import RANGE_FIELD_COUNT, STATUS, RangeStatus
from hotbin._core.binning.times import widen_time_range
from hotbin._core.dtypes import FLOAT32, FLOAT64, DType, HostArray
from hotbin._core.plan import HOST, Extrema
from hotbin._dispatch.bin_arguments import FINITE_HINT, BinArguments, create_binner, infer_edge_dtype, resolve_range
from hotbin._dispatch.execution import count_with_edges, find_extrema
from hotbin._dispatch.operands import Call, prepare_call
from hotbin._dispatch.plan_cache import get_cache_entry, insert_cache_entry
from hotbin._dispatch.planner import create_data_problem, remove_weights


def create_automatic_binner(call: Call, index: int, arguments: BinArguments) -> RangeBinner | RowBinner:
    """The binner of column `index`. On a GPU this waits for the stream, unless `arguments.is_finite`."""
    spec, _, layout, _, batch_shape, (columns, _, where, _) = call
    dtype = spec.column_dtypes[index]
    if arguments.is_per_row and layout:
        binner = find_ranges(call, arguments)
        return binner if arguments.is_finite else check_ranges(call, binner)
    if arguments.is_per_row:
        shared = create_edge_search_binner(dtype, create_binner(dtype, arguments).edges)
        edges = np.tile(shared.edges, (*batch_shape, 1))
        return shared._replace(spec=shared.spec._replace(is_per_row=True), edges=edges)
    if not (arguments.is_finite and layout):
        return create_binner(dtype, arguments, find_extrema(call, index))
    if spec.backend_name != "cuda":
        return create_finite_binner(dtype, arguments, find_extrema(call, index, True))
    if batch_shape or len(columns) > 1:
        call = prepare_call("histogram", (columns[index],), None, where)
    return find_ranges(call, arguments)


def create_finite_binner(dtype: DType, arguments: BinArguments, extrema: Extrema) -> RangeBinner:
    """The binner for finite `extrema` on the host. It has the edges that `find_ranges` builds on any device."""
    if extrema is None:
        return create_binner(
            dtype, arguments._replace(edge_dtype=arguments.edge_dtype or infer_edge_dtype(dtype, arguments))
        )
    if dtypes.is_time(dtype):
        return create_binner(dtype, arguments, widen_time_range(int(extrema[0]), int(extrema[1]), arguments.bins))
    try:
        return create_binner(dtype, arguments, extrema)
    except ValueError:
        call = prepare_call("histogram", (np.array(extrema, dtypes.get_value_dtype(dtype)),))
        _, (edges,) = count_with_edges(call, [find_ranges(call, arguments)], False, False)
        return create_edge_search_binner(dtype, edges)


def convert_row_extrema(adapter: ArrayAdapter, device: int, minima: HostArray, maxima: HostArray) -> Call:
    """A call on `device` whose rows have these extrema. A row whose extrema are reversed has no values."""
    operands = np.stack([minima, maxima], -1), np.asarray(minima <= maxima)[..., None]
    pairs, has_values = (adapter.from_numpy(each, device) for each in operands)
    return prepare_call("histogram", (pairs,), None, has_values, -1)


def find_finite_range(call: Call) -> tuple[Any, Any]:
    """The `range` with which an estimator sees only the finite values. This waits for a GPU."""
    return resolve_range(call[0].column_dtypes[0], None, find_extrema(call, 0, True))


def find_ranges(call: Call, arguments: BinArguments) -> RowBinner:
    """A range for each row of a call that has one column, and elements. This never waits for a GPU."""
    spec, pointers, layout, layout_class, batch_shape, _ = remove_weights(call)
    _, bin_count, _, common_dtype, edge_dtype, is_finite, is_per_row = arguments
    key = spec, layout_class, "range", get_capacity(bin_count), is_finite, is_per_row, common_dtype, edge_dtype
    plan = get_cache_entry(key) or insert_cache_entry(key, _create_plan(call, arguments))
    return plan(pointers, layout, prod(batch_shape), bin_count)


def check_ranges(call: Call, binner: RowBinner) -> RowBinner:
    """Raise where NumPy does for a row. This waits for a GPU."""
    spec, batch_shape, statuses = call[0], call[4], np.empty(binner.row_count, binner.spec.step_dtype)
    if spec.data.device == HOST:
        statuses = binner.parameters.view(statuses.dtype)[STATUS * statuses.size :]
    else:
        spec.backend.read_array(binner.parameters + STATUS * statuses.nbytes, statuses, spec.device)
    if statuses.max() < RangeStatus.NOT_FINITE.value:
        return binner
    row = int((statuses >= RangeStatus.NOT_FINITE).argmax())
    name = f"row {[*map(int, np.unravel_index(row, batch_shape))]}" if batch_shape else "`a`"
    messages = {
        RangeStatus.NOT_FINITE: f"autodetected range of {name} is not finite",
        RangeStatus.WIDENED: f"Too many bins for data range. Cannot create {binner.bin_count} finite-sized bins of "
        f"{binner.spec.edge_dtype} for {name}",
        RangeStatus.HALVED: f"autodetected range of {name} is too wide for {binner.spec.edge_dtype} edges",
    }
    raise ValueError(messages[RangeStatus(int(statuses[row]))] + FINITE_HINT)


def _create_plan(call: Call, arguments: BinArguments) -> Any:
    spec, is_joint = call[0], arguments.common_dtype is not None
    step_dtype = infer_edge_dtype(spec.column_dtypes[0], arguments)
    edge_dtype = step_dtype if arguments.edge_dtype is None else arguments.edge_dtype
    assert step_dtype in (FLOAT32, FLOAT64)
    binner_spec = get_binner_spec(
        "range", get_capacity(arguments.bins), edge_dtype, step_dtype, is_per_row=arguments.is_per_row
    )
    problem = create_data_problem(call, reductions.FINITE_EXTREMA if arguments.is_finite else reductions.EXTREMA)
    launch = spec.backend.create_range_plan(problem._replace(binners=(binner_spec,)), spec.device)
    # As in `create_uniform_binner`, inner edges may coincide in a joint histogram, or after an additional rounding.
    may_coincide, row_bytes = is_joint or edge_dtype != step_dtype, RANGE_FIELD_COUNT * step_dtype.itemsize
    allocate = spec.device.allocate if spec.data.device != HOST else lambda size: (None, np.empty(size, np.uint8))

    def build_ranges(pointers: Any, layout: Any, row_count: int, bin_count: int) -> RowBinner:
        owner, ranges = allocate(row_count * row_bytes)
        launch(pointers, layout, ranges, row_count, bin_count, may_coincide)
        return tuple.__new__(RowBinner, (binner_spec, bin_count, row_count, ranges, owner, None))

    return build_ranges
