import gzip
import importlib.util
import os
import re
import sys
from pathlib import Path

import pytest
import torch

import sherwood
from helpers import ROOT, run, torchrun

spec = importlib.util.spec_from_file_location("criteo", ROOT / "examples/criteo.py")
criteo = importlib.util.module_from_spec(spec)
spec.loader.exec_module(criteo)


@pytest.fixture(scope="module")
def lines():
    return run(Path(os.environ["SHERWOOD_TEST_BIN"], "make_click_log")).stdout.splitlines()


def test_it_learns_and_a_resumed_run_ends_as_a_whole_one_does(lines, tmp_path):
    log = tmp_path / "clicks.tsv"
    log.write_text("\n".join(lines[:9601]))  # The last batch has one line, so one rank has none.

    def train(output, *flags):
        return torchrun(
            ROOT / "examples/train_deepfm.py", log, "--output", tmp_path / output, *flags
        ).stdout.splitlines()

    whole = train("whole")
    assert float(whole[-1].split()[-1]) > 0.64
    assert (tmp_path / "whole/curve.png").read_bytes().startswith(b"\x89PNG")
    train("parts", "--epochs=1")
    resumed = train("parts")
    assert resumed == ["Resuming after epoch 1.", *whole[2:]]


def test_each_frozen_type_keeps_the_auc_and_the_model_exports(lines, tmp_path):
    (log := tmp_path / "clicks.tsv").write_text("\n".join(lines[:3000]))
    flags = "--seeds=1", "--export", tmp_path / "model.pt2"
    output = run(sys.executable, ROOT / "examples/freeze_deepfm.py", log, *flags).stdout
    on_servers, float32, *others = map(float, output.splitlines()[1].split()[1:])
    assert float32 == on_servers > 0.55
    assert others == pytest.approx([on_servers] * 3, abs=0.002)
    keys = torch.from_numpy(criteo.read(log)[0])
    assert torch.export.load(tmp_path / "model.pt2").module()(keys).shape == (3000,)


def test_a_follower_scores_as_the_trainer_does_while_it_learns(lines, tmp_path):
    (log := tmp_path / "clicks.tsv").write_text("\n".join(lines[:3000]))
    output = run(sys.executable, ROOT / "examples/serve_deepfm.py", log, "--epochs=2").stdout
    rows = [map(float, line.split()) for line in output.splitlines()[1:-1]]
    trained, _, on_trainer, on_follower, _ = zip(*rows, strict=True)
    assert trained == (2048, 2400, 4448, 4800)
    assert on_follower == on_trainer
    assert on_follower[-1] > max(0.55, on_follower[0])


LINE = ["1", "", "2", "100", "-1", *"0" * 9, "ab", *[""] * 25]
HEADER = ["label", *(f"c{i}" for i in range(39))]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("plain.tsv", "\t".join(LINE).encode()),
        ("zipped.gz", gzip.compress("\t".join(LINE).encode())),
        ("excel.csv", f"Id;{';'.join(HEADER)}\r\n\r\n7;{';'.join(LINE)}\r\n".encode("utf-8-sig")),
        ("trailing.csv", ",".join([*LINE, ""]).encode()),
        ("titled.csv", f"Clicks,,\n{','.join(HEADER)},\n{','.join(LINE)},\n".encode()),
        ("frame.csv", ",".join(LINE).replace("100", "100.0").replace("ab", '"ab"').encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_reader_takes_each_form(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    keys, labels = criteo.read(tmp_path / name)
    names = ["0:", "1:2", "2:ln21", "3:-1", "13:ab", "38:"]
    assert keys[0, [0, 1, 2, 3, 13, 38]].tolist() == sherwood.keys_of(names).view("int64").tolist()
    assert labels.tolist() == [1]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"1,2,3", "line 1: it has 3 columns"),
        (f"{','.join(LINE)}\n1,2".encode(), "line 2: it has 2 columns"),
        (",".join(["2", *LINE[1:]]).encode(), "the label must be 0 or 1, not '2'"),
        (b"0,1" + b"," * 39, "the label may be in column 1 or 2"),
        (f"x\n{','.join(LINE)}".encode(), "is no header"),
        (",".join(LINE).replace("100", "1.5").encode(), "feature 3 must be an integer"),
        (",".join(["Id", *HEADER[1:]]).encode(), "no label column"),
        (",".join(LINE).encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_reader_names_what_is_wrong(tmp_path, data, message):
    (tmp_path / "log").write_bytes(data)
    with pytest.raises(ValueError, match=re.escape(message)):
        criteo.read(tmp_path / "log")
