"""Jobs under DistributedDataParallel, for torchrun."""

import contextlib
import gc
import socket
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from job import RANK, RANKS, Job, assert_near, batch_of, batches_at, client, run, step
from torch import nn
from torch.distributed.algorithms.join import Join
from torch.nn.parallel import DistributedDataParallel

import sherwood
import sherwood.torch
from sherwood.torch._ranks import Ranks, shared_ranks

COUNTS = {"optimizer": sherwood.SGD(1), "initializer": sherwood.Constant(0)}


def synchronous(optimizer, reduction=None):
    job = Job(f"synchronous-{optimizer}", reduction, optimizer)
    for number in range(100):
        job.ddp(batch_of(RANK, number)).backward()
        step(job.dense, job.sparse)
        job.step_one_process(batches_at(number))
    job.check()


def scaled(name, max_norm, **options):
    job = Job(name, **options)
    scaler = torch.amp.GradScaler("cpu")
    for number in range(20):
        overflowing = {4: 0, 9: RANKS - 1}.get(number)
        scaler.scale(job.ddp(batch_of(RANK, number), overflowing == RANK)).backward()
        if max_norm:
            scaler.unscale_(job.dense)
            scaler.unscale_(job.sparse)
            norm = sherwood.torch.clip_grad_norm_(job.ddp, max_norm)
        for optimizer in job.dense, job.sparse:
            scaler.step(optimizer)
            optimizer.zero_grad(set_to_none=number % 2 == 0)
        scaler.update()
        if overflowing is None:
            expected = job.step_one_process(batches_at(number), max_norm)
            if max_norm:
                assert_near(norm, expected)
    assert scaler.get_scale() == 65536 / 4
    job.check()


def scaled_and_clipped():
    scaled("clipped", 0.5)


def scaled_and_clipped_sums():
    scaled("sums", 0.5, reduction="sum")


def scaled_in_bucket_views():
    scaled("views", None, gradient_as_bucket_view=True)


def unequal_numbers_of_batches(reduction=None):
    """With accumulation, clipping and prefetch, and a different rank ending first each time."""
    job = Job(f"unequal-{reduction}", reduction)
    for epoch in range(RANKS):
        steps = [2 + 3 * ((rank + epoch) % RANKS) for rank in range(RANKS)]
        loader = [batch_of(RANK, number) for number in range(2 * steps[RANK])]
        with Join([job.ddp, job.sparse]):
            for number, batch in enumerate(
                sherwood.torch.prefetch(loader, job.model.requests, staleness=0)
            ):
                with contextlib.nullcontext() if number % 2 else job.ddp.no_sync():
                    job.ddp(batch).backward()
                if number % 2:
                    sherwood.torch.clip_grad_norm_(job.ddp, 0.5)
                    step(job.dense, job.sparse)
        for number in range(max(steps)):
            job.step_one_process(
                [
                    batch_of(rank, 2 * number + half)
                    for rank in range(RANKS)
                    if number < steps[rank]
                    for half in (0, 1)
                ],
                0.5,
            )
        job.check()


def gradients_left_over_at_a_join():
    """On one rank only. The last to end then gives the others its parameters."""
    job = Job("left-over")
    job.ddp.requires_grad_()
    with Join([job.ddp, job.sparse]):
        for number in range(1 + RANK):
            job.ddp(batch_of(RANK, number)).backward()
            if RANK > 0:
                job.model.zero_grad()
    job.check()


def leaving_under_ddps_own_join():
    job = Job("leaving", "mean")
    with Join([job.ddp, job.sparse]):
        pass
    with job.ddp.join():
        for number in range(3 + 4 * RANK):
            job.ddp(batch_of(RANK, number)).backward()
            step(job.dense, job.sparse)
        job.group.leave()
    for number in range(3 + 4 * (RANKS - 1)):
        job.step_one_process(
            [batch_of(rank, number) for rank in range(RANKS) if number < 3 + 4 * rank]
        )
    job.check()


def joining_in_the_wrong_order():
    job = Job("order")
    with (
        pytest.raises(sherwood.InvalidArgumentError, match="must come first"),
        Join([job.sparse, job.ddp]),
    ):
        job.sparse.step()


def asynchronous():
    """Each push is a step of its own, but one rank's overflow skips all of theirs."""
    table = client.create_table("asynchronous", 1, **COUNTS)
    ddp = DistributedDataParallel(sherwood.torch.Embedding(table))
    sparse, scaler = (
        sherwood.torch.SparseOptimizer(ddp, asynchronous=True),
        torch.amp.GradScaler("cpu"),
    )
    with ddp.join():
        for number in range(5 + 5 * RANK):
            loss = -ddp(torch.tensor([0])).sum()
            scaler.scale(loss * (1e38 if (RANK, number) == (0, 2) else 1)).backward()
            scaler.step(sparse)
            scaler.update()
    assert table.pull(0) == sum(4 + 5 * rank for rank in range(RANKS))


def stock_clipping(reduction=None):
    """The first rank alone also logs norms, before the clip or after it."""
    job = Job(f"stock-{reduction}", reduction)
    clips = nn.utils.clip_grad_norm_, nn.utils.clip_grad_value_, lambda *_: None
    for number in range(18):
        job.ddp(batch_of(RANK, number)).backward()
        logs = RANK == 0 and not reduction
        logged = logs and number % 2 and [p.grad.norm() for p in job.ddp.parameters()]
        norm = clips[number % 3](job.ddp.parameters(), 0.1)
        if logs and number % 3 == 0:
            assert max(p.grad.abs().max() for p in job.ddp.parameters()) <= 0.1
        step(job.dense, job.sparse)
        assert_near(norm, job.step_one_process(batches_at(number), 0.1, clips[number % 3]))
        if logged and norm:
            assert_near(torch.stack(logged).norm(), norm)
    job.check()


def a_scaler_for_the_dense_optimizer_alone():
    job, scaler = Job("dense-scaler"), torch.amp.GradScaler("cpu")
    job.train_with_one_overflow(scaler, lambda _: False, job.dense.zero_grad)
    job.check()


def all_reduce_by_hand():
    """Before it, a clip is of the rank's own gradient."""
    job = Job("by-hand", wrap=lambda model: model)
    for number in range(5):
        for model in job.model, job.one:
            model(batch_of(RANK, number)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            for parameter in model.parameters():
                dist.all_reduce(parameter.grad)
                parameter.grad /= RANKS
            nn.utils.clip_grad_norm_(model.parameters(), 0.3)
        step(job.dense, job.sparse, *job.references)
    job.check()


def unequal_rates():
    job = Job("rates")
    job.sparse.param_groups[0]["lr"] = RANK
    job.ddp(batch_of(0, 3)).backward()
    with pytest.raises(sherwood.Error, match="learning rate"):
        job.sparse.step()


def an_optimizer_of_the_inner_model():
    job = Job("inner")
    job.sparse = sherwood.torch.SparseOptimizer(job.model)
    for number in range(5):
        job.ddp(batch_of(RANK, number)).backward()
        step(job.dense, job.sparse)
        job.step_one_process(batches_at(number))
    job.check()


def a_module_that_one_rank_does_not_use():
    class Either(nn.ModuleList):
        def forward(self, which):
            return self[which](torch.tensor([0])).sum() * (-6, -8)[which]

    tables = [client.create_table(f"either-{i}", 1, **COUNTS) for i in (0, 1)]
    ddp = DistributedDataParallel(
        Either(map(sherwood.torch.Embedding, tables)), find_unused_parameters=True
    )
    sparse = sherwood.torch.SparseOptimizer(ddp)
    for _ in range(2):
        ddp(RANK).backward()
        assert_near(nn.utils.clip_grad_norm_(ddp.parameters(), 1), torch.tensor(5.0))
        sparse.step()
    assert [table.pull(0).item() for table in tables] == pytest.approx([1.2, 1.6])


def groups_are_only_for_ranks_that_average():
    """Each job's has a name of its own. Ranks with models of their own need not keep in step."""
    before = {group.name for group in client.admin.list_groups()}
    dist.barrier()
    alone = [dist.new_group([rank]) for rank in range(RANKS)][RANK]
    module = sherwood.torch.Embedding(client.create_table("apart", 1, **COUNTS))
    for wrap, steps in (
        (lambda: module, 1 + RANK),
        (lambda: DistributedDataParallel(module, process_group=alone), 1 + RANK),
        *[(lambda: DistributedDataParallel(module), 1)] * 2,
    ):
        sparse = sherwood.torch.SparseOptimizer(model := wrap())
        for _ in range(steps):
            (-model(torch.tensor([0])).sum()).backward()
            sparse.step()
    assert module.table.pull(0) == RANKS * (RANKS + 1) + 2
    assert len({group.name for group in client.admin.list_groups()} - before) == 2


def ddps_own_join(counts_idle):
    job, counts_idle = Job(f"join-{counts_idle}"), counts_idle == "True"
    with job.ddp.join(divide_by_initial_world_size=counts_idle):
        for number in range(3 * RANK):
            job.ddp(batch_of(RANK, number)).backward()
            nn.utils.clip_grad_norm_(job.ddp.parameters(), 0.5)
            step(job.dense, job.sparse)
    for number in range(3 * (RANKS - 1)):
        batches = [batch_of(rank, number) for rank in range(RANKS) if number < 3 * rank]
        job.step_one_process(batches, 0.5, divisor=RANKS if counts_idle else len(batches))
    job.check()
    state = [job.model.state_dict()]
    dist.broadcast_object_list(state)
    job.model.load_state_dict(state[0])
    job.model(batch_of(0, 1))


def listening_sockets():
    """Each process group has one."""
    count = 0
    for file in filter(Path.is_socket, Path("/proc/self/fd").iterdir()):
        with contextlib.suppress(OSError), socket.fromfd(int(file.name), 0, 0) as each:
            count += each.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
    return count


def new_optimizers_leak_no_process_groups():
    """Each rank lets go of its old optimizers at another time."""
    job, counts, kept = Job("again"), [], []
    for number in range(8):
        job.sparse = sherwood.torch.SparseOptimizer(job.ddp)
        kept = [*kept, job.sparse][-1 - RANK :]
        gc.collect()
        job.ddp(batch_of(RANK, number)).backward()
        step(job.dense, job.sparse)
        job.step_one_process(batches_at(number))
        counts.append(listening_sockets())
    assert counts[-1] == counts[RANKS] > 0
    job.check()


def nor_do_those_of_overlapping_subgroups():
    pairs = {pair: dist.new_group(pair) for pair in ((0, 1), (1, 2))}
    counts = []
    for (pair, group), rounds in zip(pairs.items(), (5, 3), strict=True):
        if RANK not in pair:
            continue
        module = sherwood.torch.Embedding(client.create_table(f"pair-{pair[0]}", 1, **COUNTS))
        ddp = DistributedDataParallel(module, process_group=group)
        for _ in range(rounds):
            sparse = sherwood.torch.SparseOptimizer(ddp)
            gc.collect()
            (-ddp(torch.tensor([0])).sum()).backward()
            step(sparse)
            counts.append(listening_sockets())
        assert module.table.pull(0) == rounds
        assert counts[-1] == counts[-2] > 0


def a_forked_worker_collects_an_old_optimizer():
    job = Job("forked")
    job.ddp(batch_of(RANK, 0)).backward()
    step(job.dense, job.sparse)
    gc.disable()
    job.cycle = job
    del job
    loader = torch.utils.data.DataLoader(
        [7], num_workers=1, worker_init_fn=lambda _: gc.collect(), multiprocessing_context="fork"
    )
    assert list(loader) == [7]
    gc.enable()


def a_rank_that_does_not_come():
    impatient = sherwood.connect(client.servers, timeout=2)
    module = sherwood.torch.Embedding(impatient.create_table("late", 1, **COUNTS))
    sparse = sherwood.torch.SparseOptimizer(ddp := DistributedDataParallel(module))
    dist.barrier()
    sparse.step()
    ddp(torch.tensor([0])).sum().backward()
    if RANK == 0:
        with pytest.raises(sherwood.DeadlineExceededError, match="must take each step"):
            sparse.step()
        with pytest.raises(sherwood.DeadlineExceededError, match="must call sherwood.torch.save"):
            sherwood.torch.save("late", ddp)
    assert module.table.size() == 0


def a_group_that_broke_is_made_again():
    members, must = tuple(range(RANKS)), "come"
    first = shared_ranks(members, 2, must)
    assert shared_ranks(members, 2, must) is first
    for late in range(RANKS):
        if late == RANK:
            with pytest.raises(sherwood.DeadlineExceededError, match="must come"):
                first.say([0], must)
        dist.barrier()
    assert shared_ranks(members, 2, must).gather("x" * RANK) == ["x" * rank for rank in members]


def ranks_meet_although_the_store_has_old_tries():
    """As after a rank has saved alone, or torchrun has restarted the job."""
    members = tuple(range(RANKS))
    for alone in members[:2]:
        if alone == RANK:
            with pytest.raises(sherwood.DeadlineExceededError, match="must come"):
                Ranks(members, 0.2, "come")
        dist.barrier()
        for late in members[:2]:
            time.sleep(0.2 * (late == RANK))
            assert Ranks(members, 60, "come").gather(RANK) == list(members)


if __name__ == "__main__":
    run(globals())
