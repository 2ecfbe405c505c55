"""The portable GPU backend, for PyTorch tensors on GPUs that NVRTC does not support. It counts bytes."""

try:
    from hotbin._backends.triton.planner import classify_layout, create_plan, refuse_call
except ModuleNotFoundError as error:
    raise ImportError("The Triton backend needs the `triton` package that goes with your PyTorch") from error

__all__ = ["classify_layout", "create_plan"]

create_extrema_plan = create_range_plan = create_grid_plan = create_quantile_plan = refuse_call
create_finalizer = clear_memory = is_capturing = write_array = refuse_call
