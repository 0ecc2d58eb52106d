import pickle
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._errors import InvalidArgumentError
from .._stream import Page
from .reading import Choices, Reading
from .tensors import Tensor, read_tensors, spooled

_OLD_START = b"\x80\x02\x8a\n"
_FLOATS = {torch.float16, torch.bfloat16, torch.float32, torch.float64}


def write(path: Path, columns: Page, pages: Iterator[Page]) -> None:
    arrays = spooled(path.parent, columns, pages)
    torch.save({name: torch.from_numpy(array) for name, array in arrays.items()}, path)


def read(path: Path, choices: Choices) -> Reading:
    is_zip = zipfile.is_zipfile(path)  # The format from before PyTorch 1.6 cannot be mapped.
    with path.open("rb") as file:
        if not is_zip and file.read(4) != _OLD_START:
            raise InvalidArgumentError("it is cut short, or is not a PyTorch file")
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True, mmap=is_zip)
    except pickle.UnpicklingError as error:
        # PyTorch's own message advises letting the file run code.
        found = re.search(r"GLOBAL (\S+)", str(error))
        raise InvalidArgumentError(
            f"it holds {found[1] if found else 'something other than tensors'}, and loading that "
            "could run code; save only tensors, such as a model's state_dict()"
        ) from None
    tensors: dict[str, Tensor] = {}
    for name, tensor in _tensors_in(saved, ""):
        if tensors.setdefault(name or "(unnamed)", tensor) is not tensor:
            raise InvalidArgumentError(f"two of its tensors have the name {name!r}")
    return read_tensors(tensors, choices)


def _tensors_in(value: object, name: str) -> Iterator[tuple[str, Tensor]]:
    """Those inside dictionaries and lists get names such as "model.items.weight"."""
    if isinstance(value, torch.Tensor):
        yield name, _tensor(value.detach())
    elif isinstance(value, Mapping) and set(map(type, value.values())) == {int}:
        yield name, _vocabulary(value)
    elif isinstance(value, list | tuple) and set(map(type, value)) in ({str}, {int}):
        yield name, _list(value)
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors_in(item, f"{name}.{key}" if name else str(key))


def _list(items: Sequence[object]) -> Tensor:
    array, types = np.fromiter(items, object), set(map(type, items))
    kind: Any = "string" if types == {str} else "integer" if types == {int} else "other"
    return Tensor(kind, "list", array.shape, lambda start, end: array[start:end])


def _vocabulary(row_of: Mapping[object, int]) -> Tensor:
    tensor = _list(sorted(row_of, key=row_of.__getitem__))
    if sorted(row_of.values()) == list(range(len(row_of))):
        return replace(tensor, dtype="dict")
    return replace(tensor, kind="other", dtype="a dict that does not number rows from 0,")


def _tensor(tensor: torch.Tensor) -> Tensor:
    dtype, shape = str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape)

    def rows(start: int, end: int) -> NDArray[Any]:
        part = tensor[start:end]
        return (part.float() if part.is_floating_point() else part).numpy()

    if tensor.layout != torch.strided or tensor.is_meta:
        return Tensor("other", "empty" if tensor.is_meta else "sparse", shape, rows)
    if tensor.dtype in _FLOATS:
        return Tensor("float", dtype, shape, rows)
    return Tensor("integer" if re.fullmatch(r"u?int\d+", dtype) else "other", dtype, shape, rows)
