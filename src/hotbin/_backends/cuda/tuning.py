"""The planner's tuning constants, measured on an H100. Only speed depends on them.

Times are in cycles of one SM, and rates are for one SM.
"""

# Reader: channels need this many bytes in a row, and a gather is at most this many elements wide.
MAX_CHANNELS, MIN_CHANNEL_BYTES, MAX_GATHER_WIDTH = 8, 2048, 4
# A thread's registers for loads in flight, and the maximum number of chunks in them.
LOAD_REGISTERS, MAX_LOAD_DEPTH = 16, 3

# Edge search: the shared memory for thresholds. Long rows use all but the counter's minimum instead.
THRESHOLD_BYTES, MIN_COUNTER_BYTES, LONG_ROW_SIZE = 16384, 49152, 2**22
# Up to this bin count, edges are launch parameters and need no upload.
MAX_INLINE_BINS = 256

# Bit patterns are counted first if there are this many elements in total and for each pattern, within this scratch.
MIN_FOLDED_ELEMENTS, MIN_ELEMENTS_PER_PATTERN, MAX_FOLDED_SCRATCH_BYTES = 2**23, 64, 32 << 20
# Above this bin count, counting 16-bit patterns is faster than binning each element.
MAX_UNFOLDED_BINS = 2**15

# Short rows share a tile, within the limits on its input and on its table.
SHORT_ROW_BYTES, MAX_TILE_BYTES, MAX_TILE_TABLE_BYTES = 2048, 16384, 24576
# The candidate widths of a tile of interleaved rows.
INTERLEAVED_TILE_BYTES = (8, 16, 32, 64, 128, 512)
MIN_BLOCK_CHUNKS, MIN_HOT_CACHE_ELEMENTS, MIN_WINDOW_BINS, MAX_BLOCKS_PER_SM = 512, 16384, 4096, 4
# A block clears this many bins of the result in less time than a launch takes.
MAX_CLEARED_BINS_PER_BLOCK = 8192
# FixedPointSum reads each bin's exponent through L1, which has the memory that the table does not use.
L1_BYTES_PER_EXPONENT = 6

MEMORY_BYTES_PER_CYCLE, L2_BYTES_PER_CYCLE, SHARED_BYTES_PER_CYCLE = 12, 28, 64
# For each element: a uniform binner, and each level of a search in shared memory (for each byte) or global memory.
UNIFORM_BINNER_CYCLES, SHARED_LEVEL_CYCLES, GLOBAL_LEVEL_CYCLES = 0.17, 0.03, 0.8
# The first levels of a search have no bank conflicts.
CONFLICT_FREE_LEVELS = 6
# For each element: an update in shared memory, the addition for bit fields, and the saving with lane-private copies.
SHARED_UPDATE_CYCLES = {
    "Count": 0.12,
    "IntegerSum": 0.45,
    "CheckedSum": 0.45,
    "FloatSum": 0.5,
    "MaxExponent": 0.3,
    "FixedPointSum": 0.7,
    "Extremum": 0.2,
}
PACKED_UPDATE_CYCLES, BANK_CONFLICT_CYCLES = {16: 0.2, 8: 0.22}, 0.05
# For each global atomic: coalesced, scattered within L2, the addition for a miss, and the minimum for a single block.
COALESCED_ATOMIC_CYCLES, SCATTERED_ATOMIC_CYCLES, L2_MISS_CYCLES, MIN_ATOMIC_CYCLES = 0.8, 2.7, 14, 1.5
ATOMICS_PER_ELEMENT = {"MaxExponent": 0.6, "Extremum": 0.6, "FixedPointSum": 1.8}
EMPTY_BIN_CYCLES, BLOCK_LATENCY_CYCLES = 0.13, 1500
# By `OutputMode`. ATOMIC_ADD needs a memset first, which costs the host more than the GPU.
OUTPUT_LATENCY_CYCLES = {"STORE": 0, "LAST_ARRIVAL": 600, "COOPERATIVE_CLEAR": 3500, "ATOMIC_ADD": 10500}

# Partition: the minimum problem, and the limit on scratch, which a call may divide between two passes.
MIN_PARTITION_BINS, MIN_PARTITION_ELEMENTS, MAX_PARTITION_SCRATCH_BYTES = 2**14, 2**21, 480 << 20
# Static scratch has no fallback, so a pass takes only this much, and this much more for each bin of the result.
STATIC_PARTITION_BYTES, STATIC_PARTITION_BYTES_PER_BIN = 64 << 20, 16
# First pass: the candidates for a thread's elements and counters, and the minimum mean length of a segment.
PARTITION_ITEM_COUNTS, PARTITION_COUNTERS_PER_THREAD, MIN_SEGMENT_SIZE = (32, 16, 8, 4), (4, 8), 4
SORT_LOAD_REGISTERS, MAX_SORT_DEPTH = 32, 8
# Second pass: the shared memory that it leaves to L1, unless it would keep less than the minimum.
PARTITION_L1_BYTES, MIN_BUCKET_SHARED_BYTES, MAX_BUCKET_COPIES = 32 << 10, 99 << 10, 16
# It loads at most this many weights as a vector.
MAX_WEIGHTED_WIDTH = 4
# A bucket above this multiple of an SM's share of the records is divided into parts of that multiple.
MAX_UNDIVIDED_SHARE, PART_SHARE, MIN_PART_RECORDS_PER_BIN = 1.25, 0.35, 2
SCHEDULE_BLOCK_SIZE, SAMPLE_ITEM_COUNT, SAMPLE_SLOT_COUNT = 512, 4, 8192
# The bias towards global atomics when a sample is evaluated, and the limit on its result.
ATOMIC_PREFERENCE, MAX_DISTINCT_FRACTION = 1.25, 0.5
# Contention slows the second pass of a float sum. If the result takes at most this share of L2, atomics are as fast up
# to this fraction, which a sample of Zipf data stays below.
MAX_CACHED_L2_SHARE, CACHED_FLOAT_DISTINCT_FRACTION = 1 / 3, 0.58
# For each element: the counting sort, and an update in the second pass.
SORT_CYCLES = 0.57
BUCKET_UPDATE_CYCLES = {
    "Count": 0.2,
    "IntegerSum": 0.45,
    "CheckedSum": 0.55,
    "FloatSum": 0.65,
    "MaxExponent": 0.3,
    "FixedPointSum": 0.8,
    "Extremum": 0.25,
}
# For each segment, with the addition for each byte of a record; and for each three launches.
SEGMENT_CYCLES, SEGMENT_CYCLES_PER_BYTE, PARTITION_LATENCY_CYCLES = 5, 2, 25000

ELEMENTWISE_BLOCK_SIZE = 256
# Further streams have no arrival counters, and use a memset.
MAX_STREAMS_WITH_COUNTERS = 128

# Extrema by row: the width of a tile of interleaved rows, and the limit on a tile's rows.
EXTREMA_TILE_WIDTH_BYTES, MAX_EXTREMA_TILE_ROWS = 128, 1024
# With more tiles than SMs: the block size, and the blocks for each SM that balance the load. A thread's minimum share.
EXTREMA_BLOCK_SIZE, EXTREMA_BLOCKS_PER_SM, MIN_EXTREMA_BYTES_PER_THREAD = 256, 16, 32
