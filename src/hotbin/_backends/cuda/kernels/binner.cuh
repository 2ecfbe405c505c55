// A binner's `find_bin` computes a value's bin index, and returns whether the value is included.
// Each implements the binner of the same name in _core/binning/binners.py. `total_bin_count` includes flow bins.

// IS_CHECKED is false where every value of the type is a valid index.
template <bool IS_CHECKED> struct IndexBinner {
    static constexpr u32 SHARED_BYTES = 0;
    u32 total_bin_count, padding;

    INLINE void stage_thresholds(void*) const {}
    INLINE void write_edges(u64, u64) const {}

    template <class Value> INLINE bool find_bin(Value x, const void*, u32& bin_index) const {
        const Conditional<sizeof(Value) == 8, u64, u32> index = x;
        bin_index = index;
        return !IS_CHECKED || index < total_bin_count;
    }
};

template <class Value, bool HAS_FLOW_BINS> struct Bounds {
    alignas(8) Value low;
    alignas(8) Value high;
    alignas(8) u32 underflow_bin;
    u32 overflow_bin, nan_bin, total_bin_count;

    // `regular_bin` is valid if `x` is within the bounds.
    INLINE bool apply_bounds(Value x, u32 regular_bin, u32& bin_index) const {
        const bool is_inside = x >= low && x <= high;
        bin_index = is_inside || !HAS_FLOW_BINS ? regular_bin
                    : x < low                   ? underflow_bin
                    : x > high                  ? overflow_bin
                                                : nan_bin;
        return is_inside || HAS_FLOW_BINS;
    }
};

template <class Value, bool HAS_FLOW_BINS, class Estimate, class Step, class Edge>
struct UniformBinner : Bounds<Value, HAS_FLOW_BINS> {
    static constexpr u32 SHARED_BYTES = 0;
    Edge* edge_output;  // may be null
    u32 bin_count, padding;
    alignas(8) Edge first_edge;
    alignas(8) Edge last_edge;
    alignas(8) Step origin;
    alignas(8) Step step;
    alignas(8) Estimate estimate_origin;
    alignas(8) Estimate scale;
    alignas(8) Estimate margin;

    // The intrinsics prevent a fused multiply-add, whose edges would differ from NumPy's.
    INLINE Edge compute_edge(u32 k) const {
        if constexpr (IS_SAME<Step, f32>) return __fadd_rn(__fmul_rn((f32)k, step), origin);
        else return __dadd_rn(__dmul_rn(__hiloint2double(0x43300000, k) - 0x1p52, step), origin);
    }

    static INLINE bool is_below_edge(Value x, Edge edge) {
        // Rounding down preserves the order of a 64-bit integer and any double.
        if constexpr (IS_SAME<Value, i64>) return __ll2double_rd(x) < edge;
        else if constexpr (IS_SAME<Value, u64>) return __ull2double_rd(x) < edge;
        else if constexpr (IS_SAME<Edge, f32> && (sizeof(Value) < 4 || IS_SAME<Value, f32>)) return x < edge;
        else return (f64)x < (f64)edge;
    }

    INLINE void stage_thresholds(void*) const {}

    INLINE void write_edges(u64 thread, u64 thread_count) const {
        if (edge_output)
            for (u64 k = thread; k <= bin_count; k += thread_count)
                edge_output[k] = k == 0 ? first_edge : k == bin_count ? last_edge : compute_edge(k);
    }

    INLINE bool find_bin(Value x, const void*, u32& bin_index) const {
        // Adding this constant leaves the nearest integer in the low bits, with no conversion instruction.
        constexpr Estimate ROUNDING_BIAS = IS_SAME<Estimate, f32> ? 0x1.8p23 : 0x1.8p52;
        const Estimate position = ((Estimate)x - estimate_origin) * scale, biased = position + ROUNDING_BIAS;
        const Estimate edge_distance = position - (biased - ROUNDING_BIAS);
        u32 nearest_edge;
        if constexpr (IS_SAME<Estimate, f32>) nearest_edge = __float_as_uint(biased) - __float_as_uint(ROUNDING_BIAS);
        else nearest_edge = __double2loint(biased);
        bool is_below = edge_distance < 0;
        if (fabs(edge_distance) <= margin) is_below = is_below_edge(x, compute_edge(nearest_edge));
        // The outer edges may be rounded outwards, beyond the formula's. From sm_90 on, the clamp is one instruction.
        const i32 bin = max(min((i32)(nearest_edge - is_below), (i32)(bin_count - 1)), 0);
        return this->apply_bounds(x, bin, bin_index);
    }
};

template <class Target, class Value> INLINE Target round_down_to(Value x) {
    if constexpr (IS_SAME<Value, i64>) return round_down_to<Target>(__ll2double_rd(x));
    else if constexpr (IS_SAME<Value, u64>) return round_down_to<Target>(__ull2double_rd(x));
    else if constexpr (IS_SAME<Target, f64> || IS_SAME<Value, f32> || sizeof(Value) < 4) return x;
    else return __double2float_rd(x);
}

template <class Value> struct BitPatternBinner : Bounds<Value, true> {
    static constexpr u32 SHARED_BYTES = 0;
    u32 shift, zero_bin;

    INLINE void stage_thresholds(void*) const {}
    INLINE void write_edges(u64, u64) const {}

    INLINE bool find_bin(Value x, const void*, u32& bin_index) const {
        // Every edge is a float32, so rounding down crosses none.
        const u32 bits = __float_as_uint(round_down_to<f32>(x));
        const i32 key = (i32)bits < 0 ? 0x80000000u - bits : bits;
        return this->apply_bounds(x, (key >> shift) + zero_bin, bin_index);
    }
};

// The edges of an EdgeSearchBinner are in global memory, or inline in the launch parameters.
template <class Edge> struct GlobalEdges {
    const Edge* edges;
    u32 last_threshold, bin_count;

    INLINE void write_edges(u64, u64) const {}
};

template <class Edge, u32 CAPACITY> struct InlineEdges {
    Edge* edge_output;  // may be null
    u32 last_threshold, bin_count;
    Edge edges[CAPACITY];

    INLINE void write_edges(u64 thread, u64 thread_count) const {
        if (edge_output)
            for (u64 k = thread; k <= bin_count; k += thread_count) edge_output[k] = edges[k];
    }
};

// The smallest Value that is not below `edge`. For an integer type, one must exist.
template <class Value, class Edge> INLINE Value round_up(Edge edge) {
    if constexpr (IS_FLOAT<Value> && IS_FLOAT<Edge>) {
        return sizeof(Value) < sizeof(Edge) ? (Value)__double2float_ru(edge) : (Value)edge;
    } else if constexpr (IS_SAME<Value, f32>) {
        return IS_SAME<Edge, u64> ? __ull2float_ru(edge) : __ll2float_ru(edge);
    } else if constexpr (IS_SAME<Value, f64>) {
        return IS_SAME<Edge, u64> ? __ull2double_ru(edge) : __ll2double_ru(edge);
    } else if constexpr (IS_FLOAT<Edge>) {
        // These conversions saturate.
        return IS_SAME<Value, u64> ? (Value)__double2ull_ru(edge) : round_up<Value>((i64)__double2ll_ru(edge));
    } else {
        constexpr i64 MINIMUM = (Value)-1 > 0 ? 0 : (i64)(~0ull << (8 * sizeof(Value) - 1));
        return IS_SAME<Edge, u64> || (i64)edge > MINIMUM ? (Value)edge : (Value)MINIMUM;
    }
}

// A binary search. Its first SHARED_LEVELS are in shared memory in breadth-first order, which spreads each level
// over the banks. The remaining GLOBAL_LEVELS are read from Edges.
template <class Value, bool HAS_FLOW_BINS, int SHARED_LEVELS, int GLOBAL_LEVELS, class Edges>
struct EdgeSearchBinner : Bounds<Value, HAS_FLOW_BINS>, Edges {
    static constexpr u32 SHARED_BYTES = ((sizeof(Value) << SHARED_LEVELS) + 15) / 16 * 16;

    INLINE Value load_threshold(u32 rank) const {
        return round_up<Value>(this->edges[min(rank, this->last_threshold)]);
    }

    INLINE void stage_thresholds(void* memory) const {
        for (u32 node = threadIdx.x + 1; node < 1u << SHARED_LEVELS; node += blockDim.x) {
            const u32 level = 31 - __clz(node);
            ((Value*)memory)[node] =
                load_threshold((2 * (node - (1u << level)) + 1) << (SHARED_LEVELS + GLOBAL_LEVELS - 1 - level));
        }
    }

    INLINE bool find_bin(Value x, const void* memory, u32& bin_index) const {
        u32 node = 1;
#pragma unroll
        for (int level = 0; level < SHARED_LEVELS; ++level) node = 2 * node + (((const Value*)memory)[node] <= x);
        u32 rank = (node - (1u << SHARED_LEVELS)) << GLOBAL_LEVELS;
#pragma unroll
        for (u32 half = 1u << GLOBAL_LEVELS >> 1; half; half >>= 1) rank += load_threshold(rank + half) <= x ? half : 0;
        return this->apply_bounds(x, min(rank, this->last_threshold), bin_index);
    }
};

// These are never fused with an addition.
INLINE f32 multiply_rounded(f32 a, f32 b) { return __fmul_rn(a, b); }
INLINE f64 multiply_rounded(f64 a, f64 b) { return __dmul_rn(a, b); }

// What the kinds of RowBinner share. A kernel passes the row of each element, which may lie past the last row.
template <class Parameter, bool IS_PER_ROW> struct RowBinner {
    static constexpr u32 SHARED_BYTES = 0;
    enum { HAS_ROWS = IS_PER_ROW };
    const Parameter* parameters;
    u64 row_count;
    u32 bin_count, total_bin_count;

    INLINE void stage_thresholds(void*) const {}
    INLINE u32 clamp_row(u32 row) const { return IS_PER_ROW ? min(row, (u32)row_count - 1) : 0; }
};

enum RangeField { ORIGIN, STEP, SCALE, WIDTH, FIRST_EDGE, LAST_EDGE, STATUS };
enum RangeStatus { REGULAR, EMPTY, NOT_FINITE, WIDENED, HALVED };

template <class Step, class Edge> struct Range {
    Step origin, step, width;
    Edge first_edge, last_edge;
    RangeStatus status;

    INLINE Edge compute_edge(u32 k, u32 bin_count) const {
        if (k == 0 || k == bin_count) return k ? last_edge : first_edge;
        // NumPy's range for no values consists of Python integers, so its edges are computed in float64.
        if (status == EMPTY) return k * (1.0 / bin_count);
        const Step offset = multiply_rounded(step ? (Step)k : (Step)k / (Step)bin_count, step ? step : width);
        return fmin((Edge)((offset + origin) * (status == HALVED ? 2 : 1)), last_edge);
    }
};

template <class Step, class Edge, bool IS_PER_ROW> struct RangeBinner : RowBinner<Step, IS_PER_ROW> {
    Edge* edge_output;  // may be null

    static INLINE Range<Step, Edge> load_range(const Step* fields, u64 row_count) {
        auto load_field = [&](RangeField field) { return fields[field * row_count]; };
        return {load_field(ORIGIN),          load_field(STEP),
                load_field(WIDTH),           (Edge)load_field(FIRST_EDGE),
                (Edge)load_field(LAST_EDGE), (RangeStatus)(u32)load_field(STATUS)};
    }

    INLINE void write_edges(u64 thread, u64 thread_count) const {
        if (!edge_output) return;
        const u32 edge_count = this->bin_count + 1;
        for (u64 index = thread; index < this->row_count * edge_count; index += thread_count) {
            const u64 row = IS_PER_ROW ? index / edge_count : 0;
            const auto range = load_range(this->parameters + row, this->row_count);
            edge_output[index] = range.compute_edge(index - row * edge_count, this->bin_count);
        }
    }

    __device__ __noinline__ static u32 search_edges(const Step* fields, u64 row_count, u32 bin_count, Step x) {
        const auto range = load_range(fields, row_count);
        u32 bin = 0;
        for (u32 half = 1u << (31 - __clz(bin_count)); half; half /= 2)
            if (bin + half < bin_count && range.compute_edge(bin + half, bin_count) <= x) bin += half;
        return bin;
    }

    struct Row {
        u32 index;
        Step origin, step, scale;
    };

    INLINE Row load_row(u32 row) const {
        const Step* fields = this->parameters + this->clamp_row(row);
        auto load_field = [&](RangeField field) { return __ldg(fields + field * (IS_PER_ROW ? this->row_count : 1)); };
        return {row, load_field(ORIGIN), load_field(STEP), load_field(SCALE)};
    }

    template <class Value> INLINE bool find_row_bin(Value value, const Row& row, u32& bin_index) const {
        constexpr Step ROUNDING_BIAS = IS_SAME<Step, f32> ? 0x1.8p23 : 0x1.8p52;
        const auto [index, origin, step, scale] = row;
        // Rounding down preserves the order of a value and any edge.
        const Step x = round_down_to<Step>(value);
        const Step biased = (x - origin) * scale + ROUNDING_BIAS;
        const Edge edge = multiply_rounded(biased - ROUNDING_BIAS, step) + origin;
        u32 nearest_edge;
        if constexpr (IS_SAME<Step, f32>) nearest_edge = __float_as_uint(biased) - __float_as_uint(ROUNDING_BIAS);
        else nearest_edge = __double2loint(biased);
        bin_index = max(min((i32)(nearest_edge - (x < edge)), (i32)(this->bin_count - 1)), 0);
        if (scale == 0)
            bin_index = search_edges(this->parameters + this->clamp_row(index), this->row_count, this->bin_count, x);
        if constexpr (IS_FLOAT<Value>) return isfinite(value);
        else return true;
    }
};

struct Grid {
    u64 minimum_key, maximum_key;
    i64 exponent;
    u64 start;
};

// floor(x / 2^exponent) modulo 2^64. For an integer, `exponent` is between 0 and 63.
template <class Value> INLINE u64 compute_position(Value x, i32 exponent) {
    auto compute_power = [](i32 exponent) { return __hiloint2double((1023 + exponent) << 20, 0); };
    if constexpr (!IS_FLOAT<Value>) return (Conditional<IS_SAME<Value, u64>, u64, i64>)x >> exponent;
    else if constexpr (IS_SAME<Value, f32>) return __double2ll_rd(x * compute_power(-exponent));
    // The power of two may overflow as one factor. Rounding down keeps a negative product from underflowing to 0.
    else
        return __double2ll_rd(
            __dmul_rd(__dmul_rd(x, compute_power(-exponent / 2)), compute_power(exponent / 2 - exponent)));
}

template <bool IS_PER_ROW> struct GridBinner : RowBinner<Grid, IS_PER_ROW> {
    INLINE void write_edges(u64, u64) const {}

    // The low words are sufficient for a bin index.
    struct Row {
        u32 exponent, start;
    };

    INLINE Row load_row(u32 row) const {
        const Grid* grid = this->parameters + this->clamp_row(row);
        return {__ldg((const u32*)&grid->exponent), __ldg((const u32*)&grid->start)};
    }

    template <class Value> INLINE bool find_row_bin(Value x, const Row& row, u32& bin_index) const {
        bin_index = min((u32)compute_position(x, row.exponent) - row.start, this->bin_count - 1);
        if constexpr (IS_FLOAT<Value>)
            if (!isfinite(x)) bin_index = this->bin_count + (x < 0 ? 0 : x > 0 ? 1 : 2);
        return true;
    }
};

// The parameters that a binner loads for a row. Only a RowBinner has any.
struct NoRow {};
template <class Binner, class = void> struct RowTraits {
    using Row = NoRow;
    enum { IS_ROW_BINNER = false, IS_PER_ROW = false };
};
template <class Binner> struct RowTraits<Binner, decltype(void(&Binner::load_row))> {
    using Row = typename Binner::Row;
    enum { IS_ROW_BINNER = true, IS_PER_ROW = Binner::HAS_ROWS };
};

template <class Binner> INLINE void load_column_row(const Binner&, u32, NoRow&) {}
template <class Binner> INLINE void load_column_row(const Binner& binner, u32 row, typename Binner::Row& parameters) {
    parameters = binner.load_row(row);
}

template <class Binner, class Value>
INLINE bool find_column_bin(const Binner& binner, Value x, const char* memory, NoRow, u32& bin_index) {
    return binner.find_bin(x, memory, bin_index);
}
template <class Binner, class Value>
INLINE bool find_column_bin(const Binner& binner, Value x, const char*, const typename Binner::Row& row,
                            u32& bin_index) {
    return binner.find_row_bin(x, row, bin_index);
}

// One binner for each column.
template <class... Binners> struct JointBinner {
    static constexpr int COLUMN_COUNT = sizeof...(Binners);
    static constexpr u32 SHARED_BYTES = (Binners::SHARED_BYTES + ...);
    Tuple<Binners...> binners;

    template <class Body> INLINE void for_each_binner(char* memory, Body&& body) const {
        for_each_index<COLUMN_COUNT>([&](auto k) {
            const auto& binner = get_item(binners, k);
            body(k, binner, memory);
            memory += binner.SHARED_BYTES;
        });
    }

    INLINE void stage_thresholds(char* shared) const {
        for_each_binner(shared, [](auto, auto& binner, char* memory) { binner.stage_thresholds(memory); });
    }

    INLINE void write_edges() const {
        const u64 block = (u64)blockIdx.x * gridDim.y + blockIdx.y, block_count = (u64)gridDim.x * gridDim.y;
        const u64 thread = block * blockDim.x + threadIdx.x, thread_count = block_count * blockDim.x;
        for_each_index<COLUMN_COUNT>([&](auto k) { get_item(binners, k).write_edges(thread, thread_count); });
    }

    using Row = Tuple<typename RowTraits<Binners>::Row...>;
    enum { HAS_ROW_BINNER = (RowTraits<Binners>::IS_ROW_BINNER || ...) };
    enum { IS_PER_ROW = (RowTraits<Binners>::IS_PER_ROW || ...) };

    // The compiler does not move these loads out of a loop, so a kernel should, where the row is constant.
    INLINE Row load_row(u32 row) const {
        Row parameters;
        for_each_index<COLUMN_COUNT>(
            [&](auto k) { load_column_row(get_item(binners, k), row, get_item(parameters, k)); });
        return parameters;
    }

    // `flat_bin_index` holds the tile's row of the chunk's element `i` on entry, and `row` has that row's parameters.
    // Returns whether the element is included.
    template <class Chunk>
    INLINE bool find_bin(char* shared, u32& flat_bin_index, const Chunk& chunk, int i, const Row& row) const {
        bool is_included = true;
        for_each_binner(shared, [&](auto k, auto& binner, char* memory) {
            u32 bin_index;
            is_included &= find_column_bin(binner, get_item(chunk, k)[i], memory, get_item(row, k), bin_index);
            flat_bin_index = flat_bin_index * binner.total_bin_count + bin_index;
        });
        return is_included;
    }

    // For a tile that starts at the result's row `first_row`.
    template <class Chunk>
    INLINE bool find_bin(char* shared, u32& flat_bin_index, const Chunk& chunk, int i, u32 first_row = 0) const {
        return find_bin(shared, flat_bin_index, chunk, i, load_row(first_row + flat_bin_index));
    }
};
