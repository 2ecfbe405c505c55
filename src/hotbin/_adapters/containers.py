"""Containers as plain arrays. Units, axis labels, nulls, time zones and laziness are honoured or refused.

A container is recognised by the packages of its base classes, so no library is accessed before its objects arrive.
"""

import datetime
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib import import_module
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from hotbin._core.binning.times import convert_times
from hotbin._core.dtypes import is_time

_ARRAY_PACKAGES = frozenset({"torch", "cupy", "jax", "jaxlib"})
_PACKAGES = _ARRAY_PACKAGES | {"dask", "pandas", "pyarrow", "polars", "xarray", "astropy", "pint"}
_NUMBERS = (int, float, complex, np.number, np.bool_)
_NULL_TYPE_NAMES = frozenset({"NoneType", "NAType", "NaTType", "MaskedConstant"})
_MAX_EXACT_FLOAT64_INTEGER = 2**53


class Unwrapped(NamedTuple):
    """A call's inputs as plain arrays that broadcast by position."""

    columns: tuple[Any, ...]
    weights: Any
    masks: tuple[tuple[Any, bool], ...]  # An element is included where each array equals its bool.
    units: tuple[Any, ...]  # For each column: its unit, `datetime.UTC` if it has a time zone, or None.


class _Axis(NamedTuple):
    name: Any = None  # An xarray dimension.
    labels: Any = None  # A pandas index.


@dataclass(slots=True)
class _Contents:
    """A plain array, and the metadata of its container."""

    array: Any
    null_mask: Any = None
    unit: Any = None
    quantity: Any = None  # The object whose `to` method converts `array` to another unit.
    axes: tuple[_Axis, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def map_arrays(self, function: Callable[[Any], Any]) -> "_Contents":
        null_mask = None if self.null_mask is None else function(self.null_mask)
        return _Contents(function(self.array), null_mask, self.unit)


def unwrap_inputs(
    columns: Sequence[Any], names: Sequence[str], weights: Any, where: Any, weight_name: str = "weights"
) -> Unwrapped:
    """Unwrap the data, `weights` and `where`, and align their labelled axes. `names` are those of `columns`."""
    inputs = {name: _unwrap_value(column, name) for name, column in zip(names, columns, strict=True)}
    for name, value in ((weight_name, weights), ("where", where)):
        inputs[name] = _Contents(value) if value is None or isinstance(value, _NUMBERS) else _unwrap_value(value, name)
    labelled = [name for name, contents in inputs.items() if contents.axes]
    reference = next((name for name in labelled if len(inputs[name].axes) == len(inputs[names[0]].shape)), None)
    for name in labelled:
        if reference not in (None, name):
            inputs[name] = _align_axes(inputs[name], name, inputs[reference], reference)
    masks = [] if where is None else [(inputs["where"].array, True)]
    masks += [(contents.null_mask, False) for contents in inputs.values() if contents.null_mask is not None]
    arrays, units = zip(*[(inputs[name].array, inputs[name].unit) for name in names], strict=True)
    return Unwrapped(arrays, inputs[weight_name].array, tuple(masks), units)


def split_sample(sample: Any) -> Any:
    """A two-dimensional container as a list of columns for `unwrap_inputs`, and any other `sample` unchanged."""
    if isinstance(sample, (list, tuple)) or _is_plain_array(sample):
        return sample
    if columns := _get_table_columns(sample):
        return columns
    contents = _unwrap_value(sample, "sample")
    if len(contents.shape) != 2 or not contents.shape[1] > 0:
        return sample

    def get_column(index: int) -> _Contents:
        return replace(contents.map_arrays(lambda array: array[:, index]), axes=contents.axes[:1])

    return [get_column(index) for index in range(contents.shape[1])]


def unwrap_bin_argument(value: Any, unit: Any, name: str) -> Any:
    """`bins`, `range` or one end of it, in the data's `unit`. Plain numbers and arrays are in that unit already."""
    if isinstance(value, (list, tuple)):
        return list(value) if _holds_numbers(value) else [unwrap_bin_argument(item, unit, name) for item in value]
    if value is None or isinstance(value, (int, float, str, np.generic, range, Iterator)) or _is_plain_array(value):
        return value
    contents = None if _is_null(value) else _unwrap_value(value, name)
    if contents is None or (contents.null_mask is not None and contents.null_mask.any()):
        raise ValueError(f"`{name}` holds a null or masked value; remove or fill it")
    is_naive_time = contents.unit is None and getattr(contents.array.dtype, "kind", None) == "M"
    # A string is an annotation, such as xarray's `attrs["units"]`: it can conflict only with another unit.
    if is_naive_time or not (contents.unit is None or (unit is None and isinstance(contents.unit, str))):
        contents = _convert_unit(contents, unit, name, "the data")
    return contents.array[()] if type(contents.array) is np.ndarray and not contents.shape else contents.array


def get_column_names(value: Any) -> list[Any] | None:
    """None unless `value` is a table."""
    if _get_package(value) in ("pandas", "dask", "polars", "pyarrow", "astropy", "xarray"):
        for attribute in ("column_names", "colnames", "data_vars", "columns"):
            if hasattr(type(value), attribute):
                return list(getattr(value, attribute))
    return None


def get_axis_labels(value: Any) -> list[tuple[Any, Any]] | None:
    """The name and the labels of each axis, each None if it has none. None for a container without such axes."""
    if _get_package(value) == "xarray":
        indexes = getattr(value, "indexes", {})
        return [(dim, indexes.get(dim)) for dim in value.dims]
    if _get_package(value) == "pandas" and hasattr(type(value), "iloc"):
        return [(None, labels) for labels in value.axes]
    names = get_column_names(value)
    return None if names is None else [(None, None), (None, names)]


def get_backing_array(value: Any) -> Any:
    """The Dask, CuPy, JAX or PyTorch array inside a container, or else `value`."""
    inner, package = None, _get_package(value)
    if package == "xarray" and hasattr(type(value), "data"):
        inner = get_backing_array(value.data)
    elif package == "xarray" and (columns := _get_table_columns(value)):
        inner = get_backing_array(columns[0])
    elif package == "pint":
        inner = getattr(value, "magnitude", None)
    elif type(value) is _Contents:
        inner = value.array
    elif isinstance(value, (list, tuple)) and value:
        inner = get_backing_array(value[0])
        return inner if _get_package(inner) == "dask" else value
    return inner if _get_package(inner) in (*_ARRAY_PACKAGES, "dask") else value


def _get_package(value: Any) -> str:
    return _find_package(value.__class__)


@lru_cache(maxsize=256)
def _find_package(value_type: type) -> str:
    packages = (str(base.__module__).partition(".")[0] for base in value_type.__mro__)
    return next((package for package in packages if package in _PACKAGES), "")


def _is_plain_array(value: Any) -> bool:
    if type(value) is np.ndarray:
        return not value.dtype.hasobject
    package = _get_package(value)
    if package == "dask" and hasattr(type(value), "map_blocks"):
        return _get_unit(_get_empty_chunk(value)) is None
    return package in _ARRAY_PACKAGES


def _is_null(value: Any) -> bool:
    return type(value).__name__ in _NULL_TYPE_NAMES


def _holds_numbers(items: Sequence[Any]) -> bool:
    """Whether `items` are numbers, or lists of them at any depth."""
    item_types = set(map(type, items))
    if item_types and item_types <= {list, tuple}:
        return _holds_numbers(list(chain.from_iterable(items)))
    return np.timedelta64 not in item_types and all(issubclass(item_type, _NUMBERS) for item_type in item_types)


def _get_unit(value: Any) -> Any:
    unit = getattr(value, "unit", None)
    return getattr(value, "units", None) if unit is None else unit


def _get_table_columns(value: Any) -> list[Any] | None:
    value_type = type(value)
    match _get_package(value):
        case "pandas" | "dask" if getattr(value, "ndim", None) == 2 and hasattr(value_type, "iloc"):
            return [value.iloc[:, index] for index in range(len(value.columns))]
        case "pyarrow" if hasattr(value_type, "columns"):
            return list(value.columns)
        case "polars" if hasattr(value_type, "get_columns"):
            return value.get_columns()
        case "astropy" if hasattr(value_type, "itercols"):
            return list(value.itercols())
        case "xarray" if hasattr(value_type, "data_vars"):
            return list(value.data_vars.values())
    return None


def _unwrap_value(value: Any, name: str) -> _Contents:
    if _is_plain_array(value):
        return _Contents(value)
    if type(value) is _Contents:
        return value
    if isinstance(value, (list, tuple, deque)):
        return _unwrap_sequence(value, name)
    if isinstance(value, (datetime.date, datetime.timedelta)):
        return _unwrap_time(value)
    package = _get_package(value)
    if package == "dask":
        return _unwrap_dask(value, name)
    if package == "xarray":
        return _unwrap_xarray(value, name)
    if package == "pandas" and hasattr(type(value), "to_numpy") and hasattr(type(value), "shape"):
        return _unwrap_pandas(value, name)
    if columns := _get_table_columns(value):
        return _stack_columns(columns, name)
    if package == "pyarrow" and hasattr(value, "as_py"):
        return _unwrap_value(value.as_py(), name)
    if package == "pyarrow" and hasattr(value, "null_count"):
        return _unwrap_arrow(value, name)
    if package == "polars" and hasattr(type(value), "dtype"):
        return _unwrap_polars(value, name)
    if package == "polars" and hasattr(type(value), "collect"):
        raise TypeError(f"`{name}` is a {type(value).__name__}, which cannot be read by chunk; call its `collect()`")
    return _unwrap_array(value, name)


def _unwrap_array(value: Any, name: str) -> _Contents:
    """Quantities, masked arrays, object arrays, and whatever else NumPy reads."""
    quantity = value.data if type(value).__name__ == "MaskedArray" else value
    unit = _get_unit(quantity)
    if unit is not None and hasattr(value, "magnitude"):
        return replace(_unwrap_value(value.magnitude, name), unit=unit, quantity=value)
    source = _read_array(value, name)
    null_mask = getattr(value if _get_package(value) == "astropy" else source, "mask", None)
    array = np.asarray(source)
    contents = _Contents(array)
    if array.dtype.kind == "O":
        if not array.shape and source is not value:
            raise TypeError(f"`{name}` must hold numbers of at most 64 bits or times, not a {type(value).__name__}")
        contents = _unwrap_sequence(array.ravel().tolist(), name)
        contents = contents.map_arrays(lambda flat: flat.reshape(array.shape + flat.shape[1:]))
    if isinstance(null_mask, (np.ndarray, np.bool_)) and null_mask is not np.False_:
        null_mask = np.asarray(null_mask)
        contents = replace(
            contents, null_mask=null_mask if contents.null_mask is None else null_mask | contents.null_mask
        )
    return contents if unit is None else replace(contents, unit=unit, quantity=quantity)


def _read_array(value: Any, name: str) -> Any:
    try:
        if _get_package(value) == "torch" and value.is_cpu and not value.requires_grad:
            # NumPy's conversion would make the storage non-resizable.
            value = value.clone()
        return np.asanyarray(value)
    except ValueError as error:
        raise ValueError(f"`{name}` is not an array: {error}") from None
    except (TypeError, RuntimeError) as error:
        raise TypeError(f"NumPy cannot read `{name}`; convert or stack it into one array. {error}") from None


def _unwrap_time(value: Any) -> _Contents:
    unit = None if getattr(value, "tzinfo", None) is None else datetime.UTC
    if hasattr(value, "to_numpy"):  # pandas keeps nanoseconds, and converts to UTC.
        time = value.to_numpy()
    elif isinstance(value, datetime.timedelta):
        time = np.timedelta64(value // datetime.timedelta(microseconds=1), "us")
    elif unit is None:
        time = np.datetime64(value)
    else:
        time = np.datetime64(value.replace(tzinfo=None)) - np.timedelta64(value.utcoffset())
    return _Contents(np.asarray(time), unit=unit)


def _unwrap_sequence(items: Sequence[Any], name: str) -> _Contents:
    if _holds_numbers(items):
        return _Contents(_read_array(items, name))
    item_types = set(map(type, items))
    if item_types <= {list, tuple} and len(set(map(len, items))) == 1:
        contents = _unwrap_sequence(list(chain.from_iterable(items)), name)
        return contents.map_arrays(lambda flat: flat.reshape(len(items), -1, *flat.shape[1:]))
    if item_types <= {np.ndarray, np.datetime64, np.timedelta64} and len({item.dtype for item in items}) == 1:
        return _unwrap_value(_read_array(items, name), name)
    if not any(item_type.__name__ in _NULL_TYPE_NAMES for item_type in item_types):
        return _stack_rows([_unwrap_value(item, name) for item in items], name)
    valid_items = [item for item in items if not _is_null(item)]
    if not valid_items:
        raise TypeError(f"`{name}` holds only nulls, so it has no dtype; pass a masked array or a nullable column")
    is_null = np.fromiter(map(_is_null, items), bool, len(items))
    return _take_rows(_unwrap_sequence(valid_items, name), np.cumsum(~is_null) - 1, is_null)


def _take_rows(contents: _Contents, indices: Any, is_null: Any) -> _Contents:
    """The rows of `contents` at `indices`, masked where `is_null`."""
    rows = contents.map_arrays(lambda array: array[indices])
    null_mask = np.broadcast_to(is_null.reshape(-1, *[1] * (len(rows.shape) - 1)), rows.shape)
    return replace(rows, null_mask=null_mask if rows.null_mask is None else null_mask | rows.null_mask)


def _stack_rows(rows: Sequence[_Contents], name: str) -> _Contents:
    """Stack `rows` in the unit of the first, and in a dtype that holds all their values."""
    first = rows[0]
    rows = [_convert_unit(row, first.unit, name, "its first entry") for row in rows]
    if any(not np.array_equal(row.shape, first.shape, equal_nan=True) for row in rows if row.shape != first.shape):
        raise ValueError(f"`{name}` is not an array: its entries differ in shape")
    is_lazy = any(_get_package(row.array) == "dask" for row in rows)
    arrays = [row.array if is_lazy else _read_array(row.array, name) for row in rows]
    dtypes = {array.dtype for array in arrays}
    if any(map(is_time, dtypes)) and len({dtype.kind for dtype in dtypes}) > 1:
        raise TypeError(f"`{name}` mixes {' and '.join(sorted(map(str, dtypes)))}; select entries of one kind")
    dtype = np.result_type(*dtypes)
    if len(dtypes) > 1 and not is_lazy:
        arrays = [_promote_exactly(array, dtype, name) for array in arrays]
    null_mask = None
    if any(row.null_mask is not None for row in rows):
        null_mask = np.array([np.zeros(row.shape, bool) if row.null_mask is None else row.null_mask for row in rows])
    # Keep the dimension names on which all rows agree.
    dimensions = [{axis.name for axis in axes} for axes in zip(*[row.axes for row in rows], strict=False)]
    axes = [_Axis(names.pop() if len(names) == 1 else None) for names in dimensions]
    is_named = any(axis.name is not None for row in rows for axis in row.axes) and axes
    array = np.stack(arrays) if is_lazy else np.array(arrays)
    return _Contents(array, null_mask, first.unit, axes=(_Axis(), *axes) if is_named else ())


def _stack_columns(columns: Sequence[Any], name: str) -> _Contents:
    table = _stack_rows([_unwrap_value(column, name) for column in columns], name)
    return replace(table.map_arrays(lambda array: np.moveaxis(array, 0, 1)), axes=(_Axis(),) * len(table.shape))


def _promote_exactly(array: Any, dtype: np.dtype[Any], name: str) -> Any:
    if is_time(dtype):
        return convert_times(array, dtype, name)
    if array.dtype.kind in "iu" and dtype.kind in "fc":
        large = array[(array > _MAX_EXACT_FLOAT64_INTEGER) | (array < -_MAX_EXACT_FLOAT64_INTEGER)].tolist()
        if any(float(value) != value for value in large):
            raise TypeError(f"`{name}` holds integers that its common dtype {dtype} would round; cast to one dtype")
    return array


def _unwrap_pandas(value: Any, name: str) -> _Contents:
    if hasattr(type(value), "iloc") and value.ndim == 2:
        dtypes = set(value.dtypes)
        if len(dtypes) <= 1 and all(isinstance(dtype, np.dtype) and dtype.kind in "biufc" for dtype in dtypes):
            table = _Contents(value.to_numpy())
        else:
            table = _stack_columns(_get_table_columns(value) or [], name)
        return replace(table, axes=(_Axis(labels=value.index), _Axis(labels=value.columns)))
    dtype = value.dtype
    axes = (_Axis(labels=value.index if hasattr(type(value), "iloc") else None),)
    if isinstance(dtype, np.dtype) and not is_time(dtype):
        return replace(_unwrap_value(value.to_numpy(), name), axes=axes)
    array = getattr(value, "array", value)
    if hasattr(dtype, "pyarrow_dtype"):
        contents = _unwrap_arrow(array.__arrow_array__(), name)
    elif hasattr(array, "quantity"):  # pint-pandas
        contents = _unwrap_value(array.quantity, name)
    elif hasattr(array, "categories") and len(array.categories):
        contents = _take_rows(_unwrap_value(array.categories, name), array.codes, array.isna())
    elif dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype") and type(dtype).__name__ != "NumpyEADtype":
        null_mask = array.isna()
        contents = _Contents(array.to_numpy(dtype.numpy_dtype, na_value=0), null_mask if null_mask.any() else None)
    elif dtype.kind in "mM":
        null_mask, unit = array.isna(), None if getattr(dtype, "tz", None) is None else datetime.UTC
        contents = _Contents(array.to_numpy(dtype.base), null_mask if null_mask.any() else None, unit)
    else:
        contents = _unwrap_value(np.asarray(array), name)
    return replace(contents, axes=axes * (len(contents.shape) == 1))


def _unwrap_arrow(value: Any, name: str) -> _Contents:
    types = import_module("pyarrow.types")
    if types.is_dictionary(value.type):
        value = value.cast(value.type.value_type)
    if types.is_run_end_encoded(value.type):
        value = import_module("pyarrow.compute").run_end_decode(value)
    if hasattr(value.type, "value_field"):
        return _unwrap_sequence([row.values for row in value], name)
    null_mask = np.asarray(value.is_null()) if value.null_count else None
    if value.null_count and (types.is_integer(value.type) or types.is_boolean(value.type)):
        value = value.fill_null(False if types.is_boolean(value.type) else 0)
    unit = None if getattr(value.type, "tz", None) is None else datetime.UTC
    return _Contents(_unwrap_value(np.asarray(value), name).array, null_mask, unit, axes=(_Axis(),))


def _unwrap_polars(value: Any, name: str) -> _Contents:
    dtype = value.dtype
    if hasattr(dtype, "fields"):
        return _unwrap_value(value.struct.unnest(), name)
    if hasattr(dtype, "shape"):
        return _unwrap_polars(value.reshape((-1,)), name).map_arrays(lambda flat: flat.reshape(-1, *dtype.shape))
    if dtype.is_nested():
        return _unwrap_sequence(list(value), name)
    null_mask = value.is_null().to_numpy() if value.null_count() else None
    if null_mask is not None and dtype.to_python() in (int, bool):
        value = value.fill_null(strategy="zero")
    unit = None if getattr(dtype, "time_zone", None) is None else datetime.UTC
    return _Contents(_unwrap_value(value.to_numpy(), name).array, null_mask, unit, axes=(_Axis(),))


def _unwrap_xarray(value: Any, name: str) -> _Contents:
    if not hasattr(type(value), "data"):
        raise TypeError(f"`{name}` is an xarray {type(value).__name__}; select one variable, or call `to_dataarray()`")
    contents, indexes = _unwrap_value(value.data, name), getattr(value, "xindexes", ())
    axes = tuple(_Axis(dim, value[dim].to_index() if dim in indexes else None) for dim in value.dims)
    return replace(contents, unit=value.attrs.get("units") if contents.unit is None else contents.unit, axes=axes)


def _unwrap_dask(value: Any, name: str) -> _Contents:
    """Unwrap each chunk or partition lazily. Nulls become masked chunks."""
    if hasattr(type(value), "map_blocks"):
        empty, map_chunks = _unwrap_value(_get_empty_chunk(value), name), value.map_blocks
    elif hasattr(type(value), "to_dask_array") and value.ndim:
        empty = _unwrap_value(import_module("dask.dataframe.utils").make_meta(value), name)
        map_chunks = value.map_partitions
    elif hasattr(type(value), "to_series"):  # A reduction of a series, such as its minimum.
        return _Contents(value.to_series().to_dask_array(lengths=[1])[0])
    else:
        raise TypeError(f"`{name}` must be a Dask array, not a {type(value).__name__}; see dask.array.from_delayed")
    array = map_chunks(_unwrap_chunk, unit=empty.unit, parameter_name=name, meta=empty.array)
    return _Contents(array, unit=empty.unit, axes=(_Axis(),) * len(empty.axes))


def _get_empty_chunk(dask_array: Any) -> Any:
    return import_module("dask.array.utils").meta_from_array(dask_array)


def _unwrap_chunk(chunk: Any, unit: Any, parameter_name: str) -> Any:
    contents = _convert_unit(_unwrap_value(chunk, parameter_name), unit, parameter_name, "its first chunk")
    return contents.array if contents.null_mask is None else np.ma.array(contents.array, mask=contents.null_mask)


def _convert_unit(contents: _Contents, unit: Any, name: str, reference: str) -> _Contents:
    """`contents` in `unit`, which is that of `reference`."""
    source = contents.unit
    if source is unit:
        return contents
    if source is datetime.UTC or unit is datetime.UTC:
        raise TypeError(
            f"`{name}` has a time {'with' if source is datetime.UTC else 'without'} a time zone, unlike {reference}; "
            "give both a time zone (`tz_localize`), or neither"
        )
    source_text, unit_text = ("" if each is None else str(each).replace("dimensionless", "") for each in (source, unit))
    if source_text == unit_text:
        return contents
    problem = f"`{name}` has the unit {source_text or None!r}, but {reference} has {unit_text or None!r}"
    if unit is not None and hasattr(contents.quantity, "to") and _get_package(source) == _get_package(unit):
        try:
            return replace(contents, array=_unwrap_value(contents.quantity.to(unit), name).array, unit=unit)
        except Exception as error:  # The unit libraries share no exception class.
            raise ValueError(f"{problem}; pass compatible units. {error}") from error
    raise ValueError(f"{problem}; give both one unit of one library, or pass plain numbers")


def _align_axes(contents: _Contents, name: str, reference: _Contents, reference_name: str) -> _Contents:
    """A view of `contents` whose axes are at the positions of the matching axes of `reference`."""
    positions = _match_axes(contents, name, reference, reference_name)
    for axis, position in zip(contents.axes, positions, strict=True):
        labels, expected = axis.labels, reference.axes[position].labels
        if labels is None or expected is None or labels.equals(expected):
            continue
        # Unrelated pandas labels define no pairing, so positions do, as in `histogram2d(s[:-1], s[1:])`.
        is_comparable = (len(labels), labels.nlevels) == (len(expected), expected.nlevels)
        if axis.name is not None or (is_comparable and labels.isin(expected).all()):
            raise ValueError(
                f"`{name}` and `{reference_name}` have different index labels along axis {position}; "
                "align them with `reindex_like`, or pass `to_numpy()` to pair elements by position"
            )
    if positions == list(range(len(reference.axes))):
        return contents
    order = tuple(np.argsort(positions).tolist())
    index = tuple(slice(None) if position in positions else None for position in range(len(reference.axes)))
    return contents.map_arrays(lambda array: getattr(array, "permute", array.transpose)(order)[index])


def _match_axes(contents: _Contents, name: str, reference: _Contents, reference_name: str) -> list[int]:
    """For each axis of `contents`, the axis of `reference` with its name, or else its labels, or else its length."""
    dimensions, expected = ([axis.name for axis in each.axes] for each in (contents, reference))
    if None not in dimensions and any(dimension is not None for dimension in expected):
        if set(dimensions) <= set(expected):
            return [expected.index(dimension) for dimension in dimensions]
        raise ValueError(
            f"`{name}` has the dimensions {dimensions}, but `{reference_name}` has {expected}; "
            "rename or broadcast them, or pass `to_numpy()` to pair elements by position"
        )
    if len(expected) == 1 == len(dimensions):
        return [0]
    positions = []
    for axis, length in zip(contents.axes, contents.shape, strict=True):
        matches = [i for i, size in enumerate(reference.shape) if np.array_equal(size, length, equal_nan=True)]
        if len(matches) > 1 and axis.labels is not None:
            matches = [i for i in matches if axis.labels.equals(reference.axes[i].labels)] or matches
        positions.append(matches)
    if all(len(matches) == 1 for matches in positions) and len({matches[0] for matches in positions}) == len(positions):
        return [matches[0] for matches in positions]
    if len(dimensions) == len(expected) or (len(dimensions) < len(expected) and set(contents.shape) == {1}):
        return list(range(len(expected) - len(dimensions), len(expected)))
    raise ValueError(
        f"`{name}` of shape {contents.shape} does not match exactly one axis of `{reference_name}` of shape "
        f"{reference.shape}; pass an array that broadcasts, such as `{name}.to_numpy()[:, None]` for rows"
    )
