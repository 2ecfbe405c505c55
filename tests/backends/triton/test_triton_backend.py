"""The Triton backend: on a GPU, in Triton's interpreter, and compiled for other GPUs."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import hotbin
from hotbin._core.binning.binners import BinnerSpec, get_capacity
from hotbin._core.dtypes import BOOL, UINT8
from hotbin._core.layout import create_layout
from hotbin._core.plan import HOST, Device
from hotbin._core.problem import OperandSpec, Problem
from hotbin._core.reductions import COUNT

triton = pytest.importorskip("triton")
backend = pytest.importorskip("hotbin._backends.triton")
INT64_MAX = 2**63 - 1


def run_plan(data, output, accumulate=False):
    def allocate_scratch(byte_count):
        scratch = torch.full((byte_count,), 0xA5, dtype=torch.uint8, device=data.device)
        return scratch, scratch.data_ptr()

    device = Device(data.get_device(), lambda ordinal: 0, allocate_scratch)
    layout, _ = create_layout(data.shape, [data.stride()], range(data.ndim))
    operand = OperandSpec(BOOL if data.dtype is torch.bool else UINT8)
    binner_spec = BinnerSpec("index", get_capacity(len(output)))
    problem = Problem((operand,), layout, False, COUNT, (binner_spec,), accumulate=accumulate)
    backend.create_plan(problem, device)([data.data_ptr()], layout, [len(output)], output.data_ptr(), ())


def check_plans(device, size):
    """Seeded slices, with any bin count, against `torch.bincount`. The element after the output is not written."""
    rng = np.random.default_rng(0)
    data = torch.from_numpy(rng.integers(0, 256, size, np.uint8)).to(device)
    for bin_count in (1, 2, 100, 255, 256, 257, 300, 70_000):
        for is_bool in (False, True):
            start, stop, step = rng.integers(8), rng.integers(9, size), rng.choice([1, 1, 1, 3])
            view, accumulate = data[start:stop:step], bool(rng.integers(2))
            buffer = torch.full((bin_count + 1,), -7, device=device)
            run_plan(view.view(torch.bool) if is_bool else view, buffer[:-1], accumulate)
            expected = torch.bincount(view.clamp(max=1) if is_bool else view, minlength=bin_count)[:bin_count]
            assert buffer.tolist() == [*(expected - 7 * accumulate).tolist(), -7]


def check_views(device, size):
    torch.manual_seed(0)
    data = torch.randint(256, (size,), dtype=torch.uint8, device=device)
    cube = data[:9000].view(10, 30, 30).permute(2, 0, 1)[3:, ::2, 1:]
    for view in (data, data[:8192], data[1:], data[:0], data[:1], data[::3], cube, data * 0, data[:1].expand(5000)):
        expected = torch.bincount(view.flatten(), minlength=256)
        out = torch.full((256,), -7, device=device)
        assert torch.equal(hotbin.bincount(view, minlength=256, out=out, backend="triton"), expected)
    out = torch.ones(300, dtype=torch.int64, device=device)
    hotbin.bincount(data, length=300, out=out, accumulate=True, backend="triton")
    assert torch.equal(out, torch.bincount(data, minlength=300) + 1)
    assert torch.equal(hotbin.bincount(data % 5, backend="triton"), torch.bincount(data % 5))
    assert torch.equal(hotbin.bincount(data > 9, backend="triton"), torch.bincount((data > 9).byte()))


def overflow_bin(device):
    data, output = torch.ones(3, dtype=torch.uint8, device=device), torch.full((2,), INT64_MAX - 3, device=device)
    run_plan(data, output, accumulate=True)
    print(output.tolist(), flush=True)
    run_plan(data, output, accumulate=True)
    print(output.tolist())


def run_in_subprocess(call, interpret):
    # Triton reads TRITON_INTERPRET when a kernel is defined, and a device-side assertion invalidates the context.
    script = f"import runpy; globals().update(runpy.run_path({__file__!r})); {call}"
    environment = {**os.environ, "TRITON_INTERPRET": str(int(interpret))}
    return subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)


def test_interpreter_counts_match_torch():
    process = run_in_subprocess("check_plans('cpu', 13_001); check_views('cpu', 13_001)", interpret=True)
    assert process.returncode == 0, process.stderr


@pytest.mark.gpu
def test_gpu_counts_match_torch():
    check_plans("cuda", 5_000_001)
    check_views("cuda", 5_000_001)
    counts = hotbin.bincount(torch.full((2**32 + 1,), 9, dtype=torch.uint8, device="cuda"), backend="triton")
    assert counts.tolist() == [0] * 9 + [2**32 + 1]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_accumulate_asserts_on_overflow(device):
    process = run_in_subprocess(f"overflow_bin({device!r})", interpret=device == "cpu")
    assert process.returncode == 1
    assert process.stdout.startswith(f"{[INT64_MAX - 3, INT64_MAX]}\n")
    assert "overflowed an int64 bin" in process.stdout + process.stderr


@pytest.mark.parametrize("target", [("hip", "gfx942", 64), ("cuda", 90, 32)])
def test_kernels_compile_for_target(target):
    from triton.backends.compiler import GPUTarget

    from hotbin._backends.triton import kernels

    for kernel, configuration, dim_count in (
        (kernels.hotbin_count_bytes, kernels.get_count_constants(is_contiguous=True), 1),
        (kernels.hotbin_count_bytes, kernels.get_count_constants(is_contiguous=False), 2),
        (kernels.hotbin_sum_partials, kernels.get_sum_constants(is_bool=True, accumulate=True), 0),
    ):
        compiled = kernels.compile_kernel(kernel, *configuration, dim_count, GPUTarget(*target))
        assert compiled.name.startswith("hotbin_")
        assert compiled.kernel.startswith(b"\x7fELF")


def test_size_limit_is_reported():
    from hotbin._backends.triton.kernels import partition_input

    with pytest.raises(ValueError, match="fewer than 274,877,906,944"):
        partition_input(0, 2**38, is_contiguous=True)


def test_unsupported_calls_raise():
    data = torch.tensor([[1, 2], [3, 4]], dtype=torch.uint8)
    for values, options in (
        (data.long(), {}),
        (data, {"axis": 0}),
        (data, {"weights": data}),
        (data, {"where": data > 1}),
    ):
        with pytest.raises(NotImplementedError, match="uint8 or bool"):
            hotbin.bincount(values, length=5, backend="triton", **options)
    for create_plan in (backend.create_extrema_plan, backend.create_range_plan, backend.create_quantile_plan):
        with pytest.raises(NotImplementedError, match="uint8 or bool"):
            create_plan(None, Device(HOST, None, None))
    with pytest.raises(ValueError, match="on the CPU"):
        hotbin.bincount(data, length=5, backend="triton")
