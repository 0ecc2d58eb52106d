"""The gradients of one optimizer's modules, seen whole: over all lookups, and over all ranks."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from .._client import Client
from . import _wrappers
from ._gradients import RowGradients
from ._lookup import CPU, Sum
from ._norms import ByTable, by_table, change_totals, norm_of
from ._team import Team


class Scope:
    """The modules whose gradients are stepped together.

    A module has a scope of its own until a `SparseOptimizer` gives all its modules a shared one.

    Modules that share tables are a *family*. They are like tied weights, which are one parameter,
    so each reports an equal share of the family's norm.
    """

    def __init__(
        self, client: Client, members: Sequence[RowGradients], model: nn.Module | None = None
    ) -> None:
        self.members = members
        self.has_optimizer = model is not None
        self.forms_group = False  # On the servers, with its team.
        self.sums_ranks = False  # Or else the gradient is their mean.
        self.reduces_by_hand = False  # Until it has, a rank's gradient is its own.
        self.has_pushed = False  # Since the last lookup.
        self.dense_steps = 0
        self._client = client
        self._families = _families_of(members)
        self._model = None if model is None else weakref.ref(model)
        self._ddp: weakref.ref[DistributedDataParallel] | None = None
        self.ranks: _wrappers.Members = ()  # As far as they are known.
        self._team: Team | None = None
        self._norms: dict[float, list[float]] = {}  # Over ranks, by type.
        self._versions: list[int] = []  # Of the members, when those were found.

    @property
    def ddp(self) -> DistributedDataParallel | None:
        return None if self._ddp is None else self._ddp()

    def note_ddp(self, ddp: DistributedDataParallel) -> None:
        if self._ddp is None:
            self._ddp = weakref.ref(ddp)
            self.ranks = _wrappers.members_in(ddp.process_group)

    def note_ranks(self, ranks: _wrappers.Members) -> None:
        """Unless a wrapper has said otherwise, these average their gradients."""
        self.ranks = self.ranks or ranks

    def team(self) -> Team | None:
        """Returns a team if ranks average their gradients. They must first ask for it together."""
        if self._team is None and self._model is not None and _wrappers.rank_count() > 1:
            if not self.ranks and (model := self._model()) is not None:
                self.ranks = _wrappers.members_of(model)
            if len(self.ranks) > 1:
                self._team = Team(self.ranks, self._client, self._families, self.forms_group)
        return self._team

    def before_lookup(self) -> None:
        """Clears the rounds that were pushed, which were kept for a dense optimizer's step."""
        if self.has_pushed:
            self.has_pushed = False
            for member in self.members:
                if member.current is not None and member.current.pushed:
                    member.clear()

    def before_backward(self) -> None:
        for member in self.members:
            member.before_backward()

    def norm(self, gradients: RowGradients, norm_type: float) -> Tensor:
        """Returns the module's share of its family's norm, before scaling."""
        if gradients.round().pushed:
            return torch.zeros((), device=CPU)
        family = self._family_of(gradients)
        if (team := self._team_of(gradients)) is not None:
            whole = self._norms_over(team, norm_type)[self._families[min(gradients.tables)]]
            norm = torch.tensor(whole * self._share(team), device=CPU)
        elif len(sums := _sums_of(family)) == 1:
            norm = norm_of([sums[0].values], norm_type)
        else:
            norm = norm_of([rows.values for rows in by_table(sums).values()], norm_type)
        return norm if len(family) == 1 else norm / math.pow(len(family), 1 / norm_type)

    def transform(self, gradients: RowGradients, change: Callable[[Tensor], object]) -> None:
        """Has `change` alter each key's whole gradient in place, element by element."""
        if gradients.round().pushed:
            return
        family, team = self._family_of(gradients), self._team_of(gradients)
        for member in family:
            member.fold()

        def over_ranks(own: ByTable) -> tuple[ByTable, float]:
            assert team is not None
            self._client._connection.background.drain()
            whole, boost = team.totals(own, self._own_rows)
            return whole, self._share(team) * boost

        change_totals(_sums_of(family), change, None if team is None else over_ranks)

    def _team_of(self, gradients: RowGradients) -> Team | None:
        return None if self.reduces_by_hand and not gradients.round().is_reduced else self.team()

    def _family_of(self, gradients: RowGradients) -> list[RowGradients]:
        """Those of its members that have gradients."""
        number = self._families[min(gradients.tables)]
        return [m for m in self.members if self._families[min(m.tables)] == number and m.exist()]

    def _share(self, team: Team) -> float:
        return 1 if self.sums_ranks else 1 / team.size

    def _own_rows(self) -> ByTable:
        return by_table(_sums_of(self.members))

    def _norms_over(self, team: Team, norm_type: float) -> list[float]:
        """One exchange serves every module, however the ranks order their questions."""
        if self._versions != (versions := [member.version for member in self.members]):
            self._norms, self._versions = {}, versions
        if norm_type not in self._norms:
            self._client._connection.background.drain()  # Earlier steps use the team too.
            self._norms[norm_type] = team.norms(norm_type, self._own_rows)
        return self._norms[norm_type]


def _sums_of(members: Iterable[RowGradients]) -> list[Sum]:
    return [each for member in members if member.current for each in member.current.sums]


def _families_of(members: Sequence[RowGradients]) -> dict[str, int]:
    families: list[frozenset[str]] = []
    for member in members:
        joined = member.tables.union(*(each for each in families if each & member.tables))
        families = [each for each in families if not each & joined] + [joined]
    return {table: number for number, family in enumerate(families) for table in family}
