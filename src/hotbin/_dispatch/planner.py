"""Creates plans: closures that allocate the result, or check `out`, and launch a backend's kernel."""

from collections.abc import Callable, Hashable, Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np

from hotbin._adapters.base import Shape
from hotbin._adapters.numpy import get_address
from hotbin._core import reductions
from hotbin._core.binning.binners import Binner, BinnerSpec
from hotbin._core.dtypes import FLOAT64, DType
from hotbin._core.layout import Layout, create_flat_layout
from hotbin._core.plan import HOST, ExtremaLauncher, Launcher, Pointer
from hotbin._core.problem import VECTOR_BYTES, OperandSpec, Problem
from hotbin._dispatch.operands import Call, InputSpec, get_size_bits
from hotbin._dispatch.plan_cache import insert_cache_entry
from hotbin._dispatch.validation import validate_output

# From the pointers, the layout, the result's shape, the binners, `out` or None, and the edges' pointers to the result.
Plan: TypeAlias = Callable[[Sequence[Pointer], Any, Shape, Sequence[Binner], Any, Sequence[Pointer]], Any]


def create_plan(key: tuple[Any, ...], call: Call, binner_specs: Sequence[BinnerSpec]) -> Plan:
    """Plan for every call with this key, and cache the plan. `call` is one such call."""
    (spec, layout_class, _, accumulate, may_synchronize), layout = key, call[2]
    is_empty = not layout or any(each.capacity == 0 for each in binner_specs)
    size_bits = get_size_bits(layout_class)
    # The values that a sum accumulates into are unknown, so they leave no bound on its size.
    reduction = reductions.select_sum(spec.weight_dtype, 2 ** (63 if accumulate else size_bits), spec.deterministic)
    problem = _create_problem(call, reduction)._replace(
        binners=tuple(binner_specs), accumulate=accumulate, may_synchronize=may_synchronize
    )
    if spec.sum_dtype.kind == "c":
        plan = _create_complex_plan(spec, problem, is_empty)
    else:
        plan = _create_real_plan(spec, problem, is_empty, spec.sum_dtype)
    return insert_cache_entry(key, plan)


def create_launcher(
    call: Call,
    binner_specs: Sequence[BinnerSpec],
    reduction: reductions.Reduction,
    accumulate: bool = False,
    may_synchronize: bool = False,
) -> Launcher:
    """The backend's launcher for one step of a composite plan. `call` has elements and bins."""
    problem = _create_problem(call, reduction)._replace(
        binners=tuple(binner_specs), accumulate=accumulate, may_synchronize=may_synchronize
    )
    _log_plan(call[0], problem)
    return call[0].backend.create_plan(problem, call[0].device)


def create_extrema_plan(key: Hashable, call: Call, is_finite_only: bool) -> ExtremaLauncher:
    problem = _create_problem(call, reductions.FINITE_EXTREMA if is_finite_only else reductions.EXTREMA)
    _log_plan(call[0], problem)
    return insert_cache_entry(key, call[0].backend.create_extrema_plan(problem, call[0].device))


def create_data_problem(call: Call, reduction: reductions.Reduction) -> Problem:
    """The problem of the one column of `call` and its masks, which `remove_weights` gives the arguments for."""
    problem = _create_problem(call, reduction)
    if call[0].weight_dtype is not None:
        operands, layout = problem.operands[:1] + problem.operands[2:], _remove_weight_strides(problem.layout)
        problem = problem._replace(operands=operands, layout=layout)
    _log_plan(call[0], problem)
    return problem


def remove_weights(call: Call) -> Call:
    """A call with one column, without the pointer and the strides of any weights. It keeps its spec."""
    spec, pointers, layout, layout_class, batch_shape, sources = call
    if spec.weight_dtype is None:
        return call
    if type(layout) is not int:
        layout = _remove_weight_strides(layout)
        layout_class = layout_class, spec.classify_layout(layout)
    return spec, (pointers[0], *pointers[2:]), layout, layout_class, batch_shape, sources


def _remove_weight_strides(layout: Layout) -> Layout:
    return tuple([dim[:2] + dim[3:] for dim in layout[0]]), tuple([dim[:2] + dim[3:] for dim in layout[1]])


def _create_problem(call: Call, reduction: reductions.Reduction) -> Problem:
    spec, pointers, layout, layout_class, *_ = call
    operands = [
        OperandSpec(dtype, pointer % VECTOR_BYTES if spec.data.device != HOST and layout else 0)
        for dtype, pointer in zip(spec.operand_dtypes, pointers, strict=True)
    ]
    if spec.has_immediate_weight and spec.weight_dtype is not None:
        operands[len(spec.column_dtypes)] = OperandSpec(spec.weight_dtype, is_immediate=True)
    is_flat = type(layout) is int
    if is_flat:
        itemsizes = [dtype.itemsize for dtype in spec.operand_dtypes]
        layout = create_flat_layout(layout, itemsizes if type(layout_class) is int else layout_class[1])
    return Problem(tuple(operands), layout, is_flat, reduction, mask_values=spec.mask_values)


def _create_real_plan(spec: InputSpec, problem: Problem, is_empty: bool, dtype: DType) -> Plan:
    adapter, device, accumulate = spec.adapter, spec.data.device, problem.accumulate
    _log_plan(spec, problem)
    launch = create_edge_writer(spec) if is_empty else spec.backend.create_plan(problem, spec.device)
    allocate, get_output_pointer = spec.get_allocator(dtype), adapter.create_output_getter(dtype, device)
    itemsizes, flat_strides = [operand.dtype.itemsize for operand in problem.operands], problem.layout[1][0][1:]
    # The overlap test reduces to one comparison for a single loop over one operand at an integer address.
    single_stride = problem.is_flat and len(itemsizes) == 1 and device != HOST and max(flat_strides[0], itemsizes[0])
    # A GPU kernel overwrites its output, but the CPU backend adds to it.
    clears_result, clears_out = is_empty and device != HOST, not accumulate and (is_empty or device == HOST)
    # An overflow must leave `out` unchanged.
    needs_temporary = problem.reduction is reductions.CHECKED_SUM and not accumulate and device == HOST

    def run_plan(
        pointers: Sequence[Pointer],
        layout: Any,
        shape: Shape,
        binners: Sequence[Binner],
        out: Any,
        edge_outputs: Sequence[Pointer],
    ) -> Any:
        if out is None:
            out, output = allocate(shape)
            if clears_result:
                adapter.fill_zeros(out)
        else:
            output = get_output_pointer(out, shape)
            if (
                output is None
                or needs_temporary
                or (
                    -8 * shape[-1] < output - pointers[0] < layout * single_stride
                    if single_stride
                    else _overlaps_operands(pointers, itemsizes, layout, flat_strides, output, 8 * prod(shape))
                )
            ):
                return _run_indirectly(run_plan, spec, accumulate, pointers, layout, shape, binners, out, edge_outputs)
            if clears_out:
                adapter.fill_zeros(out)
        launch(pointers, layout, binners, output, edge_outputs)
        return out

    return run_plan


def _run_indirectly(
    plan: Plan,
    spec: InputSpec,
    accumulate: bool,
    pointers: Sequence[Pointer],
    layout: Any,
    shape: Shape,
    binners: Sequence[Binner],
    out: Any,
    edge_outputs: Sequence[Pointer],
) -> Any:
    """For an `out` that is invalid, strided, longer than the result, or overlaps an operand."""
    validate_output(out, spec.data, spec.sum_dtype, shape)
    with spec.adapter.select_device(spec.data.device):
        temporary = None
        if accumulate:
            temporary, _ = spec.get_allocator(spec.sum_dtype)(shape)
            temporary[...] = out[..., : shape[-1]]
        out[..., : shape[-1]] = plan(pointers, layout, shape, binners, temporary, edge_outputs)
        if not accumulate and out.shape[-1] > shape[-1]:
            out[..., shape[-1] :] = 0
    return out


def _create_complex_plan(spec: InputSpec, problem: Problem, is_empty: bool) -> Plan:
    """Sum the real and the imaginary parts as two strided float operands."""
    index, operands = len(problem.binners), problem.operands
    dtype, misalignment, is_immediate = operands[index]
    part_dtype = np.dtype(f"{dtype.byteorder}f{dtype.itemsize // 2}")
    part_plans = []
    for offset in (0, part_dtype.itemsize):
        part = OperandSpec(part_dtype, (misalignment + offset) % VECTOR_BYTES, is_immediate)
        if is_immediate or spec.data.device == HOST:
            part = part._replace(misalignment=0)
        part_problem = problem._replace(operands=(*operands[:index], part, *operands[index + 1 :]), accumulate=False)
        part_plans.append(_create_real_plan(spec, part_problem, is_empty, FLOAT64))
    allocate = spec.get_allocator(spec.sum_dtype)

    def run_plan(
        pointers: Sequence[Pointer],
        layout: Any,
        shape: Shape,
        binners: Sequence[Binner],
        out: Any,
        edge_outputs: Sequence[Pointer],
    ) -> Any:
        if out is not None:
            validate_output(out, spec.data, spec.sum_dtype, shape)
        address = get_address(pointers[index])
        parts = (address % 2**64, address >> 64) if is_immediate else (address, address + part_dtype.itemsize)
        with spec.adapter.select_device(spec.data.device):
            sums, _ = allocate(shape)
            for target, plan, part in zip((sums.real, sums.imag), part_plans, parts, strict=True):
                part_pointers = (*pointers[:index], part, *pointers[index + 1 :])
                target[...] = plan(part_pointers, layout, shape, binners, None, edge_outputs)
            if out is None:
                return sums
            if not problem.accumulate:
                spec.adapter.fill_zeros(out)
            out[..., : shape[-1]] += sums
        return out

    return run_plan


def create_edge_writer(spec: InputSpec) -> Launcher:
    """The launcher of a call with no element or no bin."""

    def write_edges(
        pointers: Sequence[Pointer], layout: Any, binners: Sequence[Any], output: Pointer, edges: Sequence[Pointer]
    ) -> None:
        for binner, target in zip(binners, edges, strict=False):
            if (values := binner.edges).size:
                spec.backend.write_array(values, target, spec.device)

    return write_edges


def _overlaps_operands(
    pointers: Sequence[Pointer],
    itemsizes: Sequence[int],
    layout: Any,
    flat_strides: Sequence[int],
    output: Pointer,
    output_bytes: int,
) -> bool:
    """Whether the output lies in the address range that an operand spans."""
    dims = [(layout, *flat_strides)] if type(layout) is int else [*layout[0], *layout[1]]
    output_start, index = get_address(output), 0
    for pointer in pointers:
        start = get_address(pointer)
        stop, index = start + itemsizes[index], index + 1
        for dim in dims:
            if (distance := (dim[0] - 1) * dim[index]) < 0:
                start += distance
            else:
                stop += distance
        if start - output_bytes < output_start < stop:
            return True
    return False


def _log_plan(spec: InputSpec, problem: Problem) -> None:
    import logging  # Importing this would add half to the time of `import hotbin`.

    logging.getLogger("hotbin").debug("New plan on %s, device %d: %s", spec.backend_name, spec.data.device, problem)
