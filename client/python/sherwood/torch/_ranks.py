"""Messages between the ranks that train one model, on a process group of their own."""

import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from .._errors import DeadlineExceededError, Error, FailedPreconditionError
from ._norms import ByTable, KeyedRows

_Result = TypeVar("_Result")

# A row travels as 32-bit words, after those of its key.
_KEY_WORDS = 2

# For a wait that another rank's own deadlines will end. One that dies ends it at once.
_PATIENCE = timedelta(days=1)


class _Part(NamedTuple):
    table: str
    rows: int
    words: int  # Of each.


def rank_count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


class Ranks:
    """A process group of some global ranks, which must create it and make each call together."""

    def __init__(self, members: Sequence[int], timeout: float, must: str) -> None:
        """`must` says what every rank has to do, for when some do not come."""
        self.size, self.me = len(members), members.index(dist.get_rank())
        self._timeout = timedelta(seconds=timeout)
        self._owner: Callable[[], object] = lambda: None  # A weak reference.
        self.is_broken = False
        self._group: Any = self._in_time(
            must,
            lambda: dist.new_group(
                list(members),
                self._timeout,
                "gloo",
                use_local_synchronization=len(members) < rank_count(),
            ),
        )

    @property
    def is_spare(self) -> bool:
        """Whether its owner has gone, and has left no call half done."""
        return self._owner() is None and not self.is_broken

    def lend_to(self, owner: object) -> "Ranks":
        self._owner = weakref.ref(owner)
        return self

    def say(self, numbers: Sequence[float], must: str | None) -> list[list[float]]:
        """Returns each rank's numbers. With no `must` it waits for as long as they take."""
        said = torch.zeros(self.size, len(numbers), dtype=torch.float64, device="cpu")
        said[self.me] = said.new_tensor(numbers)
        options = dist.AllreduceOptions()
        options.timeout = _PATIENCE if must is None else self._timeout
        self._in_time(must, lambda: self._group.allreduce([said], options).wait())
        return said.tolist()

    def gather(self, value: _Result) -> list[_Result]:
        values: list[Any] = [None] * self.size
        self._in_time(None, lambda: dist.all_gather_object(values, value, self._group))
        return values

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
        received = torch.empty(sum(map(_size, incoming)), dtype=torch.int32, device="cpu")
        sent = torch.cat([received[:0], *(each for of_rank in words for each in of_rank)])
        sizes = list(map(_size, incoming)), list(map(_size, parts))
        self._in_time(None, lambda: dist.all_to_all_single(received, sent, *sizes, self._group))
        flat = [part for of_sender in incoming for part in of_sender]
        for part, each in zip(flat, received.split([_size([part]) for part in flat]), strict=True):
            if part.rows > 0:
                packed = each.view(part.rows, part.words)
                keys = packed[:, :_KEY_WORDS].flatten().clone().view(torch.int64)
                yield part.table, KeyedRows(keys, packed[:, _KEY_WORDS:].view(torch.float32))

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


def shared_ranks(members: tuple[int, ...], timeout: float, must: str) -> Ranks:
    """Returns the one process group for calls that are over when they return, such as saves."""
    known = _known(dist.group.WORLD).shared
    if (members, timeout) not in known or known[members, timeout].is_broken:
        known[members, timeout] = Ranks(members, timeout, must)
    return known[members, timeout]


def own_ranks(owner: object, members: tuple[int, ...], timeout: float, must: str) -> Ranks:
    """Returns a process group that only `owner` uses, for as long as it lives.

    Groups are used again and never destroyed. Each rank collects its garbage at a time of its own,
    and PyTorch names a new group by how many there are. So the ranks agree on one that all can
    spare. Only all the ranks together can agree, or subgroups' counts would come to differ.
    """
    if len(members) < rank_count():
        return Ranks(members, timeout, must)
    known = _known(dist.group.WORLD).lent.setdefault((members, timeout), [])
    if known:
        said = shared_ranks(members, timeout, must).say([each.is_spare for each in known], must)
        for index, ranks in enumerate(known):
            if all(of_rank[index] for of_rank in said):
                return ranks.lend_to(owner)
    known.append(Ranks(members, timeout, must).lend_to(owner))
    return known[-1]


class _Known(NamedTuple):
    """The process groups that have been made, by their members and timeout."""

    shared: dict[object, Ranks]
    lent: dict[object, list[Ranks]]


@functools.lru_cache(maxsize=1)
def _known(world: object) -> _Known:
    return _Known({}, {})


def _size(parts: list[_Part]) -> int:
    return sum(part.rows * part.words for part in parts)
