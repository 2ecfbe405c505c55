"""Plans that hold compiled Triton kernels and launch them directly, without Triton's per-call specialisation."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any, NoReturn

import triton

from hotbin._backends.triton import kernels
from hotbin._backends.triton.tuning import SUM_BLOCK_SIZE
from hotbin._core.binning.binners import Binner
from hotbin._core.dtypes import BOOL, UINT8
from hotbin._core.layout import Layout, compute_volume
from hotbin._core.plan import HOST, Device, Launcher, Pointer
from hotbin._core.problem import Problem
from hotbin._core.reductions import COUNT

# Triton reads TRITON_INTERPRET when a kernel is defined.
_IS_INTERPRETED = not isinstance(kernels.hotbin_count_bytes, triton.JITFunction)
_SUM_GRID = (256 // SUM_BLOCK_SIZE, 1, 1)
_UNSUPPORTED_MESSAGE = (
    "The Triton backend serves only bincount of uint8 or bool, without weights, where or axis. "
    "Other calls need a tensor on the CPU, or an NVIDIA GPU and NVRTC, which hotbin[cu13] installs."
)


def classify_layout(layout: Layout) -> tuple[bool, int, bool]:
    """Whether there are batch dims, the number of reduction dims, and whether the bytes are contiguous."""
    batch_dims, reduction_dims = layout
    return bool(batch_dims), len(reduction_dims), len(reduction_dims) == 1 and reduction_dims[0][1] == 1


def create_plan(problem: Problem, device: Device) -> Launcher:
    has_batch_dims, dim_count, is_contiguous = classify_layout(problem.layout)
    dtype, binner_kinds = problem.operands[0].dtype, [spec.kind for spec in problem.binners]
    is_plain_count = problem.reduction == COUNT and len(problem.operands) == 1 and binner_kinds == ["index"]
    if not is_plain_count or has_batch_dims or dtype not in (UINT8, BOOL):
        raise NotImplementedError(_UNSUPPORTED_MESSAGE)
    ordinal, get_stream, allocate, _ = device
    if ordinal == HOST and not _IS_INTERPRETED:
        raise ValueError("`backend='triton'` cannot read `x`, which is on the CPU; move it, or leave that out")
    if ordinal != HOST and _IS_INTERPRETED:
        raise ValueError("With TRITON_INTERPRET=1, the Triton backend needs `x` on the CPU; move it, or unset that")

    enter_device: Callable[[], AbstractContextManager[None]] = nullcontext
    if ordinal != HOST:
        enter_device = partial(triton.runtime.driver.active.get_device_interface().device, ordinal)
    count_warps, count_constants = kernels.get_count_constants(is_contiguous)
    sum_warps, sum_constants = kernels.get_sum_constants(dtype == BOOL, problem.accumulate)
    with enter_device():
        count_kernel = _load_kernel(kernels.hotbin_count_bytes, count_warps, count_constants, dim_count, ordinal)
        sum_kernel = _load_kernel(kernels.hotbin_sum_partials, sum_warps, sum_constants, 0, ordinal)
        launch_sum = sum_kernel[_SUM_GRID]
    flat_stride = problem.layout[1][0][1]

    def launch_plan(
        pointers: Sequence[Pointer], layout: Layout | int, binners: Sequence[Binner], output: Pointer, _: object
    ) -> None:
        dims = ((layout, flat_stride),) if isinstance(layout, int) else tuple(layout[1])
        address, size = _get_address(pointers[0]), compute_volume(dims)
        program_count, partial_count, partition = kernels.partition_input(address, size, is_contiguous)
        stream = 0 if ordinal == HOST else get_stream(ordinal)
        with enter_device():
            _owner, scratch = allocate(kernels.SCRATCH_BYTES)
            partials = _get_address(scratch)
            count_kernel[program_count, 1, 1](address, partials, *partition, dims, *count_constants, stream=stream)
            launch_sum(partials, _get_address(output), partial_count, binners[0], size, *sum_constants, stream=stream)

    return launch_plan


def refuse_call(*arguments: object) -> NoReturn:
    raise NotImplementedError(_UNSUPPORTED_MESSAGE)


def _get_address(pointer: Pointer) -> int:
    """In the interpreter, a pointer may be a host array."""
    return pointer if isinstance(pointer, int) else pointer.ctypes.data


@cache
def _load_kernel(kernel: Any, warp_count: int, constants: tuple[int, ...], dim_count: int, ordinal: int) -> Any:
    """A kernel for the current device, `ordinal`. It is never unloaded, since a captured graph may refer to it."""
    return kernel if ordinal == HOST else kernels.compile_kernel(kernel, warp_count, constants, dim_count)
