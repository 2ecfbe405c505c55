"""Lets a running histogram count a batch in its buffers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from hotbin._adapters import ADAPTERS
from hotbin._adapters.base import Shape
from hotbin._core import reductions
from hotbin._dispatch.operands import Call, prepare_call
from hotbin._dispatch.validation import Inputs
from hotbin._integrations.jax import buffers, host
from hotbin._integrations.jax.buffers import ArrayType
from hotbin._integrations.jax.operation import Operands, Operation, unpack_operands
from hotbin._integrations.jax.sums import get_part_dtypes, get_worst_spec

# It receives a call for each real part of the weights, and the outputs, which hold zeros.
Task = Callable[[Sequence[Call], Sequence[Any]], None]


@dataclass(frozen=True, eq=False)
class _Update(Operation):
    output_types: tuple[ArrayType, ...]
    task: Task

    def infer_outputs(self, data_shape: Shape) -> list[ArrayType]:
        return [*self.output_types]

    def compute_scratch_bytes(self, data_shape: Shape) -> int:
        """Sums that accumulate need no more than a checked sum. With weights, the task may make two passes."""
        dtypes = get_part_dtypes(self.inputs)
        sizes, specs = (math.prod(data_shape), math.prod(self.output_types[0][0])), [*map(get_worst_spec, self.bins)]
        passes = [reductions.CHECKED_SUM, reductions.FLOAT_SUM] if self.inputs.weights else [reductions.COUNT]
        cuda, row_count = buffers.import_cuda_backend(), math.prod(self.get_batch_shape(data_shape))
        # Growing bins are given by their count, and need each row's extrema.
        grid_bytes = cuda.compute_range_scratch_bound(row_count) if type(self.bins[0]) is int else 0
        pass_bytes = sum(cuda.compute_scratch_bound(each, dtypes, *sizes, specs) for each in passes)
        return grid_bytes + len(passes) * pass_bytes

    def fill_outputs(self, operands: Operands, outputs: Sequence[Any]) -> None:
        columns, weights, where, axis, _ = operands
        for output in outputs:
            ADAPTERS[type(output)].fill_zeros(output)  # type: ignore[attr-defined]
        parts = buffers.split_complex(weights)
        calls = [prepare_call("histogramdd", columns, part, where, axis, False) for part in parts]
        if calls[0][2]:
            self.task(calls, outputs)


def prepare_host_call(inputs: Inputs) -> Call | None:
    """The call on views of arrays on the host. None on a GPU."""
    if host.is_traced(inputs.operands):
        raise TypeError("a Histogram cannot count arrays that JAX is tracing; call update outside the transformation")
    if not host.is_on_host(inputs.operands):
        return None
    columns, weights, where, axis, _ = unpack_operands(inputs, host.get_views(inputs.operands))
    return prepare_call("histogramdd", columns, weights, where, axis, False)


def run_task(inputs: Inputs, bins: Sequence[Any], output_types: Sequence[ArrayType], task: Task) -> list[Any]:
    """The outputs, in 64 bits in either mode. `bins` are the binners or the bin counts, which bound the scratch."""
    with jax.core.eval_context():
        return _Update(inputs, tuple(output_types), task, bins=tuple(bins), is_x64=True).run_task()
