"""The statistics of complex `values`, from those of their two parts, in Python that `torch.compile` can trace."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hotbin._api.routing import select_device
from hotbin._core.reductions import LINEAR_STATISTICS


def is_separable(values: Any, names: Sequence[str]) -> bool:
    """Whether `values` is complex, and each statistic is linear. Otherwise validation refuses complex values."""
    dtype = getattr(values, "dtype", None)
    is_complex = isinstance(values, complex) or getattr(dtype, "kind", "") == "c" or getattr(dtype, "is_complex", False)
    return is_complex and hasattr(values, "real") and all(name in LINEAR_STATISTICS for name in names)


def combine_parts(names: Sequence[str], real_parts: Sequence[Any], imaginary_parts: Sequence[Any]) -> list[Any]:
    return [
        real if name == "count" else _create_complex(real, imaginary)
        for name, real, imaginary in zip(names, real_parts, imaginary_parts, strict=True)
    ]


def _create_complex(real: Any, imaginary: Any) -> Any:
    """`real + 1j * imaginary` would make the real part NaN where the other is not finite."""
    if hasattr(real, "data_ptr"):
        import torch

        return torch.complex(real, imaginary)
    if hasattr(real, "aval"):
        import jax

        return jax.lax.complex(real, imaginary)
    if hasattr(real, "map_blocks"):
        return real.map_blocks(_create_complex, imaginary, dtype=np.complex128)
    with select_device(real):
        result = real.astype(np.complex128)
        result.imag = imaginary
    return result
