"""Time random jobs on a GPU beside the fastest peer, and check the results.

python benchmarks/gpu_sweep.py [SEED] [--jobs 200] [--largest 1e9] [--timeout SECONDS] [--compile-shard INDEX COUNT]

A time is the minimum wall time of a call and a synchronization, so it includes the host time. Each job is timed as a
repeated call, and as varying calls that each have a new size and range. Jobs alternate between PyTorch and CuPy arrays,
with peers from both libraries. Every tenth job uses JAX, which compiles for each shape, so it is only repeated.
`--statistics` times the per-bin statistics instead and `--quantiles` the quantiles, without JAX.
"""

import argparse
import math
import os
import sys
import time
from functools import cache, partial

import cupy
import gpu_peers
import quantile_peers
import statistic_peers
import sweep_jobs
import torch

import hotbin

MAX_JAX_SIZE = 3 * 10**7  # JAX's own functions need many times the input size as scratch memory.
MAX_COMPILE_SIZE = 2**25
LARGE_SIZE = 10**8
PROBE_SIZE = 2**21
SAMPLE_COUNT = 11
SAMPLING_MICROSECONDS = 3000
VARYING_TOLERANCE = 1.25
ALIGNMENT = 64


@cache
def import_jax():
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax


def select_statistic_calls(job):
    """The module with the calls of a job that is not a histogram, or None."""
    return quantile_peers if job.q else statistic_peers if job.statistic else None


def select_library(job_index, job):
    return (
        "jax"
        if job_index % 10 == 9 and job.size <= MAX_JAX_SIZE and not select_statistic_calls(job)
        else ("torch", "cupy")[job_index % 2]
    )


def convert_operands(operands, library):
    if library == "jax":
        return operands.map_arrays(lambda array: import_jax().dlpack.from_dlpack(array.copy()))
    return operands.map_arrays(torch.from_dlpack) if library == "torch" else operands


def bind_hotbin(job, operands, library):
    columns, weights, mask = convert_operands(operands, library)
    if calls := select_statistic_calls(job):
        return calls.bind_hotbin(job, columns, weights, mask)
    options = job.get_bin_options() | ({"axis": job.axis} if job.column_count == 1 else {})
    data = [columns] if job.function == "histogramdd" else columns
    return partial(getattr(hotbin, job.function), *data, weights=weights, where=mask, **options)


def list_peers(job, library):
    if job.q:
        peers = quantile_peers.list_peers(job, cupy)
        return [(name, "torch" if takes_tensors else "cupy", function) for name, takes_tensors, function in peers]
    return statistic_peers.list_gpu_peers(job, cupy) if job.statistic else gpu_peers.list_peers(job, library)


def bind_peer(function, job, operands, library):
    return partial(function, job, *convert_operands(operands, library))


def measure_minimum(calls, library, expected_time=math.inf):
    """Return µs. Sampling does not end early while the minimum exceeds `expected_time`, as it does after compiling."""
    wait = import_jax().block_until_ready if library == "jax" else lambda _: cupy.cuda.runtime.deviceSynchronize()
    minimum = math.inf
    for sample_count, call in enumerate(calls, 1):
        start = time.perf_counter()
        wait(call())
        minimum = min(minimum, (time.perf_counter() - start) * 1e6)
        if sample_count * minimum >= SAMPLING_MICROSECONDS and minimum <= expected_time:
            break
    return minimum


def measure_contender(bind_call, library, job, operands, variants=(), time_limit=math.inf):
    """Return the repeated and the varying time. The latter is infinite if the former exceeds `time_limit`."""
    call = bind_call(job, operands, library)
    measure_minimum([call], library)  # Compiles, and fills the memory pool.
    repeated_time = measure_minimum([call] * SAMPLE_COUNT, library)
    calls = [bind_call(*variant, library) for variant in variants if repeated_time <= time_limit]
    return repeated_time, measure_minimum(calls, library, VARYING_TOLERANCE * repeated_time)


def release_memory_pools():
    """Neither library can allocate the memory that the other one caches."""
    cupy.get_default_memory_pool().free_all_blocks()
    torch.cuda.empty_cache()


def measure_peers(peers, job, operands, variants=()):
    """Return each peer's repeated and varying time, by name."""
    times = {}
    for name, library, function in peers:
        if job.size > LARGE_SIZE:
            release_memory_pools()
        time_limit = VARYING_TOLERANCE * min((varying_time for _, varying_time in times.values()), default=math.inf)
        try:
            times[name] = measure_contender(partial(bind_peer, function), library, job, operands, variants, time_limit)
        except (ValueError, TypeError, RuntimeError, MemoryError):
            continue  # The peer does not support this job.
    return times


def create_probe(job, rng):
    probe = job._replace(shape=(PROBE_SIZE,) if len(job.shape) == 1 else (1024, PROBE_SIZE // 1024))
    return probe, sweep_jobs.create_operands(probe, cupy, rng)


def select_fast_peers(peers, job, rng):
    """Keep the peers within 3 times of the fastest on a smaller job. The others could take minutes."""
    if job.size < 8 * PROBE_SIZE or len(peers) == 1:
        return peers
    times = {name: pair[0] for name, pair in measure_peers(peers, *create_probe(job, rng)).items()}
    return [peer for peer in peers if times.get(peer[0], math.inf) < 3 * min(times.values())]


def check_result(job, operands, library):
    result = bind_hotbin(job, operands, library)()
    result = import_jax().block_until_ready(result) if library == "jax" else result
    if calls := select_statistic_calls(job):
        calls.check_result(job, convert_operands(operands, "torch"), result)
        return
    counts, *edges = (result,) if job.function == "bincount" else result
    edges = [*map(torch.from_dlpack, edges[0] if job.function == "histogramdd" else edges)]
    expected = gpu_peers.compute_reference(job, *convert_operands(operands, "torch"), edges)
    counts = torch.from_dlpack(counts).reshape(len(expected), -1)
    counts = torch.nn.functional.pad(counts, (0, expected.shape[1] - counts.shape[1]))
    torch.testing.assert_close(counts, expected, rtol=0, atol=job.size * 1e-12 if job.weight_dtype else 0)


def measure_job(job_index, job):
    """Return a ratio and a description for "repeated" and, except in JAX, for "varying"."""
    rng, library = cupy.random.default_rng(job_index), select_library(job_index, job)
    if job.size > LARGE_SIZE:
        release_memory_pools()
    operands = sweep_jobs.create_operands(job, cupy, rng)
    if job.size > LARGE_SIZE:
        release_memory_pools()
    variants = [] if library == "jax" else sweep_jobs.create_variants(job, operands, SAMPLE_COUNT + 1)
    check_result(job, operands, library)
    if variants and job.size <= LARGE_SIZE:
        check_result(*variants.pop(), library)
    hotbin_times = measure_contender(bind_hotbin, library, job, operands, variants)
    peer_times = measure_peers(select_fast_peers(list_peers(job, library), job, rng), job, operands, variants)
    results = {}
    for mode_index, mode in enumerate(("repeated", "varying") if variants else ("repeated",)):
        peer_time, peer_name = min((times[mode_index], name) for name, times in peer_times.items())
        ratio = peer_time / hotbin_times[mode_index]
        results[mode] = ratio, f"{ratio:8.2f}x {hotbin_times[mode_index]:7.0f} µs {peer_time:8.0f} {peer_name:14}"
    return results


def compile_job(job_index, job):
    """Run the calls that compile kernels, on at most about `MAX_COMPILE_SIZE` elements with the same alignment."""
    rng, library = cupy.random.default_rng(job_index), select_library(job_index, job)
    if job.size > MAX_COMPILE_SIZE:
        shape, extent = list(job.shape), max(job.shape)
        shape[shape.index(extent)] = extent * MAX_COMPILE_SIZE // job.size // ALIGNMENT * ALIGNMENT + extent % ALIGNMENT
        job = job._replace(shape=tuple(shape))
    operands = sweep_jobs.create_operands(job, cupy, rng)
    variants = [] if library == "jax" else sweep_jobs.create_variants(job, operands, SAMPLE_COUNT + 1)
    for variant in [(job, operands), *variants]:
        measure_minimum([bind_hotbin(*variant, library)], library)
    peers = [peer for peer in list_peers(job, library) if peer[1] != "torch"]
    if peers:
        measure_peers(
            peers, *((job, operands) if library == "jax" or job.size < PROBE_SIZE else create_probe(job, rng))
        )
    release_memory_pools()
    return {}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("seed", type=int, nargs="?", default=0)
    parser.add_argument("--jobs", type=int, default=200, help="the number of jobs")
    parser.add_argument("--largest", type=float, default=1e9, help="the upper limit of the random sizes")
    parser.add_argument("--statistics", action="store_true", help="time reduce_by_index and binned_statistic")
    parser.add_argument("--quantiles", action="store_true", help="time quantile")
    parser.add_argument("--timeout", type=float, default=math.inf, help="start no job after this many seconds")
    parser.add_argument(
        "--compile-shard",
        type=int,
        nargs=2,
        metavar=("INDEX", "COUNT"),
        help="only fill the kernel caches, for the jobs whose index modulo COUNT is INDEX",
    )
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    deadline = time.perf_counter() + arguments.timeout
    shard_index, shard_count = arguments.compile_shard or (0, 1)
    jobs = list(enumerate(sweep_jobs.generate_jobs(arguments.seed, arguments.jobs, arguments.largest)))
    if arguments.statistics or arguments.quantiles:
        # The check sorts the whole input.
        max_size = min(arguments.largest, LARGE_SIZE)
        generate_jobs = sweep_jobs.generate_quantile_jobs if arguments.quantiles else sweep_jobs.generate_statistic_jobs
        jobs = list(enumerate(generate_jobs(arguments.seed, arguments.jobs, max_size)))
    results, failure_count = {"repeated": [], "varying": []}, 0
    if not arguments.compile_shard:
        print(f"{torch.cuda.get_device_name()}, seed {arguments.seed}")
        print("The ratio, hotbin's time and the fastest peer's time, for repeated and then for varying calls")
    for job_index, job in jobs[shard_index::shard_count]:
        description = f"{job_index:3} {select_library(job_index, job):5} {job}"
        if time.perf_counter() > deadline:
            print(f"The timeout expired before job {job_index}.")
            break
        try:
            job_results = (compile_job if arguments.compile_shard else measure_job)(job_index, job)
        except Exception as error:
            failure_count += 1
            print(f"FAILED {description}: {error!r}", flush=True)
            continue
        for mode, (ratio, text) in job_results.items():
            results[mode].append((ratio, f"{text} {description}"))
        print(f"{''.join(text for _, text in job_results.values()):88}", description, flush=True)
    if not arguments.compile_shard:
        sweep_jobs.print_summary({mode: [ratio for ratio, _ in rows] for mode, rows in results.items()}, threshold=2)
        for mode, rows in results.items():
            print(f"\nThe lowest ratios of {mode} calls:", *(text for _, text in sorted(rows)[:10]), sep="\n")
    sys.exit(f"{failure_count} jobs failed." if failure_count else 0)


if __name__ == "__main__":
    main()
