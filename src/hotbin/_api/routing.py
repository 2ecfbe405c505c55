"""Selects the frontend that serves a call: the eager one, or an integration."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from hotbin._adapters import ADAPTERS, describe_array, dynamo
from hotbin._adapters.base import EagerAdapter
from hotbin._dispatch import eager
from hotbin._integrations import select_array_frontend


class _Indicators(dict[type, tuple[Callable[[], Any], ...]]):
    """For each array type, functions that are all false if the eager frontend serves it."""

    def __missing__(self, array_type: type) -> tuple[Callable[[], Any], ...]:
        adapter = ADAPTERS[array_type]
        is_plain = isinstance(adapter, EagerAdapter) and adapter.is_plain_type(array_type)
        return self.setdefault(array_type, adapter.tracing_indicators if is_plain else (lambda: True,))


_indicators = _Indicators()


def select_frontend(array: Any, weights: Any = None) -> Any:
    """Autograd records only operators, so `weights` that need a gradient also select PyTorch's frontend."""
    if weights is not None and _indicators[type(weights)] and ADAPTERS[type(weights)].requires_gradient(weights):
        return _import_torch_frontend(array)
    for indicator in _indicators[type(array)]:
        if indicator():
            is_traced = ADAPTERS[type(array)].is_tracing() or dynamo.is_compiler_active()
            return _import_torch_frontend(array) if is_traced else select_array_frontend(array)
    return eager


def select_device(array: Any) -> AbstractContextManager[Any]:
    """A context in which operations on a result stay on its device. CuPy would use the current one."""
    if hasattr(array, "data_ptr"):
        return nullcontext()  # `torch.compile` cannot trace the adapters.
    argument = describe_array(array, "result")
    return argument.adapter.select_device(argument.device)


def _import_torch_frontend(array: Any, weights: Any = None) -> Any:
    from hotbin._integrations import torch

    return torch


dynamo.replace_when_traced(select_frontend, _import_torch_frontend)
