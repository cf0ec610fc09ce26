"""A bundle's arrays, which need numpy only if they are accessed as numpy arrays."""

from __future__ import annotations

import math
from array import array
from collections import UserDict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import numpy as np

# The `array` type code of each dtype that a bundle may store.
_TYPE_CODES = {"|i1": "b", "|u1": "B", "<i2": "h", "<i4": "i", "<f4": "f", "<f8": "d"}
# The product of a shape takes quadratic time in its length.
_MAX_DIMENSIONS = 8

Arrays = dict[str, "np.ndarray"]
ArrayMapping = Mapping[str, "np.ndarray"]


class Tensor(NamedTuple):
    """An array as a flat buffer of `values`. `dtype` is a numpy type string, such as "<f4"."""

    dtype: str
    shape: tuple[int, ...]
    values: Any


class StoredArrays(UserDict[str, Any]):
    """Hold tensors, and return each as a read-only numpy array."""

    def __getitem__(self, name: str) -> np.ndarray:
        if not isinstance(tensor := self.data[name], Tensor):
            return tensor
        import numpy as np

        return np.frombuffer(memoryview(tensor.values).toreadonly(), tensor.dtype).reshape(
            tensor.shape
        )


def get_tensor(arrays: ArrayMapping, name: str) -> Tensor:
    item = arrays.data[name] if isinstance(arrays, StoredArrays) else arrays[name]
    return item if isinstance(item, Tensor) else Tensor(item.dtype.str, item.shape, item.ravel())


def list_layers(arrays: ArrayMapping, prefix: str, layer_count: int) -> list[list[Any]]:
    """Return the flat weights, scale and bias of each layer of the network `prefix`."""
    return [
        [
            get_tensor(arrays, f"{prefix}.{index}.{key}").values
            for key in ("weights", "scale", "bias")
        ]
        for index in range(layer_count)
    ]


def decode_arrays(array_bytes: bytes, array_metadata: dict[str, Any]) -> StoredArrays:
    """Slice `array_bytes` by each entry of `array_metadata`. Raise ValueError if one is invalid."""
    arrays = StoredArrays()
    remaining_bytes = len(array_bytes)
    for name, entry in array_metadata.items():
        shape = tuple(entry["shape"])
        if len(shape) > _MAX_DIMENSIONS:
            raise ValueError(f"array {name} has over {_MAX_DIMENSIONS} dimensions")
        if entry["dtype"] not in _TYPE_CODES or not all(
            type(size) is int and size >= 0 for size in (*shape, entry["offset"])
        ):
            raise ValueError(f"array {name} has an unknown type or shape")
        values = array(_TYPE_CODES[entry["dtype"]])
        byte_count = math.prod(shape) * values.itemsize
        # Arrays are copied, so overlapping ones could exhaust the memory.
        remaining_bytes -= byte_count
        if remaining_bytes < 0 or entry["offset"] + byte_count > len(array_bytes):
            raise ValueError(f"array {name} extends beyond its data")
        values.frombytes(memoryview(array_bytes)[entry["offset"] :][:byte_count])
        arrays[name] = Tensor(entry["dtype"], shape, values)
    return arrays


def dequantize_weights(arrays: ArrayMapping, layer_index: int, prefix: str = "net") -> np.ndarray:
    scale = arrays[f"{prefix}.{layer_index}.scale"].astype(float)
    return arrays[f"{prefix}.{layer_index}.weights"] * scale
