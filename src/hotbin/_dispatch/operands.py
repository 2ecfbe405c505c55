"""From a call's arrays to their cached `InputSpec` and their launch parameters. Validation runs on a cache miss."""

import operator
from collections.abc import Container, Sequence
from functools import cache, lru_cache, partial
from importlib import import_module
from itertools import compress
from math import inf, prod
from typing import Any, TypeAlias

import numpy as np

from hotbin._adapters import ADAPTERS, SIGNATURE_GETTERS
from hotbin._adapters.base import Allocator, EagerAdapter, Shape
from hotbin._adapters.numpy import get_address
from hotbin._core import dtypes
from hotbin._core.layout import create_layout, create_matrix_layout
from hotbin._core.plan import HOST, Pointer
from hotbin._core.problem import VECTOR_BYTES
from hotbin._dispatch import validation
from hotbin._dispatch.plan_cache import get_cache_entry, insert_cache_entry
from hotbin._dispatch.validation import MAX_RESULT_SIZE, SCALAR_TYPES, Axis, Function, Inputs, Masks, convert_scalar

# A single loop with up to this stride in bytes gets a plan for that exact stride.
_MAX_FLAT_STRIDE = 128
# Copying a strided NumPy array of up to this size is faster than computing its layout.
_MAX_COPIED_SIZE = 4096
_BROADCAST = -1
_INT_TYPE = frozenset({int})


class InputSpec:
    """What validation found for arrays of given types, dtypes and devices. It is hashed by identity."""

    def __init__(self, inputs: Inputs, deterministic: bool, backend: str | None) -> None:
        self.data = data = inputs.columns[0]._replace(array=None)
        assert isinstance(data.adapter, EagerAdapter)
        self.adapter, self.device = data.adapter, data.adapter.get_device(data.device)
        self.backend_name = backend or _select_backend(data.adapter, data.device)
        self.backend = import_module(f"hotbin._backends.{self.backend_name}")
        self.operand_dtypes = [operand.dtype for operand in inputs.operands]
        self.column_dtypes = self.operand_dtypes[: len(inputs.columns)]
        self.weight_dtype, self.sum_dtype = inputs.weights and inputs.weights.dtype, inputs.sum_dtype
        self.mask_values, self.deterministic = tuple([value for _, value in inputs.masks]), deterministic
        self.stride_getters = [operand.adapter.get_strides for operand in inputs.operands]  # type: ignore[attr-defined]
        is_scalar = inputs.weights is not None and isinstance(inputs.weights.array, np.generic)
        self.has_immediate_weight = is_scalar and data.device != HOST
        self.is_numpy = all(type(operand.array) is np.ndarray for operand in inputs.operands)
        # With a scalar weight, the strides of operands that are otherwise contiguous.
        strides = [0 if operand is inputs.weights else operand.dtype.itemsize for operand in inputs.operands]
        self.scalar_strides = tuple(strides) if is_scalar else None
        # A scalar mask is False, since validation drops one that is True.
        self.excludes_all = any(isinstance(mask.array, np.generic) for mask, _ in inputs.masks)
        self.classify_layout, self.itemsize = self.backend.classify_layout, data.dtype.itemsize
        self.index_limit = get_index_limit(data.dtype)
        self.get_allocator = cache(partial(data.adapter.create_allocator, device=data.device))
        # A launch writes every edge, and clearing many takes a sixth of a small call on the host.
        self.get_edge_allocator = cache(_create_empty_allocator) if self.is_numpy else self.get_allocator


# A tuple, since creating a named one costs 3% of a small call:
# 0. The spec.
# 1. The operands' pointers.
# 2. The layout; only the size, if that is one loop; or 0, if no element is included.
# 3. The layout's class. It is the size's bit length, or a tuple that starts with it.
# 4. The batch shape.
# 5. The plain columns, weights and `where`, which keep the pointers valid, and the columns' units or None.
Call: TypeAlias = tuple[InputSpec, Sequence[Pointer], Any, Any, Shape, tuple[Sequence[Any], Any, Any, Any]]


def prepare_call(
    function: Function,
    columns: Sequence[Any],
    weights: Any = None,
    where: Any = None,
    axis: Axis = None,
    deterministic: bool | None = None,
    backend: str | None = None,
    inputs: Inputs | None = None,
) -> Call:
    """`columns[0]` is an array in memory or a container of one. `inputs` is given once the arguments are validated."""
    data = columns[0]
    signature = SIGNATURE_GETTERS[type(data)](data)
    if signature is None:
        return _prepare_validated_call(function, columns, weights, where, axis, deterministic, backend)
    data_key, pointer, size = signature
    key: tuple[Any, ...]
    if weights is None and where is None and len(columns) == 1:
        key, pointers, others = (function, backend, data_key), [pointer], None
    elif (
        type(weights) is np.ndarray is type(data)
        and where is None
        and len(columns) == 1
        and weights.shape == data.shape
    ):
        # `_describe_operands` for NumPy's arrays, whose calls are so short that it would take a sixth of their time.
        key = function, backend, data_key, not deterministic, "weights", weights.dtype
        pointers, others, size = [pointer, weights], [weights], size if weights.flags.c_contiguous else 0
    else:
        if weights is not None and deterministic is None:
            deterministic = ADAPTERS[type(data)].is_deterministic_mode()
        key_parts, pointers = [function, backend, data_key, not deterministic], [pointer]
        others, size = _describe_operands(columns, weights, where, size, key_parts, pointers)
        key = tuple(key_parts)
    spec = get_cache_entry(key)
    if spec is None:
        if inputs is None:
            return _prepare_validated_call(function, columns, weights, where, axis, deterministic, backend)
        spec = insert_cache_entry(key, InputSpec(inputs, bool(deterministic), backend))
    sources = columns, weights, where, inputs and inputs.units
    if others and spec.has_immediate_weight:
        pointers[len(columns)] = int.from_bytes(pointers[len(columns)].tobytes(), "little")
    if size > 1:
        # Contiguous operands of one shape need no strides.
        if axis is None:
            if others and spec.scalar_strides:
                return spec, pointers, size, (size.bit_length(), spec.scalar_strides, None, "flat"), (), sources
            return spec, pointers, size, size.bit_length(), (), sources
        if others is None and type(axis) is int and (result := create_matrix_layout(data.shape, axis, spec.itemsize)):
            layout, batch_shape = result
            return spec, pointers, layout, (size.bit_length(), spec.classify_layout(layout)), batch_shape, sources
    elif axis is None and size == 0 and spec.is_numpy and 1 < (size := data.size) <= _MAX_COPIED_SIZE:
        return spec, [*map(np.ndarray.ravel, pointers)], size, size.bit_length(), (), sources
    call = _prepare_strided_call(spec, data, others, pointers, axis, sources, inputs is not None)
    return call or _prepare_validated_call(function, columns, weights, where, axis, deterministic, backend)


def _prepare_strided_call(
    spec: InputSpec, data: Any, others: Any, pointers: list[Pointer], axis: Axis, sources: Any, is_validated: bool
) -> Call | None:
    """None if the shapes need validation."""
    shape = tuple(data.shape)
    ndim, size = len(shape), prod(shape)
    axes: Container[int]
    if axis is None:
        axes, batch_shape = range(ndim), shape[:0]
    elif type(axis) is int and -ndim <= axis < ndim:
        axis %= ndim
        axes, batch_shape = (axis,), shape[:axis] + shape[axis + 1 :]
    else:
        is_plain = type(axis) is tuple and _INT_TYPE.issuperset(map(type, axis))
        axes, is_batch_axis = _classify_axes(axis if is_plain else validation.validate_axes(axis, ndim), ndim)
        batch_shape = (*compress(shape, is_batch_axis),)
    if not (is_validated or (ndim and 0 < size <= MAX_RESULT_SIZE)):
        return None
    operand_strides = [spec.stride_getters[0](data)]
    if others:
        for array in others:
            strides = spec.stride_getters[len(operand_strides)](array)
            if array.shape != shape and (strides := _broadcast_strides(array.shape, strides, shape)) is None:
                return None
            operand_strides.append(strides)
    if not size or spec.excludes_all:
        return spec, pointers, 0, 0, batch_shape, sources
    layout, offsets = create_layout(shape, operand_strides, axes)
    alignments = None
    if offsets:
        pointers = [*map(operator.add, map(get_address, pointers), offsets)]
        alignments = tuple([offset % VECTOR_BYTES for offset in offsets])
    batch_dims, reduction_dims = layout
    if batch_dims or len(reduction_dims) > 1 or reduction_dims[0][1] > _MAX_FLAT_STRIDE:
        layout_class = size.bit_length(), spec.classify_layout(layout)
        return spec, pointers, layout, (*layout_class, alignments) if offsets else layout_class, batch_shape, sources
    return spec, pointers, size, (size.bit_length(), reduction_dims[0][1:], alignments, "flat"), batch_shape, sources


@lru_cache(maxsize=256)
def _classify_axes(axis: tuple[int, ...], ndim: int) -> tuple[Container[int], list[bool]]:
    """The reduced axes, and for each axis whether it is not among them."""
    axes = validation.validate_axes(axis, ndim)
    return axes, [index not in axes for index in range(ndim)]


def get_size_bits(layout_class: Any) -> int:
    """The bit length of the number of elements."""
    return layout_class if type(layout_class) is int else layout_class[0]


def get_index_limit(dtype: dtypes.DType) -> float:
    """The fewest bins that hold every index of this dtype."""
    return dtypes.get_integer_limits(dtype)[1] + 1 if dtype.kind in "bu" else inf


def _prepare_validated_call(
    function: Function, columns: Sequence[Any], weights: Any, where: Any, axis: Axis, *options: Any
) -> Call:
    """Raise for invalid arguments. Otherwise prepare the call with their plain arrays."""
    deterministic, backend = options
    inputs = validation.validate_inputs(function, columns, weights, where, axis)
    validation.validate_backend(backend, inputs.columns[0])
    columns, weights = [column.array for column in inputs.columns], inputs.weights and inputs.weights.array
    masks = Masks([(mask.array, value) for mask, value in inputs.masks]) or None
    return prepare_call(function, columns, weights, masks, axis, deterministic, backend, inputs)


def _describe_operands(
    columns: Sequence[Any], weights: Any, where: Any, size: int, key: list[Any], pointers: list[Pointer]
) -> tuple[list[Any], int]:
    """Append the operands after the first to `key` and `pointers`.

    Returns them, and `size` if all are contiguous, else 0, or `_BROADCAST` if an array's shape differs.
    None marks an operand that validation must convert or refuse, so a key with it is never cached.
    """
    shape, others, scalar = columns[0].shape, [*columns[1:]], None
    if weights is not None:
        if type(weights) is not type(columns[0]) and isinstance(weights, SCALAR_TYPES):
            weights = scalar = np.asarray(weights if type(weights) is float else convert_scalar(weights, "weights"))
            key.append("scalar")
        elif ADAPTERS[type(weights)].requires_gradient(weights):
            key.append(None)
        key.append("weights")
        others.append(weights)
    if type(where) is Masks:
        for mask, value in where:
            key.append("scalar mask" if mask is np.False_ else value)
            others.append(np.asarray(mask) if mask is np.False_ else mask)
    elif where is not None and where is not True:
        key.append(True)
        others.append(where)
    for array in others:
        signature = SIGNATURE_GETTERS[type(array)](array)
        if signature is None or (not (is_same_shape := array.shape == shape) and len(pointers) < len(columns)):
            key.append(None)
            break
        if not is_same_shape:
            size = size if array is scalar else _BROADCAST
        elif not signature[2] and size > 0:
            size = 0
        key.append(signature[0])
        pointers.append(signature[1])
    return others, size


def _broadcast_strides(shape: Shape, strides: Sequence[int], data_shape: Shape) -> list[int] | None:
    """None if `shape` does not broadcast to `data_shape`."""
    missing_count = len(data_shape) - len(shape)
    if missing_count < 0:
        return None
    result = [0] * len(data_shape)
    for axis, extent in enumerate(shape):
        if extent != 1:
            if extent != data_shape[missing_count + axis]:
                return None
            result[missing_count + axis] = strides[axis]
    return result


def _create_empty_allocator(dtype: dtypes.DType) -> Allocator:
    return lambda shape: (array := np.empty(shape, dtype), array)


def _select_backend(adapter: EagerAdapter, device: int) -> str:
    if device == HOST:
        return "cpu"
    is_supported = adapter.has_nvidia_gpus() and import_module("hotbin._backends.cuda").is_supported(device)
    return "cuda" if is_supported or not adapter.supports_triton else "triton"
