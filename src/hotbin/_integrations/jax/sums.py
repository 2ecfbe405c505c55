"""The operation of `bincount` and the histogram functions: a task that fills 64-bit sums, and their density."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax
import numpy as np

from hotbin._adapters.base import Shape
from hotbin._core import dtypes
from hotbin._core.binning.binners import BinnerSpec, get_capacity
from hotbin._core.dtypes import FLOAT64
from hotbin._core.reductions import select_sum
from hotbin._dispatch.bin_arguments import BinArguments
from hotbin._dispatch.density import compute_host_density
from hotbin._dispatch.execution import count_indices, count_values, find_extrema
from hotbin._dispatch.operands import prepare_call
from hotbin._dispatch.validation import Inputs
from hotbin._integrations.density import normalize_sums
from hotbin._integrations.jax import buffers
from hotbin._integrations.jax.buffers import ArrayType
from hotbin._integrations.jax.operation import Operands, Operation, get_extent
from hotbin._integrations.jax.program import Program

_MAX_INT32 = 2**31 - 1


@dataclass(frozen=True, eq=False)
class Sums(Operation):
    """`may_synchronize` is whether the caller waits for a GPU anyway, so that an overflow can raise `OverflowError`."""

    deterministic: bool
    has_edges: bool = False
    density: bool = False
    may_synchronize: bool = False

    def infer_outputs(self, data_shape: Shape) -> list[ArrayType]:
        dtype = np.promote_types(self.inputs.sum_dtype, FLOAT64) if self.density else self.inputs.sum_dtype
        shape = (*self.get_batch_shape(data_shape), *map(get_extent, self.bins))
        return [(shape, dtype), *(self.get_edge_types(self.get_batch_shape(data_shape)) if self.has_edges else ())]

    def add_batch_axis(self) -> Self | None:
        """An example with one automatic range becomes a row with its own range."""
        bins, operation = self.bins[0], self
        if (
            type(bins) is BinArguments
            and bins.is_automatic
            and bins.common_dtype is None
            and not self.inputs.batch_shape
        ):
            operation = replace(self, bins=(bins._replace(is_per_row=True),))
        return Operation.add_batch_axis(operation)

    def create_program(self, data_shape: Shape, is_gpu: bool) -> Program:
        ((shape, _), *edge_types), scratch_bytes, is_x64, _ = super().create_program(data_shape, is_gpu)
        is_complex = (dtype := self.inputs.sum_dtype).kind == "c"
        sum_types = [(shape, FLOAT64)] * 2 if is_complex else [(shape, dtype)]
        finalizer = _finalize_sums, is_complex, self.density, self.deterministic
        return Program((*sum_types, *edge_types), scratch_bytes, is_x64, finalizer)

    def compute_scratch_bytes(self, data_shape: Shape) -> int:
        operand_dtypes = get_part_dtypes(self.inputs)
        weight_dtype, size = self.inputs.weights and operand_dtypes[len(self.bins)], math.prod(data_shape)
        reduction = select_sum(weight_dtype, 2 ** size.bit_length(), self.deterministic)
        output_size, specs = math.prod(self.infer_outputs(data_shape)[0][0]), [*map(get_worst_spec, self.bins)]
        return buffers.import_cuda_backend().compute_scratch_bound(reduction, operand_dtypes, size, output_size, specs)

    def compute_tangents(
        self, results: list[Any], sum_weights: Callable[[Any], Any], weights: Any, tangent: Any
    ) -> Sequence[Any]:
        if not self.density:
            return [sum_weights(tangent)]
        edges, widen = results[1:], partial(jax.numpy.asarray, dtype=float)
        are_floats = [each.dtype.kind == "f" for each in edges]
        normalize = partial(normalize_sums, edges=edges, are_floats=are_floats, widen=widen)
        return [jax.jvp(normalize, (sum_weights(weights),), (sum_weights(tangent),))[1]]

    def fill_outputs(self, operands: Operands, outputs: Sequence[Any]) -> buffers.Launcher | None:
        """`outputs` are the sums of each real part of the weights, then the edges."""
        columns, weights, where, axis, pending = operands
        parts = buffers.split_complex(weights)
        calls = [prepare_call("histogramdd", columns, part, where, axis, self.deterministic) for part in parts]
        binners = self.create_binners(calls[0], pending)
        needs_check = not (self.is_x64 or self.density) and can_exceed_int32(self.inputs, columns[0].shape)
        is_synchronized = self.may_synchronize or needs_check or self.reads_bins_on_host
        rewind_scratch = buffers.create_scratch_rewinder()
        for call, out in zip(calls, outputs, strict=False):
            rewind_scratch()
            _count_into_outputs(binners, is_synchronized, call, [out, *map(buffers.get_pointer, outputs[len(calls) :])])
        if needs_check:
            check_int32_range(outputs[0])
        if is_synchronized or len(calls) > 1 or 0 in outputs[0].shape:
            return None
        return self.create_launcher(call, partial(_count_into_outputs, binners, False))


def _count_into_outputs(binners: list[Any], may_synchronize: bool, call: Any, outputs: list[Any]) -> None:
    if type(binners[0]) is int:
        count_indices(call, binners[0], outputs[0], False, may_synchronize)
    else:
        count_values(call, binners, outputs[0], False, may_synchronize, outputs[1:])


def check_int32_range(sums: Any) -> None:
    minimum, maximum = find_extrema(prepare_call("histogram", (sums,))) or (0, 0)
    if minimum < -_MAX_INT32 - 1 or maximum > _MAX_INT32:
        value = maximum if maximum > _MAX_INT32 else minimum
        raise OverflowError(f"a bin holds {value:,}, which overflows int32; turn on jax_enable_x64")


def can_exceed_int32(inputs: Inputs, data_shape: Shape) -> bool:
    weights, max_weight = inputs.weights, 1
    if weights is not None and not dtypes.is_integer(weights.dtype):
        return False
    if weights is not None:
        is_scalar = isinstance(weights.array, np.generic)
        max_weight = abs(int(weights.array)) if is_scalar else dtypes.get_integer_limits(weights.dtype)[1] + 1
    return max_weight * math.prod([data_shape[axis] for axis in inputs.axes]) > _MAX_INT32


def get_part_dtypes(inputs: Inputs) -> list[dtypes.DType]:
    """The operands' dtypes, with that of a part for complex weights."""
    return [np.finfo(each.dtype).dtype if each.dtype.kind == "c" else each.dtype for each in inputs.operands]


def get_worst_spec(bins: Any) -> BinnerSpec:
    """The spec with the most scratch for this bin count, so that a program does not depend on the range."""
    if type(bins) is int:
        return BinnerSpec("index", get_capacity(bins))
    return BinnerSpec("edge_search", get_capacity(bins.bin_count), has_flow_bins=get_extent(bins) > bins.bin_count)


def _finalize_sums(is_complex: bool, density: bool, deterministic: bool, *results: Any) -> list[Any]:
    sums, *edges = (jax.lax.complex(*results[:2]), *results[2:]) if is_complex else results
    if density:
        # The partial totals of long rows take far less than a byte for each bin.
        types, fill = [(sums.shape, np.promote_types(sums.dtype, FLOAT64))], partial(_fill_density, deterministic)
        (sums,) = buffers.call_with_buffers(fill, types, sums.size, sums, *edges)
    return [sums, *edges]


def _fill_density(deterministic: bool, operands: Sequence[Any], results: Sequence[Any]) -> None:
    (sums, *edges), (density,) = operands, results
    if type(sums) is np.ndarray:
        density[...] = compute_host_density(sums, edges, deterministic)
    elif 0 not in sums.shape:
        edge_dtypes, device = [each.dtype for each in edges], buffers.GPU_ADAPTER.get_device(sums.ordinal)
        normalize = buffers.import_cuda_backend().create_density_plan(
            sums.dtype, edge_dtypes, device, len(edges[0].shape) > 1
        )
        row_count, bin_counts = math.prod(sums.shape[: -len(edges)]), sums.shape[-len(edges) :]
        normalize(sums.address, density.address, [each.address for each in edges], row_count, bin_counts)
