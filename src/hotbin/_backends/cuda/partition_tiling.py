"""The dimensions of the partition strategy for a GPU's limits, its estimated time, and the decision to use it."""

from functools import lru_cache
from typing import NamedTuple

from hotbin._backends.cuda import tuning
from hotbin._backends.cuda.binner import BinnerVariant, select_joint_binner
from hotbin._backends.cuda.cost import estimate_cycles, select_tiling
from hotbin._backends.cuda.jit.compile import MAX_BLOCK_SIZE, WARP_SIZE
from hotbin._backends.cuda.jit.driver import DeviceLimits
from hotbin._backends.cuda.spec import KernelSpec
from hotbin._backends.cuda.tiling import (
    MAX_TILE_BINS,
    OutputMode,
    Tiling,
    compute_hot_cache_bytes,
    create_workload,
    generate_tilings,
    get_table_capacity,
    pad_index,
    select_output_mode,
)
from hotbin._core.dtypes import DType, get_value_dtype
from hotbin._core.problem import VECTOR_BYTES

KEY_BYTES = 2
# The shared memory of PartitionKernel without its counters and records, and of ReduceKernel without its bins.
_SORT_HEADER_BYTES, _REDUCE_HEADER_BYTES = 144, 16672
# The arrays of a Partition that do not grow with the tile count fit in this size.
HEADER_BYTES = 65536


class PartitionTiling(NamedTuple):
    """The result has `window_count` windows, each with up to `bucket_count` buckets.

    The input is processed up to `max_tile_count` tiles at a time. `atomic_tiling` replaces all that if a sample has at
    most `max_distinct_fraction` distinct bins for each element.
    """

    binner: BinnerVariant
    weight_dtype: DType | None
    tile_size: int
    counter_count: int
    sort_shared_bytes: int
    max_tile_count: int
    window_count: int
    bucket_count: int
    copy_count: int
    table_bytes: int
    exponent_bytes: int
    reduce_shared_bytes: int
    atomic_tiling: Tiling
    max_distinct_fraction: float = 0

    @property
    def weight_bytes(self) -> int:
        return 0 if self.weight_dtype is None else self.weight_dtype.itemsize


def compute_partition_scratch_bound(
    element_count: int, bins_per_row: int, output_size: int, weight_dtype: DType | None, pass_count: int
) -> int:
    """An upper bound on the static scratch of `pass_count` passes, on any GPU."""
    # A layout class overestimates the element count by a factor of less than 4.
    if bins_per_row < tuning.MIN_PARTITION_BINS or 4 * element_count < tuning.MIN_PARTITION_ELEMENTS:
        return 0
    tile_size = MAX_BLOCK_SIZE * tuning.PARTITION_ITEM_COUNTS[0]
    byte_count = HEADER_BYTES + _compute_tile_bytes(
        element_count + tile_size, 0 if weight_dtype is None else weight_dtype.itemsize
    )
    return min(tuning.MAX_PARTITION_SCRATCH_BYTES, pass_count * min(byte_count, _get_static_limit(output_size)))


def compute_static_tile_count(tiling: PartitionTiling, output_size: int) -> int:
    """The `max_tile_count` for static scratch."""
    tile_bytes = _compute_tile_bytes(tiling.tile_size, tiling.weight_bytes)
    return min(tiling.max_tile_count, (_get_static_limit(output_size) - HEADER_BYTES) // tile_bytes)


def _get_static_limit(output_size: int) -> int:
    return tuning.STATIC_PARTITION_BYTES + tuning.STATIC_PARTITION_BYTES_PER_BIN * output_size


def _compute_tile_bytes(tile_size: int, weight_bytes: int) -> int:
    """An upper bound on the scratch for records and segment offsets."""
    return tile_size * (KEY_BYTES + weight_bytes) + 2 * tile_size // tuning.MIN_SEGMENT_SIZE


@lru_cache(maxsize=1024)
def select_partition_tiling(spec: KernelSpec, limits: DeviceLimits) -> PartitionTiling | None:
    """None if the single pass of `select_tiling` is estimated to be faster."""
    workload = create_workload(spec, limits)
    output_size, element_count = workload.row_count * workload.bins_per_row, workload.row_count * workload.row_size
    is_large = workload.bins_per_row >= tuning.MIN_PARTITION_BINS and element_count >= tuning.MIN_PARTITION_ELEMENTS
    if not is_large or output_size > MAX_TILE_BINS or spec.is_enumerated:
        return None
    single_pass = select_tiling(workload, limits)
    # For a single pass that stores its bins, the planner omits the scratch that these accumulators need for atomics.
    needs_scratch = spec.overflow_check or spec.accumulator.global_bytes != 8
    if needs_scratch and not spec.accumulate and select_output_mode(workload, single_pass, limits) == OutputMode.STORE:
        return None
    atomic_cycles, atomic_tiling = min(
        (estimate_cycles(workload, tiling, limits), tiling)
        for tiling in generate_tilings(workload, limits)
        if tiling.strategy == "global" and tiling.slice_count == 1
    )
    tiling = _create_tiling(spec, limits, atomic_tiling)
    if not tiling or (cycles := _estimate_cycles(spec, tiling, limits)) >= estimate_cycles(
        workload, single_pass, limits
    ):
        return None
    if spec.accumulator.name == "FloatSum" and 8 * output_size <= tuning.MAX_CACHED_L2_SHARE * limits.l2_bytes:
        return tiling._replace(max_distinct_fraction=tuning.CACHED_FLOAT_DISTINCT_FRACTION)
    # Beyond reading the input and clearing the result, global atomics take time in proportion to the distinct bins.
    memory_rate = tuning.MEMORY_BYTES_PER_CYCLE * limits.sm_count
    clear_cycles, read_cycles = 8 * output_size / memory_rate, element_count * sum(workload.itemsizes) / memory_rate
    fraction = (cycles - clear_cycles - read_cycles) / (atomic_cycles - clear_cycles)
    return tiling._replace(max_distinct_fraction=min(fraction * tuning.ATOMIC_PREFERENCE, tuning.MAX_DISTINCT_FRACTION))


def _create_tiling(spec: KernelSpec, limits: DeviceLimits, atomic_tiling: Tiling) -> PartitionTiling | None:
    name, partial_bytes, *_ = spec.accumulator
    needs_aggregation = spec.accumulator.is_slow_under_contention
    weight_dtype = None if name == "Count" else get_value_dtype(spec.operands[len(spec.binners)].dtype)
    weight_bytes = 0 if weight_dtype is None else weight_dtype.itemsize
    min_counter_count, max_counter_count = (MAX_BLOCK_SIZE * each for each in tuning.PARTITION_COUNTERS_PER_THREAD)

    def compute_sort_bytes(tile_size: int, counter_count: int) -> int:
        weights_bytes = max(VECTOR_BYTES, (tile_size + WARP_SIZE) * weight_bytes)
        return _SORT_HEADER_BYTES + 4 * counter_count + (tile_size + WARP_SIZE) * KEY_BYTES + weights_bytes

    # The largest tile that leaves room for some thresholds. A thread loads at least one chunk.
    capacity = limits.shared_bytes_per_block
    threshold_bytes = select_joint_binner(spec, limits, tuning.THRESHOLD_BYTES).shared_bytes
    max_width = VECTOR_BYTES // max(each.dtype.itemsize for each in spec.operands if not each.is_immediate)
    tile_sizes = [MAX_BLOCK_SIZE * count for count in tuning.PARTITION_ITEM_COUNTS if count >= max_width]
    tile_size = next(
        (n for n in tile_sizes if compute_sort_bytes(n, min_counter_count) + threshold_bytes <= capacity), 0
    )
    if not tile_size:
        return None
    if compute_sort_bytes(tile_size, max_counter_count) + threshold_bytes > capacity:
        max_counter_count = min_counter_count

    # Loads in flight occupy L1, which has the memory that the second pass does not use.
    budget = max(capacity - tuning.PARTITION_L1_BYTES, min(capacity, tuning.MIN_BUCKET_SHARED_BYTES))
    fixed_bytes = _REDUCE_HEADER_BYTES + needs_aggregation * compute_hot_cache_bytes(spec.accumulator)
    exponent_bytes = 2 * (name == "FixedPointSum")
    max_bucket_bins = get_table_capacity(budget - fixed_bytes, 8 * (partial_bytes + exponent_bytes))
    max_bucket_bins = min(max_bucket_bins - max_bucket_bins % WARP_SIZE, 256**KEY_BYTES)
    # One more bucket holds the excluded elements. With a multiple of `sm_count`, uniform input fills every wave.
    max_bucket_count = min(max_counter_count, tile_size // tuning.MIN_SEGMENT_SIZE) - 1
    output_size = spec.layout.row_count * spec.bins_per_row
    window_count = -(-output_size // (max_bucket_count * max_bucket_bins))
    window_bins = -(-output_size // window_count)
    bucket_count = min(max_bucket_count, -(-window_bins // (max_bucket_bins * limits.sm_count)) * limits.sm_count)
    bucket_bins = compute_bucket_bins(window_bins, bucket_count)
    # Copies of a small table make collisions between float64 exchanges less frequent.
    max_copies = min(max_bucket_bins // bucket_bins, tuning.MAX_BUCKET_COPIES) if needs_aggregation else 1
    copy_count = 1 << max_copies.bit_length() - 1
    table_bytes = pad_index(bucket_bins - 1) * partial_bytes * copy_count + partial_bytes * copy_count
    table_bytes += -table_bytes % VECTOR_BYTES

    counter_count = min_counter_count if bucket_count < min_counter_count // 2 else max_counter_count
    sort_bytes = compute_sort_bytes(tile_size, counter_count)
    binner = select_joint_binner(spec, limits, max(tuning.THRESHOLD_BYTES, budget - sort_bytes))
    # The two passes of a deterministic sum share the limit.
    scratch_bytes = (
        tuning.MAX_PARTITION_SCRATCH_BYTES // (1 + (name in ("MaxExponent", "FixedPointSum"))) - HEADER_BYTES
    )
    return PartitionTiling(
        binner,
        weight_dtype,
        tile_size,
        counter_count,
        sort_bytes + binner.shared_bytes,
        scratch_bytes // _compute_tile_bytes(tile_size, weight_bytes),
        window_count,
        bucket_count,
        copy_count,
        table_bytes,
        exponent_bytes * bucket_bins,
        fixed_bytes + table_bytes + exponent_bytes * bucket_bins,
        atomic_tiling,
    )


def compute_bucket_bins(window_bins: int, bucket_count: int) -> int:
    """A multiple of the warp size, which keeps the stores to the result aligned."""
    return -(-window_bins // (bucket_count * WARP_SIZE)) * WARP_SIZE


def _estimate_cycles(spec: KernelSpec, tiling: PartitionTiling, limits: DeviceLimits) -> float:
    layout, record_bytes, window_count = spec.layout, KEY_BYTES + tiling.weight_bytes, tiling.window_count
    element_count, memory_rate = layout.row_count * layout.row_size, tuning.MEMORY_BYTES_PER_CYCLE
    tile_count = -(-element_count // tiling.tile_size)
    step_count = -(-tile_count // tiling.max_tile_count)
    input_bytes = sum(each.dtype.itemsize for each in spec.operands if not each.is_immediate)
    # Every window reads and sorts all elements, but stores only its own.
    sort_cycles = max(
        (window_count * input_bytes + record_bytes) / memory_rate,
        window_count * (tuning.SORT_CYCLES + tiling.binner.cycles),
    )
    reduce_cycles = max(record_bytes / memory_rate, spec.accumulator.sum_costs(tuning.BUCKET_UPDATE_CYCLES))
    segment_cycles = tuning.SEGMENT_CYCLES + tuning.SEGMENT_CYCLES_PER_BYTE * record_bytes
    # The first step stores the bins, and any other reads and writes them.
    output_bytes = spec.accumulator.global_bytes * (2 * step_count - (not spec.accumulate))
    total_cycles = element_count * reduce_cycles + tile_count * window_count * tiling.bucket_count * segment_cycles
    total_cycles += layout.row_count * spec.bins_per_row * output_bytes / memory_rate
    return (
        -(-tile_count // limits.sm_count) * tiling.tile_size * sort_cycles
        + total_cycles / limits.sm_count
        + (1 + step_count * window_count) * tuning.PARTITION_LATENCY_CYCLES
    )
