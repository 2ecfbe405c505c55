"""The tables of reductions and statistics. A backend implements one primitive for each `Field` and each finalizer."""

from typing import Any, Literal, NamedTuple, TypeAlias

from hotbin._core.dtypes import DType, get_integer_limits, is_integer

# What an element contributes. "exponent" and "fixed_point" are derived from its weight: see docs/weights.md.
# So is "square". "value" is the element of the first operand, and "finite_value" skips NaN and infinities.
Expression: TypeAlias = Literal["one", "weight", "square", "exponent", "fixed_point", "value", "finite_value"]


class Field(NamedTuple):
    """One accumulator for each bin. An `accumulator` of None has the data's value dtype.

    A "key" is a 64-bit encoding of a weight that only the backend can decode. Its identity is 0.
    """

    expression: Expression
    operator: Literal["add", "min", "max", "store"]
    accumulator: Literal["uint32", "int64", "int128", "float64", "key"] | None


class Reduction(NamedTuple):
    """Fields in order of dependency, and the step that converts them to the result.

    "narrow" converts to int64 and reports an overflow. "round" scales a fixed-point sum to float64.

    If `is_fused`, one pass accumulates all fields, each in its own array, and no integer can overflow. The fields are
    in the order of `FUSED_FIELDS`. If `is_centered`, each float64 weight is first replaced with its deviation from the
    center of its bin. If `is_squared`, it is then squared.
    """

    name: str
    fields: tuple[Field, ...]
    finalizer: Literal["narrow", "round"] | None = None
    is_fused: bool = False
    is_centered: bool = False
    is_squared: bool = False


COUNT = Reduction("count", (Field("one", "add", "int64"),))
INTEGER_SUM = Reduction("integer_sum", (Field("weight", "add", "int64"),))
CHECKED_SUM = Reduction("checked_sum", (Field("weight", "add", "int128"),), "narrow")
FLOAT_SUM = Reduction("float_sum", (Field("weight", "add", "float64"),))
DETERMINISTIC_SUM = Reduction(
    "deterministic_sum", (Field("exponent", "max", "uint32"), Field("fixed_point", "add", "int128")), "round"
)
# No reduction: each element's bin is stored in the operand after the columns. See `_dispatch.bin_indices`.
BIN_INDEX = Reduction("bin_index", (Field("one", "store", "uint32"),))
EXTREMA = Reduction("extrema", (Field("value", "min", None), Field("value", "max", None)))
FINITE_EXTREMA = Reduction("finite_extrema", (Field("finite_value", "min", None), Field("finite_value", "max", None)))

SQUARE_FIELD = Field("square", "add", "float64")
MIN_FIELD, MAX_FIELD = Field("weight", "min", "key"), Field("weight", "max", "key")
FUSED_FIELDS = (*INTEGER_SUM.fields, *FLOAT_SUM.fields, SQUARE_FIELD, MIN_FIELD, MAX_FIELD, *COUNT.fields)
SUM_AND_SQUARES = Reduction("sum_and_squares", (*FLOAT_SUM.fields, SQUARE_FIELD), is_fused=True)

# An array with one word for each bin. Deviations are from the center of the bin, which is its rounded mean.
Quantity: TypeAlias = Literal["count", "sum", "float_sum", "min", "max", "deviation_sum", "squared_deviation_sum"]
Finalizer: TypeAlias = Literal["copy", "mean", "variance", "standard_deviation", "minimum", "maximum"]


class Statistic(NamedTuple):
    """A backend's finalizer, and the quantities that it takes."""

    finalizer: Finalizer
    quantities: tuple[Quantity, ...]


_MOMENTS: tuple[Quantity, ...] = ("squared_deviation_sum", "count", "deviation_sum")
STATISTICS = {
    "count": Statistic("copy", ("count",)),
    "sum": Statistic("copy", ("sum",)),
    "mean": Statistic("mean", ("float_sum", "count")),
    "var": Statistic("variance", _MOMENTS),
    "std": Statistic("standard_deviation", _MOMENTS),
    "min": Statistic("minimum", ("min",)),
    "max": Statistic("maximum", ("max",)),
}
# These are linear in the values, so they have gradients, and accept complex values.
LINEAR_STATISTICS = ("count", "sum", "mean")
# Internal callers may also request the quantities from which partial results are merged.
ALL_STATISTICS = STATISTICS | {
    "float_sum": Statistic("copy", ("float_sum",)),
    "deviation_sum": Statistic("copy", ("deviation_sum",)),
    "squared_deviation_sum": Statistic("copy", ("squared_deviation_sum",)),
}


def select_sum(weight_dtype: DType | None, max_size: int, deterministic: bool) -> Reduction:
    """The reduction that sums up to `max_size` real weights."""
    if weight_dtype is None:
        return COUNT
    if not is_integer(weight_dtype):
        return DETERMINISTIC_SUM if deterministic else FLOAT_SUM
    return CHECKED_SUM if (get_integer_limits(weight_dtype)[1] + 1) * max_size > 2**63 else INTEGER_SUM


def check_merged_sums(sums: Any, estimates: Any) -> None:
    """Raise if int64 `sums` of partial results have wrapped. `estimates` are the same sums in float64."""
    if (abs(estimates - sums) > 2.0**63).any():
        raise OverflowError("a sum of integer weights does not fit int64; convert the weights to float64")
