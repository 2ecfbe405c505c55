"""The CPU backend. Its planner is imported at the first use, since `import hotbin` imports this package."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hotbin._backends.cpu.jit.loader import compiler_lock

__all__ = [
    "classify_layout",
    "create_extrema_plan",
    "create_finalizer",
    "create_plan",
    "create_quantile_plan",
    "create_range_plan",
    "create_row_extrema_plan",
    "select_capacity",
    "write_array",
]
# The modules of the functions that are not in `plans`.
_MODULE_NAMES = {
    "classify_layout": "traversal",
    "create_finalizer": "statistics",
    "create_quantile_plan": "quantiles.plans",
    "select_capacity": "schedule",
}

if TYPE_CHECKING:
    from hotbin._backends.cpu.plans import (
        create_extrema_plan,
        create_plan,
        create_range_plan,
        create_row_extrema_plan,
        write_array,
    )
    from hotbin._backends.cpu.quantiles.plans import create_quantile_plan
    from hotbin._backends.cpu.schedule import select_capacity
    from hotbin._backends.cpu.statistics import create_finalizer
    from hotbin._backends.cpu.traversal import classify_layout
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        # A fork waits for this lock, so that the child inherits no partly imported module.
        with compiler_lock:
            module = import_module(f"{__name__}.{_MODULE_NAMES.get(name, 'plans')}")
        return globals().setdefault(name, getattr(module, name))
