"""Trains the DeepFM from several seeds, and prints its held-out AUC when frozen in each type.

    python examples/freeze_deepfm.py clicks.tsv --export deepfm.pt2

It fails if a type moves the AUC by more than the tolerance.
"""

import argparse
import sys
from pathlib import Path

import torch

import sherwood
import sherwood.torch
from train_deepfm import auc, lone_trainer, positive, read, score

DTYPES = torch.float32, torch.float16, torch.bfloat16, torch.int8


def run(flags: argparse.Namespace) -> None:
    training, held_out = read(flags.log)
    worst = 0.0
    print("seed", *(f"{str(name).removeprefix('torch.'):>9}" for name in ("servers", *DTYPES)))
    with sherwood.local() as client:
        for seed in range(1, flags.seeds + 1):
            trainer = lone_trainer(client, f"deepfm{seed}", training, seed)
            for _ in range(flags.epochs):
                trainer.evaluate(held_out)
                trainer.train(training)
            models: list[torch.nn.Module] = [trainer.model.eval()]
            frozen = [sherwood.torch.freeze(trainer.model, dtype) for dtype in DTYPES]
            aucs = [auc(score(model, held_out.keys), held_out.labels) for model in models + frozen]
            print(f"{seed:4}", *(f"{each:9.6f}" for each in aucs), flush=True)
            worst = max(worst, *(abs(each - aucs[0]) for each in aucs))
    print(f"The largest change of AUC is {worst:.6f}.")
    if worst > flags.tolerance:
        raise ValueError(f"that is more than {flags.tolerance}")
    if flags.export:
        shapes = [{0: torch.export.Dim("batch")}]
        example = (held_out.keys[:2].clone(),)
        exported = torch.export.export(frozen[-1], example, dynamic_shapes=shapes)
        with flags.export.open("wb") as file:
            torch.export.save(exported, file)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("log", type=Path)
    parser.add_argument("--seeds", type=positive, default=5, help="how many models to train")
    parser.add_argument("--epochs", type=positive, default=3)
    parser.add_argument("--tolerance", type=float, default=0.002)
    parser.add_argument("--export", type=Path, help="a file for the last model, in int8")
    try:
        run(parser.parse_args())
    except (OSError, ValueError, sherwood.Error) as error:
        sys.exit(f"freeze_deepfm: {error}")


if __name__ == "__main__":
    main()
