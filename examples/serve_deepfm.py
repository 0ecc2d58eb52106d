"""Trains the DeepFM while a follower scores held-out lines, and prints how far behind it is.

    python examples/serve_deepfm.py clicks.tsv

After each part of the log, training pauses until the follower's scores have the same bits as the
trainer's. The delay runs from the last step to that moment, so it includes the scoring itself.
"""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import Tensor

import sherwood
from train_deepfm import (
    FACTORS,
    HELD_OUT_BATCH,
    Clicks,
    DeepFM,
    Trainer,
    auc,
    lone_trainer,
    positive,
    read,
    score,
)

PART_LINES = 2048
PATIENCE_S = 60


def train(trainer: Trainer, part: Clicks, keys: Tensor) -> tuple[float, Tensor]:
    """Returns when its last step was acknowledged, and its scores of the keys."""
    trainer.train(part)
    return time.monotonic(), score(trainer.model.eval(), keys)


def catch_up(serving: DeepFM, keys: Tensor, expected: Tensor) -> Tensor:
    deadline = time.monotonic() + PATIENCE_S
    while not torch.equal(scores := score(serving, keys), expected):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the follower's scores still differ after {PATIENCE_S} s")
    return scores


def run(flags: argparse.Namespace) -> None:
    training, held_out = read(flags.log)
    keys, labels = (each[:HELD_OUT_BATCH] for each in held_out)
    parts = list(map(Clicks, *(each.split(PART_LINES) for each in training)))
    with (
        sherwood.local(2) as cluster,
        sherwood.local(follow=cluster) as follower,
        ThreadPoolExecutor(1) as thread,
    ):
        trainer = lone_trainer(cluster, "deepfm", training)
        # On a follower, this waits for the table and opens it.
        table = follower.create_table("deepfm", dim=1 + FACTORS)
        serving = DeepFM(table, training.labels.mean()).eval()
        lines, longest = 0, 0.0
        print("lines trained  scored meanwhile  trainer's AUC  follower's AUC  delay, s")
        for part in parts * flags.epochs:
            steps, scored = thread.submit(train, trainer, part, keys), 0
            while not steps.done():
                scored += len(score(serving, keys))
            stepped_at, expected = steps.result()
            # A follower has the rows. The dense layers are yours to carry over.
            serving.load_state_dict(trainer.model.state_dict())
            served = catch_up(serving, keys, expected)
            delay = time.monotonic() - stepped_at
            lines, longest = lines + len(part.keys), max(longest, delay)
            aucs = f"{auc(expected, labels):14.6f} {auc(served, labels):15.6f}"
            print(f"{lines:13} {scored:17} {aucs} {delay:9.3f}", flush=True)
    print(f"The follower was at most {longest:.3f} s behind.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("log", type=Path)
    parser.add_argument("--epochs", type=positive, default=3)
    try:
        run(parser.parse_args())
    except (OSError, ValueError, sherwood.Error) as error:
        sys.exit(f"serve_deepfm: {error}")


if __name__ == "__main__":
    main()
