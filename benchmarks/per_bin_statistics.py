"""Time `reduce_by_index` and `binned_statistic` beside their peers, and check hotbin's results.

python benchmarks/per_bin_statistics.py {cpu,gpu} [--size SIZE]

`print_times` describes the timing.
"""

import argparse
import time
from functools import partial

import numpy as np
import statistic_peers
import sweep_jobs
import torch

import hotbin
from hotbin._cli.leaderboard.devices import TorchGpuDevice

# The function of the job, its dtypes, its bin count, its binning, the statistic, and the target ratio if it has one.
CPU_JOBS = [
    ("bincount", "int64", "float64", 256, "no length", "mean", 2.5),
    *[("bincount", "int64", "float64", 256, "length", statistic, None) for statistic in ("mean", "var", "max")],
    *[("bincount", "int32", "float32", 65536, "length", statistic, None) for statistic in ("mean", "var", "max")],
    *[("histogram", "float64", "float64", 100, "automatic", statistic, 20) for statistic in ("mean", "var")],
]
GPU_JOBS = [
    ("bincount", "int32", "float32", bin_count, "length", statistic, target)
    for bin_count, targets in ((256, (4.5, 4, 50)), (65536, (2.5, 2, 4)))
    for statistic, target in zip(("mean", "var", "max"), targets, strict=True)
]


def measure_minimum(call, timeout=1.0):
    """Return µs."""
    durations = []
    while len(durations) < 2 or sum(durations) < timeout:
        start = time.perf_counter()
        call()
        durations.append(time.perf_counter() - start)
    return min(durations) * 1e6


def print_times(description, calls, gpu, target):
    """On the CPU, a time is the minimum on one thread. On a GPU, it is the median between two events after an L2 flush.

    There the calls are timed interleaved, when another library has just used the host's caches, and consecutively.
    """
    if gpu:
        results = {
            "interleaved": gpu.measure_medians(calls, run_count=11),
            "consecutive": {
                name: gpu.measure_medians({name: call}, run_count=11)[name] for name, call in calls.items()
            },
        }
    else:
        results = {"minimum": {name: measure_minimum(call) for name, call in calls.items()}}
    print(description, *[f"target {target}x"] * bool(target), sep=", ")
    for method, times in results.items():
        own_time = times.pop("hotbin")
        peers = [f"{name} {each:,.0f} ({each / own_time:.1f}x)" for name, each in times.items()]
        print(f"    {method}: hotbin {own_time:,.0f} µs", *peers, sep=", ", flush=True)


def bind_calls(job, device):
    """Return the calls by name, on the GPU `device` or else on the CPU."""
    operands = sweep_jobs.create_operands(job, np, np.random.default_rng(0))
    tensors = operands.map_arrays(device.upload_array if device else torch.from_numpy)
    calls = {"hotbin": statistic_peers.bind_hotbin(job, *(tensors if device else operands))}
    statistic_peers.check_result(job, tensors, calls["hotbin"]())
    if job.function == "histogram":
        calls["SciPy"] = partial(statistic_peers.reduce_with_scipy, job, *operands)
    if not device:
        calls["PyTorch"] = partial(statistic_peers.reduce_with_scatter, job, *tensors)
        calls["NumPy"] = partial(statistic_peers.reduce_with_bincount, np, job, *operands)
        return calls
    import cupy

    for name, library, function in statistic_peers.list_gpu_peers(job, cupy):
        calls[name] = partial(function, job, *(tensors if library == "torch" else tensors.map_arrays(cupy.from_dlpack)))
    return calls


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("device", choices=["cpu", "gpu"])
    parser.add_argument("--size", type=float, help="the number of elements; by default 10^7 on the CPU, 2^26 on a GPU")
    arguments = parser.parse_args()
    device = TorchGpuDevice() if arguments.device == "gpu" else None
    shape = (int(arguments.size or (2**26 if device else 10**7)),)
    hotbin.set_num_threads(1)
    torch.set_num_threads(1)
    for function, dtype, value_dtype, bin_count, binning, statistic, target in GPU_JOBS if device else CPU_JOBS:
        job = sweep_jobs.Job(
            function, dtype, shape, bin_count, binning, "uniform", "contiguous", None, value_dtype, False
        )
        job = job._replace(statistic=statistic)
        print_times(job, bind_calls(job, device), device, target)


if __name__ == "__main__":
    main()
