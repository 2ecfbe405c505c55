"""The calls for a job of sweep_jobs.py that has a `statistic`: hotbin's, its peers', and a check of hotbin's result."""

import math
from functools import partial

import numpy as np
import scipy.stats
import torch

import hotbin

FUNCTIONS = {
    "bincount": hotbin.reduce_by_index,
    "histogram": hotbin.binned_statistic,
    "histogram2d": hotbin.binned_statistic_2d,
    "histogramdd": hotbin.binned_statistic_dd,
}


def bind_hotbin(job, columns, values, mask):
    data = [columns] if job.function == "histogramdd" else columns
    options = job.get_bin_options()
    return partial(FUNCTIONS[job.function], *data, values, job.statistic, axis=job.axis, where=mask, **options)


def select_flat_indices(xp, job, columns, values, mask, edges=None):
    """Return the included elements' indices in the flat result, their values, and the result's size.

    `xp` is NumPy, CuPy or PyTorch. The job's data is within its range. Equal-width bins are computed arithmetically.
    """
    options = {"device": values.device} if xp is torch else {}
    indices, bin_count = None, job.bin_count**job.column_count
    for index, column in enumerate(columns):
        if job.function == "bincount":
            is_supported = xp is not torch or column.dtype in (torch.int32, torch.int64)
            bins = column if is_supported else column.long()
            bin_count = job.bin_count if job.binning == "length" else int(bins.max()) + 1
        elif edges or job.binning == "explicit edges":
            inner_edges = xp.asarray(
                (edges[index] if edges else job.get_explicit_edges())[1:-1], dtype=xp.float64, **options
            )
            bins = xp.searchsorted(inner_edges, xp.asarray(column, dtype=xp.float64).ravel(), side="right").reshape(
                job.shape
            )
        else:
            column = xp.asarray(column, dtype=xp.float64 if job.dtype == "float64" else xp.float32)
            lower, upper = job.value_range if job.binning == "range" else (float(column.min()), float(column.max()))
            positions = (column - lower) * (job.bin_count / (upper - lower or 1))
            bins = xp.asarray(positions.clip(0, job.bin_count - 1), dtype=xp.int64)
        indices = bins if indices is None else indices * job.bin_count + bins
    row_count = 1 if job.axis is None else job.shape[1 - job.axis]
    if job.axis is not None:
        offsets = xp.arange(0, row_count * bin_count, bin_count, **options)
        indices = indices + (offsets[:, None] if job.axis else offsets)
    indices, values = (each.reshape(-1) if mask is None else each[mask] for each in (indices, values))
    return indices, values, row_count * bin_count


def compute_moment(statistic, indices, values, sum_by_index, count_indices):
    """A sum, mean or variance. A variance takes two passes, as it must in order not to cancel."""
    sums = sum_by_index(values)
    if statistic == "sum":
        return sums
    counts = count_indices()
    if statistic == "mean":
        return sums / counts
    return sum_by_index((values - (sums / counts)[indices]) ** 2) / counts


@np.errstate(all="ignore")
def reduce_with_bincount(xp, job, *operands):
    """With NumPy or CuPy."""
    indices, values, size = select_flat_indices(xp, job, *operands)
    if job.statistic in ("min", "max"):
        result = xp.full(size, math.inf if job.statistic == "min" else -math.inf, values.dtype)
        getattr(xp, f"{job.statistic}imum").at(result, indices, values)
        return result
    bincount = partial(xp.bincount, indices, minlength=size)
    return compute_moment(job.statistic, indices, values, bincount, bincount)


def reduce_with_scatter(job, *operands):
    """With PyTorch, which sums in the values' own dtype."""
    indices, values, size = select_flat_indices(torch, job, *operands)
    if job.statistic in ("min", "max"):
        result = values.new_full((size,), math.inf if job.statistic == "min" else -math.inf)
        return result.scatter_reduce_(0, indices.long(), values, f"a{job.statistic}")

    def sum_by_index(terms):
        return values.new_zeros(size).index_add_(0, indices, terms)

    count_indices = partial(torch.bincount, indices, minlength=size)
    return compute_moment(job.statistic, indices, values, sum_by_index, count_indices)


def reduce_with_cuda_bincount(job, *operands):
    """With `torch.bincount` and `torch.histc`, which use shared memory for few bins. For a sum, mean or variance."""
    indices, values, size = select_flat_indices(torch, job, *operands)
    sum_by_index = partial(torch.bincount, indices, minlength=size)
    return compute_moment(job.statistic, indices, values, sum_by_index, partial(torch.histc, indices, size, 0, size))


def list_gpu_peers(job, cupy):
    """Tuples of a name, the array library that the peer takes, and its function."""
    peers = [("PyTorch scatter", "torch", reduce_with_scatter), ("CuPy", "cupy", partial(reduce_with_bincount, cupy))]
    return peers + [("torch.bincount", "torch", reduce_with_cuda_bincount)] * (job.statistic not in ("min", "max"))


def reduce_with_scipy(job, columns, values, mask):
    """For a job with a range and no `axis`."""
    *columns, values = (each.reshape(-1) if mask is None else each[mask] for each in (*columns, values))
    options, statistic = job._replace(function="histogramdd").get_bin_options(), job.statistic.replace("var", "std")
    bins, ranges = (each and each[: len(columns)] for each in (options["bins"], options["range"]))
    return scipy.stats.binned_statistic_dd([each.astype(float) for each in columns], values, statistic, bins, ranges)


def check_result(job, operands, result):
    """`operands` are tensors. The reference sorts them, since atomics would take minutes on skewed jobs."""
    result, *edges = (result,) if job.function == "bincount" else result[:-1]
    edges = [*map(torch.from_dlpack, edges[0] if job.function == "histogramdd" else edges)]
    job = job._replace(bin_count=result.shape[-1], binning="length")
    indices, values, size = select_flat_indices(torch, job, *operands, edges)
    indices, order = indices.long().sort()
    counts = torch.searchsorted(indices, torch.arange(size + 1, device=indices.device)).diff()
    values, reduce_segments = values[order].double(), partial(torch.segment_reduce, lengths=counts)
    if job.statistic == "var":
        values = (values - reduce_segments(values, "mean")[indices]) ** 2
    expected = reduce_segments(values, job.statistic.replace("var", "mean"))
    expected = expected.masked_fill(counts == 0, 0 if job.statistic == "sum" else math.nan)
    torch.testing.assert_close(torch.from_dlpack(result).double().ravel(), expected, equal_nan=True)
