"""What the ranks that train one model do together, beside their wrapper's all-reduce.

Every operation starts with each rank saying what it is doing. So one rank alone may ask for the
gradient's norm, to log it, and the others answer when they come to their step. And a rank that has
run out of data can follow the others from a thread, however their steps and clips fall among DDP's
own collectives.
"""

import enum
import threading
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import NamedTuple

import torch
from torch.distributed.algorithms.join import JoinHook

from .._client import Client
from .._errors import DeadlineExceededError, FailedPreconditionError
from .._group import Group
from ._norms import ByTable, norm_of, totals
from ._ranks import Ranks
from ._wrappers import Members

OwnRows = Callable[[], ByTable]
"""Gives this rank's term in the gradient, before it is scaled or averaged."""


class _Doing(enum.IntEnum):
    FOLLOWING = 0
    STEP = 1  # Its number says whether the rank has overflowed.
    NORM = 2  # Its number is the norm's type.
    TOTALS = 3


_MUST = {
    _Doing.FOLLOWING: None,
    _Doing.STEP: "take each step of the SparseOptimizer. For unequal numbers of batches use Join, "
    "or else pass asynchronous=True",
    _Doing.NORM: "read the norm of the rows' gradient if one does, unless its next collective "
    "call is the SparseOptimizer's step",
    _Doing.TOTALS: "clip the values of the rows' gradient",
}


class Step(NamedTuple):
    overflowed: bool  # On any rank.
    boost: float  # What to multiply by, so that the mean leaves out ranks that have no data.


class Team:
    """The ranks that train one model.

    `families` gives each table a number, and tables with the same number share a norm.
    """

    def __init__(
        self, members: Members, client: Client, families: Mapping[str, int], forms_group: bool
    ) -> None:
        must = f"{_MUST[_Doing.STEP]}. And each must {_MUST[_Doing.NORM]}"
        self._ranks = Ranks(members, client._connection.options.timeout, must)
        self._client = client
        self._families = families
        self.size = len(members)
        self.counts_idle_ranks = True  # As Join's `divide_by_initial_world_size`.
        self.group = self._form_group() if forms_group else None

    def _form_group(self) -> Group:
        """Joins a group with a random name, which no other job on the cluster has."""
        name = self._ranks.gather(f"torch-{uuid.uuid4().hex}")[0]
        try:
            return self._client.join_group(name, size=self.size, worker=self._ranks.me)
        except DeadlineExceededError as error:
            raise DeadlineExceededError(
                f"{error}: all ranks must connect to the same servers"
            ) from None

    def step(self, overflowed: bool, rows: OwnRows) -> Step:
        said, _ = self._say(_Doing.STEP, overflowed, rows)
        return Step(
            any(number for doing, number in said if doing == _Doing.STEP), self._boost(said)
        )

    def norms(self, norm_type: float, rows: OwnRows) -> list[float]:
        """Returns each family's norm of the sum of the ranks' terms."""
        said, norms = self._say(_Doing.NORM, norm_type, rows)
        return [norm * self._boost(said) for norm in norms]

    def totals(self, rows: ByTable, all_rows: OwnRows) -> tuple[ByTable, float]:
        """The sum of the ranks' `rows`, and a step's boost."""
        said, _ = self._say(_Doing.TOTALS, 0, all_rows)
        gathered = self._ranks.gather(rows)
        return totals(each for of_rank in gathered for each in of_rank.items()), self._boost(said)

    def follower(self, on_step: Callable[[], None]) -> JoinHook:
        def follow() -> None:
            self._client._connection.background.drain()
            while doings := {doing for doing, _ in self._say(_Doing.FOLLOWING, 0, dict)[0]} - {0}:
                if _Doing.STEP in doings:
                    on_step()
                else:
                    self._ranks.gather({})

        return _Follower(follow)

    def _say(
        self, doing: _Doing, number: float, rows: OwnRows
    ) -> tuple[list[list[float]], list[float]]:
        """Announces what this rank is doing, and returns what all ranks have announced.

        It first takes part in any norms that other ranks have asked for.
        """
        while True:
            said = self._ranks.say([doing, number], _MUST[doing])
            asked = [each for what, each in said if what == _Doing.NORM]
            if not asked:
                break
            norms = self._norms(asked[0], rows())
            if (doing, number) == (_Doing.NORM, asked[0]):
                return said, norms
        if {_Doing.STEP, _Doing.TOTALS} <= {what for what, _ in said}:
            raise FailedPreconditionError(
                "some ranks are clipping values while others step: all must do both"
            )
        return said, []

    def _norms(self, norm_type: float, rows: ByTable) -> list[float]:
        """Each rank sums a share of the keys."""
        shares: list[list[torch.Tensor]] = [[] for _ in set(self._families.values())]
        for table, (_, values) in totals(self._ranks.deal(rows)).items():
            shares[self._families[table]].append(values)
        own = [float(norm_of(each, norm_type)) for each in shares]
        by_rank = torch.tensor(self._ranks.say(own, _MUST[_Doing.NORM]), device="cpu")
        norms: list[float] = torch.linalg.vector_norm(by_rank, norm_type, dim=0).tolist()
        return norms

    def _boost(self, said: list[list[float]]) -> float:
        busy = sum(doing != _Doing.FOLLOWING for doing, _ in said)
        return 1 if self.counts_idle_ranks else self.size / busy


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


class BothHooks(JoinHook):
    def __init__(self, *hooks: JoinHook) -> None:
        self._hooks = hooks

    def main_hook(self) -> None:
        for hook in self._hooks:
            hook.main_hook()

    def post_hook(self, is_last_joiner: bool) -> None:
        for hook in self._hooks:
            hook.post_hook(is_last_joiner)
