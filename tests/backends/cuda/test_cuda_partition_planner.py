"""The host code of the partition strategy, against a mock driver."""

import math
import struct
from types import SimpleNamespace
from unittest import mock

import numpy as np
import partition_cases
import pytest
from mock_cuda import GPU_LIMITS, install_mock_driver

from hotbin._backends import cuda
from hotbin._backends.cuda import tuning
from hotbin._backends.cuda.jit.compile import select_compiler
from hotbin._core import reductions
from hotbin._core.binning.binners import BinnerSpec, get_capacity
from hotbin._core.layout import create_flat_layout
from hotbin._core.problem import OperandSpec, Problem

for_each_gpu = pytest.mark.parametrize("limits", GPU_LIMITS.values(), ids=GPU_LIMITS)


def launch_flat(device, size, bin_count, weight_dtype=None, deterministic=False):
    """Launch a call on int32 indices, and return its scratch bound."""
    dtypes = [np.dtype(name) for name in ("i4", weight_dtype) if name]
    reduction = reductions.select_sum(dtypes[1] if weight_dtype else None, size, deterministic)
    layout = create_flat_layout(size, [dtype.itemsize for dtype in dtypes])
    binner_specs = (BinnerSpec("index", get_capacity(bin_count)),)
    launch = cuda.create_plan(Problem(tuple(map(OperandSpec, dtypes)), layout, True, reduction, binner_specs), device)
    launch([0] * len(dtypes), size, [bin_count], 0, ())
    return cuda.compute_scratch_bound(reduction, dtypes, size, bin_count, binner_specs)


def get_sort_launches(driver):
    return [launch for launch in driver.launches if launch.kernel.name.startswith("hotbin_partition")]


@for_each_gpu
@pytest.mark.parametrize(
    ("size", "bin_count", "expected"),
    [(2**26, 2**20, True), (2**26, 2**24, True), (2**26, 2**14, False), (2**16, 2**24, False)],
)
def test_partition_is_selected_for_many_elements_and_many_bins(limits, size, bin_count, expected):
    with install_mock_driver(limits) as driver:
        scratch_bound = launch_flat(driver.device, size, bin_count)
    assert bool(get_sort_launches(driver)) == expected
    assert expected or not driver.scratch_sizes
    assert size > 2**20 or not scratch_bound


@pytest.mark.parametrize(
    ("bin_count", "weight_dtype", "uses_atomics"),
    [(2**18, "f4", True), (2**21, "f4", True), (2**24, "f4", False), (2**20, None, False)],
)
def test_zipf_indices_use_atomics_only_for_float_sums_that_fit_l2(bin_count, weight_dtype, uses_atomics):
    with install_mock_driver() as driver:
        launch_flat(driver.device, 2**26, bin_count, weight_dtype)
    _, max_distinct_count = struct.unpack_from("2Q", driver.launches[0].parameters)
    sample = (bin_count ** np.random.default_rng(0).random(4096)).astype(np.uint32)
    slots = sample * np.uint32(0x9E3779B1) // (2**32 // tuning.SAMPLE_SLOT_COUNT)
    assert (np.unique(slots).size <= max_distinct_count) == uses_atomics


@for_each_gpu
@pytest.mark.parametrize("size", [2**26 + 5, 10**9, 2**33 + 1])
@pytest.mark.parametrize("bin_count", [3_000_001, 2**24, 2**28 - 5])
@pytest.mark.parametrize("weight_dtype", [None, "f4", "i8"])
@pytest.mark.parametrize("is_static", [False, True])
def test_steps_cover_every_tile_and_bin_within_the_scratch_limit(limits, size, bin_count, weight_dtype, is_static):
    with install_mock_driver(limits) as driver:
        scratch_bound = launch_flat(driver.device._replace(has_static_scratch=is_static), size, bin_count, weight_dtype)
    assert sum(driver.scratch_sizes) <= (scratch_bound if is_static else (512 << 20) + 8 * bin_count)
    assert scratch_bound <= min(512 << 20, (65 << 20) + 16 * bin_count) + 8 * bin_count
    assert all(launch.shared_bytes <= limits.shared_bytes_per_block for launch in driver.launches)
    next_tile = next_bin = 0
    for launch in get_sort_launches(driver):
        state, _, _, offsets, _, _, *dimensions, first_tile = struct.unpack_from("6Q6IQ", launch.parameters)
        first_bin, window_bins, bucket_bins, bucket_count, tile_count, tile_size = dimensions
        assert (first_tile, first_bin) == (next_tile, next_bin)
        assert bucket_count == math.ceil(window_bins / bucket_bins)
        assert offsets + 2 * tile_count * (bucket_count + 1) <= state + driver.scratch_sizes[-1]
        multiplier, shift = struct.unpack_from("2I", launch.parameters, 88)
        boundaries = np.arange(1, bucket_count + 1) * bucket_bins + [[-1], [0]]
        assert np.array_equal(boundaries * multiplier >> 32 + shift, boundaries // bucket_bins)
        next_bin = (first_bin + window_bins) % bin_count
        next_tile += 0 if next_bin else tile_count
    if get_sort_launches(driver):
        assert (next_tile, next_bin) == (math.ceil(size / tile_size), 0)


def test_both_passes_of_a_deterministic_sum_share_the_scratch_limit():
    with install_mock_driver() as driver:
        scratch_bound = launch_flat(
            driver.device._replace(has_static_scratch=True), 10**9, 2**24, "f4", deterministic=True
        )
    assert len(driver.scratch_sizes) == 3
    assert sum(driver.scratch_sizes) <= scratch_bound <= (512 << 20) + 20 * 2**24


@pytest.mark.parametrize("error_type", [MemoryError, RuntimeError])
def test_failed_allocation_falls_back_to_a_single_pass(error_type):
    with install_mock_driver() as driver:
        launch_flat(driver.device._replace(allocate=mock.Mock(side_effect=error_type)), 2**26, 2**24)
    assert [launch.kernel.name for launch in driver.launches] == ["hotbin_count_global_i32"]
    assert driver.launches[0].kernel.cpp_type.startswith("HistogramKernel")


@pytest.mark.parametrize("gpu_name", ["T4", "RTX 5090"])
def test_kernels_compile_for_the_oldest_and_the_newest_gpu(gpu_name):
    limits = GPU_LIMITS[gpu_name]
    with install_mock_driver(limits) as driver, mock.patch("numpy.testing.assert_array_equal"):
        memory = SimpleNamespace(device=driver.device, allocate_bytes=driver.allocate_scratch)
        for name in ("rows", "edge_search", "checked_weights", "deterministic"):
            partition_cases.check_case(partition_cases.CASES[name], "constant", memory)
    nvrtc, target = select_compiler(limits.arch, 13)
    for kernel in set(driver.kernels):
        assert nvrtc.compile_source(kernel.generate_source(), target).startswith(b"\x7fELF")
