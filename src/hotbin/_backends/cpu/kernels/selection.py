"""Selection among keys in a thread's cache. Afterwards the key of each required rank is at that position."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from hotbin._backends.cpu.abi import CACHE_LINE_BYTES
from hotbin._backends.cpu.kernels.intrinsics import (
    I32,
    I64,
    UINT32S,
    WORD,
    WORDS,
    Kernel,
    Pointer,
    add_at,
    add_offset,
    define_helper,
    define_intrinsic,
    define_kernel,
    define_stack_array,
    define_subroutine,
    get_bit_length,
    get_max,
    get_min,
    get_pointer_type,
    get_scalar_type,
    make_opaque,
    select,
)
from hotbin._backends.cpu.kernels.keys import FLOAT64S, locate_quantile
from hotbin._backends.cpu.quantiles.tuning import MAX_CACHED_DIGIT_BITS, MAX_TIE_COUNT, SELECTION_LEAF_SIZE

_DIGITS = get_pointer_type("uint16")


def _cast_to_vector(builder: Any, base: Any, length: int) -> Any:
    return builder.bitcast(base, ir.VectorType(base.type.pointee, length).as_pointer())


@define_intrinsic(types.void)
def _order_lines(builder: Any, arg_types: Any, first: Any, second: Any) -> None:
    """Put each lane's minimum of two cache lines in the first, and its maximum in the second."""
    pointers = [
        _cast_to_vector(builder, each, 8 * CACHE_LINE_BYTES // each.type.pointee.width) for each in (first, second)
    ]
    left, right = (builder.load(pointer, align=1) for pointer in pointers)
    is_ordered = builder.icmp_signed("<", left, right)
    # Without this barrier LLVM emits masked stores for int64, which are several times slower on AMD processors.
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], True)
    builder.store(builder.select(is_ordered, left, right), pointers[0], align=1)
    builder.store(builder.select(is_ordered, right, left), pointers[1], align=1)


@define_intrinsic(WORD)
def _count_smaller(builder: Any, arg_types: Any, leaf: Any, key: Any) -> Any:
    block = builder.load(_cast_to_vector(builder, leaf, SELECTION_LEAF_SIZE), align=1)
    first = builder.insert_element(block, key, I32(0))
    copies = builder.shuffle_vector(first, first, ir.VectorType(I32, SELECTION_LEAF_SIZE)(None))
    lanes = builder.bitcast(builder.icmp_signed("<", block, copies), ir.IntType(SELECTION_LEAF_SIZE))
    return builder.ctpop(builder.zext(lanes, I64))


@define_intrinsic(WORD)
def get_digit(builder: Any, arg_types: Any, key: Any, low: Any, shift: Any) -> Any:
    """The unsigned `(key - low) >> shift`, in the width of `key`."""
    low, shift = (builder.trunc(each, key.type) for each in (low, shift))
    return builder.zext(builder.lshr(builder.sub(key, low), shift), I64)


def build_network() -> Kernel:
    """Write the number of comparators of Batcher's odd-even network, and then their inputs as `first << 16 | second`.

    Each merge directly follows the merges of its halves, while those are cached.
    """

    @define_kernel(WORD, UINT32S)
    def run_stage(size: int, network: Pointer) -> None:
        count = 0
        for stop in range(2, 2 + (1 << get_bit_length(size - 1)), 2):
            half = 1
            while not stop & 2 * half - 1:
                start, distance = stop - 2 * half, half
                while distance:
                    for group in range(start + (distance & half - 1), stop - distance, 2 * distance):
                        for first in range(group, get_min(group + distance, size - distance)):
                            count += 1
                            network[make_opaque(count)] = first << 16 | first + distance
                    distance >>= 1
                half *= 2
        network[0] = count

    return run_stage


def apply_network(key_type: str) -> Kernel:
    """Order the keys of short rows, with one row in each vector lane. A row's keys are `key_pitch` apart."""
    itemsize = get_scalar_type(key_type).bitwidth // 8

    @define_kernel(WORD, get_pointer_type(key_type), WORD, UINT32S)
    def run_stage(row_count: int, tile: Pointer, key_pitch: int, network: Pointer) -> None:
        pitch_bytes = key_pitch * itemsize
        for offset in range(0, row_count * itemsize, CACHE_LINE_BYTES):
            lanes = add_offset(tile, offset)
            for index in range(np.int64(network[0])):
                inputs = np.int64(network[1 + index])
                first, second = (inputs >> 16) * pitch_bytes, (inputs & 0xFFFF) * pitch_bytes
                _order_lines(add_offset(lanes, first), add_offset(lanes, second))

    return run_stage


def define_rank_selector(key_type: str) -> Any:
    """A subroutine that selects the increasing `ranks[first:last]`, which are positions in `keys[start:stop]`.

    `stack` starts with `start, stop, first, last` of that segment. Each step divides a segment, and moves the parts
    that have a rank to their final positions, as new segments. `spare` and `digits` have an item for each key.
    """
    as_key, as_unsigned = get_scalar_type(key_type), get_scalar_type(f"u{key_type}")
    itemsize, last_key = as_key.bitwidth // 8, 2 ** (as_key.bitwidth - 1) - 1
    allocate_leaf = define_stack_array(key_type, SELECTION_LEAF_SIZE)
    allocate_counts = define_stack_array("uint32", 2**MAX_CACHED_DIGIT_BITS)
    allocate_ties = define_stack_array("int64", 3 * MAX_TIE_COUNT)
    allocate_flags = define_stack_array("uint8", 2**MAX_CACHED_DIGIT_BITS)

    @define_helper
    def push_segment(stack: Pointer, top: int, start: int, stop: int, first: int, last: int) -> int:
        stack[top], stack[top + 1], stack[top + 2], stack[top + 3] = start, stop, first, last
        return top + 4 * ((stop - start > 1) & (first < last))

    @define_helper
    def order_few_keys(keys: Pointer, size: int) -> None:
        """Up to four, without a branch."""
        last = size - 1
        third, fourth = select(last > 1, keys[get_min(last, 2)], last_key), select(last > 2, keys[last], last_key)
        first, second = get_min(keys[0], keys[1]), get_max(keys[0], keys[1])
        third, fourth = get_min(third, fourth), get_max(third, fourth)
        middle, other = get_max(first, third), get_min(second, fourth)
        keys[last] = get_max(second, fourth)
        keys[get_min(last, 2)] = get_max(middle, other)
        keys[0], keys[1] = get_min(first, third), get_min(middle, other)

    @define_subroutine
    def order_leaf(keys: Pointer, size: int) -> None:
        leaf = allocate_leaf()
        for index in range(SELECTION_LEAF_SIZE):
            leaf[index] = last_key
        for index in range(size):
            leaf[index], keys[make_opaque(index)] = keys[index], ~last_key
        for index in range(size):
            keys[_count_smaller(leaf, leaf[index])] = leaf[index]
        # Equal keys have only filled the first of their positions.
        key = keys[0]
        for index in range(size):
            keys[index] = key = get_max(key, keys[index])

    @define_subroutine
    def divide_at_tie(keys: Pointer, ranks: Pointer, spare: Pointer, stack: Pointer, top: int) -> int:
        """If a quarter of the keys are equal, their counter is a bottleneck. Returns the new `top`, or else -1."""
        start, size, first, last = stack[top], stack[top + 1] - stack[top], stack[top + 2], stack[top + 3]
        segment = add_offset(keys, start * itemsize)
        left, middle, right = segment[size >> 3], segment[size >> 1], segment[size - 1 - (size >> 3)]
        if left != middle and middle != right and left != right:
            return -1
        pivot, smaller_count, equal_count = select(left == right, left, middle), as_key(0), as_key(0)
        for index in range(size):
            smaller_count = as_key(smaller_count + (segment[index] < pivot))
            equal_count = as_key(equal_count + (segment[index] == pivot))
        if 4 * equal_count < size:
            return -1
        first_equal, first_greater, greater_start = first, first, start + smaller_count + equal_count
        for index in range(first, last):
            first_equal += ranks[index] < start + smaller_count
            first_greater += ranks[index] < greater_start
        # Each required side is copied on its own. In place, loads would wait for stores whose addresses are unknown.
        smaller_size = greater_size = 0
        if first < first_equal:
            for index in range(size):
                spare[smaller_size] = key = segment[index]
                smaller_size += key < pivot
        greater_keys = add_offset(spare, smaller_size * itemsize)
        if first_greater < last:
            for index in range(size):
                greater_keys[greater_size] = key = segment[index]
                greater_size += key > pivot
        for index in range(smaller_size):
            segment[index] = spare[index]
        for index in range(greater_size):
            keys[greater_start + index] = greater_keys[index]
        for index in range(first_equal, first_greater):
            keys[ranks[index]] = pivot
        top = push_segment(stack, top, start, start + smaller_count, first, first_equal)
        return push_segment(stack, top, greater_start, start + size, first_greater, last)

    @define_subroutine
    def find_tie(segment: Pointer, digits: Pointer, size: int, digit: int, result: Pointer) -> bool:
        """Whether the keys with this digit are all equal. `result` receives their minimum."""
        low, high, narrow_digit = as_key(last_key), as_key(~last_key), np.uint16(digit)
        for index in range(size):
            key, is_member = segment[index], digits[index] == narrow_digit
            low = get_min(low, select(is_member, key, as_key(last_key)))
            high = get_max(high, select(is_member, key, as_key(~last_key)))
        result[0] = low
        return low == high

    @define_subroutine
    def divide_by_digit(
        keys: Pointer, ranks: Pointer, spare: Pointer, digits: Pointer, stack: Pointer, top: int
    ) -> int:
        """The bins skip the gap between the negative keys and the others, which for floats is most of the range."""
        start, size, first, last = stack[top], stack[top + 1] - stack[top], stack[top + 2], stack[top + 3]
        segment, counts, is_required = add_offset(keys, start * itemsize), allocate_counts(), allocate_flags()
        low = high = segment[0]
        least_positive = greatest_negative = as_unsigned(low)
        for index in range(size):
            key = segment[index]
            low, high = get_min(low, key), get_max(high, key)
            least_positive = get_min(least_positive, as_unsigned(key))
            greatest_negative = get_max(greatest_negative, as_unsigned(key))
        if low == high:
            return top
        gap = as_key(select((low < 0) & (high >= 0), least_positive + ~greatest_negative, 0))
        # The origin of the digits of the keys that are not negative.
        origin = np.int64(np.uint64(low) + np.uint64(gap))
        digit_bits = get_min(get_bit_length(size + 4 * (last - first)) - 2, MAX_CACHED_DIGIT_BITS)
        shift = get_max(get_bit_length(get_digit(high, origin, 0)) - digit_bits, 0)
        for digit in range(get_digit(high, origin, shift) + 1):
            counts[digit], is_required[digit] = 0, 0
        for index in range(size):
            digits[index] = get_digit(segment[index], select(segment[index] < 0, low, origin), shift)
        for index in range(size):
            add_at(counts, digits[index], 1)
        # The key and the ranks of each large bin that holds one value, and so is not copied.
        digit, position, ties, tie_end, copied_count = 0, start, allocate_ties(), 0, 0
        while first < last:
            while position + counts[digit] <= ranks[first]:
                position, digit = position + counts[digit], digit + 1
            bin_start, bin_first, position = position, first, position + counts[digit]
            while first < last and ranks[first] < position:
                if not shift:
                    keys[ranks[first]] = (
                        low if as_key(low + digit) <= as_key(greatest_negative) < 0 else origin
                    ) + digit
                first += 1
            is_large = counts[digit] > SELECTION_LEAF_SIZE and counts[digit] * MAX_TIE_COUNT > size
            if shift and is_large and find_tie(segment, digits, size, digit, add_offset(ties, 8 * tie_end)):
                ties[tie_end + 1], ties[tie_end + 2] = bin_first, first
                tie_end += 3
            elif shift:
                # The count becomes the bin's write cursor.
                counts[digit], is_required[digit], copied_count = bin_start, 1, copied_count + 1
                top = push_segment(stack, top, bin_start, position, bin_first, first)
            digit += 1
        if copied_count:
            member_count = 0
            for group in range(0, size, 8):
                if group + 8 <= size:
                    has_member = 0
                    for lane in range(8):
                        has_member |= is_required[digits[group + lane]]
                    if not has_member:
                        continue
                for index in range(group, get_min(group + 8, size)):
                    spare[member_count] = segment[index]
                    member_count += is_required[digits[make_opaque(index)]]
            for index in range(member_count):
                member = spare[index]
                member_digit = get_digit(member, select(member < 0, low, origin), shift)
                cursor = counts[member_digit]
                keys[cursor], counts[member_digit] = member, cursor + 1
        for tie in range(0, tie_end, 3):
            for index in range(ties[tie + 1], ties[tie + 2]):
                keys[ranks[index]] = ties[tie]
        return top

    @define_subroutine
    def select_ranks(keys: Pointer, ranks: Pointer, spare: Pointer, digits: Pointer, stack: Pointer) -> None:
        top = 4 * (stack[1] - stack[0] > 1)
        while top:
            top -= 4
            segment, size = add_offset(keys, stack[top] * itemsize), stack[top + 1] - stack[top]
            if size <= 4:
                order_few_keys(segment, size)
            elif size <= SELECTION_LEAF_SIZE:
                order_leaf(segment, size)
            else:
                next_top = divide_at_tie(keys, ranks, spare, stack, top)
                top = divide_by_digit(keys, ranks, spare, digits, stack, top) if next_top < 0 else next_top

    return select_ranks


def select_rows(key_type: str) -> Kernel:
    """Select the ranks of the increasing `q` in each row of a tile. `counts` is as for `keys.write_quantiles`."""
    select_ranks, key_pointer = define_rank_selector(key_type), get_pointer_type(key_type)
    itemsize = get_scalar_type(key_type).bitwidth // 8
    last_key = 2 ** (8 * itemsize - 1) - 1

    @define_helper
    def append_rank(ranks: Pointer, rank_count: int, rank: int) -> int:
        ranks[rank_count] = rank
        return rank_count + (not rank_count or rank > ranks[rank_count - 1])

    @define_kernel(WORD, key_pointer, WORDS, WORD, WORD, FLOAT64S, WORD, WORD, WORDS, key_pointer, _DIGITS, WORDS)
    def run_stage(
        row_count: int,
        tile: Pointer,
        counts: Pointer,
        row_size: int,
        row_pitch: int,
        q: Pointer,
        q_count: int,
        method: int,
        ranks: Pointer,
        spare: Pointer,
        digits: Pointer,
        stack: Pointer,
    ) -> None:
        located_count = rank_count = 0
        for row in range(row_count):
            keys, count = add_offset(tile, row * row_pitch * itemsize), row_size + counts[row]
            if count <= 0:
                continue
            if count < row_size:
                # An included integer may have the key of the omitted elements.
                size = 0
                for index in range(row_size):
                    keys[size] = key = keys[index]
                    size += key != last_key
                for index in range(size, count):
                    keys[index] = last_key
            if count != located_count:
                located_count, rank_count = count, 0
                for index in range(q_count):
                    lower, upper, _ = locate_quantile(count, q[index], method)
                    rank_count = append_rank(ranks, append_rank(ranks, rank_count, lower), upper)
            stack[0], stack[1], stack[2], stack[3] = 0, count, 0, rank_count
            select_ranks(keys, ranks, spare, digits, stack)

    return run_stage


def select_candidates() -> Kernel:
    """Group `candidates` by their `nodes`, and select the increasing `ranks`, which are positions in `keys`.

    The group of a node starts at its entry of `cursors`, and the groups are adjacent in the order of their nodes.
    """
    select_ranks = define_rank_selector("int64")

    @define_kernel(WORD, WORDS, UINT32S, WORD, WORDS, WORD, WORDS, WORDS, _DIGITS, WORDS)
    def run_stage(
        size: int,
        candidates: Pointer,
        nodes: Pointer,
        node_count: int,
        cursors: Pointer,
        rank_count: int,
        ranks: Pointer,
        keys: Pointer,
        digits: Pointer,
        stack: Pointer,
    ) -> None:
        for index in range(size):
            node = nodes[index]
            keys[cursors[node]] = candidates[index]
            cursors[node] += 1
        start = last = 0
        for node in range(node_count):
            first, stop = last, cursors[node]
            while last < rank_count and ranks[last] < stop:
                last += 1
            if first < last:
                stack[0], stack[1], stack[2], stack[3] = start, stop, first, last
                select_ranks(keys, ranks, candidates, digits, stack)
            start = stop

    return run_stage
