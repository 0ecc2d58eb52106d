"""What safetensors and PyTorch files share: named tensors, of which one has the weights."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from .._errors import InvalidArgumentError
from .._stream import Page
from .reading import NO_KEYS, Choices, KeyType, Reading, check_named, listed, rows_in_page

_EXPORTED = {"keys", "weights", "counts", "ages", "state"}
_NAMES_OF_KEYS = {"key", "id", "word", "token", "vocab"}  # Or their plurals.


@dataclass(frozen=True)
class Tensor:
    kind: KeyType | Literal["float", "other"]
    dtype: str
    shape: tuple[int, ...]
    slice: Callable[[int, int], NDArray[Any]]

    def __str__(self) -> str:
        return f"{self.dtype} of shape {self.shape}"

    @property
    def could_be_weights(self) -> bool:
        return self.kind == "float" and len(self.shape) in (1, 2)

    def could_be_keys(self, rows: int) -> bool:
        """A vocabulary may have no entry for some rows, such as those for padding."""
        if self.kind == "float" or not self.shape or self.shape[1:] not in ((), (1,)):
            return False
        return rows / 2 <= self.shape[0] <= rows


def read_tensors(tensors: dict[str, Tensor], choices: Choices) -> Reading:
    if choices.value_columns is not None:
        raise InvalidArgumentError("--value-columns does not apply to tensors; pass --tensor")
    name = _choose_weights(tensors, choices.tensor)
    weights = tensors[name]
    rows, dim = (*weights.shape, 1)[:2]
    keys_name = _choose_keys(tensors, rows, choices.key_column)
    keys = None if keys_name is None else tensors[keys_name]

    def pages() -> Iterator[tuple[Sequence[object], NDArray[Any]]]:
        for start in range(0, rows, rows_in_page(dim)):
            end = min(start + rows_in_page(dim), rows)
            page = range(start, end) if keys is None else keys.slice(start, end).ravel().tolist()
            yield page, weights.slice(start, end)

    text = "the rows' numbers from 0 as keys"
    if keys is not None:
        text = f"keys from tensor {keys_name!r} ({keys.dtype})"
    text += f", weights from tensor {name!r} ({weights})"
    if others := [other for other in tensors if other not in (name, keys_name)]:
        text += f", leaving out {listed(others)}"
    key_type: KeyType = "string" if keys is not None and keys.kind == "string" else "integer"
    return Reading(text, rows, dim, key_type, pages)


def _choose_weights(tensors: dict[str, Tensor], name: str | None) -> str:
    if name is None and {"keys", "weights"} <= tensors.keys() <= _EXPORTED:
        name = "weights"
    if name is None:
        candidates = [each for each, tensor in tensors.items() if tensor.could_be_weights]
        if len(candidates) > 1:
            # Tall matrices are the likeliest, and the list may be cut short.
            candidates.sort(key=lambda each: (-len(tensors[each].shape), -tensors[each].shape[0]))
            raise InvalidArgumentError(
                f"the weights could be {listed(candidates)}; pass --tensor with one of them"
            )
        if not candidates and len(tensors) != 1:
            raise InvalidArgumentError(
                f"it has no tensor of floats in 1 or 2 dimensions; it has {listed(tensors)}"
            )
        [name] = candidates or tensors
    check_named(name, tensors, "tensor")
    if not tensors[name].could_be_weights:
        raise InvalidArgumentError(
            "weights must be dense floats of 16 bits or more, in 1 or 2 dimensions, "
            f"and {name!r} is {tensors[name]}"
        )
    return name


def _choose_keys(tensors: dict[str, Tensor], rows: int, name: str | None) -> str | None:
    """Returns None if the rows are to be numbered."""
    if name == NO_KEYS:
        return None
    shapes = (rows,), (rows, 1)
    if name is None:
        named = [each for each in tensors if each.lower().removesuffix("s") in _NAMES_OF_KEYS]
        fitting = [each for each, tensor in tensors.items() if tensor.could_be_keys(rows)]
        if not named and not fitting:
            return None
        if len(named) != 1 or not (set(fitting) <= set(named) or tensors.keys() <= _EXPORTED):
            raise InvalidArgumentError(
                f"the keys could be {listed(dict.fromkeys(named + fitting))}, or the rows' "
                f"numbers; pass --key-column with a tensor's name, or with {NO_KEYS}"
            )
        [name] = named
    check_named(name, tensors, "tensor")
    if tensors[name].kind not in ("integer", "string") or tensors[name].shape not in shapes:
        raise InvalidArgumentError(
            f"keys must be {rows} integers or strings, and {name!r} is {tensors[name]}; "
            f"pass --key-column with another tensor's name, or with {NO_KEYS}"
        )
    return name


def spooled(folder: Path, columns: Page, pages: Iterator[Page]) -> Page:
    """Gathers each column in a file, and maps that, so that a table need not fit in memory.

    Unsigned integers become signed ones with the same bits, as PyTorch can do little with them.
    """
    rows = 0
    with ExitStack() as stack:
        files = {name: stack.enter_context(open(folder / name, "wb")) for name in columns}
        for page in pages:
            rows += len(page["keys"])
            for name, array in page.items():
                files[name].write(array.data)
    arrays: Page = {}
    for name, like in columns.items():
        dtype, shape = like.dtype.str.replace("u", "i"), (rows, *like.shape[1:])
        arrays[name] = np.memmap(folder / name, dtype, shape=shape) if rows else like.view(dtype)
    return arrays
