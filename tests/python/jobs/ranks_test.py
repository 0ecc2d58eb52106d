from pathlib import Path

import pytest

import sherwood
from helpers import torchrun

JOBS = [
    "synchronous_sgd",
    "synchronous_adagrad",
    "scaled_and_clipped",
    "scaled_and_clipped_sums",
    "scaled_in_bucket_views",
    "unequal_numbers_of_batches",
    "gradients_left_over_at_a_join",
    "joining_in_the_wrong_order",
    "leaving_under_ddps_own_join",
    "asynchronous",
]


@pytest.mark.parametrize(
    ("ranks", "jobs"), [(2, JOBS), (3, ["scaled_and_clipped", "unequal_numbers_of_batches"])]
)
def test_ranks_match_one_process(ranks, jobs):
    with sherwood.local(shards=2) as client:
        result = torchrun(Path(__file__).with_name("ranks.py"), client.servers, *jobs, ranks=ranks)
    assert sorted(result.stdout.splitlines()) == sorted(f"{job} passed" for job in jobs * ranks)
