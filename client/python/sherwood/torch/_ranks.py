"""Messages between the ranks that train one model, on a process group of their own."""

import dataclasses
import functools
import pickle
import weakref
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from .._errors import DeadlineExceededError, Error, FailedPreconditionError
from ._meeting import meet
from ._norms import ByTable, KeyedRows
from ._wrappers import Members

_Result = TypeVar("_Result")

# A row travels as 32-bit words, after those of its key.
_KEY_WORDS = 2

# For a wait that another rank's own deadlines will end. One that dies ends it at once.
_PATIENCE = timedelta(days=1)


class _Part(NamedTuple):
    table: str
    rows: int
    words: int  # Of each.

    @property
    def size(self) -> int:
        return self.rows * self.words


class Ranks:
    """A process group of some global ranks, which must create it and make each call together."""

    def __init__(self, members: Members, timeout: float, must: str) -> None:
        """`must` says what every rank has to do, for when some do not come."""
        self.size, self.me = len(members), members.index(dist.get_rank())
        self._timeout = timedelta(seconds=timeout)
        self.is_broken = False
        store = self._in_time(must, lambda: meet(members, must, self._timeout))
        self._group: Any = self._in_time(
            must, lambda: dist.ProcessGroupGloo(store, self.me, self.size, self._timeout)
        )
        known = _known(dist.group.WORLD)
        # Old groups end here, and not whenever garbage is collected. That may be in a DataLoader's
        # forked worker, which lacks the threads that a group would wait for.
        known.held = [(user, group) for user, group in known.held if user() is not None]
        known.held.append((weakref.ref(self), self._group))

    def say(self, numbers: Sequence[float], must: str | None) -> list[list[float]]:
        """Returns each rank's numbers. With no `must` it waits for as long as they take."""
        said = torch.zeros(self.size, len(numbers), dtype=torch.float64, device="cpu")
        said[self.me] = said.new_tensor(numbers)
        options = dist.AllreduceOptions()
        options.timeout = _PATIENCE if must is None else self._timeout
        self._in_time(must, lambda: self._group.allreduce([said], options).wait())
        return said.tolist()

    def gather(self, value: _Result) -> list[_Result]:
        """Returns each rank's value."""
        own = torch.frombuffer(bytearray(pickle.dumps(value)), dtype=torch.uint8)
        sizes = self._swap([torch.tensor([len(own)], device="cpu")] * self.size, [1] * self.size)
        pickles = self._swap([own] * self.size, [int(size) for size in sizes])
        return [pickle.loads(each.numpy().data) for each in pickles]

    def together(self, work: Callable[[], _Result]) -> _Result:
        """Returns once every rank has done its work. If any rank's raised, all raise."""
        try:
            result = work()
        except Exception as error:
            shared = error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            self._share_failure(shared)
            raise
        for rank, failure in enumerate(self._share_failure(None)):
            if isinstance(failure, Error):
                raise failure
            if failure is not None:
                raise FailedPreconditionError(f"rank {rank} failed with {failure}")
        return result

    def deal(self, rows: ByTable) -> Iterator[tuple[str, KeyedRows]]:
        """Sends each key's row to one rank, chosen by the key. Yields those that came here."""
        parts: list[list[_Part]] = [[] for _ in range(self.size)]
        words: list[list[Tensor]] = [[] for _ in range(self.size)]
        for table, (keys, values) in rows.items():
            packed = torch.cat([keys[:, None].view(torch.int32), values.view(torch.int32)], dim=1)
            # The high bits of a product, since keys' own low bits are often alike.
            owners = (keys * 0x2545F4914F6CDD1D >> 32) % self.size
            for rank in range(self.size):
                share = packed[owners == rank]
                parts[rank].append(_Part(table, *share.shape))
                words[rank].append(share.view(-1))
        incoming = [of_sender[self.me] for of_sender in self.gather(parts)]
        nothing = torch.empty(0, dtype=torch.int32, device="cpu")
        sent = [torch.cat([nothing, *of_rank]) for of_rank in words]
        received = self._swap(sent, [sum(part.size for part in each) for each in incoming])
        for of_sender, message in zip(incoming, received, strict=True):
            yield from _unpacked(of_sender, message)

    def _swap(self, sent: list[Tensor], sizes: list[int]) -> Sequence[Tensor]:
        """Sends a tensor to each rank, and returns the one from each. They have those `sizes`."""
        received = sent[0].new_empty(sum(sizes))
        arguments = received, torch.cat(sent), sizes, list(map(len, sent))
        self._in_time(None, lambda: self._group.alltoall_base(*arguments).wait())
        return torch.split(received, sizes)

    def _share_failure(self, failure: object) -> list[object]:
        failed = self.say([failure is not None], must=None)
        return self.gather(failure) if any(flag for [flag] in failed) else []

    def _in_time(self, must: str | None, wait: Callable[[], _Result]) -> _Result:
        try:
            return wait()
        except BaseException as error:
            self.is_broken = True
            if must is None or not isinstance(error, RuntimeError):
                raise
            raise DeadlineExceededError(
                f"some ranks have ended, or did not come within the client's timeout of "
                f"{self._timeout.total_seconds():g} s: every rank must {must}"
            ) from error


def shared_ranks(members: Members, timeout: float, must: str) -> Ranks:
    """Returns the one process group for calls that are over when they return, such as saves."""
    known = _known(dist.group.WORLD).shared
    if (members, timeout) not in known or known[members, timeout].is_broken:
        known[members, timeout] = Ranks(members, timeout, must)
    return known[members, timeout]


@dataclasses.dataclass
class _Known:
    """The process groups of one `init_process_group`."""

    held: list[tuple[weakref.ref[Ranks], object]] = dataclasses.field(default_factory=list)
    shared: dict[tuple[Members, float], Ranks] = dataclasses.field(default_factory=dict)


@functools.lru_cache(maxsize=1)
def _known(world: object) -> _Known:
    return _Known()


def _unpacked(parts: list[_Part], message: Tensor) -> Iterator[tuple[str, KeyedRows]]:
    for part, each in zip(parts, message.split([part.size for part in parts]), strict=True):
        if part.rows > 0:
            packed = each.view(part.rows, part.words)
            keys = packed[:, :_KEY_WORDS].flatten().clone().view(torch.int64)
            yield part.table, KeyedRows(keys, packed[:, _KEY_WORDS:].view(torch.float32))
