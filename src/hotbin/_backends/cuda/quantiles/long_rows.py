"""The host's side of kernels/quantile_search.cuh."""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from hotbin._backends.cuda.gpu import Gpu, get_gpu
from hotbin._backends.cuda.histogram import create_histogram_launcher
from hotbin._backends.cuda.jit.compile import MAX_BLOCK_SIZE, WARP_SIZE, format_template, get_cpp_type
from hotbin._backends.cuda.jit.driver import DeviceLimits
from hotbin._backends.cuda.launcher import LauncherBuilder
from hotbin._backends.cuda.quantiles import tuning
from hotbin._backends.cuda.quantiles.spec import HEADERS, PARAMETERS, QuantileSpec
from hotbin._backends.cuda.reader import add_reader
from hotbin._backends.cuda.tiling import compute_global_cache_bytes, pad_index
from hotbin._core.binning.binners import BinnerSpec
from hotbin._core.layout import compute_volume
from hotbin._core.plan import Device

_HEADERS = *HEADERS, "quantile_search"
_SEARCH_PASS = struct.Struct("=8Q4I")
# This many elements keep a block's 32-bit counters from wrapping.
_MAX_PART_SIZE = 2**31
_MAX_GRID_SIZE = 2**31 - 1


class SearchTiling(NamedTuple):
    """A batch has up to `tiles_per_batch` tiles and `q_batch` quantiles. `digit_bits` has an entry for each pass."""

    rows_per_tile: int
    tiles_per_batch: int
    q_batch: int
    max_slots: int
    digit_bits: tuple[int, ...]


def can_count_patterns(spec: QuantileSpec) -> bool:
    itemsize = spec.dtype.itemsize
    return itemsize <= 2 and 8 * 256**itemsize * spec.kernel.layout.row_count <= _compute_scratch_limit(spec)


def create_pattern_launcher(spec: QuantileSpec, q_capacity: int, device: Device) -> Callable[..., None]:
    """One histogram of the bit patterns of a narrow dtype."""
    bits = 8 * spec.dtype.itemsize
    count_patterns = create_histogram_launcher(spec.kernel._replace(binners=(BinnerSpec("index", 2**bits),)), device)
    select_digits = _create_select_launcher(get_gpu(device.ordinal), spec, by_pattern=True)
    block_size = _select_block_size(bits)

    def run_plan(stream: int, pointers: Any, layout: Any, quantiles: bytes, q_count: int) -> None:
        row_count = 1 if type(layout) is int else compute_volume(layout[0])
        _owner, tables = device.allocate(8 * row_count << bits)
        count_patterns(pointers, layout, (2**bits,), tables, ())
        q_batch = _MAX_GRID_SIZE // row_count
        for first_q in range(0, q_count, q_batch):
            batch_q_count = min(q_batch, q_count - first_q)
            search_pass = _SEARCH_PASS.pack(tables, *[0] * 6, first_q, 0, batch_q_count * spec.ranks_per_q, 0, bits)
            select_digits(stream, quantiles, search_pass, row_count * batch_q_count, block_size)

    return run_plan


def select_search_tiling(spec: QuantileSpec, q_capacity: int, limits: DeviceLimits) -> SearchTiling:
    """The fewest passes whose tables are small beside the data, and fit the scratch."""
    layout, key_bits, shared_bytes = spec.kernel.layout, 8 * spec.dtype.itemsize, limits.shared_bytes_per_block
    rows_per_tile = layout.channel_count if layout.channel_count > 1 else spec.sector_rows
    max_slots = 2048 if _compute_hash_bytes(spec, 2048) <= shared_bytes else 1024
    q_batch = min(q_capacity, max_slots // (rows_per_tile * spec.ranks_per_q))
    row_slots = q_batch * spec.ranks_per_q

    # A first digit of no bits would shift a key by its full width, which is undefined.
    first_bits = max((layout.row_size // tuning.ELEMENTS_PER_BIN).bit_length(), 1)
    first_bits = min(first_bits, tuning.MAX_FIRST_DIGIT_BITS, key_bits)
    while _compute_table_bytes(rows_per_tile << first_bits) > shared_bytes:
        first_bits -= 1
    row_bytes = max(layout.row_size * spec.dtype.itemsize // 2, tuning.MIN_TABLES_BYTES // layout.row_count)
    max_bits = min(max((row_bytes // (8 * row_slots)).bit_length() - 1, tuning.MIN_DIGIT_BITS), tuning.MAX_DIGIT_BITS)
    remaining_bits, scratch_limit = key_bits - first_bits, _compute_scratch_limit(spec)
    pass_count = -(-remaining_bits // max_bits)
    while True:
        digit_bits = first_bits, *[(remaining_bits + index) // pass_count for index in range(pass_count)]
        tile_bytes = 8 * rows_per_tile * (sum(_count_row_bins(digit_bits, row_slots)) + 2 + 3 * row_slots)
        if tile_bytes <= scratch_limit:
            return SearchTiling(rows_per_tile, scratch_limit // tile_bytes, q_batch, max_slots, digit_bits)
        pass_count += 1


def create_search_launcher(spec: QuantileSpec, q_capacity: int, device: Device) -> Callable[..., None]:
    gpu = get_gpu(device.ordinal)
    rows_per_tile, tiles_per_batch, q_batch, _, digit_bits = tiling = select_search_tiling(spec, q_capacity, gpu.limits)
    select_digits, ranks_per_q = _create_select_launcher(gpu, spec, by_pattern=False), spec.ranks_per_q
    passes = [
        (_create_count_launcher(gpu, spec, tiling, index), bits, sum(digit_bits[index + 1 :]), _select_block_size(bits))
        for index, bits in enumerate(digit_bits)
    ]
    batch_rows, pack_pass = rows_per_tile * tiles_per_batch, _SEARCH_PASS.pack
    row_bins = _count_row_bins(digit_bits, q_batch * ranks_per_q)

    def run_plan(stream: int, pointers: Any, layout: Any, quantiles: bytes, q_count: int) -> None:
        row_count, row_size = (1, layout) if type(layout) is int else map(compute_volume, layout)
        # The scratch holds zeros for the tables and the NaN flags, and then the row sizes, ranks and prefixes.
        row_bytes = 8 * min(row_count, batch_rows)
        cleared_bytes, slot_bytes = row_bytes * (sum(row_bins) + 1), row_bytes * q_batch * ranks_per_q
        _owner, scratch = device.allocate(cleared_bytes + row_bytes + 3 * slot_bytes)
        row_sizes = scratch + cleared_bytes
        ranks = row_sizes + row_bytes
        state = row_sizes - row_bytes, row_sizes, ranks
        for first_row in range(0, row_count, batch_rows):
            batch_row_count = min(batch_rows, row_count - first_row)
            tile_count = -(-batch_row_count // rows_per_tile)
            part_count = _select_part_count(tile_count, rows_per_tile * row_size, gpu.limits.sm_count)
            for first_q in range(0, q_count, q_batch):
                batch_q_count = min(q_batch, q_count - first_q)
                batch = first_row, first_q, first_row // rows_per_tile, batch_q_count * ranks_per_q
                gpu.clear_memory(scratch, cleared_bytes, stream)
                tables, prefixes = scratch, 0
                for index, (count_digits, bits, shift, block_size) in enumerate(passes):
                    next_prefixes = ranks + slot_bytes * (1 + index % 2)
                    search_pass = pack_pass(tables, *state, prefixes, next_prefixes, *batch, shift, bits)
                    count_digits(stream, pointers, layout, search_pass, tile_count, part_count)
                    select_digits(stream, quantiles, search_pass, batch_row_count * batch_q_count, block_size)
                    tables, prefixes = tables + row_bytes * row_bins[index], next_prefixes

    return run_plan


def _compute_scratch_limit(spec: QuantileSpec) -> int:
    """Within `compute_quantile_scratch_bound`, since a layout class overestimates the data by less than 3 times."""
    data_bytes = spec.kernel.layout.row_count * spec.kernel.layout.row_size * spec.dtype.itemsize
    return min(tuning.MIN_SCRATCH_BYTES + 2 * data_bytes // 3, tuning.MAX_SCRATCH_BYTES)


def _count_row_bins(digit_bits: tuple[int, ...], row_slots: int) -> list[int]:
    return [(row_slots if index else 1) << bits for index, bits in enumerate(digit_bits)]


def _compute_table_bytes(bin_count: int) -> int:
    """With the padding of `pad_index`, in whole vectors."""
    return (pad_index(bin_count) + 3) // 4 * 16


def _compute_hash_bytes(spec: QuantileSpec, max_slots: int) -> int:
    return (4 * 4 + spec.key_bytes) * max_slots + compute_global_cache_bytes(spec.kernel.accumulator)


def _select_block_size(digit_bits: int) -> int:
    return min(max((1 << digit_bits) // tuning.BINS_PER_THREAD, 4 * WARP_SIZE), MAX_BLOCK_SIZE)


def _select_part_count(tile_count: int, tile_size: int, sm_count: int) -> int:
    part_count = sm_count // tile_count
    if part_count * tile_count < tuning.MIN_OCCUPANCY * sm_count:
        part_count = tuning.WAVE_COUNT * sm_count // tile_count
    return max(min(part_count, tile_size // tuning.MIN_PART_SIZE), tile_size // _MAX_PART_SIZE + 1)


def _create_count_launcher(gpu: Gpu, spec: QuantileSpec, tiling: SearchTiling, index: int) -> Callable[..., None]:
    builder = LauncherBuilder("stream, pointers, layout, search_pass, tile_count, part_count")
    builder.add_parameters(f"{_SEARCH_PASS.size}s", "search_pass")
    if index:
        # A pass starts where the previous one ended, which is still in L2.
        step, template, shared_bytes = "next_digit", "NextDigitKernel", _compute_hash_bytes(spec, tiling.max_slots)
        options = [tiling.max_slots, bool(index % 2) and tiling.rows_per_tile == 1]
    else:
        step, template, options = "first_digit", "FirstDigitKernel", []
        shared_bytes = _compute_table_bytes(tiling.rows_per_tile << tiling.digit_bits[0])
        builder.add_parameters("Q", shared_bytes)
    reader = add_reader(builder, spec.kernel, tiling.rows_per_tile, is_last_use=False)
    key_format = format_template("KeyFormat", get_cpp_type(spec.dtype))
    cpp_type = format_template(template, reader.cpp_type, spec.masks_type, key_format, *options)
    kernel = builder.create_kernel(spec.create_kernel_name(step), cpp_type, *_HEADERS)
    return builder.build_launcher(gpu, kernel, ("tile_count", "part_count"), MAX_BLOCK_SIZE, shared_bytes)


def _create_select_launcher(gpu: Gpu, spec: QuantileSpec, by_pattern: bool) -> Callable[..., None]:
    builder = LauncherBuilder("stream, quantiles, search_pass, block_count, block_size")
    builder.add_parameters(f"{PARAMETERS.size}s", "quantiles")
    builder.add_parameters(f"{_SEARCH_PASS.size}s", "search_pass")
    cpp_type = format_template("SelectDigitKernel", spec.quantiles_type, by_pattern)
    kernel = builder.create_kernel(spec.create_kernel_name("select"), cpp_type, *_HEADERS)
    return builder.build_launcher(gpu, kernel, ("block_count", 1), "block_size", 8 * WARP_SIZE)
