"""`reduce_by_index` and the binned statistics: the traced frontends, and their operators."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hotbin._adapters.torch import TORCH_DTYPES, get_numpy_dtype
from hotbin._core.reductions import LINEAR_STATISTICS
from hotbin._core.statistics import get_result_dtype
from hotbin._dispatch import statistics
from hotbin._dispatch.operands import prepare_call
from hotbin._dispatch.statistic_arguments import Request, parse_request
from hotbin._dispatch.validation import Axis, Function
from hotbin._integrations.torch import operators
from hotbin._integrations.torch.bins import (
    BINS_SCHEMA,
    infer_edges,
    pack_bins,
    parse_joint_bins,
    prepare_bins_batch,
    reads_values,
    unpack_bins,
)
from hotbin._integrations.torch.library import Arguments, Axes, define_operator, get_batch_shape, validate_size
from hotbin._integrations.torch.tracing import (
    are_traceable,
    call_eagerly,
    convert_axis,
    convert_operand,
    is_integer,
    split_sample,
)

# `statistics` has one word for each result.
_REQUEST_SCHEMA = "str statistics, int ddof, bool? deterministic"
_REDUCE_SCHEMA = (
    f"(Tensor indices, Tensor? values, Tensor? where, SymInt? length, int[]? axis, {_REQUEST_SCHEMA}) -> Tensor[]"
)
# The last list holds the bin numbers, if they are requested.
_BINNED_SCHEMA = f"""(Tensor[] columns, Tensor? values, Tensor? where, {BINS_SCHEMA}, int[]? axis, bool joint,
    bool binnumber, {_REQUEST_SCHEMA}) -> (Tensor[], Tensor[], Tensor[])"""


def reduce_by_index(indices: Any, values: Any, request: Request, length: Any, axis: Axis, where: Any) -> list[Any]:
    if not (are_traceable([indices], values, where) and (length is None or is_integer(length))):
        return call_eagerly("reduce_by_index", indices, indices, values, request, length, axis, where)
    values, where = convert_operand(values, indices), convert_operand(where, indices)
    return (_REDUCE_READING if length is None else _REDUCE)(
        indices, values, where, length, convert_axis(axis), " ".join(request.names), request.ddof, request.deterministic
    )


def binned_statistic(
    function: Function,
    sample: Any,
    values: Any,
    request: Request,
    bins: Any,
    ranges: Any,
    axis: Axis,
    where: Any,
    has_bin_numbers: bool,
) -> tuple[list[Any], list[Any], Any]:
    columns = split_sample(sample) if function == "binned_statistic_dd" else list(sample)
    is_joint = function != "binned_statistic"
    packed_bins = pack_bins(bins, ranges, len(columns), is_joint) if are_traceable(columns, values, where) else None
    if packed_bins is None:
        arguments = function, sample, values, request, bins, ranges, axis, where, has_bin_numbers
        return call_eagerly("binned_statistic", columns[0], *arguments)
    values, where = convert_operand(values, columns[0]), convert_operand(where, columns[0])
    options = is_joint, has_bin_numbers, " ".join(request.names), request.ddof, request.deterministic
    results, edges, bin_numbers = (_BINNED_READING if reads_values(packed_bins[1]) else _BINNED)(
        columns, values, where, *packed_bins, convert_axis(axis), *options
    )
    return results, list(edges), bin_numbers[0] if has_bin_numbers else None


def _unpack_request(values: Any, names: str, ddof: int, deterministic: bool | None) -> Request:
    return parse_request(names.split(), values, ddof, deterministic)


def _infer_results(data: Tensor, values: Any, axis: Axes, bin_counts: Sequence[Any], request: Request) -> list[Tensor]:
    dtype = None if values is None else get_numpy_dtype(values, "values")
    shape = (*get_batch_shape(data, axis), *bin_counts)
    statistics.check_value_dtype(request.names, dtype)
    return [data.new_empty(shape, dtype=TORCH_DTYPES[get_result_dtype(name, dtype)]) for name in request.names]


def _combine_sums(names: str, counts: Tensor, sum_values: Any) -> list[Tensor]:
    """The differentiable statistics, from the differentiable sums that `sum_values()` returns."""
    for name in names.split():
        if name not in LINEAR_STATISTICS:
            raise RuntimeError(
                f"`values` requires grad, but the statistic {name!r} has no gradient; pass values.detach()"
            )
    results = {"count": counts}
    if "sum" in names or "mean" in names:
        results["sum"] = sum_values()
    if "mean" in names:
        # A division by 0 would put NaN into the gradient of the sums.
        results["mean"] = (results["sum"] / counts.clamp(min=1)).masked_fill(counts == 0, math.nan)
    return [results[name] for name in names.split()]


def _run_reduce(indices: Tensor, values: Any, where: Any, length: Any, axis: Axes, *options: Any) -> list[Tensor]:
    return statistics.reduce_by_index(indices, values, _unpack_request(values, *options), length, axis, where)


def _infer_reduce(indices: Tensor, values: Any, where: Any, length: Any, axis: Axes, *options: Any) -> list[Tensor]:
    bin_count = torch.library.get_ctx().new_dynamic_size() if length is None else validate_size(length, "length", 0)
    return _infer_results(indices, values, axis, [bin_count], _unpack_request(values, *options))


def _prepare_reduce_batch(arguments: Arguments) -> bool:
    if arguments["length"] is None:
        raise ValueError("under vmap, `reduce_by_index` needs `length=`, so that all examples have the same bins")
    return True


def _differentiate_reduce(operator: Any, indices: Tensor, values: Tensor, where: Any, *arguments: Any) -> list[Tensor]:
    length, axis, names, _, deterministic = arguments
    (counts,) = operator(indices, None, where, length, axis, "count", 0, None)
    bin_count = counts.shape[-1]
    return _combine_sums(
        names, counts, lambda: operators.BINCOUNT(indices, values, where, 0, bin_count, axis, deterministic, None)
    )


def _run_binned(columns: list[Tensor], values: Any, where: Any, *arguments: Any) -> Any:
    *packed_bins, axis, is_joint, has_bin_numbers = arguments[:-3]
    request = _unpack_request(values, *arguments[-3:])
    if is_joint:
        call = prepare_call("binned_statistic_dd", columns, values, where, axis, request.deterministic)
        outcome = statistics.compute_binned_statistics(
            call, request, parse_joint_bins(call[0], packed_bins), has_bin_numbers
        )
    else:
        (bins,), (value_range,) = unpack_bins(*packed_bins)
        outcome = statistics.binned_statistic(
            "binned_statistic", columns, values, request, bins, value_range, axis, where, has_bin_numbers
        )
    return outcome[0], outcome[1], [outcome[2]] * has_bin_numbers


def _infer_binned(columns: list[Tensor], values: Any, where: Any, *arguments: Any) -> Any:
    *packed_bins, axis, is_joint, has_bin_numbers = arguments[:-3]
    data, (bin_counts, edges) = columns[0], infer_edges(columns, packed_bins, is_joint)
    results = _infer_results(data, values, axis, bin_counts, _unpack_request(values, *arguments[-3:]))
    return results, edges, [data.new_empty(data.shape, dtype=torch.int64)] * has_bin_numbers


def _differentiate_binned(operator: Any, columns: list[Tensor], values: Tensor, *arguments: Any) -> Any:
    *bin_arguments, has_bin_numbers, names, _, deterministic = arguments
    (counts,), edges, bin_numbers = operator(columns, None, *bin_arguments, has_bin_numbers, "count", 0, None)
    histogram = operators.HISTOGRAM_READING if operator is _BINNED_READING else operators.HISTOGRAM
    results = _combine_sums(names, counts, lambda: histogram(columns, values, *bin_arguments, False, deterministic)[0])
    return results, edges, bin_numbers


_REDUCE, _REDUCE_READING = (
    define_operator(name, _REDUCE_SCHEMA, _run_reduce, _infer_reduce, _prepare_reduce_batch, _differentiate_reduce)
    for name in ("reduce_by_index", "reduce_by_index_reading")
)
_BINNED, _BINNED_READING = (
    define_operator(name, _BINNED_SCHEMA, _run_binned, _infer_binned, prepare_bins_batch, _differentiate_binned)
    for name in ("binned_statistic", "binned_statistic_reading")
)
