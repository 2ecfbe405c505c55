"""The tuning constants of quantiles on the CPU. They affect only speed and scratch."""

# Rows up to this size are selected in a thread's cache, by the size of an element. Longer ones take passes.
MAX_CACHED_ROW_SIZES = {1: 2**16, 2: 2**18, 4: 2**19, 8: 2**19}
# The limit for interleaved rows, of which a tile needs several.
MAX_INTERLEAVED_ROW_SIZE = 2**17
# The keys of a chunk; the bytes of a tile's keys, and of those of all threads; and the bytes of a run of adjacent rows.
CHUNK_SIZE, MAX_TILE_BYTES, MAX_TILES_BYTES, INTERLEAVED_RUN_BYTES = 2048, 2**23, 2**28, 256
# A comparator network serves rows of up to this many bytes of keys, and of up to this many for each quantile.
MAX_NETWORK_ROW_BYTES, NETWORK_ROW_BYTES_PER_Q = 2**13, 2**10
# The fewest rows in a tile that fill enough of its vector lanes.
MIN_NETWORK_ROWS = 8
# A segment of up to this many keys is ordered by comparing all pairs. A larger one is divided by up to this many bits.
SELECTION_LEAF_SIZE, MAX_CACHED_DIGIT_BITS = 32, 12
# A required bin with over `1 / MAX_TIE_COUNT` of a segment's keys is tested for a single value before it is copied.
MAX_TIE_COUNT = 32

# The first pass has a bin for this many elements of a row, within these numbers of bits.
ELEMENTS_PER_BIN, MIN_GRID_BITS, MAX_GRID_BITS = 64, 12, 16
# The sample that sets the range of those bins, and the occurrences in it that give a key a bin of its own.
SAMPLE_SIZE, MIN_PIVOT_COUNT = 512, 4
# A key within this many samples of a quantile may be that quantile.
PIVOT_MARGIN = 16
# The bins skip the sample's widest gap, except for this fraction of it at each end.
GAP_MARGIN_RATIO = 128
# The bins of a pass for all rows and ranks that are searched together, and the bins of all threads' copies.
MAX_GRID_BINS, MAX_TABLE_BINS, MAX_COPIED_BINS = 2**22, 2**17, 2**24
# The most ranks that are searched together, unless one row has more; and the limits on the digit of a later pass.
MAX_RANK_COUNT, MIN_DIGIT_BITS, MAX_DIGIT_BITS = 2**15, 4, 16
# Up to this many required bins of a tile are found by comparison rather than in a table.
MAX_COMPARED_BINS = 12
# A pass collects the keys of sparse bins, up to one for this many elements, and within these limits.
ELEMENTS_PER_CANDIDATE, MIN_CANDIDATES, MAX_CANDIDATES = 8, 2**17, 2**22
