"""How a pass over the operands runs: with which counter, in which chunks, and on how many threads."""

import math
from typing import NamedTuple

from hotbin._backends.cpu import abi, tuning
from hotbin._backends.cpu.binners import get_total_capacity
from hotbin._backends.cpu.jit import loader
from hotbin._backends.cpu.traversal import LARGE, SMALL, LayoutClass, Tiling, classify_layout
from hotbin._core import dtypes
from hotbin._core.binning.binners import MAX_EXACT_CAPACITY
from hotbin._core.dtypes import FLOAT64, INT64, UINT64, DType
from hotbin._core.problem import Problem
from hotbin._core.reductions import Field


class Schedule(NamedTuple):
    """A thread counts in `copy_count` copies of a private table, or with none directly in the output.

    A table `by_pattern` has a counter for each bit pattern of a narrow dtype, and may have a secondary table: see
    `kernels.patterns`. A thread that `owns_tiles` claims whole tiles, and so needs no lock on the output.
    `uses_popcount` and `is_partitioned` select `kernels.popcount` and `kernels.partition`. Only a sole thread
    `may_skip_buffers` of a partition, since it then adds to the output without a lock. In a table that `is_dense`,
    a bin's extremum rarely changes: see `kernels.fields`.
    """

    copy_count: int = 0
    by_pattern: bool = False
    has_secondary_table: bool = False
    owns_tiles: bool = False
    uses_popcount: bool = False
    is_partitioned: bool = False
    may_skip_buffers: bool = False
    is_dense: bool = False


def select_capacity(capacity: int, max_size: int) -> int:
    """The capacity of the plan that serves `capacity` on up to `max_size` elements."""
    return _widen_capacity(capacity) if max_size < tuning.MIN_MEDIUM_SIZE else capacity


def _widen_capacity(capacity: int) -> int:
    """For a `SMALL` pass, whose program has no private tables, and so serves any smaller bin count."""
    return capacity and max(1 << (capacity - 1).bit_length(), MAX_EXACT_CAPACITY)


def has_popcount_features() -> bool:
    return loader.get_cpu_features() >= abi.POPCOUNT_FEATURES


class Pass:
    """The accumulation of one `Field` of a problem, or of all fused fields, whose weights are read as for `field`.

    If `is_checked`, an int64 that wraps is reported. If `has_one_scale`, all bins have the same fixed-point scale.
    """

    def __init__(self, problem: Problem, field: Field, is_checked: bool = False, has_one_scale: bool = False) -> None:
        self.layout_class = LayoutClass(*classify_layout(problem.layout))
        if self.layout_class.size_class == SMALL:
            binners = [spec._replace(capacity=_widen_capacity(spec.capacity)) for spec in problem.binners]
            problem = problem._replace(binners=tuple(binners))
        self.problem, self.field, self.is_checked, self.has_one_scale = problem, field, is_checked, has_one_scale
        self.flat_strides = problem.layout[1][0][1:] if problem.is_flat else None
        self._key = (
            problem._replace(layout=((), ())),
            self.layout_class,
            self.flat_strides,
            field,
            is_checked,
            has_one_scale,
        )
        self.dtypes = [operand.dtype for operand in problem.operands]
        self.bin_capacity = math.prod(map(get_total_capacity, problem.binners))
        # The dtype in which weights are accumulated, and the size of a bin in a private table.
        self.weight_dtype: DType | None = None
        self.bin_bytes = 4 if field.expression == "one" else 16 if field.accumulator == "int128" else 8
        self.output_bytes = max(self.bin_bytes, abi.WORD_BYTES)
        self.fused_fields = problem.reduction.fields if problem.reduction.is_fused else ()
        self.bin_bytes *= len(self.fused_fields) or 1
        self.transforms_weights = problem.reduction.is_centered or problem.reduction.is_squared
        if field.expression == "weight" and field.accumulator != "float64":
            self.weight_dtype = UINT64 if dtypes.get_value_dtype(self.dtypes[len(problem.binners)]) == UINT64 else INT64
        elif problem.binners and field.expression != "one":
            self.weight_dtype = FLOAT64
        # Whether the elements of the first operand are bin indices.
        is_index = [spec.kind for spec in problem.binners] == ["index"] and self.dtypes[0].kind != "b"
        self.has_plain_indices = is_index and not problem.mask_values
        self.tiling = self.create_tiling(Schedule())

    def __eq__(self, other: object) -> bool:
        """Equal `SMALL` passes have the same program."""
        return isinstance(other, Pass) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def create_tiling(self, schedule: Schedule) -> Tiling:
        """The largest chunks whose buffers, if any, fit the L1 cache."""
        tiling = Tiling(self.layout_class, self.bin_capacity, tuning.UNBUFFERED_CHUNK_SIZE)
        is_unbuffered = all(self.is_dense(tiling, operand) for operand in range(len(self.dtypes)))
        if not self.problem.binners:
            is_unbuffered &= self.dtypes == [dtypes.get_value_dtype(self.dtypes[0])]
        elif not schedule.by_pattern:
            is_unbuffered &= (
                self.has_plain_indices and tiling.row_dim is None and self.field.expression != "fixed_point"
            )
            is_unbuffered &= self.weight_dtype is None or (
                self.weight_dtype == self.dtypes[-1] and not self.transforms_weights
            )
        if is_unbuffered:
            return tiling
        chunk_size = tuning.NARROW_CHUNK_SIZE if schedule.by_pattern else tuning.CHUNK_SIZE
        return Tiling(self.layout_class, self.bin_capacity, chunk_size)

    def is_dense(self, tiling: Tiling, operand: int) -> bool:
        """Whether an operand's chunks can be read in place."""
        dtype = self.dtypes[operand]
        return dtype.isnative and tiling.get_stride(operand) == dtype.itemsize and tiling.is_linear(operand)

    def select_schedule(self, row_count: int, row_size: int, thread_limit: int) -> tuple[Schedule, int]:
        """Also returns the number of threads. With one thread, a schedule is valid for any sizes."""
        tiling, thread_count = self.tiling, thread_limit
        if thread_limit > 1:
            # Threads start one after another, as each releases the GIL, so the best number grows as a square root.
            thread_count = min(thread_limit, math.isqrt(4 * row_count * row_size // tuning.MIN_LARGE_SIZE))
            threshold_count = sum(spec.capacity for spec in self.problem.binners if spec.kind == "edge_search")
            thread_count = max(min(thread_count, tuning.MAX_TOTAL_THRESHOLDS // (threshold_count + 1)), 1)
        if self.field.operator != "add" or self.layout_class.size_class == SMALL:
            return Schedule(), thread_count
        tile_rows = min(tiling.max_row_count, row_count)
        tile_count, tile_size = -(-row_count // tile_rows), tile_rows * row_size
        schedule = self._select_pattern_table(tile_size // -(-thread_count // tile_count))
        if schedule is None:
            if self._prefers_partition(tile_rows, row_count, row_size):
                return Schedule(is_partitioned=True, may_skip_buffers=thread_count == 1), thread_count
            schedule, thread_count = self._select_table(tile_rows, tile_count, row_size, thread_count)
        if thread_count > 1 and (not schedule.copy_count or tile_count >= tuning.MIN_TILES_PER_THREAD * thread_count):
            if tile_size <= tuning.ROUND_ELEMENTS:
                return schedule._replace(owns_tiles=True), thread_count
            if not schedule.copy_count:
                return schedule, 1
        return schedule, thread_count

    def _prefers_partition(self, tile_rows: int, row_count: int, row_size: int) -> bool:
        # Interleaved fields share a cache line in a table, but not in the output, so their tables pay off for longer.
        return (
            self.layout_class.size_class == LARGE
            and tile_rows * self.bin_capacity * self.bin_bytes >> (len(self.fused_fields) > 1)
            > tuning.MIN_PARTITIONED_TABLE_BYTES
            and row_count * self.bin_capacity <= tuning.MAX_PARTITIONED_BINS
            and self.bin_capacity <= row_size * tuning.MAX_BINS_PER_ELEMENT
        )

    def _select_table(self, tile_rows: int, tile_count: int, row_size: int, thread_count: int) -> tuple[Schedule, int]:
        direct = Schedule(), min(thread_count, tile_count)
        tile_bins, elements_per_bin = tile_rows * self.bin_capacity, row_size // self.bin_capacity
        # An update of fused fields touches one cache line of a table, but several of the output.
        min_elements = tuning.MIN_ELEMENTS_PER_BIN >> (len(self.fused_fields) > 1)
        if not self.tiling.has_adjacent_rows or elements_per_bin < min_elements:
            return direct
        table_bytes = tile_bins * self.bin_bytes
        table_limit = max(tuning.MAX_TABLES_BYTES, 8 * tile_bins) // table_bytes or 1
        thread_count = min(thread_count, max(elements_per_bin // 2, tile_count), table_limit)
        if table_bytes > tuning.MAX_TABLES_BYTES and thread_count == 1:
            return direct
        copy_limit = (elements_per_bin // -(-thread_count // tile_count) + 1) // tuning.MIN_ELEMENTS_PER_BIN
        uncached_count = min(tuning.MAX_COPIES_BYTES // table_bytes, tuning.MAX_UNCACHED_COPIES)
        if self.fused_fields and elements_per_bin < tuning.MIN_ELEMENTS_PER_FUSED_BIN:
            uncached_count = 1
        copy_count = min(max(tuning.L1_COPIES_BYTES // table_bytes, uncached_count), copy_limit, tuning.MAX_COPIES)
        copy_count, operators = 1 << (copy_count >> 1).bit_length(), {field.operator for field in self.fused_fields}
        if operators - {"add"} and copy_limit * tuning.MIN_ELEMENTS_PER_BIN >= tuning.MIN_DENSE_ELEMENTS_PER_BIN:
            # Only additions need copies, since they store at every element.
            max_copies = copy_limit * tuning.MIN_ELEMENTS_PER_BIN // tuning.MIN_DENSE_ELEMENTS_PER_BIN
            if "add" not in operators or copy_count <= max_copies:
                return Schedule(copy_count if "add" in operators else 1, is_dense=True), thread_count
        return Schedule(copy_count), thread_count

    def _select_pattern_table(self, size: int) -> Schedule | None:
        """A table by pattern, if the `size` elements that a thread has of a tile amortise one."""
        itemsize = self.dtypes[0].itemsize
        if len(self.dtypes) > 1 or itemsize > 2 or self.field.accumulator != "int64":
            return None
        if self.problem.binners[0].is_per_row:
            return None
        channel_count = self.tiling.get_channel_count()
        if channel_count is None or tuning.PATTERN_COPIES % channel_count:
            return None
        is_plain = self.has_plain_indices and channel_count == 1
        if itemsize == 2:
            min_size = tuning.MIN_16_BIT_INDICES if is_plain else tuning.MIN_16_BIT_PATTERNS * channel_count
            if size < min_size or channel_count > tuning.MAX_16_BIT_CHANNELS:
                return None
            is_direct = is_plain and self.bin_capacity <= tuning.MAX_DIRECT_16_BIT_BINS
            return None if is_direct else Schedule(channel_count, True, channel_count == 1)
        suits_popcount = size // channel_count >= tuning.MIN_POPCOUNT_BYTES
        if suits_popcount and channel_count <= tuning.MAX_POPCOUNT_CHANNELS and has_popcount_features():
            return Schedule(channel_count, True, uses_popcount=True)
        if size >= tuning.MIN_PATTERN_BYTES:
            return Schedule(tuning.PATTERN_COPIES, True, channel_count in (1, 3) and size >= tuning.MIN_PAIRED_BYTES)
        is_amortized = size >= tuning.MIN_FEW_BYTES and channel_count == 1 and not is_plain
        return Schedule(tuning.FEW_PATTERN_COPIES, True) if is_amortized else None
