"""`bincount` of arrays in memory, and the rules for a result whose length depends on the data."""

from math import prod
from typing import Any

import numpy as np

from hotbin._adapters import SIGNATURE_GETTERS
from hotbin._adapters.base import Shape
from hotbin._core.binning.binners import MAX_EXACT_CAPACITY, get_capacity
from hotbin._core.dtypes import HostArray
from hotbin._core.plan import Extrema
from hotbin._dispatch.execution import count_indices, find_extrema, get_extrema_plan
from hotbin._dispatch.operands import Call, prepare_call
from hotbin._dispatch.plan_cache import get_cache_entry, insert_cache_entry
from hotbin._dispatch.planner import Plan
from hotbin._dispatch.validation import MAX_BIN_COUNT, Axis, check_result_size, validate_lengths

# On a GPU, fewer bytes than this stay in L2, where a second pass costs less than copying the counts to the host.
_MAX_CACHED_BYTES = 2**26
# On the CPU, from these sizes on, one pass into an estimated length is faster than finding the maximum first.
_MIN_SIZE_FOR_ALL_BYTES, _MIN_SIZE_FOR_SAMPLING = 2**13, 2**16
_SAMPLE_SIZE, _BYTE_VALUE_COUNT = 512, 256


def bincount(
    x: Any,
    weights: Any,
    minlength: Any,
    length: Any,
    axis: Axis,
    where: Any,
    out: Any,
    accumulate: Any,
    deterministic: bool | None,
    backend: str | None,
) -> Any:
    bin_count = minlength if length is None else length
    if not (type(bin_count) is type(minlength) is int and 0 <= minlength <= bin_count <= MAX_BIN_COUNT):
        minlength, length = validate_lengths(minlength, length)
        bin_count = minlength if length is None else length
    if accumulate is not False and (accumulate := bool(accumulate)) and out is None:
        raise ValueError("`accumulate=True` needs an `out` to add to")
    flat_key = None
    if weights is None and where is None and axis is None:
        # The plan for one contiguous array is also cached under its signature, which saves a tenth of the host time.
        data_key, pointer, size = SIGNATURE_GETTERS[type(x)](x) or (None, None, 0)
        if size > 1:
            capacity = bin_count if bin_count <= MAX_EXACT_CAPACITY else get_capacity(bin_count)
            flat_key = data_key, size.bit_length(), capacity, length is None, accumulate, backend
            if plan := get_cache_entry(flat_key):
                shape = (bin_count,)
                return plan((pointer,), size, shape, shape, out, ())
    call = prepare_call("bincount", (x,), weights, where, axis, deterministic, backend)
    if flat_key and call[5][0][0] is not x:
        flat_key = None
    if length is not None or minlength >= call[0].index_limit:
        return count_indices(call, bin_count, out, accumulate, False, flat_key)
    if type(call[2]) is int and call[2] < _MIN_SIZE_FOR_ALL_BYTES and call[0].backend_name == "cpu" and out is None:
        if flat_key:
            insert_cache_entry(flat_key, _create_inferring_plan(call))
        return count_indices(call, infer_length(find_extrema(call), minlength), None, False, True)
    return _count_with_inferred_length(call, minlength, out, accumulate)


def infer_length(extrema: Extrema, minlength: int, name: str = "x") -> int:
    """The length that holds every index."""
    if extrema is None:
        return minlength
    minimum, maximum = extrema
    if minimum < 0:
        raise ValueError(f"`{name}` must have no negative elements, but holds {minimum}; pass length= to skip them")
    if maximum >= MAX_BIN_COUNT:
        check_result_size((), [int(maximum) + 1], f"`{name}`")
    return minlength if minlength > maximum else maximum + 1  # type: ignore[return-value]


def _create_inferring_plan(first_call: Call) -> Plan:
    """For one small, contiguous array on the CPU, without `accumulate`. The plan's `shape` holds `minlength`."""
    spec, size_bits, find_range = first_call[0], first_call[3], get_extrema_plan(first_call, False)

    def run_plan(pointers: Any, size: int, shape: Shape, binners: Any, out: Any, edge_outputs: Any) -> Any:
        call = spec, pointers, size, size_bits, (), ((None,), None, None, None)
        if out is not None:
            return _count_with_inferred_length(call, shape[0], out, False)
        return count_indices(call, infer_length(find_range(pointers, size), shape[0]), None, False, True)

    return run_plan


def _count_with_inferred_length(call: Call, minlength: int, out: Any, accumulate: bool) -> Any:
    spec, _, layout, _, batch_shape, (_, weights, _, _) = call
    out_length = 0 if out is None else min(MAX_BIN_COUNT, (getattr(out, "shape", ()) or (0,))[-1])
    if spec.index_limit <= min(out_length, _BYTE_VALUE_COUNT):
        return count_indices(call, out_length, out, accumulate)
    # The length can be read from counts, but not from sums, where a weight may be 0.
    if weights is None and not batch_shape and (estimate := estimate_length(call)):
        counts = count_indices(call, max(estimate, minlength))
        host_counts = spec.adapter.to_numpy(counts)[:estimate]
        if estimate == spec.index_limit or np.add.reduce(host_counts) == layout:
            length = max(minlength, get_used_length(host_counts))
            return counts[:length] if out is None else count_indices(call, length, out, accumulate)
    return count_indices(call, max(infer_length(find_extrema(call), minlength), out_length), out, accumulate, True)


def estimate_length(call: Call) -> int:
    """A length that probably holds every index, if counting into it is faster than finding the maximum. Else 0."""
    spec, _, layout, layout_class, _, ((indices,), _, where, _) = call
    if spec.index_limit <= _BYTE_VALUE_COUNT:
        is_faster = spec.backend_name != "cuda" or prod(indices.shape) > _MAX_CACHED_BYTES
        return int(spec.index_limit) if is_faster else 0
    if (
        spec.backend_name != "cpu"
        or type(layout_class) is not int
        or where is not None
        or layout < _MIN_SIZE_FOR_SAMPLING
    ):
        return 0
    step = layout // _SAMPLE_SIZE
    samples = spec.adapter.to_numpy(indices).reshape(-1)[: step * _SAMPLE_SIZE].reshape(-1, step)[:, :: step - 1]
    smaller, larger = sorted(samples.T.copy().max(1).tolist())
    # Two samples with very different maxima indicate a long tail.
    estimate = min(2 << max(larger, 64).bit_length(), spec.index_limit)
    return int(estimate) if smaller >= 0 and larger <= 1.25 * smaller + 16 and estimate <= layout // 16 else 0


def get_used_length(counts: HostArray) -> int:
    """The size of `counts` without its trailing zeros."""
    if counts[-1]:
        return counts.size
    (used,) = counts.nonzero()
    return int(used[-1]) + 1 if used.size else 0
