"""`reduce_by_index` and the binned statistics of JAX arrays."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp

from hotbin._adapters import describe_array
from hotbin._adapters.base import Shape
from hotbin._adapters.jax import ADAPTER, narrow_array
from hotbin._core.reductions import LINEAR_STATISTICS, Reduction
from hotbin._core.statistics import create_steps, get_result_dtype
from hotbin._dispatch import deferred
from hotbin._dispatch.operands import prepare_call
from hotbin._dispatch.statistic_arguments import Request
from hotbin._dispatch.statistics import check_value_dtype, compute_statistics
from hotbin._dispatch.validation import Axis, Function, Inputs
from hotbin._integrations.jax import buffers
from hotbin._integrations.jax.frontend import find_length, validate_histogram
from hotbin._integrations.jax.gradients import BinIndices
from hotbin._integrations.jax.operation import Operands, Operation, get_extent
from hotbin._integrations.jax.sums import can_exceed_int32, check_int32_range, get_worst_spec


def reduce_by_index(indices: Any, values: Any, request: Request, length: Any, axis: Axis, where: Any) -> list[Any]:
    inputs, length = deferred.validate_reduce_by_index(indices, values, length, axis, where)
    bin_count = find_length(inputs, 0) if length is None else length
    return Statistics(_narrow_values(inputs, request), request, length is None, bins=(bin_count,)).run_task()


def binned_statistic(
    function: Function,
    sample: Any,
    values: Any,
    request: Request,
    bins: Any,
    ranges: Any,
    axis: Axis,
    where: Any,
    has_bin_numbers: bool,
) -> tuple[list[Any], list[Any], Any]:
    inputs, arguments = validate_histogram(function, sample, bins, ranges, values, where, axis)
    results, count = Statistics(_narrow_values(inputs, request), request, bins=arguments).run_task(), len(request.names)
    bin_numbers = (
        BinIndices(inputs._replace(weights=None), True, bins=arguments).run_task()[0] if has_bin_numbers else None
    )
    return list(results[:count]), list(results[count:]), bin_numbers


def _narrow_values(inputs: Inputs, request: Request) -> Inputs:
    """Values of another library get the dtype that JAX would give them, since that of an extremum depends on it."""
    values = inputs.weights
    check_value_dtype(request.names, values and values.dtype)
    if values is None or set(request.names) == {"count"}:
        return inputs._replace(weights=None)
    if values.adapter is ADAPTER:
        return inputs
    array = narrow_array(values.adapter.to_numpy(values.array), "`values`", may_round=True)
    return inputs._replace(weights=describe_array(array, "values"))


@dataclass(frozen=True, eq=False)
class Statistics(Operation):
    """The statistics, then any edges. `may_synchronize` is as in `Sums`."""

    request: Request
    may_synchronize: bool = False

    @property
    def deterministic(self) -> bool:
        return bool(self.request.deterministic)

    def infer_outputs(self, data_shape: Shape) -> list[buffers.ArrayType]:
        shape, values = (*self.get_batch_shape(data_shape), *map(get_extent, self.bins)), self.inputs.weights
        results = [(shape, get_result_dtype(name, values and values.dtype)) for name in self.request.names]
        return results if type(self.bins[0]) is int else [*results, *self.get_edge_types()]

    def compute_scratch_bytes(self, data_shape: Shape) -> int:
        """Each pass releases its own scratch."""
        size, output_size, values = (
            math.prod(data_shape),
            math.prod(self.infer_outputs(data_shape)[0][0]),
            self.inputs.weights,
        )
        steps, array_count = create_steps(
            self.request.names, values and values.dtype, 2 ** size.bit_length(), self.deterministic
        )
        arguments = [each.dtype for each in self.inputs.operands], size, output_size, [*map(get_worst_spec, self.bins)]
        compute_bound = buffers.import_cuda_backend().compute_scratch_bound
        bounds = [compute_bound(each.operation, *arguments) for each in steps if isinstance(each.operation, Reduction)]
        return 8 * array_count * output_size + max(bounds)

    def compute_tangents(
        self, results: list[Any], sum_weights: Callable[[Any], Any], weights: Any, tangent: Any
    ) -> Sequence[Any]:
        for name in self.request.names:
            if name not in LINEAR_STATISTICS:
                raise RuntimeError(
                    f"`values` needs a gradient, but the statistic {name!r} has none; use jax.lax.stop_gradient"
                )
        tangents = {"sum": sum_weights(tangent)}
        if "mean" in self.request.names:
            tangents["mean"] = tangents["sum"] / jnp.maximum(sum_weights(None), 1)
        return [*map(tangents.get, self.request.names)]

    def fill_outputs(self, operands: Operands, outputs: Sequence[Any]) -> buffers.Launcher | None:
        call, names = prepare_call("histogramdd", *operands[:4], self.deterministic), self.request.names
        binners, data_shape = self.create_binners(call, operands.pending), operands.columns[0].shape
        summed = {"count": self.inputs._replace(weights=None), "sum": self.inputs}
        checked = [
            output
            for name, output in zip(names, outputs, strict=False)
            if not self.is_x64 and name in summed and can_exceed_int32(summed[name], data_shape)
        ]
        is_synchronized = self.may_synchronize or bool(checked) or self.reads_bins_on_host
        launch = partial(self._launch_statistics, binners, is_synchronized)
        launch(call, [*map(buffers.get_pointer, outputs)])
        for output in checked:
            check_int32_range(output)
        return None if is_synchronized else self.create_launcher(call, launch)

    def _launch_statistics(self, binners: list[Any], may_synchronize: bool, call: Any, outputs: list[Any]) -> None:
        count = len(self.request.names)
        compute_statistics(
            call,
            self.request,
            binners,
            may_synchronize,
            outputs[:count],
            outputs[count:],
            buffers.create_scratch_rewinder(),
        )
