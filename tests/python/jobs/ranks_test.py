from pathlib import Path

import pytest
import torch
from torch import nn

import sherwood
import sherwood.torch
from helpers import torchrun

JOBS = [
    "synchronous:SGD:mean",
    "synchronous:Adagrad",
    "scaled_and_clipped",
    "scaled_and_clipped_sums",
    "scaled_in_bucket_views",
    "unequal_numbers_of_batches",
    "unequal_numbers_of_batches:mean",
    "gradients_left_over_at_a_join",
    "joining_in_the_wrong_order",
    "leaving_under_ddps_own_join",
    "asynchronous",
    "stock_clipping",
    "stock_clipping:sum",
    "a_scaler_for_the_dense_optimizer_alone",
    "all_reduce_by_hand",
    "unequal_rates",
    "an_optimizer_of_the_inner_model",
    "a_module_that_one_rank_does_not_use",
    "groups_are_only_for_ranks_that_average",
    "ddps_own_join:True",
    "ddps_own_join:False",
    "new_optimizers_leak_no_process_groups",
    "a_forked_worker_collects_an_old_optimizer",
    "a_group_that_broke_is_made_again",
    "ranks_meet_although_the_store_has_old_tries",
    "a_rank_that_does_not_come",
]
FOR_THREE = ["scaled_and_clipped", "unequal_numbers_of_batches", "ddps_own_join:False"]
FOR_THREE += [
    "nor_do_those_of_overlapping_subgroups",
    "ranks_meet_although_the_store_has_old_tries",
]
WRAPPERS = ["ddp", "compiled-ddp", "fsdp", "fsdp-original", "fsdp-layers"]
WRAPPERS += ["fully_shard", "fully_shard-layers", "fully_shard-recomputing"]


if torch.__version__ < "2.7":  # On a CPU, its backward pass fails for any model.
    WRAPPERS.remove("fully_shard-layers")


def passes(script, client, jobs, ranks=2, **options):
    script = Path(__file__).with_name(script)
    result = torchrun(script, client.servers, *jobs, ranks=ranks, **options)
    assert sorted(result.stdout.splitlines()) == sorted(f"{job} passed" for job in jobs * ranks)


@pytest.mark.parametrize(("ranks", "jobs"), [(2, JOBS), (3, FOR_THREE)])
def test_ranks_match_one_process(ranks, jobs):
    with sherwood.local(shards=2) as client:
        passes("ranks.py", client, jobs, ranks)


def test_each_wrapper_matches_one_process_and_its_checkpoint_loads_in_one(tmp_path):
    jobs = [f"trains:{kind}" for kind in WRAPPERS]
    jobs += [f"mixed_precision_and_the_meta_device:{kind}" for kind in ("fsdp", "fully_shard")]
    jobs += [f"distributed_checkpoint:{kind}" for kind in ("ddp", "fsdp-mesh", "fully_shard")]
    with sherwood.local(shards=2, checkpoint_dir=tmp_path) as client:
        passes(
            "sharded.py", client, [*jobs, ":".join(["saved_and_loaded", *WRAPPERS])], cwd=tmp_path
        )
        model = nn.Module()
        model.items = sherwood.torch.Embedding(client.table("saved-0"))
        model.seen = sherwood.torch.EmbeddingBag(client.table("saved-1"))
        model.head = nn.Linear(6, 1)
        expected = sherwood.torch.load("sharded", model)["head"]
        torch.testing.assert_close(model.head.weight, expected, atol=1e-5, rtol=0)
