"""Stages that map values to bin indices. The index just past the last bin is the invalid index: "in no bin"."""

import sys
from typing import Any

import numpy as np

from hotbin._backends.cpu.kernels.intrinsics import (
    BYTES,
    FLOAT,
    UINT32S,
    WORD,
    WORDS,
    Kernel,
    Pointer,
    add_offset,
    cast_pointer,
    cast_to_bits,
    define_helper,
    define_kernel,
    get_bit_length,
    get_max,
    get_min,
    get_pointer_type,
    get_scalar_type,
    make_opaque,
    round_to_nearest,
    select,
    shift_right,
)
from hotbin._core.dtypes import MAX_FLOAT32

# The elements of a chunk's first block, and of each later one, for which the estimate alone is tried.
_PROBE_SIZE, _BLOCK_SIZE = 64, 192
_INFINITY_KEY = 0x7F800000
# The index of a float64's high word, and that word of float32's smallest normal and greatest finite values.
_HIGH_WORD, _MIN_NORMAL_WORD, _MAX_FINITE_WORD = int(sys.byteorder == "little"), 0x38100000, 0x47EFFFFF


def bin_indices(element: str) -> Kernel:
    """`element` is unsigned, and `limit` is at most the smallest index that is negative or in no bin."""
    as_limit = get_scalar_type("uint64" if element == "uint64" else "uint32")

    @define_kernel(WORD, get_pointer_type(element), UINT32S, WORD, WORD)
    def run_stage(size: int, values: Pointer, bins: Pointer, limit: int, invalid_index: int) -> None:
        for index in range(size):
            value = values[index]
            bins[index] = select(value < as_limit(limit), np.uint32(value), invalid_index)

    return run_stage


def look_up_bytes() -> Kernel:
    @define_kernel(WORD, BYTES, UINT32S, UINT32S)
    def run_stage(size: int, values: Pointer, bins: Pointer, pattern_bins: Pointer) -> None:
        for index in range(size):
            bins[index] = pattern_bins[values[index]]

    return run_stage


def bin_linear(value_type: str) -> Kernel:
    """Bin the bytes from `low` to `low + width` by a fixed-point linear function, which unlike a look-up vectorises."""

    @define_kernel(WORD, get_pointer_type(value_type), UINT32S, *[WORD] * 6)
    def run_stage(
        size: int,
        values: Pointer,
        bins: Pointer,
        bin_count: int,
        low: int,
        width: int,
        slope: int,
        intercept: int,
        fraction_bits: int,
    ) -> None:
        for index in range(size):
            distance = np.uint32(values[index] - low)
            position = shift_right(np.int32(distance * slope + intercept), fraction_bits)
            bins[index] = select(distance <= np.uint32(width), get_min(position, np.int32(bin_count - 1)), bin_count)

    return run_stage


def bin_uniform(value_type: str, estimate_type: str, step_type: str, edge_type: str, has_flow_bins: bool) -> Kernel:
    """Take the floor of each estimate, in fixed point, for as long as none is near an edge.

    Where one is, round to the nearest edge, compute that edge as NumPy does, and compare. That takes twice as long,
    and once the first block or two others have needed it, as data on edges does, it serves the rest of the chunk.
    """
    as_value, as_estimate, as_step, as_edge = map(get_scalar_type, (value_type, estimate_type, step_type, edge_type))
    itemsize, is_wide = as_value.bitwidth // 8, estimate_type == "float64"

    @define_helper
    def estimate_position(x: Any, origin: Any, scale: Any, minimum: Any, maximum: Any, nan_position: Any) -> Any:
        position = (as_estimate(x) - origin) * scale
        if has_flow_bins:
            position = select(position < minimum, minimum, position)
            position = select(position > maximum, maximum, position)
            return np.int32(select(position < nan_position, position, nan_position))
        position = select(position > minimum, position, minimum)
        return np.int32(select(position < maximum, position, maximum))

    @define_kernel(WORD, get_pointer_type(value_type), UINT32S, WORD, *[FLOAT] * 6, *[WORD] * 3)
    def run_stage(
        size: int,
        all_values: Pointer,
        all_bins: Pointer,
        bin_count: int,
        origin: float,
        step: float,
        scale: float,
        margin: float,
        low: float,
        high: float,
        below_bin: int,
        above_bin: int,
        nan_bin: int,
    ) -> None:
        fraction_bits = get_min(get_max(30 - get_bit_length(bin_count), 1), 20)
        unit = 1 << fraction_bits
        fixed_margin, fixed_scale = np.int64(margin * unit) + 2, as_estimate(scale * unit)
        minimum, maximum = as_estimate(-0.5 * unit), as_estimate((bin_count + 0.5) * unit)
        last_bin, nan_position = as_estimate(bin_count - 1), as_estimate((bin_count + 1.5) * unit)
        below, above, neither = as_estimate(below_bin), make_opaque(as_estimate(above_bin)), as_estimate(nan_bin)
        start, attempts = 0, 2 if 8 * fixed_margin * _BLOCK_SIZE < unit else 0
        while start < size:
            values, bins = add_offset(all_values, start * itemsize), add_offset(all_bins, 4 * start)
            length = get_min(size - start, size if not attempts else _BLOCK_SIZE if start else _PROBE_SIZE)
            start += length
            if attempts:
                # One loop would compute its 32-bit integers in as few lanes as its float64 values.
                for index in range(length if is_wide else 0):
                    bins[index] = estimate_position(
                        values[index], as_estimate(origin), fixed_scale, minimum, maximum, nan_position
                    )
                min_fraction = np.int32(unit)
                for index in range(length):
                    if is_wide:
                        fixed = np.int32(bins[index])
                    else:
                        fixed = estimate_position(
                            values[index], as_estimate(origin), fixed_scale, minimum, maximum, nan_position
                        )
                    shifted = np.int32(fixed + fixed_margin)
                    min_fraction = get_min(min_fraction, np.int32(shifted & (unit - 1)))
                    floor = shift_right(shifted, fraction_bits)
                    # The flow bins follow the regular ones: below the range, above it, and NaN.
                    flow_offset = get_max(np.int32(floor - (bin_count - 1)), np.int32(0)) if has_flow_bins else 0
                    bins[index] = get_min(np.uint32(floor), np.uint32(bin_count)) + flow_offset
                if min_fraction > 2 * fixed_margin:
                    continue
                attempts = 0 if start <= _PROBE_SIZE else attempts - 1
            for index in range(length):
                x = values[index]
                nearest = round_to_nearest((as_estimate(x) - as_estimate(origin)) * as_estimate(scale))
                is_below_edge = x < as_edge(as_step(nearest) * as_step(step) + as_step(origin))
                # Truncation takes a half to the previous bin.
                position = nearest - select(is_below_edge, as_estimate(0.5), as_estimate(0))
                position = select(position < last_bin, position, last_bin)
                position = select(position > as_estimate(0), position, as_estimate(0))
                if has_flow_bins:
                    position = select(x <= as_value(high), position, select(x <= np.inf, above, neither))
                    bins[index] = np.int32(select(x < as_value(low), below, position))
                else:
                    bins[index] = np.int32(select((x >= as_value(low)) & (x <= as_value(high)), position, below))

    return run_stage


@define_helper
def _bin_normal_floats(size: int, words: Pointer, bins: Pointer, bin_count: int, shift: int) -> Any:
    """Bin float64 values in 32-bit lanes. Returns False unless each is 0 or within the normal range of float32."""
    max_distance = np.uint32(0)
    for index in range(size):
        low, high = words[2 * index + 1 - _HIGH_WORD], words[2 * index + _HIGH_WORD]
        distance = np.int32((high & 0x7FFFFFFF) - _MIN_NORMAL_WORD)
        is_zero = np.int32(high << 1 | low) == np.int32(0)
        max_distance = get_max(max_distance, select(is_zero, np.uint32(0), distance))
        magnitude = np.int32((distance << 3) + (1 << 23) + (np.uint32(low) >> 29))
        key = select(high < np.int32(0), np.int32(-magnitude - (np.int32(low << 3) != np.int32(0))), magnitude)
        bins[index] = shift_right(select(is_zero, np.int32(0), key), shift) + (bin_count >> 1)
    return max_distance < _MAX_FINITE_WORD - _MIN_NORMAL_WORD


def bin_bit_patterns(value_type: str) -> Kernel:
    """The bins of a `BitPatternBinner`, whose flow bins follow in their usual order."""
    is_integer, is_rounded, is_float64 = "int" in value_type, value_type != "float32", value_type == "float64"
    as_value, as_float = map(get_scalar_type, (value_type, "float64" if is_rounded else "float32"))

    @define_helper
    def compute_key(value: Any) -> Any:
        x = as_float(value)
        if is_integer:
            # Rounding to float64 could cross an edge. Clearing the low bits cannot, and leaves nothing to round.
            x = select(x * x < 2.0**104, x, as_float(as_value(value) & as_value(-2048)))
        elif is_rounded:
            x = select(x > MAX_FLOAT32, np.inf, x)
        bits = cast_to_bits(np.float32(x))
        key = select(bits < np.int32(0), np.int32(-(2**31) - bits), bits)
        return np.int32(key - np.int32(np.float32(x) > x)) if is_rounded else key

    @define_kernel(WORD, get_pointer_type(value_type), UINT32S, WORD, WORD)
    def run_stage(size: int, values: Pointer, bins: Pointer, bin_count: int, shift: int) -> None:
        if is_float64 and _bin_normal_floats(size, cast_pointer(values, np.int32), bins, bin_count, shift):
            return
        # As in `bin_uniform`, 64-bit values have their own loop.
        for index in range(size if is_rounded else 0):
            bins[index] = compute_key(values[index])
        for index in range(size):
            key = np.int32(bins[index]) if is_rounded else compute_key(values[index])
            is_finite = np.uint32(key + (_INFINITY_KEY - 1)) < np.uint32(2 * _INFINITY_KEY - 1)
            flow_bin = select(key == np.int32(_INFINITY_KEY), np.int32(bin_count + 1), bin_count + 2)
            flow_bin = select(key == np.int32(-_INFINITY_KEY), np.int32(bin_count), flow_bin)
            bins[index] = select(is_finite, np.int32(shift_right(key, shift) + (bin_count >> 1)), flow_bin)

    return run_stage


def join_bins(has_flow_bins: bool) -> Kernel:
    """Combine `bins`, of which there are `bin_count`, with the next column's, in C order.

    If all columns have flow bins, no index is invalid.
    """

    @define_kernel(WORD, UINT32S, UINT32S, WORD, WORD)
    def run_stage(size: int, bins: Pointer, next_bins: Pointer, bin_count: int, next_count: int) -> None:
        for index in range(size):
            is_valid = has_flow_bins | (bins[index] < np.uint32(bin_count)) & (next_bins[index] < np.uint32(next_count))
            bins[index] = select(
                is_valid, np.uint32(bins[index] * next_count + next_bins[index]), bin_count * next_count
            )

    return run_stage


def fill_row_offsets() -> Kernel:
    """The offset of each element's row in a tile. `cached_length[0]` is the `run_length` that they were filled for."""

    @define_kernel(UINT32S, WORDS, *[WORD] * 4)
    def run_stage(
        offsets: Pointer, cached_length: Pointer, run_length: int, run_count: int, stride: int, run_stride: int
    ) -> None:
        if cached_length[0] != run_length:
            cached_length[0] = run_length
            for index in range(run_length):
                offsets[index] = make_opaque(index * stride)
            for index in range(run_length * (run_count - 1)):
                offsets[run_length + index] = offsets[index] + run_stride

    return run_stage


def add_row_offsets() -> Kernel:
    @define_kernel(WORD, UINT32S, UINT32S, WORD, WORD)
    def run_stage(size: int, bins: Pointer, offsets: Pointer, bin_count: int, invalid_index: int) -> None:
        for index in range(size):
            bin_index = bins[index]
            bins[index] = select(bin_index < np.uint32(bin_count), np.uint32(bin_index + offsets[index]), invalid_index)

    return run_stage


def apply_mask() -> Kernel:
    @define_kernel(WORD, UINT32S, UINT32S, BYTES, WORD, WORD)
    def run_stage(
        size: int, source: Pointer, bins: Pointer, mask: Pointer, mask_value: int, invalid_index: int
    ) -> None:
        for index in range(size):
            bins[index] = select((mask[index] != 0) == (mask_value != 0), source[index], invalid_index)

    return run_stage
