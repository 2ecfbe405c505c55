"""Exact conversions of Python numbers to a value dtype. Python compares an int with a float exactly."""

import math
import struct
import sys

from hotbin._core.dtypes import MAX_FLOAT32, DType, get_integer_limits

_FLOAT32, _UINT32 = struct.Struct("f"), struct.Struct("I")


def round_to_float32(number: float) -> float:
    """Round to nearest. Rounding the float64 sum or quotient of two float32 values equals float32 arithmetic."""
    return _FLOAT32.unpack(_FLOAT32.pack(number))[0]


def round_up(number: float, float_dtype: DType) -> float:
    """The smallest float32 or float64 value that is not below `number`."""
    is_float32 = float_dtype.itemsize == 4
    maximum = MAX_FLOAT32 if is_float32 else sys.float_info.max
    if not -maximum <= number <= maximum:
        return math.inf if number > 0 else -maximum if number > -math.inf else -math.inf
    nearest = round_to_float32(number) if is_float32 else float(number)
    if nearest >= number:
        return nearest
    if not is_float32:
        return math.nextafter(nearest, math.inf)
    # The bits of a float increase with its magnitude. A number that was rounded down to zero is positive.
    (bits,) = _UINT32.unpack(_FLOAT32.pack(nearest))
    return _FLOAT32.unpack(_UINT32.pack(bits - 1 if nearest < 0 else bits + 1))[0]


def round_down(number: float, float_dtype: DType) -> float:
    return -round_up(-number, float_dtype)


def compute_bounds(first_edge: float, last_edge: float, value_dtype: DType) -> tuple[int | float, int | float]:
    """The minimum and the maximum value of `value_dtype` between the edges. They are reversed if there is none."""
    if value_dtype.kind == "f":
        return round_up(first_edge, value_dtype), -round_up(-last_edge, value_dtype)
    minimum, maximum = get_integer_limits(value_dtype)
    if first_edge > maximum or last_edge < minimum:
        return 1, 0
    return (
        minimum if first_edge < minimum else math.ceil(first_edge),
        maximum if last_edge > maximum else math.floor(last_edge),
    )
