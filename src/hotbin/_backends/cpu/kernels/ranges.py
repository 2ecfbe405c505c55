"""Builds the ranges of `_core.binning.ranges`, and writes and searches their edges.

Field `f` of a row is `fields[f * row_count]`. Scalars are float64, and each result is rounded to the step type, which
equals arithmetic in that type.
"""

from typing import Any

import numpy as np

from hotbin._backends.cpu.kernels.intrinsics import (
    UINT32S,
    WORD,
    WORDS,
    Kernel,
    Pointer,
    add_offset,
    cast_to_bits,
    cast_to_float,
    define_helper,
    define_kernel,
    get_bit_length,
    get_pointer_type,
    get_scalar_type,
    select,
)
from hotbin._core.binning.ranges import (
    FIRST_EDGE,
    LAST_EDGE,
    MAX_MARGIN,
    ORIGIN,
    SCALE,
    STATUS,
    STEP,
    WIDENED_ROUNDOFFS,
    WIDTH,
    RangeStatus,
)
from hotbin._core.binning.uniform import PRECISION

_REGULAR, _EMPTY, _NOT_FINITE, _WIDENED, _HALVED = map(int, RangeStatus)


@define_helper
def _get_lesser(first: float, second: float) -> float:
    return select(first < second, first, second)


@define_helper
def _get_greater(first: float, second: float) -> float:
    return select(first > second, first, second)


def _define_rounding(float_type: str) -> Any:
    as_float = get_scalar_type(float_type)
    return define_helper(lambda value: np.float64(as_float(value)))


def define_directed_rounding(value_type: str, float_type: str, direction: int) -> Any:
    """A helper that rounds an integer down if `direction` is -1, or up if it is 1. A float must be exact."""
    as_value, as_float = get_scalar_type(value_type), get_scalar_type(float_type)
    if "float" in value_type or as_value.bitwidth < as_float.bitwidth:
        return define_helper(lambda value: as_float(value))
    as_high_word = get_scalar_type("uint32" if value_type == "uint64" else "int32")
    as_bits, is_wide = get_scalar_type(f"int{as_float.bitwidth}"), as_value.bitwidth == 64

    @define_helper
    def round_integer(value: int) -> float:
        # Both words convert exactly, and AVX2 has no conversion of 64-bit integers.
        high = np.float64(as_high_word(np.int64(value) >> 32)) * 2.0**32 if is_wide else 0.0
        low = np.float64(np.uint32(value)) if is_wide else np.float64(value)
        nearest = as_float(high + low)
        is_inexact = nearest - high > low if direction < 0 else nearest - high < low
        step = select(nearest > 0, as_bits(direction), as_bits(-direction))
        return select(is_inexact, cast_to_float(as_bits(cast_to_bits(nearest) + step)), nearest)

    return round_integer


def _define_edge(step_type: str, edge_type: str) -> Any:
    round_step, round_edge = _define_rounding(step_type), _define_rounding(edge_type)

    @define_helper
    def compute_inner_edge(fields: Pointer, row_count: int, bin_count: int, k: int) -> float:
        step, status = fields[STEP * row_count], fields[STATUS * row_count]
        # NumPy's range for no values consists of Python integers, so its edges are computed in float64.
        if status == _EMPTY:
            return round_edge(k * (1.0 / bin_count))
        offset = round_step(k) * step
        if step == 0:
            offset = round_step(round_step(k) / round_step(bin_count)) * fields[WIDTH * row_count]
        edge = round_step(round_step(offset) + fields[ORIGIN * row_count]) * select(status == _HALVED, 2.0, 1.0)
        return _get_lesser(round_edge(edge), np.float64(fields[LAST_EDGE * row_count]))

    return compute_inner_edge


def _define_decoder(value_type: str) -> Any:
    is_float, bits_type = "float" in value_type, value_type.replace("float", "int")
    as_bits, limits = get_scalar_type(bits_type), np.iinfo(bits_type)
    bias, magnitude_mask = limits.min, limits.max
    if not is_float:
        return define_helper(lambda key: as_bits(key ^ bias))

    @define_helper
    def decode_float(key: int) -> float:
        bits = as_bits(key ^ bias)
        return cast_to_float(select(bits < 0, as_bits(bits ^ magnitude_mask), bits))

    return decode_float


def build_ranges(value_type: str, step_type: str, edge_type: str) -> Kernel:
    """`keys` are the pairs of `row_extrema`, and `value_type` has at least 32 bits."""
    decode_key, compute_inner_edge = _define_decoder(value_type), _define_edge(step_type, edge_type)
    round_step, round_edge = _define_rounding(step_type), _define_rounding(edge_type)
    round_down, round_up = (define_directed_rounding(value_type, edge_type, direction) for direction in (-1, 1))
    step_roundoff, (roundoff, min_step, max_magnitude) = (
        PRECISION[np.dtype(step_type)][0],
        PRECISION[np.dtype(edge_type)],
    )
    min_normal, max_edge = float(np.finfo(edge_type).smallest_normal), float(np.finfo(edge_type).max)
    itemsize = np.dtype(step_type).itemsize

    @define_helper
    def store_range(
        fields: Pointer, row_count: int, bin_count: int, origin: float, end: float, low: float, high: float, status: int
    ) -> None:
        first_edge, last_edge = _get_lesser(round_edge(origin), low), _get_greater(round_edge(end), high)
        width = round_step(end - origin)
        if width == np.inf:
            origin, width, status = origin * 0.5, round_step(end * 0.5 - origin * 0.5), _HALVED
        step, scale = round_step(width / round_step(bin_count)), bin_count / width
        # The margin is that of `create_uniform_binner`, for an estimate in the step type.
        magnitude = _get_greater(-first_edge, last_edge)
        margin = 1.25 * (6 * step_roundoff * bin_count + (3 * step_roundoff + roundoff) * magnitude * scale)
        has_estimate = (step > min_step) & (magnitude < max_magnitude) & (margin < MAX_MARGIN)
        fields[ORIGIN * row_count], fields[STEP * row_count], fields[WIDTH * row_count] = origin, step, width
        fields[FIRST_EDGE * row_count], fields[LAST_EDGE * row_count] = first_edge, last_edge
        fields[SCALE * row_count], fields[STATUS * row_count] = select(has_estimate, scale, 0.0), status

    @define_helper
    def has_valid_edges(fields: Pointer, row_count: int, bin_count: int, may_coincide: int) -> Any:
        previous, last_edge = np.float64(fields[FIRST_EDGE * row_count]), np.float64(fields[LAST_EDGE * row_count])
        # A step above this bound exceeds the rounding errors of two adjacent edges.
        bound = (
            5 * roundoff * fields[WIDTH * row_count] + 3 * roundoff * _get_greater(-previous, last_edge) + min_normal
        )
        for k in range(1, 1 if may_coincide or fields[STEP * row_count] > bound else bin_count):
            edge = compute_inner_edge(fields, row_count, bin_count, k)
            if edge <= previous:
                return False
            previous = edge
        return previous < last_edge

    @define_kernel(WORDS, get_pointer_type(step_type), WORD, WORD, WORD)
    def run_stage(keys: Pointer, ranges: Pointer, row_count: int, bin_count: int, may_coincide: int) -> None:
        for row in range(row_count):
            fields, is_empty = add_offset(ranges, row * itemsize), not keys[2 * row] | keys[2 * row + 1]
            minimum, maximum = decode_key(~keys[2 * row]), decode_key(keys[2 * row + 1])
            origin, end = round_step(minimum), round_step(maximum)
            if is_empty or not -np.inf < origin <= end < np.inf:
                store_range(fields, row_count, bin_count, 0.0, 1.0, 0.0, 1.0, select(is_empty, _EMPTY + 0, _NOT_FINITE))
                continue
            low, high = np.float64(round_down(minimum)), np.float64(round_up(maximum))
            if minimum == maximum:
                origin, end = round_step(origin - 0.5), round_step(end + 0.5)
            store_range(fields, row_count, bin_count, origin, end, low, high, np.int64(_REGULAR))
            has_width = minimum != maximum or round_edge(origin) < round_edge(end)
            if fields[STATUS * row_count] == _HALVED or (
                has_width and has_valid_edges(fields, row_count, bin_count, may_coincide)
            ):
                continue
            relative_width = _get_lesser(WIDENED_ROUNDOFFS * roundoff * round_step(bin_count), 1.0)
            width = _get_greater(
                round_step(relative_width * _get_greater(-origin, end)), min_normal * round_step(bin_count)
            )
            padding = round_step(_get_greater(round_step(width - fields[WIDTH * row_count]), 0.0) * 0.5)
            origin, end = (
                _get_greater(round_step(origin - padding), -max_edge),
                _get_lesser(round_step(end + padding), max_edge),
            )
            store_range(fields, row_count, bin_count, origin, end, low, high, np.int64(_WIDENED))

    return run_stage


def write_edges(step_type: str, edge_type: str) -> Kernel:
    """A null `target` receives nothing."""
    compute_inner_edge, as_step, as_edge = (
        _define_edge(step_type, edge_type),
        *map(get_scalar_type, (step_type, edge_type)),
    )
    step_bytes, edge_bytes = as_step.bitwidth // 8, as_edge.bitwidth // 8

    @define_kernel(get_pointer_type(edge_type), get_pointer_type(step_type), WORD, WORD, WORD)
    def run_stage(target: Pointer, ranges: Pointer, row_count: int, bin_count: int, has_target: int) -> None:
        for row in range(row_count * has_target):
            fields, edges = add_offset(ranges, row * step_bytes), add_offset(target, row * (bin_count + 1) * edge_bytes)
            origin, step = fields[ORIGIN * row_count], fields[STEP * row_count]
            if fields[SCALE * row_count] > 0 and fields[STATUS * row_count] != _EMPTY:
                for k in range(bin_count):
                    edges[k] = as_edge(as_step(np.int32(k)) * step + origin)
            else:
                for k in range(1, bin_count):
                    edges[k] = compute_inner_edge(fields, row_count, bin_count, k)
            edges[0], edges[bin_count] = fields[FIRST_EDGE * row_count], fields[LAST_EDGE * row_count]

    return run_stage


def search_edges(value_type: str, step_type: str, edge_type: str) -> Kernel:
    """Correct the `bins` of the rows that have no estimate, if `has_searched_rows[0]`.

    Element `i` is in row `i // row_length % tile_row_count` of its tile, whose rows are `row_stride` apart.
    """
    compute_inner_edge = _define_edge(step_type, edge_type)
    round_down, itemsize = define_directed_rounding(value_type, step_type, -1), np.dtype(step_type).itemsize

    @define_helper
    def is_at_least_bin(fields: Pointer, row_count: int, bin_count: int, x: float, k: int) -> Any:
        return (k <= 0) | ((k < bin_count) & (compute_inner_edge(fields, row_count, bin_count, k) <= x))

    @define_helper
    def find_bin(fields: Pointer, row_count: int, bin_count: int, x: float) -> int:
        # An estimate without an error bound is still usually right, which its bin's two edges confirm.
        position = (x - fields[ORIGIN * row_count]) / fields[STEP * row_count] + 0.5
        nearest = np.int64(_get_lesser(_get_greater(position, 0.0), np.float64(bin_count)))
        is_above = is_at_least_bin(fields, row_count, bin_count, x, nearest)
        if is_at_least_bin(fields, row_count, bin_count, x, nearest + 2 * is_above - 1) != is_above:
            return nearest + is_above - 1
        bin_index, half = 0, 1 << get_bit_length(bin_count) - 1
        while half:
            k = bin_index + half
            bin_index, half = select(is_at_least_bin(fields, row_count, bin_count, x, k), k, bin_index), half >> 1
        return bin_index

    @define_kernel(WORD, get_pointer_type(value_type), UINT32S, WORDS, get_pointer_type(step_type), *[WORD] * 6)
    def run_stage(
        size: int,
        values: Pointer,
        bins: Pointer,
        has_searched_rows: Pointer,
        ranges: Pointer,
        row_count: int,
        bin_count: int,
        first_row: int,
        row_stride: int,
        tile_row_count: int,
        row_length: int,
    ) -> None:
        row = column = 0
        for index in range(size * has_searched_rows[0]):
            fields = add_offset(ranges, (first_row + row * row_stride) * itemsize)
            if fields[SCALE * row_count] == 0 and bins[index] < bin_count:
                bins[index] = find_bin(fields, row_count, bin_count, np.float64(round_down(values[index])))
            column += 1
            if column == row_length:
                row, column = select(row + 1 < tile_row_count, row + 1, 0), 0

    return run_stage
