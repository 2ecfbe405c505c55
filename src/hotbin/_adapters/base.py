"""What hotbin needs of an array library."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from hotbin._core.dtypes import UINT8, DType, HostArray
from hotbin._core.plan import HOST, Device, Pointer

# The device of a lazy or traced array.
UNKNOWN_DEVICE = -2

Shape: TypeAlias = tuple[int, ...]
# A key for the library, dtype, device and alignment; the pointer; and the size if C-contiguous, else 0.
Signature: TypeAlias = tuple[Hashable, Pointer, int]
Allocator: TypeAlias = Callable[[Shape], tuple[Any, Pointer]]


class Argument(NamedTuple):
    """An array that the caller passed, and its parameter name."""

    name: str
    array: Any
    adapter: ArrayAdapter
    dtype: DType
    shape: Shape
    device: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class ArrayAdapter(ABC):
    # Fast functions, one of which is true whenever `is_tracing` is.
    tracing_indicators: tuple[Callable[[], Any], ...] = ()

    @abstractmethod
    def describe_array(self, array: Any, name: str) -> Argument:
        """Raise if the array cannot be read. The result holds an equal array that can be read in place."""

    @abstractmethod
    def to_numpy(self, array: Any) -> HostArray:
        """The array's values; a view if they are on the host."""

    @abstractmethod
    def from_numpy(self, array: HostArray, device: int) -> Any:
        """An array of this library on `device`. It may share memory with `array`."""

    def is_pending(self, array: Any) -> bool:
        """Whether the array is lazy or traced, and so has no values yet."""
        return False

    def is_tracing(self) -> bool:
        """Whether the library records or transforms this thread's operations, and would miss a direct launch."""
        return False

    def requires_gradient(self, array: Any) -> bool:
        return False

    def select_device(self, device: int) -> AbstractContextManager[Any]:
        """A context in which the library's own operations accept arrays on `device`."""
        return nullcontext()

    def is_deterministic_mode(self) -> bool:
        return False


class EagerAdapter(ArrayAdapter):
    """A library whose arrays are mutable memory that kernels access directly."""

    supports_triton = False

    @abstractmethod
    def is_plain_type(self, array_type: type) -> bool:
        """Whether the memory of such an array holds its whole meaning."""

    @abstractmethod
    def get_signature(self, array: Any) -> Signature | None:
        """None if `describe_array` must first convert or refuse the array. This runs on every call."""

    @abstractmethod
    def get_strides(self, array: Any) -> Sequence[int]:
        """In bytes."""

    @abstractmethod
    def create_allocator(self, dtype: DType, device: int) -> Allocator:
        """Its arrays hold zeros on the host, and are uninitialised on a GPU."""

    @abstractmethod
    def create_output_getter(self, dtype: DType, device: int) -> Callable[[Any, Shape], Pointer | None]:
        """A function that returns the pointer of `out` if a kernel can write a result of that shape to it.

        The array then counts as modified.
        """

    def get_stream(self, device: int, /) -> int:
        """The handle of the calling thread's current CUDA stream."""
        raise NotImplementedError(f"{type(self).__name__} has no CUDA streams")

    def get_device(self, device: int) -> Device:
        return Device(device, self.get_stream, partial(_allocate_bytes, self.create_allocator(UINT8, device)))

    def is_writable(self, array: Any) -> bool:
        dims = zip(array.shape, self.get_strides(array), strict=True)
        is_broadcast = 0 not in array.shape and any(extent > 1 and not stride for extent, stride in dims)
        return not (is_broadcast or self.requires_gradient(array))

    def fill_zeros(self, array: Any) -> None:
        array[...] = 0

    def create_persistent_zeros(self, shape: Shape, dtype: DType, device: int) -> Any:
        """An array that later calls can write to, whatever the library's current mode."""
        array, _ = self.create_allocator(dtype, device)(shape)
        if device != HOST:
            self.fill_zeros(array)
        return array

    def synchronize_device(self, device: int) -> None:
        """Wait for all streams."""
        raise NotImplementedError(f"{type(self).__name__} has no CUDA streams")

    def has_nvidia_gpus(self) -> bool:
        return True


def _allocate_bytes(allocate: Allocator, byte_count: int) -> tuple[object, int]:
    return allocate((byte_count,))


def parse_version(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def require_version(library: str, version: str, minimum: str, feature: str = "hotbin") -> None:
    if parse_version(version) < parse_version(minimum):
        raise ImportError(f"{feature} requires {library} {minimum} or later, but {version} is installed; upgrade it")
