"""A dataclass that maps onto one HDF5 group, so that each stored name is declared once."""

from dataclasses import MISSING, dataclass, field, fields
from typing import Any, Self, get_args, get_type_hints

import h5py
import numpy as np

_COMPRESS_FROM_SIZE = 4096


def stored(*dimensions: str, name: str | None = None, optional: bool = False) -> Any:
    """Declare a dataset: an array, or a tuple of strings. Plain fields become attributes.

    A dataset named like its only dimension is that dimension's coordinate. A last dimension such as "w*"
    stands for w1, w2, … as far as the array has axes.
    """
    return field(default=None if optional else MISSING, metadata={"dimensions": dimensions, "name": name})


def not_stored(**options: Any) -> Any:
    """Declare a field that is no part of the group."""
    return field(metadata={"skip": True}, **options)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Record:
    def write(self, group: h5py.Group) -> None:
        dimensions = {}
        for item in fields(self):
            value = getattr(self, item.name)
            if value is None or "skip" in item.metadata:
                continue
            if "dimensions" not in item.metadata:
                group.attrs[item.name] = int(value) if isinstance(value, bool) else value  # netCDF has no bool.
                continue
            name = item.metadata["name"] or item.name
            dimensions[name] = _expand(item.metadata["dimensions"], _create(group, name, value).ndim)
        _attach_scales(group, dimensions)

    @classmethod
    def read(cls, group: h5py.Group, **not_stored_values: Any) -> Self:
        values = {}
        hints = get_type_hints(cls)
        for item in fields(cls):
            name = item.metadata.get("name") or item.name
            if "dimensions" in item.metadata and name in group:
                dataset = group[name]
                is_text = h5py.check_string_dtype(dataset.dtype)
                values[item.name] = tuple(dataset.asstr()[()]) if is_text else dataset[()]
            elif not item.metadata and name in group.attrs:
                scalar_type = next(iter(get_args(hints[name])), hints[name])
                values[item.name] = scalar_type(group.attrs[name])
        return cls(**values, **not_stored_values)

    def _plain(self, *names: str) -> dict[str, Any]:
        """These attributes for a summary, with lists in place of arrays and tuples."""
        return {name: _plain_value(getattr(self, name)) for name in names}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            _same(getattr(self, item.name), getattr(other, item.name)) for item in fields(self) if item.compare
        )


def add_dataset(group: h5py.Group, name: str, value: Any, *dimensions: str) -> None:
    """Store a value that is not a field, in a group that is already written."""
    _create(group, name, value)
    _attach_scales(group, {name: dimensions})


def _plain_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(map(str, value)) if isinstance(value, tuple) else value


def _same(left: Any, right: Any) -> bool:
    if isinstance(left, np.ndarray | float) and isinstance(right, np.ndarray | float):
        return np.array_equal(left, right, equal_nan=True)
    return bool(np.all(left == right))


def _expand(dimensions: tuple[str, ...], count: int) -> tuple[str, ...]:
    *leading, last = dimensions
    if not last.endswith("*"):
        return dimensions
    return (*leading, *(f"{last[:-1]}{axis}" for axis in range(1, count - len(leading) + 1)))


def _create(group: h5py.Group, name: str, value: Any) -> h5py.Dataset:
    if isinstance(value, tuple):
        return group.create_dataset(name, data=np.array(list(map(str, value)), dtype=object), dtype=h5py.string_dtype())
    compression = {"compression": "gzip", "compression_opts": 1, "shuffle": True}
    return group.create_dataset(
        name,
        data=value,
        fletcher32=value.size > 0,
        **(compression if value.size >= _COMPRESS_FROM_SIZE else {}),
    )


def _attach_scales(group: h5py.Group, dimensions: dict[str, tuple[str, ...]]) -> None:
    scales: dict[str, h5py.Dataset] = {}
    for name, names in dimensions.items():
        dataset = group[name]
        for axis, dimension in enumerate(names):
            if dimension not in scales:
                if dimension not in group:
                    _create(group, dimension, np.arange(dataset.shape[axis]))
                scales[dimension] = group[dimension]
                scales[dimension].make_scale(dimension)
            if dimension != name:
                dataset.dims[axis].attach_scale(scales[dimension])
