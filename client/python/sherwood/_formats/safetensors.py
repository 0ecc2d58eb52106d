import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import save_file

from .._stream import Page
from .reading import Choices, Reading
from .tensors import Tensor, read_tensors, spooled

_FLOATS = {"F16": "<f2", "BF16": "<u2", "F32": "<f4", "F64": "<f8"}
_INTEGERS = {
    f"{sign}{8 * size}": f"<{sign.lower()}{size}" for sign in "IU" for size in (1, 2, 4, 8)
}


def write(path: Path, columns: Page, pages: Iterator[Page]) -> None:
    save_file(spooled(path.parent, columns, pages), path)
    path.chmod((path.parent / "keys").stat().st_mode)  # The library pays no heed to the umask.


def read(path: Path, choices: Choices) -> Reading:
    # The library checks the file. The bytes are read here, as it needs PyTorch for bfloat16.
    with safe_open(path, "numpy") as checked, path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        tensors = {name: _tensor(path, file.tell(), header[name]) for name in checked.keys()}  # noqa: SIM118
    return read_tensors(tensors, choices)


def _tensor(path: Path, data_offset: int, entry: dict[str, Any]) -> Tensor:
    name, shape = entry["dtype"], tuple(entry["shape"])

    def rows(start: int, end: int) -> NDArray[Any]:
        dtype, width = np.dtype((_FLOATS | _INTEGERS)[name]), math.prod(shape[1:])
        offset = data_offset + entry["data_offsets"][0] + start * width * dtype.itemsize
        array = np.fromfile(path, dtype, (end - start) * width, offset=offset)
        array = array.reshape(end - start, width)
        return (array.astype("<u4") << 16).view("<f4") if name == "BF16" else array

    if name in _FLOATS:
        return Tensor("float", name, shape, rows)
    return Tensor("integer" if name in _INTEGERS else "other", name, shape, rows)
