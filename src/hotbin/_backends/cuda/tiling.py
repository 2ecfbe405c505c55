"""The candidate divisions of a problem into blocks, each with a counter that fits the GPU's shared memory."""

from collections.abc import Iterator
from enum import IntEnum
from typing import Literal, NamedTuple, TypeAlias

from hotbin._backends.cuda import tuning
from hotbin._backends.cuda.binner import select_joint_binner
from hotbin._backends.cuda.gpu import ARRIVAL_COUNTER_COUNT
from hotbin._backends.cuda.jit.compile import WARP_SIZE, format_template
from hotbin._backends.cuda.jit.driver import DeviceLimits
from hotbin._backends.cuda.spec import Accumulator, KernelSpec
from hotbin._core.problem import VECTOR_BYTES

# Sizes that kernels/counter.cuh fixes, for GlobalAtomicBins and HotBinCache.
_GLOBAL_ENTRY_COUNT, _GLOBAL_HISTORY_SIZE, _HOT_ENTRY_COUNT = 2048, 64, 64
_MAX_NARROW_PARTIAL_BYTES = 16
# A bin index within a tile has 32 bits, and no partial overflows within a block's share of a row.
MAX_TILE_BINS, _MAX_PART_SIZE = 2**31, 2**30
# The driver reserves this much shared memory for each block.
_RESERVED_SHARED_BYTES = 1024

Strategy: TypeAlias = Literal["shared", "packed", "global"]


class OutputMode(IntEnum):
    """As in kernels/counter.cuh."""

    ATOMIC_ADD = 0
    STORE = 1
    LAST_ARRIVAL = 2
    COOPERATIVE_CLEAR = 3


class Workload(NamedTuple):
    """All that the choice of a tiling depends on. `itemsizes` are those of the operands in memory."""

    row_count: int
    row_size: int
    bins_per_row: int
    accumulator: Accumulator
    itemsizes: tuple[int, ...]
    channel_count: int
    interleaved_rows: int
    binner_cycles: float
    binner_shared_bytes: int
    reads_centers: bool = False


class Tiling(NamedTuple):
    """A tile of `rows_per_tile` rows has `slice_count` windows of bins, and `part_count` blocks share each window.

    `counter_type` is a C++ type, with "{0}" for the accumulator. A bin has `bin_bits` bits in shared memory.
    """

    strategy: Strategy
    counter_type: str
    bin_bits: int
    rows_per_tile: int
    slice_count: int
    bins_per_window: int
    window_count: int
    part_count: int
    copy_count: int
    table_bytes: int
    shared_bytes: int
    block_size: int
    blocks_per_sm: int


def create_workload(spec: KernelSpec, limits: DeviceLimits) -> Workload:
    layout, binner = spec.layout, select_joint_binner(spec, limits)
    return Workload(
        layout.row_count,
        layout.row_size,
        spec.bins_per_row,
        spec.accumulator,
        tuple(operand.dtype.itemsize for operand in spec.operands if not operand.is_immediate),
        layout.channel_count,
        layout.interleaved_rows,
        binner.cycles,
        binner.shared_bytes,
        bool(spec.transform),
    )


def generate_tilings(workload: Workload, limits: DeviceLimits) -> Iterator[Tiling]:
    heights, bin_bits = _get_tile_heights(workload, limits), 8 * workload.accumulator.partial_bytes
    table_budget = limits.shared_bytes_per_block - workload.binner_shared_bytes
    for height in heights:
        tile_bins, tile_count = height * workload.bins_per_row, -(-workload.row_count // height)
        yield from _generate_variants(workload, limits, "shared", height, bin_bits)
        # Small windows spread the result of few elements over the GPU, with no need to clear it first.
        window_bins = max(tuning.MIN_WINDOW_BINS, -(-tile_bins // max(1, limits.sm_count // tile_count)))
        if window_bins < min(tile_bins, get_table_capacity(limits.shared_bytes_per_block // 2, bin_bits)):
            yield from _generate_variants(workload, limits, "shared", height, bin_bits, window_bins)
        if workload.accumulator.name == "Count" and tile_bins > get_table_capacity(table_budget, bin_bits):
            for field_bits in tuning.PACKED_UPDATE_CYCLES:
                yield from _generate_variants(workload, limits, "packed", height, field_bits)
    if heights[-1] * workload.bins_per_row > _GLOBAL_ENTRY_COUNT:
        l2_bins = get_l2_capacity(workload, limits)
        max_heights = (max(1, bins // workload.bins_per_row) for bins in (l2_bins, MAX_TILE_BINS))
        for height in {heights[-1], *(min(workload.row_count, height) for height in max_heights)}:
            yield from _generate_variants(workload, limits, "global", height, 0)


def select_output_mode(workload: Workload, tiling: Tiling, limits: DeviceLimits) -> OutputMode:
    """The fastest mode for an uninitialised result. ATOMIC_ADD needs a memset first."""
    output_size, block_count = workload.row_count * workload.bins_per_row, tiling.window_count * tiling.part_count
    if tiling.strategy == "shared" and tiling.part_count == 1:
        return OutputMode.STORE
    if tiling.strategy == "shared" and workload.accumulator.name == "Count" and output_size <= ARRIVAL_COUNTER_COUNT:
        return OutputMode.LAST_ARRIVAL
    is_one_wave = block_count <= limits.sm_count * tiling.blocks_per_sm
    is_small = output_size <= tuning.MAX_CLEARED_BINS_PER_BLOCK * min(block_count, limits.sm_count)
    can_clear = is_one_wave and is_small and workload.accumulator.global_bytes == 8
    return OutputMode.COOPERATIVE_CLEAR if can_clear else OutputMode.ATOMIC_ADD


def get_l2_capacity(workload: Workload, limits: DeviceLimits) -> int:
    """The number of the result's bins that L2 keeps, beside the input that passes through it."""
    return limits.l2_bytes // 2 // workload.accumulator.global_bytes


def _get_tile_heights(workload: Workload, limits: DeviceLimits) -> list[int]:
    """The candidates for `rows_per_tile`, in increasing order."""
    itemsize, max_height = workload.itemsizes[0], max(1, MAX_TILE_BINS // workload.bins_per_row)
    if 1 < workload.channel_count <= max_height:
        return [workload.channel_count]
    short_row_count = min(
        tuning.MAX_TILE_BYTES // (workload.row_size * itemsize),
        tuning.MAX_TILE_TABLE_BYTES // (workload.bins_per_row * workload.accumulator.partial_bytes),
        workload.row_count // (tuning.MAX_BLOCKS_PER_SM * limits.sm_count),
    )
    if workload.interleaved_rows == 1:
        return [max(1, short_row_count) if workload.row_size * itemsize < tuning.SHORT_ROW_BYTES else 1]
    heights = {min(workload.row_count, width // itemsize) for width in (itemsize, *tuning.INTERLEAVED_TILE_BYTES)}
    heights.add(max(1, short_row_count - short_row_count % VECTOR_BYTES))
    return sorted(height for height in heights if height <= max_height)


def compute_hot_cache_bytes(accumulator: Accumulator) -> int:
    """0 if the partials are too wide for a HotBinCache."""
    is_narrow = accumulator.entry_bytes <= _MAX_NARROW_PARTIAL_BYTES
    return is_narrow * _HOT_ENTRY_COUNT * (4 + WARP_SIZE * accumulator.entry_bytes)


def compute_global_cache_bytes(accumulator: Accumulator) -> int:
    """The shared memory of GlobalAtomicBins."""
    entry_count = _GLOBAL_ENTRY_COUNT // (1 if accumulator.entry_bytes <= _MAX_NARROW_PARTIAL_BYTES else 2)
    return 4 * _GLOBAL_HISTORY_SIZE + (4 + accumulator.entry_bytes) * entry_count


def pad_index(index: int) -> int:
    return index + (index >> 5) + (index >> 10)


def get_table_capacity(byte_count: int, bin_bits: int) -> int:
    """The number of bins whose padded table fits `byte_count`."""
    return (byte_count - 4 * VECTOR_BYTES) * 1024 // pad_index(1024) * 8 // bin_bits


def _generate_variants(
    workload: Workload,
    limits: DeviceLimits,
    strategy: Strategy,
    rows_per_tile: int,
    bin_bits: int,
    max_window_bins: int = MAX_TILE_BINS,
) -> Iterator[Tiling]:
    """A strategy's tilings, with each candidate for `part_count`."""
    sm_count, accumulator, partial_bytes = limits.sm_count, workload.accumulator, workload.accumulator.partial_bytes
    tile_bins, tile_size = rows_per_tile * workload.bins_per_row, rows_per_tile * workload.row_size
    needs_aggregation = accumulator.is_slow_under_contention
    has_hot_cache = strategy == "packed" or (needs_aggregation and tile_size >= tuning.MIN_HOT_CACHE_ELEMENTS)
    hot_cache_bytes = has_hot_cache * compute_hot_cache_bytes(accumulator)
    budget = limits.shared_bytes_per_block - workload.binner_shared_bytes
    l1_bytes = tuning.L1_BYTES_PER_EXPONENT * (accumulator.name == "FixedPointSum")
    slice_count = -(-tile_bins // max_window_bins)
    if bin_bits:
        # With two slices or more, few enough elements read an exponent that L2 is sufficient.
        fits_one_table = tile_bins <= get_table_capacity(budget - hot_cache_bytes, bin_bits + 8 * l1_bytes)
        capacity = get_table_capacity(budget - hot_cache_bytes, bin_bits)
        slice_count = max(slice_count, 1 if fits_one_table else 2, -(-tile_bins // capacity))
    window_bins, window_count = -(-tile_bins // slice_count), -(-workload.row_count // rows_per_tile) * slice_count
    chunk_count = -(-tile_size * max(workload.itemsizes) // VECTOR_BYTES)

    min_parts = -(-workload.row_size // _MAX_PART_SIZE)
    max_parts = max(min_parts, chunk_count // tuning.MIN_BLOCK_CHUNKS)
    if strategy == "global":
        part_counts = [sm_count // window_count, sm_count]
    else:
        part_counts = [wave_count * sm_count // window_count for wave_count in (0, 1, 2, 4)]
    for part_count in {min(max(min_parts, each), max_parts) for each in part_counts}:
        wave_count, copy_count = -(-window_count * part_count // sm_count), 1
        blocks_per_sm = 1 if part_count == sm_count else min(tuning.MAX_BLOCKS_PER_SM, wave_count)
        if strategy == "global":
            counter_type = "GlobalAtomicBins<{0}>"
            table_bytes = compute_global_cache_bytes(accumulator)
        elif strategy == "packed":
            counter_type = format_template("PackedBins", "{0}", bin_bits)
            table_bytes = 4 * pad_index(window_bins * bin_bits // 32 + 1)
        else:
            table_budget = budget // blocks_per_sm - window_bins * l1_bytes
            copy_count = _select_copy_count(
                workload, window_bins, tile_size // part_count, table_budget, hot_cache_bytes
            )
            counter_type = format_template("SharedMemoryBins", "{0}", copy_count == WARP_SIZE)
            table_bytes = (
                partial_bytes * copy_count * (window_bins if copy_count == WARP_SIZE else pad_index(window_bins))
            )
        table_bytes += -table_bytes % VECTOR_BYTES
        shared_bytes = workload.binner_shared_bytes + table_bytes
        if (
            hot_cache_bytes
            and shared_bytes + hot_cache_bytes <= limits.shared_bytes_per_block
            and copy_count < WARP_SIZE
        ):
            counter_type = format_template("HotBinCache", "{0}", counter_type)
            shared_bytes += hot_cache_bytes
        elif needs_aggregation and copy_count < WARP_SIZE:
            counter_type = format_template("WarpAggregatedBins", "{0}", counter_type)
        blocks_per_sm = max(
            1, min(blocks_per_sm, limits.shared_bytes_per_sm // (shared_bytes + _RESERVED_SHARED_BYTES))
        )
        block_size = _select_block_size(max(chunk_count // part_count, window_bins // 8), blocks_per_sm)
        geometry = rows_per_tile, slice_count, window_bins, window_count, part_count
        yield Tiling(
            strategy,
            counter_type,
            bin_bits,
            *geometry,
            copy_count,
            table_bytes,
            shared_bytes,
            block_size,
            blocks_per_sm,
        )


def _select_block_size(work_items: int, blocks_per_sm: int) -> int:
    if blocks_per_sm > 2 or work_items <= 256:
        return 256
    return 512 if blocks_per_sm > 1 or work_items < 600 else 1024


def _select_copy_count(
    workload: Workload, bin_count: int, element_count: int, budget: int, hot_cache_bytes: int
) -> int:
    """As many copies of the table as fit, and as there are elements to amortize clearing and reducing them."""
    name, partial_bytes, *_ = workload.accumulator
    if bin_count * WARP_SIZE <= element_count and bin_count * WARP_SIZE * partial_bytes <= budget:
        return WARP_SIZE
    copy_bytes = pad_index(bin_count) * partial_bytes + VECTOR_BYTES
    max_copies = min((budget - hot_cache_bytes) // copy_bytes, element_count // (4 * bin_count), WARP_SIZE // 2)
    return 1 if name == "Count" or max_copies < 1 else 1 << max_copies.bit_length() - 1
