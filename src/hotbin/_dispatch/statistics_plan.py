"""The plan of per-bin statistics: the steps of `_core.statistics`, as launches."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from hotbin._adapters.base import Shape
from hotbin._adapters.numpy import get_address
from hotbin._core.binning.binners import BinnerSpec
from hotbin._core.dtypes import FLOAT64, INT64
from hotbin._core.plan import HOST
from hotbin._core.reductions import Reduction
from hotbin._core.statistics import create_steps, get_result_dtype
from hotbin._dispatch.operands import Call, get_size_bits
from hotbin._dispatch.planner import create_edge_writer, create_launcher

_WORD_BYTES = 8


def create_statistics_plan(
    call: Call, names: Sequence[str], binner_specs: Sequence[BinnerSpec], may_synchronize: bool
) -> Callable[..., list[Any]]:
    """See `statistics.compute_statistics` for the plan's arguments. Its `outputs` may be uninitialised."""
    spec, _, layout, layout_class, *_ = call
    device, is_host = spec.device, spec.data.device == HOST
    is_empty = not layout or any(each.capacity == 0 for each in binner_specs)
    size_bits = get_size_bits(layout_class)
    steps, scratch_count = create_steps(names, spec.weight_dtype, 2**size_bits, spec.deterministic)
    dtypes = [get_result_dtype(name, spec.weight_dtype) for name in names]
    allocators, write_edges = [*map(spec.get_allocator, dtypes)], create_edge_writer(spec)
    allocate_scratch = spec.get_allocator(INT64)
    launches: list[tuple[Any, Reduction | None, int, list[int]]] = []
    reduced_results = []
    for operation, target, sources in steps:
        indices = [-1 if each is None else each for each in sources]
        if not isinstance(operation, Reduction):
            finalize = spec.backend.create_finalizer(
                operation, dtypes[target] if target < len(names) else FLOAT64, len(sources), device
            )
            launches.append((finalize, None, target, indices))
            continue
        reduced_results += [target] if target < len(names) else []
        if not is_empty:
            launch = create_launcher(call, binner_specs, operation, False, may_synchronize)
            launches.append((launch, operation, target, indices))

    def run_plan(
        call: Call, shape: Shape, binners: Any, ddof: int, outputs: Any, edge_outputs: Any, before_pass: Any
    ) -> list[Any]:
        results, addresses, size = [], [], prod(shape)
        if outputs is None:
            for allocate in allocators:
                result, pointer = allocate(shape)
                results.append(result)
                addresses.append(pointer)
        else:
            addresses += outputs
            for index in reduced_results if is_host else ():
                outputs[index].fill(0)
        if is_empty:
            write_edges((), 0, binners, 0, edge_outputs)
            if not size:
                return results
        array_bytes = _WORD_BYTES * size
        if scratch_count:
            _owner, scratch = allocate_scratch((scratch_count * size,))
            scratch = get_address(scratch)
            addresses += range(scratch, scratch + scratch_count * array_bytes, array_bytes)
        if is_empty and not is_host:
            for index in (*reduced_results, *range(len(names), len(addresses))):
                spec.backend.clear_memory(addresses[index], array_bytes, device)
        addresses.append(0)  # An omitted source.
        for launch, reduction, target, sources in launches:
            if reduction is None:
                launch(size, addresses[target], ddof, *[addresses[each] for each in sources])
            else:
                if before_pass:
                    before_pass()
                pointers = (*call[1], addresses[sources[0]]) if sources else call[1]
                output = (addresses[target], array_bytes) if reduction.is_fused else addresses[target]
                launch(pointers, call[2], binners, output, edge_outputs)
        return results

    return run_plan
