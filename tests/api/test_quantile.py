"""`quantile` and `nanquantile` on each engine, against NumPy."""

import numpy as np
import pytest
import quantile_oracle as oracle
import strategies as gen
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import hotbin
from hotbin._backends.cpu.quantiles import tuning as cpu_tuning
from hotbin._backends.cuda.quantiles import tuning as cuda_tuning
from hotbin._dispatch import plan_cache

DTYPES = st.sampled_from(gen.INTEGER_DTYPES + gen.FLOAT_DTYPES + ["float32", "float64"] * 2)
Q_VALUES = st.sampled_from(
    [0.5, 0.0, 1.0, 1 / 3, [0.99, 0.01, 0.5], [0.25, 0.25], np.linspace(1, 0, 11), np.linspace(0, 1, 301)]
)
SHAPES = gen.shapes.filter(all)


def check_quantiles(engine, rng, data, q, axis=None, method="linear", where=None, skips_nan=False):
    expected = oracle.compute_quantiles(data, q, axis, method, True if where is None else where, skips_nan)
    if expected is None and engine.is_gpu:
        return  # The assertion would end the CUDA context.
    function = hotbin.nanquantile if skips_nan else hotbin.quantile
    options = {"method": method, "where": None if where is None else gen.create_strided_view(engine, rng, where)}
    if expected is None:
        with pytest.raises(ValueError, match="no included element"):
            function(gen.create_strided_view(engine, rng, data), q, axis, **options)
        return
    result = function(gen.create_strided_view(engine, rng, data), q, axis, **options)
    assert_array_equal(result if isinstance(result, np.generic) else engine.to_numpy(result), expected, strict=True)


def check_drawn_call(engine, draw, rng, shape):
    data = oracle.create_data(rng, draw(st.sampled_from(oracle.DISTRIBUTIONS)), draw(DTYPES), shape)
    where = np.asarray(rng.random(draw(gen.broadcastable_shapes(shape))) < 0.8) if draw(st.booleans()) else None
    q, axis, method = draw(Q_VALUES), draw(gen.axes(len(shape))), draw(st.sampled_from(oracle.METHODS))
    check_quantiles(engine, rng, data, q, axis, method, where, draw(st.booleans()))


@pytest.fixture(scope="class")
def small_passes():
    """Short rows take the passes of long ones, with few bins, few candidates and several batches."""
    cpu_values = {"MAX_CACHED_ROW_SIZES": dict.fromkeys((1, 2, 4, 8), 0), "MIN_GRID_BITS": 4, "MAX_DIGIT_BITS": 5}
    cpu_values |= {"MIN_CANDIDATES": 3, "MAX_CANDIDATES": 20, "MAX_RANK_COUNT": 2000}
    cuda_values = {"MAX_NETWORK_ROW_SIZE": 0, "MAX_TILE_Q_COUNT": 0, "MAX_FEW_NETWORK_ROW_SIZE": 0}
    cuda_values |= {"MIN_LONG_NETWORK_ROWS": 2**40, "MIN_TABLES_BYTES": 2**16, "MIN_PART_SIZE": 64}
    with pytest.MonkeyPatch.context() as patch:
        for module, values in ((cpu_tuning, cpu_values), (cuda_tuning, cuda_values)):
            for name, value in values.items():
                patch.setattr(module, name, value)
        plan_cache._entries.clear()
        yield
    plan_cache._entries.clear()


@given(st.data(), gen.random_generators, SHAPES)
def test_short_rows_match_numpy(engine, data, rng, shape):
    check_drawn_call(engine, data.draw, rng, shape)


@pytest.mark.usefixtures("small_passes")
class TestPasses:
    @given(st.data(), gen.random_generators, SHAPES.filter(lambda shape: np.prod(shape) < 1500 or len(shape) == 1))
    def test_passes_match_numpy(self, engine, data, rng, shape):
        check_drawn_call(engine, data.draw, rng, shape)

    @pytest.mark.parametrize("axis", [0, 1])
    def test_rows_are_divided_into_batches(self, engine, axis, monkeypatch):
        monkeypatch.setattr(cuda_tuning, "MAX_SCRATCH_BYTES", 2**17)
        monkeypatch.setattr(cpu_tuning, "MAX_RANK_COUNT", 50)
        data, q = np.random.default_rng(0).normal(size=(301, 90)).astype("float32"), [0.9, 0.2]
        result = hotbin.quantile(engine.from_numpy(data), q, axis)
        assert_array_equal(engine.to_numpy(result), np.quantile(data, q, axis))


@pytest.mark.parametrize(
    ("distribution", "dtype", "shape", "axis", "q"),
    [
        ("normal", "float32", (600_001,), None, [0.01, 0.5, 0.99]),
        ("normal", "float32", (200_000,), None, np.linspace(0, 1, 1100)),
        ("relu", "float32", (200_003, 3), 0, [0.25, 0.5, 0.9]),
        ("outliers", "float64", (3, 200_001), 1, [0.0, 0.5, 1.0]),
        ("bits", "int64", (140_000, 5), 0, 0.3),
        ("bits", "float16", (600_000,), None, [0.1, 0.7]),
        ("normal", "uint8", (200_000, 3), 0, [0.1, 0.7]),
        ("normal", "float32", (1500, 400), 0, [0.01, 0.5, 0.99]),
        ("normal", "float64", (70, 9000), 1, np.linspace(0.1, 0.9, 7)),
        ("narrow", "float32", (5000, 120), 1, 0.5),
    ],
    ids=lambda value: str(value)[:12],
)
def test_large_inputs_match_numpy(engine, distribution, dtype, shape, axis, q):
    rng = np.random.default_rng(0)
    check_quantiles(engine, rng, oracle.create_data(rng, distribution, dtype, shape), q, axis, skips_nan=True)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "int64"])
@pytest.mark.parametrize("level_count", [2, 5, 12, 31, 40])
def test_frequent_values_among_rare_ones_match_numpy(engine, dtype, level_count):
    rng = np.random.default_rng(level_count)
    levels, rare_fractions = rng.normal(0, 3000, level_count), np.array([[0], [0.001], [0.05], [0.5]])
    data = np.where(rng.random((4, 5000)) < rare_fractions, rng.normal(0, 3000, 5000), rng.choice(levels, (4, 5000)))
    for q in (0.02, 0.98, [0.1, 0.5, 0.9], np.linspace(0, 1, 101)):
        check_quantiles(engine, rng, data.astype(dtype), q, 1)


@pytest.mark.parametrize("size", [9, 700, 200_000])
def test_bfloat16_is_taken_as_float32(engine, size):
    if not engine.name.startswith("torch"):
        pytest.skip("only PyTorch has bfloat16")
    data = engine.from_numpy(np.random.default_rng(0).normal(size=size)).bfloat16()
    data[3] = -torch.nan
    expected = np.nanquantile(engine.to_numpy(data.float()), 0.3)
    assert_array_equal(engine.to_numpy(hotbin.nanquantile(data, 0.3)), expected, strict=True)
    assert hotbin.quantile(data, 0.3).isnan()


def test_row_of_more_than_2_32_elements():
    values = np.arange(2**16, dtype="uint16").view("uint8")[::2].copy()
    data = np.broadcast_to(values, (2**16 + 1, values.size))
    assert hotbin.quantile(data, [0.0, 0.5, 1.0]).tolist() == [0, 127.5, 255]


def test_selecting_methods_keep_extreme_integers_and_signed_zeros(engine):
    for dtype in ("int64", "uint64"):
        info = np.iinfo(dtype)
        data = engine.from_numpy([info.max, info.min, info.max - 1, info.min + 1], dtype)
        result = hotbin.quantile(data, [0, 0.4, 0.7, 1], method="lower")
        assert engine.to_numpy(result).tolist() == [info.min, info.min + 1, info.max - 1, info.max]
    result = hotbin.quantile(engine.from_numpy([0.0, -0.0]), [0.0, 1.0], method="nearest")
    assert np.signbit(engine.to_numpy(result)).tolist() == [True, False]


@pytest.mark.parametrize("q", [0.3, 1, True, [0, 1], np.float64(0.3), [[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]], (0.5,), []])
@pytest.mark.parametrize(("axis", "keepdims"), [(None, True), (1, False), ((0, -1), True), ((), False)])
def test_result_has_numpy_shape_and_dtype(engine, q, axis, keepdims):
    for dtype in ("float32", "int16"):
        data = np.random.default_rng(0).integers(0, 99, (2, 5, 3)).astype(dtype)
        result = engine.to_numpy(hotbin.quantile(engine.from_numpy(data), q, axis, keepdims=keepdims))
        assert_array_equal(result, np.quantile(data, q, axis, keepdims=keepdims), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_q_may_be_a_strided_array_on_the_device(engine, dtype):
    data, q = np.arange(1025, dtype="float32"), np.arange(24, dtype=dtype).reshape(4, 6) / 32
    for index in (np.s_[1, 2, ...], np.s_[:, 1], np.s_[:], np.s_[:, :3]):
        result = hotbin.quantile(engine.from_numpy(data), engine.from_numpy(q)[index], keepdims=True)
        assert_array_equal(engine.to_numpy(result), q[index][..., None] * 1024, strict=True)


@pytest.mark.parametrize("size", [50, 140_000])
@pytest.mark.parametrize("dtype", ["M8[s]", "m8[ns]", ">f4", ">i8", ">u2"])
def test_times_and_swapped_bytes_match_numpy(dtype, size):
    data = np.random.default_rng(0).integers(0, 60_000, size).astype(dtype)
    for method in ("linear", "higher"):
        assert_array_equal(
            hotbin.quantile(data, [0.1, 0.77], method=method), np.quantile(data, [0.1, 0.77], method=method)
        )
    if data.dtype.kind in "mM":
        data[7] = "NaT"
        assert np.isnat(hotbin.quantile(data, 0.5))
        assert hotbin.nanquantile(data, 0.5) == np.quantile(np.delete(data, 7), 0.5)


def test_containers_are_honoured():
    pd, u = pytest.importorskip("pandas"), pytest.importorskip("astropy.units")
    assert hotbin.quantile(pd.Series([1, None, 4], dtype="Int64"), 0.5) == 2.5
    assert hotbin.quantile(np.ma.array([1.0, 99, 4], mask=[0, 1, 0]), 0.5) == 2.5
    assert hotbin.quantile(3, 0.5) == 3
    with pytest.raises(ValueError, match="`q` has the unit"):
        hotbin.quantile([1, 2], 0.5 * u.percent)


def test_empty_rows(engine):
    empty = engine.from_numpy(np.zeros((3, 0), "float32"))
    assert np.isnan(engine.to_numpy(hotbin.nanquantile(empty, [0.5], 1))).tolist() == [[True] * 3]
    assert hotbin.quantile(empty, [0.5], 0).shape == (1, 0)
    assert np.isnan(engine.to_numpy(hotbin.quantile(engine.from_numpy([1, 2]), [0.5], where=False))).all()
    with pytest.raises(IndexError, match="no elements"):
        hotbin.quantile(empty, 0.5, 1)
    with pytest.raises(ValueError, match="no included element"):
        hotbin.quantile(engine.from_numpy([1, 2]), 0.5, method="lower", where=False)


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"q": 50}, ValueError, r"range \[0, 1\], but `q` holds 50"),
        ({"q": [0.5, -0.25]}, ValueError, "holds -0.25"),
        ({"q": np.append(np.zeros(99), np.nan)}, ValueError, "holds nan"),
        ({"q": np.zeros((1, 1, 1))}, ValueError, r"shape \(1, 1, 1\)"),
        ({"q": "half"}, TypeError, "'half'"),
        ({"q": None}, TypeError, "None"),
        ({"q": 0.5j}, TypeError, "0.5j"),
        ({"method": "mean"}, ValueError, "'mean' is not a valid `method`"),
        ({"method": ["linear"]}, TypeError, r"\['linear'\]"),
        ({"axis": 1}, np.exceptions.AxisError, "axis 1"),
        ({"a": np.array([1j])}, TypeError, "complex128"),
    ],
)
def test_invalid_argument_has_numpy_error_type(options, error_type, message):
    arguments = {"a": np.arange(4.0), "q": 0.5} | options
    with pytest.raises(error_type):
        np.quantile(**arguments)
    with pytest.raises(error_type, match=message):
        hotbin.quantile(**arguments)


def test_input_that_needs_a_gradient_is_refused():
    data, q = torch.ones(3, requires_grad=True), torch.tensor(0.5, requires_grad=True)
    with pytest.raises(RuntimeError, match="`a` requires grad"):
        hotbin.quantile(data, 0.5)
    with pytest.raises(RuntimeError, match="`q` requires grad"):
        hotbin.quantile(data.detach(), q)
    with torch.no_grad():
        assert hotbin.quantile(data, q) == 1
