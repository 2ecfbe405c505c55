"""`quantile` and `nanquantile` of arrays in memory, and the rules for their arguments and results."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from hotbin._adapters import ADAPTERS, describe_array
from hotbin._adapters.base import Argument, Shape
from hotbin._core import dtypes, quantiles, reductions
from hotbin._core.dtypes import FLOAT32, FLOAT64, DType, HostArray
from hotbin._core.plan import HOST, Pointer
from hotbin._core.quantiles import LINEAR, LOWER, METHODS, DeviceQuantiles, QuantileLauncher, Selection
from hotbin._dispatch.operands import Call, prepare_call
from hotbin._dispatch.plan_cache import get_cache_entry, insert_cache_entry
from hotbin._dispatch.planner import create_data_problem
from hotbin._dispatch.validation import Axis, check_same_device, validate_axes

_METHOD_INDICES = {name: index for index, name in enumerate(METHODS)}


class QuantileOptions(NamedTuple):
    """What a call's arguments determine, other than the data and the values of `q`. `method` indexes `METHODS`."""

    q_shape: Shape
    is_q_narrow: bool
    method: int
    skips_nan: bool

    def create_selection(self, dtype: DType) -> Selection:
        interpolates = self.method < LOWER
        result_dtype = quantiles.infer_result_dtype(dtype, interpolates, self.is_q_narrow)
        return Selection(result_dtype, interpolates, self.skips_nan)


def quantile(a: Any, q: Any, axis: Axis, method: str, keepdims: bool, where: Any, skips_nan: bool) -> Any:
    call = prepare_call("histogram", (a,), None, where, axis)
    spec, data = call[0], call[5][0][0]
    check_no_gradient("a", spec.adapter.requires_gradient(data))
    q, options = parse_arguments(q, method, skips_nan, spec.data)
    kept_axes = validate_axes(axis, len(data.shape)) if keepdims else ()
    return arrange_result(compute_quantiles(call, q, options), options.q_shape, data.shape, kept_axes)


def parse_arguments(q: Any, method: str, skips_nan: bool, data: Argument) -> tuple[Any, QuantileOptions]:
    """`q` as a valid float64 vector on the host, or as an `Argument` if it is on a GPU, traced or lazy."""
    is_sequence = type(q) is tuple or type(q) is list
    for each in (values := q if is_sequence else (q,)):
        if not (type(each) is float and 0 <= each <= 1):
            break
    else:
        fields = (len(q),) if is_sequence else (), not is_sequence, parse_method(method), skips_nan
        return np.array(values), tuple.__new__(QuantileOptions, fields)
    is_number = type(q) in (int, float)
    if type(q) is not np.ndarray or q.dtype != FLOAT64:
        from hotbin._adapters.containers import unwrap_bin_argument

        check_no_gradient("q", ADAPTERS[type(q)].requires_gradient(q))
        argument = describe_array(unwrap_bin_argument(q, None, "q"), "q")
        if not (dtypes.is_float(argument.dtype) or dtypes.is_integer(argument.dtype)):
            raise TypeError(f"`q` must hold real numbers, not {q!r}")
        options = create_options(argument.dtype, argument.shape, is_number, method, skips_nan)
        if argument.device == HOST:
            return validate_q(dtypes.widen_values(argument.adapter.to_numpy(argument.array))), options
        check_same_device(argument, data)
        return argument, options
    return validate_q(q), create_options(FLOAT64, q.shape, False, method, skips_nan)


def create_options(q_dtype: DType, q_shape: Shape, is_number: bool, method: str, skips_nan: bool) -> QuantileOptions:
    if len(q_shape) > 2:
        raise ValueError(f"`q` must have at most two dimensions, but has shape {q_shape}")
    index, is_integer = parse_method(method), dtypes.is_integer(q_dtype)
    # For an integer `q`, NumPy's linear method returns the elements themselves.
    index = LOWER if is_integer and index == LINEAR else index
    return QuantileOptions(q_shape, is_number or (q_dtype.itemsize < 8 and not is_integer), index, skips_nan)


def parse_method(method: str) -> int:
    try:
        return _METHOD_INDICES[method]
    except (KeyError, TypeError) as error:
        error_type = TypeError if isinstance(error, TypeError) else ValueError
        raise error_type(f"{method!r} is not a valid `method`; choose from {METHODS}") from None


def validate_q(q: HostArray) -> HostArray:
    # The copy is not affected by later changes to the caller's array, which kernels would not check.
    values = q.astype(FLOAT64, "C").ravel()
    if values.size < 64 or not (values.min() >= 0 and values.max() <= 1):
        for value in values.tolist():
            if not 0 <= value <= 1:
                raise ValueError(f"Quantiles must be in the range [0, 1], but `q` holds {value}")
    return values


def check_no_gradient(name: str, requires_gradient: bool) -> None:
    if requires_gradient:
        raise RuntimeError(f"`{name}` requires grad, but quantiles are not differentiable; pass {name}.detach()")


def compute_quantiles(call: Call, q: Any, options: QuantileOptions, output: Pointer = None) -> Any:
    """A new array of the rows and then the quantiles, unless they go to `output`. `q` is from `parse_arguments`."""
    spec, pointers, layout, layout_class, batch_shape, sources = call
    key = spec, layout_class, "quantile", options.method < LOWER, options.is_q_narrow, options.skips_nan
    plan = get_cache_entry(key) or _create_plan(key, call, options)
    result, shape = None, (*batch_shape, prod(options.q_shape))
    if output is None:
        result, output = plan.allocate(shape)
    if 0 in shape:
        return result
    if not layout:
        check_row_size(prod(sources[0][0].shape), options)
        if not quantiles.has_nan(plan.result_dtype):
            raise quantiles.create_empty_row_error(plan.result_dtype)
        spec.backend.write_array(np.full(shape, None, plan.result_dtype), output, spec.device)
    elif type(q) is np.ndarray:
        plan.launch(pointers, layout, q, options.method, output)
    else:
        if q.dtype not in (FLOAT32, FLOAT64):
            raise TypeError(f"a `q` on a GPU must hold float32 or float64, not {q.array.dtype}; convert it")
        adapter, vector = q.adapter, q.array
        if len(q.shape) > 1 and not adapter.get_signature(vector)[2]:
            with adapter.select_device(q.device):
                vector = vector.flatten()
        stride = adapter.get_strides(vector)[0] if len(vector.shape) == 1 else q.dtype.itemsize
        q = DeviceQuantiles(adapter.get_signature(vector)[1], stride, q.dtype.itemsize, q.size)
        plan.launch(pointers, layout, q, options.method, output)
    return result


def check_row_size(row_size: float, options: QuantileOptions) -> None:
    if not row_size and not options.skips_nan:
        raise IndexError("`a` has no elements along `axis`, so it has no quantiles; nanquantile returns NaN instead")


def arrange_result(rows: Any, q_shape: Shape, data_shape: Shape, kept_axes: Sequence[int]) -> Any:
    """A view of the result of `compute_quantiles` in NumPy's shape. The reduced `kept_axes` have the extent 1."""
    *batch_shape, q_count = rows.shape
    if kept_axes:
        batch_shape = [1 if axis in kept_axes else extent for axis, extent in enumerate(data_shape)]
    elif len(batch_shape) < 2 and len(q_shape) < 2:
        # Each view of a tensor takes microseconds, so the common shapes make at most one.
        if batch_shape:
            return rows.T if q_shape else rows.squeeze(1)
        return rows if q_shape else rows[0]
    return (rows.reshape(prod(batch_shape), q_count).T if q_shape else rows).reshape(*q_shape, *batch_shape)


class _QuantilePlan(NamedTuple):
    result_dtype: DType
    allocate: Any
    launch: QuantileLauncher


def _create_plan(key: tuple[Any, ...], call: Call, options: QuantileOptions) -> _QuantilePlan:
    spec = call[0]
    selection = options.create_selection(spec.data.dtype)
    launch = call[2] and spec.backend.create_quantile_plan(
        create_data_problem(call, reductions.COUNT), selection, spec.device
    )
    return insert_cache_entry(
        key, _QuantilePlan(selection.result_dtype, spec.get_allocator(selection.result_dtype), launch)
    )
