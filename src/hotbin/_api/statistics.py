"""The public `reduce_by_index`, `binned_statistic`, `binned_statistic_2d` and `binned_statistic_dd`."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, SupportsIndex, TypeAlias, overload

from hotbin._api import complex_values, scipy_conventions
from hotbin._api.routing import select_frontend
from hotbin._api.types import Array, Axis, Bins, NDArray, Range
from hotbin._dispatch.dimensions import convert_2d_bins, is_column_list, split_batched_points
from hotbin._dispatch.statistic_arguments import Request, parse_request
from hotbin._dispatch.validation import Function

Statistic: TypeAlias = Literal["count", "sum", "mean", "var", "std", "min", "max"]
Statistics: TypeAlias = tuple[Statistic, ...]


class BinnedStatisticResult(NamedTuple):
    statistic: Any
    bin_edges: Any
    binnumber: Any


class BinnedStatistic2dResult(NamedTuple):
    statistic: Any
    x_edge: Any
    y_edge: Any
    binnumber: Any


class BinnedStatisticddResult(NamedTuple):
    statistic: Any
    bin_edges: list[Any]
    binnumber: Any


# fmt: off
@overload
def reduce_by_index(
    indices: Array, values: Any, statistic: Statistic = "sum", *, length: SupportsIndex | None = None,
    axis: Axis = None, where: Any = None, ddof: SupportsIndex = 0, deterministic: bool | None = None,
) -> Array: ...
@overload
def reduce_by_index(
    indices: object, values: Any, statistic: Statistic = "sum", *, length: SupportsIndex | None = None,
    axis: Axis = None, where: Any = None, ddof: SupportsIndex = 0, deterministic: bool | None = None,
) -> NDArray: ...
@overload
def reduce_by_index(
    indices: object, values: Any, statistic: Statistics, *, length: SupportsIndex | None = None,
    axis: Axis = None, where: Any = None, ddof: SupportsIndex = 0, deterministic: bool | None = None,
) -> tuple[Any, ...]: ...
# fmt: on
def reduce_by_index(
    indices: Any,
    values: Any,
    statistic: Statistic | Statistics = "sum",
    *,
    length: SupportsIndex | None = None,
    axis: Axis = None,
    where: Any = None,
    ddof: SupportsIndex = 0,
    deterministic: bool | None = None,
) -> Any:
    """Compute a statistic of the `values` that share each index.

    Args:
        indices: Integer or bool indices, of any shape.
        values: Broadcasts against `indices`. It may be complex for "sum" and "mean", and None for "count".
        statistic: "count", "sum", "mean", "var", "std", "min" or "max", or a tuple of these, which share their passes.
        length: The exact number of bins. Indices outside `[0, length)` are skipped. None takes the greatest index + 1.
        axis: The axes to reduce. The other axes stay, and the bins come last. None reduces all.
        where: A mask of the elements to include. Broadcasts against `indices`.
        ddof: A variance is divided by `count - ddof`, and is NaN unless that is positive.
        deterministic: As in `bincount`.

    Returns:
        An array of the same library and device as `indices`, or a tuple with one for each statistic. An empty bin is 0
        for "count" and "sum", the identity for the "min" and "max" of integers, and otherwise NaN.

    Example:
        >>> hotbin.reduce_by_index([0, 2, 2], [1.0, 2.0, 4.0], ("mean", "max"))
        (array([ 1., nan,  3.]), array([ 1., nan,  4.]))
    """
    request = parse_request(statistic, values, ddof, deterministic)
    reduce_values = select_frontend(indices, values).reduce_by_index
    if complex_values.is_separable(values, request.names):
        parts = [reduce_values(indices, part, request, length, axis, where) for part in (values.real, values.imag)]
        results = complex_values.combine_parts(request.names, *parts)
    else:
        results = reduce_values(indices, values, request, length, axis, where)
    return _pack_results(statistic, results)


def binned_statistic(
    x: Any,
    values: Any,
    statistic: Statistic | Statistics = "mean",
    bins: Bins = 10,
    range: Range = None,
    *,
    axis: Axis = None,
    where: Any = None,
    ddof: SupportsIndex = 0,
    deterministic: bool | None = None,
    binnumber: bool = False,
) -> BinnedStatisticResult:
    """Compute a statistic of `values` in each bin of `x`, as `scipy.stats.binned_statistic` does.

    `bins` and `range` are those of `histogram`, without estimators. The other arguments are those of `reduce_by_index`.
    If `values` has one more axis than `x`, each index of its first axis gives one result.

    Returns:
        `statistic`, `bin_edges` and `binnumber`. The last is None unless `binnumber` is true. It has each element's
        bin, counted from 1; 0 below the range or where masked; and `len(bin_edges)` above the range or for NaN.

    Example:
        >>> hotbin.binned_statistic([0.5, 1.5, 2.0], [1, 2, 4], "mean", bins=2, range=(0, 2)).statistic
        array([1., 3.])
    """
    request = parse_request(statistic, values, ddof, deterministic)
    bins, range = scipy_conventions.convert_1d_bins(bins, range)
    results, edges, numbers = _reduce_bins(
        "binned_statistic", (x,), values, request, bins, range, axis, where, binnumber
    )
    return BinnedStatisticResult(_pack_results(statistic, results), edges[0], numbers)


def binned_statistic_2d(
    x: Any,
    y: Any,
    values: Any,
    statistic: Statistic | Statistics = "mean",
    bins: Bins = 10,
    range: Range = None,
    expand_binnumbers: bool = False,
    *,
    axis: Axis = None,
    where: Any = None,
    ddof: SupportsIndex = 0,
    deterministic: bool | None = None,
    binnumber: bool = False,
) -> BinnedStatistic2dResult:
    """`binned_statistic` in the bins of `histogram2d`, as `scipy.stats.binned_statistic_2d` computes it.

    Returns:
        `statistic`, `x_edge`, `y_edge` and `binnumber`, which is as in `binned_statistic_dd`.

    Example:
        >>> hotbin.binned_statistic_2d([0, 0, 1], [0, 0, 1], [1, 2, 4], "sum", bins=2).statistic
        array([[3, 0],
               [0, 4]])
    """
    request, bins = parse_request(statistic, values, ddof, deterministic), convert_2d_bins(bins)
    results, edges, numbers = _reduce_bins(
        "binned_statistic_2d", (x, y), values, request, bins, range, axis, where, binnumber or expand_binnumbers
    )
    numbers = scipy_conventions.expand_bin_numbers(numbers, edges) if expand_binnumbers else numbers
    return BinnedStatistic2dResult(_pack_results(statistic, results), edges[0], edges[1], numbers)


def binned_statistic_dd(
    sample: Any,
    values: Any,
    statistic: Statistic | Statistics = "mean",
    bins: Bins = 10,
    range: Range = None,
    expand_binnumbers: bool = False,
    binned_statistic_result: BinnedStatisticddResult | None = None,
    *,
    axis: Axis = None,
    where: Any = None,
    ddof: SupportsIndex = 0,
    deterministic: bool | None = None,
    binnumber: bool = False,
) -> BinnedStatisticddResult:
    """`binned_statistic` in the bins of `histogramdd`, as `scipy.stats.binned_statistic_dd` computes it.

    The edges of an earlier `binned_statistic_result` replace `bins` and `range`.

    Returns:
        `statistic`, `bin_edges` and `binnumber`. The last is each element's flat index in a grid that has one more bin
        at each end of each dimension. `expand_binnumbers` implies `binnumber`, and gives an index for each dimension.

    Example:
        >>> hotbin.binned_statistic_dd([[0, 0, 1], [0, 0, 1]], [1, 2, 4], "count", bins=2).statistic
        array([[2, 0],
               [0, 1]])
    """
    request = parse_request(statistic, values, ddof, deterministic)
    if binned_statistic_result is not None:
        bins, range = list(binned_statistic_result.bin_edges), None
    if axis is not None:
        sample, axis = split_batched_points(sample, axis)
    results, edges, numbers = _reduce_bins(
        "binned_statistic_dd", sample, values, request, bins, range, axis, where, binnumber or expand_binnumbers
    )
    numbers = scipy_conventions.expand_bin_numbers(numbers, edges) if expand_binnumbers else numbers
    return BinnedStatisticddResult(_pack_results(statistic, results), edges, numbers)


def _pack_results(statistic: Statistic | Statistics, results: Sequence[Any]) -> Any:
    return results[0] if isinstance(statistic, str) else tuple(results)


def _reduce_bins(
    function: Function,
    sample: Any,
    values: Any,
    request: Request,
    bins: Any,
    ranges: Any,
    axis: Axis,
    where: Any,
    has_bin_numbers: bool,
) -> tuple[Sequence[Any], list[Any], Any]:
    has_columns = function != "binned_statistic_dd" or is_column_list(sample)
    data, options = sample[0] if has_columns else sample, (request, bins, ranges, axis, where)
    if scipy_conventions.has_several_variables(values, data, has_columns):
        return scipy_conventions.stack_variables(
            [_reduce_bins(function, sample, each, *options, has_bin_numbers and not i) for i, each in enumerate(values)]
        )
    reduce_values = select_frontend(data, values).binned_statistic
    if not complex_values.is_separable(values, request.names):
        return reduce_values(function, sample, values, *options, bool(has_bin_numbers))
    real_parts, edges, bin_numbers = reduce_values(function, sample, values.real, *options, bool(has_bin_numbers))
    imaginary_parts = reduce_values(function, sample, values.imag, *options, False)[0]
    return complex_values.combine_parts(request.names, real_parts, imaginary_parts), edges, bin_numbers
