"""From what users give to the contiguous arrays that the client takes, copying only if need be."""

import operator
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._errors import InvalidArgumentError

Keys = NDArray[np.uint64]
Rows = NDArray[np.float32]
Shape = tuple[int, ...]

_Scalar = TypeVar("_Scalar", bound=np.generic)


def keys_of(strings: str | bytes | Iterable[str | bytes]) -> Keys:
    """Returns the key of each string, which is the XXH3-64 hash of its UTF-8.

    An array or a data frame keeps its shape.
    """
    is_array = hasattr(strings, "__array__")  # Iterating over a frame would give its headings.
    if isinstance(strings, Iterable) and not (is_array or isinstance(strings, str | bytes)):
        strings = list(strings)
    array = np.asarray(strings, dtype=object)
    keys = np.empty(array.shape, np.uint64)
    _native.hash_strings(array.ravel().tolist(), keys)
    return keys


def as_keys(keys: ArrayLike) -> Keys:
    array = _as_array(keys, "keys")
    if array.dtype.kind == "i":
        return _contiguous(array, np.int64).view(np.uint64)
    if array.dtype.kind == "u" or array.size == 0:
        return _contiguous(array, np.uint64)
    if array.dtype.kind in "SUT":
        raise InvalidArgumentError("keys must be integers; sherwood.keys_of hashes strings")
    # NumPy makes floats of a list that has both negative keys and keys past 2^63.
    if array.dtype.kind == "O" or (array.dtype.kind == "f" and isinstance(keys, list | tuple)):
        items = np.asarray(keys, dtype=object)
        return np.array([_as_key(item) for item in items.flat], np.uint64).reshape(items.shape)
    raise InvalidArgumentError(f"keys must be integers, not {array.dtype}")


def as_floats(values: ArrayLike, name: str, shape: Shape) -> Rows:
    array = _as_array(values, name)
    if array.dtype.kind not in "fiu":
        raise InvalidArgumentError(f"{name} must be real numbers, not {array.dtype}")
    if array.dtype == np.float32:
        return _shaped(_contiguous(array, np.float32), name, shape)
    with np.errstate(over="ignore"):  # The client refuses infinity, and names the key.
        return _shaped(_contiguous(array, np.float32), name, shape)


def as_counts(counts: ArrayLike, shape: Shape) -> NDArray[np.uint32]:
    array = _shaped(_as_integers(counts, "counts"), "counts", shape)
    if array.size > 0 and not 0 <= int(array.min()) <= int(array.max()) < 2**32:
        raise InvalidArgumentError("counts must be from 0 to 2^32 - 1")
    return _contiguous(array, np.uint32)


def as_offsets(offsets: ArrayLike) -> NDArray[np.int64]:
    array = _as_integers(offsets, "offsets")
    if array.ndim != 1:
        raise InvalidArgumentError(f"offsets must have one dimension, not shape {array.shape}")
    return _contiguous(array, np.int64)


def as_output(out: Rows | None, shape: Shape) -> Rows:
    if out is None:
        return np.empty(shape, np.float32)
    if not (isinstance(out, np.ndarray) and out.dtype == np.float32 and out.flags.carray):
        raise InvalidArgumentError("out must be a writable, C-contiguous NumPy array of float32")
    return _shaped(out, "out", shape)


def as_batch_size(size: object) -> int:
    if not (isinstance(size, int | np.integer) and size > 0):
        raise InvalidArgumentError(f"batch_size must be a positive integer, not {size!r}")
    return int(size)


def _as_array(values: ArrayLike, name: str) -> NDArray[Any]:
    try:
        return np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InvalidArgumentError(f"{name} cannot be read as an array: {error}") from error


def _as_integers(values: ArrayLike, name: str) -> NDArray[Any]:
    array = _as_array(values, name)
    if array.dtype.kind not in "iu" and array.size > 0:
        raise InvalidArgumentError(f"{name} must be integers, not {array.dtype}")
    return array


def _as_key(item: Any) -> int:
    try:
        key = operator.index(item)
    except TypeError:
        raise InvalidArgumentError(f"keys must be integers, not {type(item).__name__}") from None
    if not -(2**63) <= key < 2**64:
        raise InvalidArgumentError(f"the key {key} does not fit in 64 bits")
    return key % 2**64


def _contiguous(array: NDArray[Any], dtype: type[_Scalar]) -> NDArray[_Scalar]:
    result = np.asarray(array, dtype, order="C")
    return result if result.flags.aligned else result.copy()


def _shaped(array: NDArray[_Scalar], name: str, shape: Shape) -> NDArray[_Scalar]:
    # An empty list has no way to say how wide it is.
    if array.shape != shape and not (array.shape == (0,) and 0 in shape):
        raise InvalidArgumentError(f"{name} must have shape {shape}, not {array.shape}")
    return array
