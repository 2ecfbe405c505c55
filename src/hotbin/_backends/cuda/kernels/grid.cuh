// The finalizer of RowExtremaKernel that grows each row's grid, and moves the row's sums to the new bins in place.
// It implements grid.create_grid and row_grids.rebin_rows of _streaming for the values of one dtype.

constexpr u32 FLOW_BIN_COUNT = 3;

// `count` bins from `source` on are merged in groups, which become the bins from `target` on.
struct BinMove {
    u32 source, count, first_group_size, group_size, target, padding;
};

// The rows of sums, each with its flow bins. A complex sum has two components.
template <class T, u32 COMPONENT_COUNT> struct SumArray {
    T* sums;

    // All threads of the block call this. Each step loads a block of bins before any thread stores to them.
    INLINE void move_bins(u64 row, u32 bin_count, const BinMove& move) const {
        const u32 group_count = 1 + (move.count - move.first_group_size + move.group_size - 1) / move.group_size;
        for (u32 component = 0; component < COMPONENT_COUNT; ++component) {
            T* bins = sums + row * (bin_count + FLOW_BIN_COUNT) * COMPONENT_COUNT + component;
            // In ascending order, group `i` is merged into bin `i`, which is not above any of its sources.
            for (u32 start = 0; start < group_count; start += blockDim.x) {
                const u32 group = start + threadIdx.x;
                const T sum = group < group_count ? sum_group(bins, group, move) : 0;
                __syncthreads();
                if (group < group_count) bins[group * COMPONENT_COUNT] = sum;
            }
            __syncthreads();
            // In descending order, the groups move up to `target`, and the other bins are cleared.
            const u32 stop = max(move.source + move.count, move.target + group_count);
            for (u32 start = 0; start < stop; start += blockDim.x) {
                const u32 distance = start + threadIdx.x, bin = stop - 1 - distance, group = bin - move.target;
                const T sum = distance < stop && group < group_count ? bins[group * COMPONENT_COUNT] : 0;
                __syncthreads();
                if (distance < stop) bins[bin * COMPONENT_COUNT] = sum;
            }
        }
    }

    // Floats are added in a fixed order.
    static INLINE T sum_group(const T* bins, u32 group, const BinMove& move) {
        const u32 stop = move.first_group_size + group * move.group_size;
        Conditional<IS_FLOAT<T>, T, u64> sum = 0;
        i64 high_word = 0;
#pragma unroll 4
        for (u32 i = group ? stop - move.group_size : 0; i < min(stop, move.count); ++i) {
            const T term = bins[(move.source + i) * COMPONENT_COUNT];
            sum += term;
            if constexpr (!IS_FLOAT<T>) high_word += (term >> 63) + (sum < (u64)term);
        }
        if constexpr (!IS_FLOAT<T>)
            if (high_word != (i64)sum >> 63) report_overflow<true>(nullptr);
        return sum;
    }
};

template <class... Arrays> struct GridFinalizer {
    Grid* grids;
    u32 bin_count, padding;
    Tuple<Arrays..., u64> arrays;  // the last item keeps the tuple from being empty

    template <class Pair> INLINE void finalize_rows(u64 first_row, u32 row_count, Pair* pairs) const {
        BinMove* moves = (BinMove*)(pairs + row_count);
        bool has_move = false;
        for (u32 row = threadIdx.x; row < row_count; row += blockDim.x) {
            moves[row] = grow_grid(grids[first_row + row], pairs[row]);
            has_move |= moves[row].count != 0;
        }
        if (!__syncthreads_or(has_move)) return;
        for (u32 row = 0; row < row_count; ++row)
            if (const BinMove move = moves[row]; move.count)
                for_each_index<sizeof...(Arrays)>(
                    [&](auto k) { get_item(arrays, k).move_bins(first_row + row, bin_count, move); });
    }

    template <class Pair> INLINE BinMove grow_grid(Grid& grid, Pair pair) const {
        const Grid old = grid;
        const Pair old_pair{(typename Pair::Key)old.minimum_key, (typename Pair::Key)old.maximum_key};
        pair.merge_pair(old_pair);
        if (pair.minimum == old_pair.minimum && pair.maximum == old_pair.maximum) return {};
        const i32 exponent = select_exponent(pair.get_minimum(), pair.get_maximum());
        const u64 start = select_start(pair.get_minimum(), pair.get_maximum(), exponent);
        grid = {pair.minimum, pair.maximum, exponent, start};
        if (old_pair.is_empty() || (exponent == old.exponent && start == old.start)) return {};

        const u64 first = compute_position(old_pair.get_minimum(), old.exponent);
        const u32 count = compute_position(old_pair.get_maximum(), old.exponent) - first + 1;
        const u32 target = compute_position(old_pair.get_minimum(), exponent) - start;
        // A grid becomes finer only if all values were equal, and so in one bin.
        const u32 shift = max(exponent - (i32)old.exponent, 0);
        const u64 rest_of_group = shift < 64 ? ~first & ((1ull << shift) - 1) : ~first;
        const u32 first_group_size = min(rest_of_group, (u64)(count - 1)) + 1;
        return {(u32)(first - old.start), count, first_group_size, 1u << min(shift, 30u), target};
    }

    template <class Value> INLINE i32 select_exponent(Value minimum, Value maximum) const {
        i32 exponent = 0;
        if constexpr (IS_FLOAT<Value>) {
            // Positions have at most 52 bits, so that the edges are exact in float64.
            exponent = (__double2hiint(fmax(fabs((f64)minimum), fabs((f64)maximum))) >> 20) - 1023 - 51;
            if (minimum == maximum) exponent = max(exponent, 0);
        }
        while (compute_position(maximum, exponent) - compute_position(minimum, exponent) >= bin_count) ++exponent;
        return exponent;
    }

    // The last edge must not exceed the limit of the edges' dtype, which is float64 unless that is inexact.
    template <class Value> INLINE u64 select_start(Value minimum, Value maximum, i32 exponent) const {
        const u64 start = compute_position(minimum, exponent);
        if constexpr (IS_FLOAT<Value>) {
            return exponent > 1024 - 62 ? min((i64)start, (i64)(1ull << (1024 - exponent)) - bin_count) : start;
        } else {
            if (minimum <= 0 || start <= (1ull << 53) - bin_count) return start;
            const u64 limit = (1ull << 63 >> exponent) << ((u64)maximum >> 63);
            return min(start, limit - bin_count);
        }
    }
};
