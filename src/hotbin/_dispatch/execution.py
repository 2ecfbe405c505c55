"""The reductions that every caller uses. Each looks up its plan, or creates it, and runs it."""

from collections.abc import Hashable, Sequence
from math import prod
from typing import Any

from hotbin._core.binning.binners import (
    FLOW_BIN_COUNT,
    MAX_EXACT_CAPACITY,
    RangeBinner,
    RowBinner,
    get_binner_spec,
    get_capacity,
)
from hotbin._core.plan import Extrema, ExtremaLauncher, Pointer
from hotbin._dispatch.density import compute_density
from hotbin._dispatch.operands import Call, get_size_bits, prepare_call
from hotbin._dispatch.plan_cache import get_cache_entry, insert_cache_entry
from hotbin._dispatch.planner import Plan, create_extrema_plan, create_plan
from hotbin._dispatch.validation import MAX_RESULT_SIZE, check_result_size


def count_indices(
    call: Call,
    bin_count: int,
    out: Any = None,
    accumulate: bool = False,
    may_synchronize: bool = False,
    alias: Hashable = None,
) -> Any:
    """Count the indices in `[0, bin_count)`, a valid bin count. The plan is also cached under `alias`."""
    spec, pointers, layout, layout_class, batch_shape, _ = call
    capacity = bin_count if bin_count <= MAX_EXACT_CAPACITY else get_capacity(bin_count)
    binners = (bin_count,)
    shape = batch_shape + binners
    if batch_shape and prod(shape) > MAX_RESULT_SIZE:
        check_result_size(batch_shape, binners, "`x`" if may_synchronize else "`length`")
    key = spec, layout_class, capacity, accumulate, may_synchronize
    plan = get_cache_entry(key) or _create_index_plan(key, call)
    if alias is not None:
        insert_cache_entry(alias, plan)
    return plan(pointers, layout, shape, binners, out, ())


def _create_index_plan(key: tuple[Any, ...], call: Call) -> Plan:
    """Small calls on the CPU share a plan between lengths, since planning takes as long as five of them."""
    spec, layout_class, capacity, *options = key
    if spec.backend_name == "cpu":
        capacity = spec.backend.select_capacity(capacity, 2 ** get_size_bits(layout_class) - 1)
    shared_key = spec, layout_class, capacity, *options
    plan = get_cache_entry(shared_key) or create_plan(shared_key, call, [get_binner_spec("index", capacity)])
    return insert_cache_entry(key, plan)


def count_values(
    call: Call,
    binners: Sequence[RangeBinner | RowBinner],
    out: Any = None,
    accumulate: bool = False,
    may_synchronize: bool = False,
    edge_outputs: Sequence[Pointer] = (),
) -> Any:
    """Count with one binner for each column. The caller has checked the result's size."""
    spec, pointers, layout, layout_class, shape, _ = call
    binner_specs: tuple[Any, ...] = ()
    for binner in binners:
        binner_specs += (binner.spec,)
        shape += (binner.bin_count + FLOW_BIN_COUNT if binner.flow_bins else binner.bin_count,)
    key = spec, layout_class, binner_specs, accumulate, may_synchronize
    plan = get_cache_entry(key) or create_plan(key, call, binner_specs)
    return plan(pointers, layout, shape, binners, out, edge_outputs)


def count_with_edges(call: Call, binners: Sequence[Any], density: bool, may_synchronize: bool) -> tuple[Any, list[Any]]:
    """`count_values` or its density, and each binner's edges as a new array. No binner has flow bins."""
    spec, pointers, layout, layout_class, shape, _ = call
    binner_specs: tuple[Any, ...] = ()
    edges, edge_outputs = [], []
    for binner in binners:
        binner_spec, bin_count = binner.spec, binner.bin_count
        binner_specs += (binner_spec,)
        shape += (bin_count,)
        array, pointer = spec.get_edge_allocator(binner_spec.edge_dtype)(
            (*call[4], bin_count + 1)
            if binner_spec.is_per_row
            else (bin_count + 1 if bin_count else binner.edges.size,)
        )
        edges.append(array)
        edge_outputs.append(pointer)
    key = spec, layout_class, binner_specs, False, may_synchronize
    plan = get_cache_entry(key) or create_plan(key, call, binner_specs)
    sums = plan(pointers, layout, shape, binners, None, edge_outputs)
    return compute_density(spec, sums, edges, binners) if density else sums, edges


def find_extrema(call: Call, column_index: int = 0, is_finite_only: bool = False) -> Extrema:
    """The extrema of one column's unmasked values, over all axes. On a GPU this waits for the stream."""
    spec, pointers, layout, layout_class, batch_shape, (columns, weights, where, _) = call
    key = spec, layout_class, column_index, is_finite_only
    # A column among other contiguous operands has the same layout on its own.
    is_flat = type(layout_class) is int and layout and where is None
    if is_flat and (plan := get_cache_entry(key)):
        return plan((pointers[column_index],), layout)
    if weights is not None or len(columns) > 1 or batch_shape:
        call = prepare_call("histogram", (columns[column_index],), None, where)
    if not call[2]:
        return None
    plan = get_extrema_plan(call, is_finite_only)
    return (insert_cache_entry(key, plan) if is_flat else plan)(call[1], call[2])


def get_extrema_plan(call: Call, is_finite_only: bool) -> ExtremaLauncher:
    """`call` has elements, one column, one row and no weights."""
    key = call[0], call[3], is_finite_only
    return get_cache_entry(key) or create_extrema_plan(key, call, is_finite_only)
