"""Binners map a value to a bin index. They are launch parameters, and plans depend only on their `BinnerSpec`."""

from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from hotbin._core.dtypes import DType, HostArray

# Flow bins follow the regular bins, and hold the values below the range, above it, and NaN.
FLOW_BIN_COUNT = 3
# Up to this bin count, plans are specialised on the exact count.
MAX_EXACT_CAPACITY = 256

FlowBins: TypeAlias = tuple[int, int, int] | None


class BinnerSpec(NamedTuple):
    """`capacity` is `get_capacity` of the bin count, without flow bins. The dtypes are those of `UniformBinner`."""

    kind: Literal["index", "uniform", "edge_search", "bit_pattern", "range", "grid"]
    capacity: int
    edge_dtype: DType | None = None
    step_dtype: DType | None = None
    estimate_dtype: DType | None = None
    has_flow_bins: bool = False
    is_per_row: bool = False


# An index in `[0, bin_count)` is its own bin, so this binner is only its bin count.
IndexBinner: TypeAlias = int


class UniformBinner(NamedTuple):
    """Equal-width bins. A value is in a bin if `low <= x <= high`; both are exact in the data's value dtype.

    Inner edge `k` is `edge_dtype(k * step + origin)`, with each operation rounded to `step_dtype`. The outer edges are
    `first_edge` and `last_edge` rounded to `edge_dtype`; they differ from that formula where they are rounded outwards.

    `(x - origin) * scale`, computed in `estimate_dtype`, is within `margin` of the position of `x` among the edges,
    and within 0.5 between the inner ones. Its floor is therefore the bin, unless it is within `margin` of the nearest
    integer `k`. In that case the bin is `k - (x < edge_dtype(k * step + origin))`, clamped to `[0, bin_count - 1]`.

    `flow_bins` are the bin indices for `x < low`, else for `x > high`, else for NaN. Without them these are skipped.
    """

    spec: BinnerSpec
    bin_count: int
    low: int | float
    high: int | float
    first_edge: float
    last_edge: float
    origin: float
    step: float
    scale: float
    margin: float
    flow_bins: FlowBins = None

    @property
    def edges(self) -> HostArray:
        edges: HostArray = np.arange(self.bin_count + 1, dtype=self.spec.step_dtype)
        edges *= self.step
        edges += self.origin
        edges = edges.astype(self.spec.edge_dtype, copy=False)
        edges[0], edges[-1] = self.first_edge, self.last_edge
        return edges


class EdgeSearchBinner(NamedTuple):
    """Arbitrary bins. A value with `low <= x <= high` is in bin `count(thresholds <= x) - 1`.

    Threshold `k` is the smallest value of the data's value dtype that is not below edge `k`. There are
    `threshold_count` of them: at least one, and fewer than `bin_count` where upper edges exceed that dtype.
    `edges` is contiguous, and may be the caller's own array. `flow_bins` is as in `UniformBinner`.
    """

    spec: BinnerSpec
    bin_count: int
    low: int | float
    high: int | float
    threshold_count: int
    edges: HostArray
    flow_bins: FlowBins = None


class BitPatternBinner(NamedTuple):
    """Bins of nearly equal relative width that cover all finite float32 values. They always have flow bins.

    The key of `x` is the bit pattern of the magnitude of `x` rounded down to float32, negated if that is negative.
    A value with `low <= x <= high` is in bin `(key >> shift) + bin_count // 2`.
    """

    spec: BinnerSpec
    bin_count: int
    low: int | float
    high: int | float
    shift: int
    flow_bins: FlowBins

    @property
    def edges(self) -> HostArray:
        patterns = np.arange(self.bin_count // 2 + 1, dtype=np.uint32) << self.shift
        # The last pattern is infinity's, and becomes the maximum finite value.
        patterns[-1] -= 1
        magnitudes = patterns.view(np.float32).astype(np.float64)
        return np.concatenate([-magnitudes[:0:-1], magnitudes])


class RowBinner(NamedTuple):
    """Equal-width bins whose `parameters` are in the memory of the data's device, which `owner` keeps valid.

    There is one set for all rows, or with `spec.is_per_row` one for each. Its bins hold every finite value of its rows,
    so a bin index is clamped rather than checked. `ranges.py` describes the parameters of both kinds:

    - A "range" has NumPy's edges. Values that are not finite are skipped.
    - In a "grid", the bin is `floor(x / 2**exponent) - start`. The flow bins hold -infinity, infinity and NaN.
    """

    spec: BinnerSpec
    bin_count: int
    row_count: int
    parameters: Any
    owner: object
    flow_bins: FlowBins = None


RangeBinner: TypeAlias = UniformBinner | EdgeSearchBinner | BitPatternBinner
Binner: TypeAlias = IndexBinner | RangeBinner | RowBinner

# Equal specs are one object, which makes them faster to create and to compare.
get_binner_spec = lru_cache(maxsize=4096)(BinnerSpec)


def get_capacity(bin_count: int) -> int:
    """An upper bound, within 7%, that nearby bin counts share. It has the same bit length; a power of two is exact."""
    if bin_count <= MAX_EXACT_CAPACITY or not bin_count & (bin_count - 1):
        return bin_count
    return bin_count | ((1 << (bin_count.bit_length() - 5)) - 1)


def get_total_bin_count(binner: Binner) -> int:
    """The binner's extent in the result, with flow bins."""
    if isinstance(binner, int):
        return binner
    return binner.bin_count + FLOW_BIN_COUNT if binner.flow_bins else binner.bin_count


def get_flow_bins(bin_count: int) -> tuple[int, int, int]:
    return bin_count, bin_count + 1, bin_count + 2


def add_flow_bins(binner: RangeBinner, value_dtype: DType) -> RangeBinner:
    below, above, nan = get_flow_bins(binner.bin_count)
    if value_dtype.kind != "f" and binner.low > binner.high:
        # `low` and `high` cannot express that the whole dtype lies on one side of the edges.
        edges, limits = binner.edges, np.iinfo(value_dtype)
        if edges[0].item() > limits.max:
            above = below
        elif edges[-1].item() < limits.min:
            below = above
    return binner._replace(spec=binner.spec._replace(has_flow_bins=True), flow_bins=(below, above, nan))
