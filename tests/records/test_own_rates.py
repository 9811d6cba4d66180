"""A learning rate set for one method is that method's setting."""

import shlex

import pytest
import toy_tasks
from toy_tasks import run, same_weights, weights

import bench
from bench.records.curves import read_curves
from bench.reporting.runs import load_records, rankings
from bench.reporting.sweep import all_sweeps, sweep_tables
from bench.reporting.verdicts import _off_protocol
from bench.training.stepper import Stepper

BOTH = ["finetune", "elbo-gr"]
OWN, SHARED = {"finetune.learning_rate": 0.01}, {"learning_rate": 0.01}
TUNED = "finetune (learning_rate=0.01)"


@pytest.fixture
def sequence(tmp_path):
    return toy_tasks.write_sequence(tmp_path, 28, tasks=2)


def tables(*folders):
    found = rankings(load_records(*folders))
    return {ranking.title.partition("(reduced)")[2]: [entry.label for entry in ranking.entries] for ranking in found}


def of_rate(rate, found):
    (labels,) = (labels for title, labels in found.items() if ("learning_rate" in title) == bool(rate))
    return sorted(labels)


def test_it_stays_in_the_ranking_and_trains_as_the_shared_rate_does(sequence, tmp_path, cli, monkeypatch):
    usual = run(sequence, BOTH, tmp_path / "a")
    (own,), (shared, _) = run(sequence, "finetune", tmp_path / "a", OWN), run(sequence, BOTH, tmp_path / "b", SHARED)
    assert own.run == shared.run != usual[0].run
    assert same_weights(weights(tmp_path / "a", own), weights(tmp_path / "b", own))
    assert read_curves(tmp_path / "a" / own.run) == read_curves(tmp_path / "b" / own.run) != []
    assert len(found := tables(tmp_path / "a")) == 1 and of_rate(None, found) == ["elbo-gr", "finetune", TUNED]
    assert "finetune.learning_rate=0.01" in _off_protocol(own)[1]
    for folders in (["a", "b"], ["b", "a"]):
        found = tables(*(tmp_path / name for name in folders))
        assert of_rate(None, found) == ["elbo-gr", "finetune", TUNED] and of_rate(0.01, found) == sorted(BOTH)

    monkeypatch.setattr(Stepper, "advance", lambda *_: pytest.fail("it trains again"))
    monkeypatch.chdir(tmp_path)
    assert cli(*shlex.split(own.command)[1:], "--out", tmp_path / "b").exit_code == 0
    assert cli("eval", tmp_path / "b" / own.run).exit_code == 0
    found = tables(tmp_path / "b")
    assert of_rate(None, found) == [TUNED] and of_rate(0.01, found) == sorted(BOTH)
    commands = [
        e.first.command for r in rankings(load_records(tmp_path / "b")) for e in r.entries if e.name == "finetune"
    ]
    assert [sorted(shlex.split(c)) for c in commands] == [sorted(shlex.split(r.command)) for r in (shared, own)]


def test_a_run_recorded_with_the_shared_spelling_moves_and_leaves_no_table_behind(sequence, tmp_path):
    """The first release recorded a method's own rate so."""
    run(sequence, "elbo-gr", tmp_path / "runs")
    (before,) = run(sequence, "finetune", tmp_path / "runs", SHARED)
    assert len(tables(tmp_path / "runs")) == 2
    assert run(sequence, "finetune", tmp_path / "runs", OWN)[0].model == before.model
    assert list(tables(tmp_path / "runs").values()) == [["elbo-gr", TUNED]]


@pytest.mark.parametrize("shared", [{}, {"learning_rate": 0.002}])
def test_a_sweep_over_it_has_every_value(sequence, tmp_path, shared):
    for own in ({}, OWN, {"finetune.learning_rate": 0.03}):
        run(sequence, "finetune", tmp_path / "runs", shared | own)
    records = load_records(tmp_path / "runs")
    for setting in ("finetune.learning_rate", "learning_rate"):
        (table,) = sweep_tables(records, setting)
        rates = [shared.get("learning_rate", 0.001), 0.01, 0.03]
        assert [row["swept_value"] for row in table.data] == rates and {row[0].text for row in table.rows} == {
            "finetune"
        }
    assert [sweep.setting for sweep in all_sweeps(records)] == ["finetune.learning_rate"]


def test_epochs_still_make_another_table_and_a_bad_rate_is_refused(sequence, tmp_path):
    run(sequence, BOTH, tmp_path / "runs", {"finetune.epochs": 3})
    assert len(tables(tmp_path / "runs")) == 2
    with pytest.raises(bench.BadInput, match="learning_rate"):
        run(sequence, BOTH, tmp_path / "runs", {"finetune.learning_rate": -1})
