"""A reader can repeat what is in results/: each stand-in has a recipe, and each record's command still plans."""

import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import official_trees
import pytest

from bench import api
from bench.data.sources import InMemory, Part, Source
from bench.records import read_records

ROOT = Path(__file__).parents[2]
SCRIPT = runpy.run_path(str(ROOT / "examples" / "make_stand_in.py"))
RECORDS = [record for _, record in read_records(ROOT / "results")]


def numbered(count):
    """Each image holds its row, and its class is that modulo 10."""
    return Part.whole(InMemory(np.arange(count).reshape(-1, 1, 1, 1)), np.arange(count) % 10)


@pytest.mark.parametrize(
    ("file", "sizes", "train", "test"),
    [
        ("cifar10_subset.npz", (50_000, 10_000), range(10_000), range(2000)),
        ("svhn.npz", (73_257, 26_032), range(68_257), range(68_257, 73_257)),
        ("svhn_subset.npz", (73_257, 26_032), range(700), range(73_091, 73_257)),
    ],
)
def test_a_recipe_takes_the_rows_that_it_should(file, sizes, train, test):
    arrays = SCRIPT["RECIPES"][file][1](Source(*map(numbered, sizes)))
    for split, rows in {"train": train, "test": test}.items():
        assert arrays[f"{split}_images"].ravel().tolist() == list(rows)
        assert arrays[f"{split}_labels"].tolist() == [row % 10 for row in rows]


def test_the_script_reads_the_data_folder_and_replaces_no_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["make_stand_in.py", "omniglot_105.npz", "--data-dir", "data"])
    with pytest.raises(SystemExit):
        SCRIPT["main"]()
    assert "bench data fetch omniglot-105" in capsys.readouterr().err
    official_trees.install(tmp_path / "data", monkeypatch, ["omniglot-105"], train=6, test=4)
    SCRIPT["main"]()
    arrays = np.load("omniglot_105.npz")
    assert arrays["train_images"].shape == (6, 105, 105, 1) and arrays["test_drawers"].tolist() == [1] * 4
    assert np.unique(arrays["test_images"]).tolist() == [0, 255]
    with pytest.raises(SystemExit):
        SCRIPT["main"]()
    assert "exists" in capsys.readouterr().err


def test_every_stand_in_has_a_recipe():
    assert {file for record in RECORDS for file in record.substituted.values()} <= SCRIPT["RECIPES"].keys()


def test_every_command_passes_a_dry_run(cli, tmp_path, monkeypatch):
    """On small copies of the official datasets, and without the estimate of the time."""
    monkeypatch.chdir(tmp_path)
    small = ["mnist", "fashion", "caltech", "svhn", "cifar10"]
    official_trees.install(tmp_path / "data", monkeypatch, small, train=100, test=100)
    for file in SCRIPT["RECIPES"]:
        images, labels = official_trees.pictures(file, 200), official_trees.labels(100)
        np.savez(file, train_images=images[:100], train_labels=labels, test_images=images[100:], test_labels=labels)
    planned = []

    def plan(planner, *_):
        planned[:] = [run.blank_record for run in planner.runs()]
        planner.problems.report()

    monkeypatch.setattr(api, "describe_plan", plan)
    fields = {"sequence", "method", "seed", "budget", "substituted", "tasks"}
    for record in RECORDS:
        status, _, errors = cli(*shlex.split(record.command)[1:], "--data-dir", "data", "--dry-run")
        assert status == 0, f"{record.command}\n{errors}"
        assert [each.model_dump(include=fields) for each in planned] == [record.model_dump(include=fields)]
