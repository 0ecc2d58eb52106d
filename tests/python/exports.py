"""What the tests of exports, imports and reading checkpoints share."""

import subprocess
import sys

import numpy as np

COMMAND = [sys.executable, "-c", "from sherwood._programs import command; command()"]


def command(client, *arguments, code=0, **options):
    """Runs the package's `sherwood`, and returns all that it has printed."""
    result = subprocess.run(
        [*COMMAND, *map(str, arguments), "--servers", client.servers],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
        **options,
    )
    assert result.returncode == code, result.stdout
    return result.stdout


def by_key(keys, rows):
    keys = np.asarray(keys).astype(np.uint64).tolist()
    assert len(set(keys)) == len(keys)
    return dict(zip(keys, np.asarray(rows).tolist(), strict=True))


def contents(table):
    return {key: row for page in table for key, row in by_key(page.keys, page.rows).items()}
