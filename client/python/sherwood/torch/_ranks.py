"""What the ranks of `torch.distributed` do together, beside DDP.

They have a process group of their own for it, and every operation starts with each rank saying
what it is doing. So a rank that has run out of data can follow the others from a thread, however
their steps and clips fall among DDP's own collectives.
"""

import functools
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.algorithms.join import JoinHook

from .._errors import FailedPreconditionError
from .._group import Group
from ._norms import KeyedRows, norm_of, summed

# A row travels as 32-bit words, after those of its key.
_KEY_WORDS = 2


class _Step(NamedTuple):
    group: str


class _Part(NamedTuple):
    table: str
    rows: int
    words: int  # Of each.


class _Norm(NamedTuple):
    norm_type: float
    parts: list[list[_Part]]  # That it is about to send to each rank.


_Doing = _Step | _Norm | None


def rank_count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def ranks() -> "Ranks":
    """All ranks must make their first call together."""
    return _ranks_of(dist.group.WORLD)


@functools.lru_cache(maxsize=1)
def _ranks_of(world: object) -> "Ranks":
    return Ranks()


class Ranks:
    def __init__(self) -> None:
        self._peers = dist.new_group(backend="gloo")
        self._groups: dict[str, Group] = {}

    def norm(self, rows: dict[str, KeyedRows], norm_type: float) -> Tensor:
        """Of the ranks' rows, summed by key. Each rank sums a share of the keys."""
        count = rank_count()
        parts: list[list[_Part]] = [[] for _ in range(count)]
        words: list[list[Tensor]] = [[] for _ in range(count)]
        for table, (keys, values) in rows.items():
            packed = torch.cat([keys[:, None].view(torch.int32), values.view(torch.int32)], dim=1)
            # The high bits of a product, since keys' own low bits are often alike.
            owners = (keys * 0x2545F4914F6CDD1D >> 32) % count
            for rank in range(count):
                share = packed[owners == rank]
                parts[rank].append(_Part(table, *share.shape))
                words[rank].append(share.view(-1))
        doings = self._say(_Norm(norm_type, parts))
        return self._finish_norm(doings, [each for of_rank in words for each in of_rank], norm_type)

    def announce_step(self, group: Group) -> None:
        self._say(_Step(group.name))

    def join_hook(self, group: Group | None) -> JoinHook:
        if group is not None:
            self._groups[group.name] = group
        return _Follower(self._follow)

    def _follow(self) -> None:
        """Until no rank is doing anything."""
        while True:
            doings = self._say(None)
            match next(filter(None, doings), None):
                case _Step(name):
                    self._groups[name]._connection.flush()
                    self._groups[name].push()
                case _Norm(norm_type):
                    self._finish_norm(doings, [], norm_type)
                case None:
                    return

    def _say(self, doing: _Doing) -> list[_Doing]:
        doings: list[Any] = [None] * rank_count()
        dist.all_gather_object(doings, doing, self._peers)
        if len({type(each) for each in doings if each is not None}) > 1:
            raise FailedPreconditionError(
                "some ranks are clipping while others step: all must do both"
            )
        return doings

    def _finish_norm(self, doings: list[_Doing], words: list[Tensor], norm_type: float) -> Tensor:
        me, count = dist.get_rank(), rank_count()
        parts = [each.parts if isinstance(each, _Norm) else [[]] * count for each in doings]
        incoming = [of_sender[me] for of_sender in parts]
        received = torch.empty(sum(map(_size, incoming)), dtype=torch.int32)
        sent = torch.cat([received[:0], *words])
        dist.all_to_all_single(
            received, sent, list(map(_size, incoming)), list(map(_size, parts[me])), self._peers
        )

        terms = defaultdict(list)
        flat = [part for of_sender in incoming for part in of_sender]
        for part, each in zip(flat, received.split([_size([part]) for part in flat]), strict=True):
            if part.rows > 0:
                packed = each.view(part.rows, part.words)
                keys = packed[:, :_KEY_WORDS].flatten().clone().view(torch.int64)
                terms[part.table].append(
                    KeyedRows(keys, packed[:, _KEY_WORDS:].view(torch.float32))
                )
        norms = torch.zeros(count)
        norms[me] = norm_of([summed(rows).values for rows in terms.values()], norm_type)
        dist.all_reduce(norms, group=self._peers)
        return norm_of([norms], norm_type)


class _Follower(JoinHook):
    def __init__(self, follow: Callable[[], None]) -> None:
        self._follow = follow
        self._following: Future[None] | None = None

    def main_hook(self) -> None:
        if self._following is None:
            self._following = Future()
            threading.Thread(target=self._follow_into, args=(self._following,), daemon=True).start()
        elif self._following.done():
            self.post_hook(is_last_joiner=False)

    def post_hook(self, is_last_joiner: bool) -> None:
        following, self._following = self._following, None
        if following is None:
            self._follow()
        else:
            following.result()

    def _follow_into(self, end: Future[None]) -> None:
        try:
            self._follow()
        except BaseException as error:
            end.set_exception(error)
        else:
            end.set_result(None)


def _size(parts: list[_Part]) -> int:
    return sum(part.rows * part.words for part in parts)
