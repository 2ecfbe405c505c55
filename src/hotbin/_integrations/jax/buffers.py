"""Runs a Python function on XLA's buffers: NumPy views on the host, and arrays of an eager adapter on a GPU."""

import ctypes
import math
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np

from hotbin._adapters import ADAPTERS
from hotbin._adapters.base import Allocator, Argument, EagerAdapter, Shape, Signature
from hotbin._adapters.jax import call_buffer_callback
from hotbin._core import dtypes
from hotbin._core.dtypes import DType, HostArray
from hotbin._core.plan import HOST, Device, Pointer
from hotbin._core.problem import VECTOR_BYTES

ArrayType: TypeAlias = tuple[Shape, DType]
# It receives the pointers of the operands and the results.
Launcher: TypeAlias = Callable[[list[Pointer]], None]
# It receives the operands and the results. It may return a launcher, which replaces it in later calls on that device.
Task: TypeAlias = Callable[[list[Any], list[Any]], Launcher | None]

_DLPACK_CPU = 1
# A launch allocates for each of up to 32 columns, and a few more times.
_SCRATCH_ALIGNMENT, _MAX_ALLOCATION_COUNT = 256, 64
# The stream and the scratch buffer of the GPU call that this thread is executing.
_current_call = threading.local()
_libc = ctypes.PyDLL("ucrtbase" if sys.platform == "win32" else None)
_FloatEnvironment = ctypes.c_uint64 * 16
_libc.fegetenv(_DEFAULT_ENVIRONMENT := _FloatEnvironment())


class GpuBuffer(jax.Array):
    """Part of a buffer, valid during one call. `step` is the distance in elements between consecutive elements."""

    dtype: Any = None
    shape: Shape = ()

    def __init__(self, address: int, shape: Shape, dtype: DType, ordinal: int, step: int = 1) -> None:
        self.address, self.dtype, self.shape, self.ordinal, self.step = address, dtype, shape, ordinal, step


class GpuBufferAdapter(EagerAdapter):
    get_stream: Any = staticmethod(lambda device: _current_call.stream)

    def describe_array(self, array: GpuBuffer, name: str) -> Argument:
        return Argument(name, array, self, dtypes.canonicalize_dtype(array.dtype), array.shape, array.ordinal)

    def get_device(self, device: int) -> Device:
        return super().get_device(device)._replace(has_static_scratch=True)

    def to_numpy(self, array: GpuBuffer) -> HostArray:
        values = np.empty(array.shape, array.dtype)
        import_cuda_backend().read_array(array.address, values, self.get_device(array.ordinal))
        return values

    def from_numpy(self, array: HostArray, device: int) -> Any:
        raise NotImplementedError("XLA allocates the results")

    def is_plain_type(self, array_type: type) -> bool:
        return True

    def get_signature(self, array: GpuBuffer) -> Signature:
        key = self, array.dtype, array.ordinal, array.address % VECTOR_BYTES
        return key, array.address, math.prod(array.shape) if array.step == 1 else 0

    def get_strides(self, array: GpuBuffer) -> list[int]:
        stride, shape = array.step * array.dtype.itemsize, array.shape
        return [stride * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]

    def create_allocator(self, dtype: DType, device: int) -> Allocator:
        return lambda shape: _allocate_scratch(math.prod(shape) * dtype.itemsize)

    def create_output_getter(self, dtype: DType, device: int) -> Callable[[Any, Shape], int]:
        return lambda out, shape: out if type(out) is int else out.address

    def fill_zeros(self, array: GpuBuffer) -> None:
        byte_count = math.prod(array.shape) * array.dtype.itemsize
        import_cuda_backend().clear_memory(array.address, byte_count, self.get_device(array.ordinal))


ADAPTERS[GpuBuffer] = GPU_ADAPTER = GpuBufferAdapter()


def import_cuda_backend() -> Any:
    from hotbin._backends import cuda

    return cuda


def get_pointer(buffer: Any) -> Any:
    return buffer.address if type(buffer) is GpuBuffer else buffer


def split_points(points: Any) -> list[Any]:
    """A view of each index of the last axis."""
    *shape, count = points.shape
    if type(points) is not GpuBuffer:
        return [points[..., index] for index in range(count)]
    return _split_interleaved(points, points.dtype, tuple(shape), count)


def split_complex(values: Any) -> list[Any]:
    """Views of the real and the imaginary parts of complex `values`, or else only `values`, which may be None."""
    if values is None or values.dtype.kind != "c":
        return [values]
    if type(values) is not GpuBuffer:
        return [values.real, values.imag]
    return _split_interleaved(values, np.finfo(values.dtype).dtype, values.shape, 2)


def _split_interleaved(buffer: GpuBuffer, dtype: DType, shape: Shape, count: int) -> list[GpuBuffer]:
    return [GpuBuffer(buffer.address + i * dtype.itemsize, shape, dtype, buffer.ordinal, count) for i in range(count)]


def call_with_buffers(task: Task, result_types: Sequence[ArrayType], scratch_bytes: int, *operands: Any) -> list[Any]:
    """Trace a call of `task`, which must fill the results. On a GPU, each launch may allocate `scratch_bytes`."""
    types, operand_count = [*[(each.shape, each.dtype) for each in operands], *result_types], len(operands)
    result_structs = [jax.ShapeDtypeStruct(*each) for each in result_types]
    if scratch_bytes:
        scratch_bytes += _MAX_ALLOCATION_COUNT * _SCRATCH_ALIGNMENT
        result_structs.append(jax.ShapeDtypeStruct((scratch_bytes,), np.uint8))
    # XLA aligns each buffer to at least `VECTOR_BYTES`, so one launcher serves every call on a device.
    launchers: dict[int, Launcher | None] = {}

    def run_task(context: Any, results: list[Any], *operands: Any) -> None:
        device_type, device = results[0].__dlpack_device__()
        if device_type != _DLPACK_CPU:
            addresses = [each.__cuda_array_interface__["data"][0] for each in (*operands, *results)]
            _current_call.stream, _current_call.scratch_offset = context.stream, 0
            _current_call.scratch = addresses[-1], scratch_bytes
            if launch := launchers.get(device):
                return launch(addresses[: len(types)])
            buffers = [GpuBuffer(address, *each, device) for address, each in zip(addresses, types, strict=False)]
            launchers[device] = task(buffers[:operand_count], buffers[operand_count:])
            return None
        views = [*map(np.asarray, (*operands, *results[: len(result_types)]))]
        # XLA's threads flush subnormal numbers to zero. So would the CPU backend, and any thread that it starts.
        _libc.fegetenv(xla_environment := _FloatEnvironment())
        try:
            _libc.fesetenv(_DEFAULT_ENVIRONMENT)
            if launch := launchers.get(HOST):
                return launch(views)
            launchers[HOST] = task(views[:operand_count], views[operand_count:])
        finally:
            _libc.fesetenv(xla_environment)

    return call_buffer_callback(run_task, result_structs, operands)[: len(result_types)]


def create_scratch_rewinder() -> Callable[[], None]:
    """A function that releases the scratch that was allocated since its first call, for the next launch to reuse."""
    offsets: list[int] = []

    def rewind_scratch() -> None:
        offsets.append(getattr(_current_call, "scratch_offset", 0))
        _current_call.scratch_offset = offsets[0]

    return rewind_scratch


def _allocate_scratch(byte_count: int) -> tuple[None, int]:
    (address, capacity), offset = _current_call.scratch, _current_call.scratch_offset
    if offset + byte_count > capacity:
        raise MemoryError(f"a launch needs {offset + byte_count:,} bytes of scratch, but XLA reserved {capacity:,}")
    _current_call.scratch_offset += byte_count + -byte_count % _SCRATCH_ALIGNMENT
    return None, address + offset
