"""The supported element types, all expressed as NumPy dtypes."""

from functools import cache
from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]
HostArray: TypeAlias = np.ndarray[Any, DType]

BOOL = np.dtype(np.bool_)
UINT8 = np.dtype(np.uint8)
INT64 = np.dtype(np.int64)
UINT64 = np.dtype(np.uint64)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
COMPLEX128 = np.dtype(np.complex128)
# NumPy has no bfloat16, so a structured dtype holds its bits.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
MAX_FLOAT32 = float(np.finfo(FLOAT32).max)


def canonicalize_dtype(dtype: DType) -> DType:
    """Map the bfloat16 of ml_dtypes, which JAX and CuPy use, to `BFLOAT16`."""
    return BFLOAT16 if dtype.kind == "V" and dtype.name == "bfloat16" else dtype


def get_dtype_name(dtype: DType) -> str:
    return "bfloat16" if dtype == BFLOAT16 else dtype.name


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "biu"


def is_float(dtype: DType) -> bool:
    # The kind is not sufficient: float8_e5m2 of ml_dtypes also has the kind "f".
    return (issubclass(dtype.type, np.floating) and dtype.itemsize <= 8) or dtype == BFLOAT16


def is_complex(dtype: DType) -> bool:
    return issubclass(dtype.type, np.complexfloating) and dtype.itemsize <= 16


def is_time(dtype: DType) -> bool:
    return dtype.kind in "mM"


def is_binnable(dtype: DType) -> bool:
    return is_float(dtype) or is_integer(dtype) or is_time(dtype)


def get_value_dtype(dtype: DType) -> DType:
    """The native dtype in which the backends compare elements that are stored as `dtype`."""
    if dtype.kind == "b":
        return UINT8
    if is_time(dtype):
        return INT64
    if dtype.itemsize == 2 and is_float(dtype):
        return FLOAT32
    return dtype if dtype.isnative else dtype.newbyteorder()


def get_sum_dtype(weight_dtype: DType | None) -> DType:
    if weight_dtype is None or is_integer(weight_dtype):
        return INT64
    return COMPLEX128 if weight_dtype.kind == "c" else FLOAT64


@cache
def get_integer_limits(dtype: DType) -> tuple[int, int]:
    """The minimum and the maximum of a bool or integer dtype."""
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def widen_values(array: HostArray) -> HostArray:
    """`array` in a dtype with NumPy arithmetic. Bools and 16-bit floats are widened exactly."""
    if canonicalize_dtype(array.dtype) == BFLOAT16:
        return (array.view(np.uint16).astype(np.uint32) << np.uint32(16)).view(FLOAT32)
    if array.dtype.kind == "b" or is_float(array.dtype):
        return array.astype(get_value_dtype(array.dtype), copy=False)
    return array
