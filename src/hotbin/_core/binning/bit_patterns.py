"""Bins that are spaced by float32 bit patterns, and so have a bounded relative width."""

import math

from hotbin._core import dtypes
from hotbin._core.binning.binners import BitPatternBinner, get_binner_spec, get_capacity, get_flow_bins
from hotbin._core.binning.rounding import compute_bounds
from hotbin._core.dtypes import FLOAT64, MAX_FLOAT32, DType

_FRACTION_BITS, _INFINITY_PATTERN = 23, 0x7F800000


def create_bit_pattern_binner(dtype: DType, relative_error: float) -> BitPatternBinner:
    """The fewest bins in which one value is within `relative_error` of all the normal floats of its bin."""
    max_relative_width = 2 * relative_error / (1 - relative_error)
    shift = min(max(_FRACTION_BITS + math.frexp(max_relative_width)[1] - 1, 0), _FRACTION_BITS)
    bin_count = 2 * (_INFINITY_PATTERN >> shift)
    spec = get_binner_spec("bit_pattern", get_capacity(bin_count), FLOAT64, has_flow_bins=True)
    low, high = compute_bounds(-MAX_FLOAT32, MAX_FLOAT32, dtypes.get_value_dtype(dtype))
    return BitPatternBinner(spec, bin_count, low, high, shift, get_flow_bins(bin_count))
