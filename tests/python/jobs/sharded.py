"""Jobs under each of PyTorch's wrappers, for torchrun. They share the current folder."""

import functools

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from job import RANK, RANKS, Job, Model, assert_near, batch_of, batches_at, client, run, step
from torch import nn
from torch.distributed import fsdp
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.distributed.fsdp.wrap import always_wrap_policy
from torch.nn.parallel import DistributedDataParallel

import sherwood
import sherwood.torch


def lend_fully_shard_a_cpu():
    """In PyTorch 2.6 it expects a GPU's streams, and a mean from the reduce-scatter."""
    torch.cpu.Stream.record_event = lambda stream: torch.cpu.Event()
    torch.cpu.Stream.wait_event = lambda stream, event: None
    summing = dist.reduce_scatter_tensor

    def reduce_scatter(output, input, op=dist.ReduceOp.SUM, **options):
        return summing(output, input / RANKS if op == dist.ReduceOp.AVG else input, **options)

    dist.reduce_scatter_tensor = reduce_scatter


if not hasattr(torch.cpu.Stream, "record_event"):
    lend_fully_shard_a_cpu()

FSDP = functools.partial(fsdp.FullyShardedDataParallel, device_id=torch.device("cpu"))


def fully_shard(model, layers=False, **options):
    mesh = init_device_mesh("cpu", (RANKS,))
    for module in *(model.children() if layers else ()), model:
        fsdp.fully_shard(module, mesh=mesh, **options)
    return model


def recomputing(model):
    model.seen = checkpoint_wrapper(model.seen)
    return fully_shard(model)


WRAPPERS = {
    "ddp": DistributedDataParallel,
    "compiled-ddp": lambda model: torch.compile(
        DistributedDataParallel(model), backend="aot_eager"
    ),
    "fsdp": FSDP,
    "fsdp-mesh": lambda model: FSDP(model, device_mesh=init_device_mesh("cpu", (RANKS,))),
    "fsdp-original": functools.partial(FSDP, use_orig_params=True),
    "fsdp-layers": functools.partial(
        FSDP, use_orig_params=True, auto_wrap_policy=always_wrap_policy
    ),
    "fully_shard": fully_shard,
    "fully_shard-layers": functools.partial(fully_shard, layers=True),
    "fully_shard-recomputing": recomputing,
}


def clip(model, max_norm):
    if isinstance(model, fsdp.FullyShardedDataParallel):
        return model.clip_grad_norm_(max_norm)
    norm = nn.utils.clip_grad_norm_(model.parameters(), max_norm)
    return norm.full_tensor() if hasattr(norm, "full_tensor") else norm


def train(job, first, end):
    for number in range(first, end):
        job.ddp(batch_of(RANK, number)).backward()
        norm = clip(job.ddp, 0.5)
        step(job.dense, job.sparse)
        assert_near(norm, job.step_one_process(batches_at(number), 0.5))


def with_adam(job, **options):
    job.dense = torch.optim.Adam(job.ddp.parameters(), 0.01, **options)
    job.references = torch.optim.Adam(job.one.head.parameters(), 0.01), job.references[1]
    return job


def trains(kind):
    """With clipping, a batch that is skipped, and then a scaler whose rows overflow on one rank."""
    job = with_adam(
        Job(kind, wrap=WRAPPERS[kind]), **{"fused" if "layers" in kind else "foreach": True}
    )
    job.ddp(batch_of(RANK, 1)).backward()
    job.dense.zero_grad()
    train(job, 0, 5)
    scaler = (ShardedGradScaler if kind.startswith("fsdp") else torch.amp.GradScaler)("cpu")
    job.train_with_one_overflow(scaler, lambda number: number % 2, job.ddp.zero_grad)
    job.check()


def mixed_precision_and_the_meta_device(kind):
    table = client.create_table(
        f"mixed-{kind}", 1, optimizer=sherwood.SGD(1), initializer=sherwood.Constant(0)
    )
    with torch.device("meta"):
        inner = nn.Sequential(sherwood.torch.Embedding(table), nn.Linear(1, 1, bias=False))
    inner[1].reset_parameters = lambda: nn.init.ones_(inner[1].weight)
    if kind == "fsdp":
        model = FSDP(inner, mixed_precision=fsdp.MixedPrecision(torch.bfloat16))
    else:
        model = fully_shard(inner, mp_policy=fsdp.MixedPrecisionPolicy(torch.bfloat16))
        model.to_empty(device="cpu")[1].reset_parameters()
    dense, sparse = torch.optim.Adam(model.parameters(), 0), sherwood.torch.SparseOptimizer(inner)
    for _ in range(3):
        output = model(torch.tensor([0]))
        (-output.sum() * (1 + RANK)).backward()
        clip(model, 100)
        step(dense, sparse)
    assert output.dtype == torch.bfloat16
    assert table.pull(0) == 3 * (1 + RANKS) / 2


def rebuilt(job, kind):
    """As a process that has started again has it. One process has trained on all along."""
    job.model = Model(
        sherwood.torch.Embedding(job.tables[0]), sherwood.torch.EmbeddingBag(job.tables[1])
    )
    job.ddp = WRAPPERS[kind](job.model)
    job.dense = torch.optim.Adam(job.ddp.parameters(), 0.01)
    job.sparse = sherwood.torch.SparseOptimizer(job.ddp)


def distributed_checkpoint(kind):
    def state():
        weights, optimizer = get_state_dict(job.ddp, job.dense)
        return {"model": weights, "dense": optimizer, "sparse": job.sparse}

    job = with_adam(Job(f"dcp-{kind}", wrap=WRAPPERS[kind]))
    train(job, 0, 3)
    dcp.save(state(), checkpoint_id=f"dcp-{kind}")
    rebuilt(job, kind)
    dcp.load(loaded := state(), checkpoint_id=f"dcp-{kind}")
    set_state_dict(
        job.ddp, job.dense, model_state_dict=loaded["model"], optim_state_dict=loaded["dense"]
    )
    train(job, 3, 6)
    job.check()


def saved_and_loaded(*kinds):
    job = with_adam(Job("saved"))
    for number, kind in enumerate([*kinds, "ddp"]):
        train(job, 2 * number, 2 * number + 2)
        with torch.no_grad():
            job.ddp(batch_of(RANK, 1))
        sherwood.torch.save("last", job.ddp, {"dense": job.dense, "number": number})
        job.ddp(batch_of(RANK, 5)).backward()
        step(job.dense, job.sparse)
        if number % 2:
            with torch.no_grad():
                job.ddp(batch_of(RANK, 1))
            sherwood.torch.load("last", job.ddp, {"dense": job.dense})
            job.check()
        rebuilt(job, kind)
        assert sherwood.torch.load("last", job.ddp, {"dense": job.dense}) == {"number": number}
        job.check()
    with pytest.raises(sherwood.InvalidArgumentError, match="not a checkpoint name"):
        sherwood.torch.save("a/b", job.ddp)
    rebuilt(job, "fsdp")
    sherwood.torch.load("last", job.ddp)
    sherwood.torch.save("sharded", job.ddp, {"head": job.one.head.weight.detach()})
    dist.barrier()


if __name__ == "__main__":
    run(globals())
