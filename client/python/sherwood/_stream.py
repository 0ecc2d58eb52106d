"""The messages between this package and the `sherwood` program, which is always its own copy.

A message is a line, with a word and then some text, and perhaps bytes after it. An export to one
of `_formats`, and the hidden command `read-checkpoint`, send a table like this:

    columns NAME:TYPE:WIDTH ...   NumPy's type, and a width of 0 for an array of one dimension.
    rows N                        N rows of each column follow. The table ends with an N of 0.
    erased N                      N keys follow, which an increment has erased.

Either side may send `error CODE MESSAGE` in the place of any message.
"""

from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ._errors import FailedPreconditionError, error_of

Page = dict[str, NDArray[Any]]
"""Some rows, with an array for each column."""


class Stream:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def send(self, word: str, text: object = "", *data: bytes) -> None:
        line = " ".join(str(text).splitlines())
        self._file.write(f"{word} {line}\n".encode(errors="backslashreplace"))
        self._file.writelines(data)
        self._file.flush()

    def expect(self, word: str) -> str:
        found, text = self._message()
        assert found == word, f"expected {word}, and got {found}"
        return text

    def columns(self) -> Page:
        """Returns a page with no rows, which shows what the others will be like."""
        columns = (column.split(":") for column in self.expect("columns").split())
        return {
            name: np.empty((0, int(width)) if int(width) else 0, kind)
            for name, kind, width in columns
        }

    def pages(self, columns: Page, wanted: str = "rows") -> Iterator[Page]:
        """Yields the pages of `rows`, or those of `erased` keys."""
        while (message := self._message()) != ("rows", "0"):
            word, count = message
            names = columns if word == "rows" else ["keys"]
            page = {name: self._array(int(count), like=columns[name]) for name in names}
            if word == wanted:
                yield page

    def _message(self) -> tuple[str, str]:
        line = self._file.readline().decode(errors="replace")
        _check(line.endswith("\n"))
        word, _, text = line[:-1].partition(" ")
        if word == "error":
            raise error_of(*text.split(" ", 1))
        return word, text

    def _array(self, rows: int, like: NDArray[Any]) -> NDArray[Any]:
        size = rows * like.itemsize * int(np.prod(like.shape[1:]))
        data = self._file.read(size)
        _check(len(data) == size)
        return np.frombuffer(data, like.dtype).reshape(rows, *like.shape[1:])


def _check(is_whole: bool) -> None:
    if not is_whole:
        raise FailedPreconditionError("the sherwood program has ended before its work was done")


def joined(pages: list[Page]) -> Page:
    return {name: np.concatenate([page[name] for page in pages]) for name in pages[0]}


def in_batches(pages: Iterator[Page], size: int) -> Iterator[Page]:
    """Regroups pages into batches of `size` rows. Only the last batch is short."""
    held: list[Page] = []
    room = size
    for page in pages:
        while rows := min(room, len(page["keys"])):
            held.append({name: array[:rows] for name, array in page.items()})
            page = {name: array[rows:] for name, array in page.items()}
            room -= rows
            if room == 0:
                yield joined(held)
                held, room = [], size
    if held:
        yield joined(held)
