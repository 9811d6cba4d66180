import pytest
import toy_tasks

from bench.evaluation.scorers.forgetting import losses


def test_a_task_that_was_just_learned_again_is_left_out():
    rows = {1: {"a": -10, "b": -90}, 2: {"a": -30, "b": -12}, 3: {"a": -40, "b": -20}, 4: {"a": -9, "b": -32}}
    assert losses("abca", {t: row | {"c": -5 * t} for t, row in rows.items()}, "ll") == {"b": 20, "c": 5, "mean": 12.5}
    assert losses("aa", rows, "ll") == {}


def test_an_earlier_repeat_counts_once_and_an_error_rises():
    rows = {1: {"a": 3, "b": 9}, 2: {"a": 5, "b": 2}, 3: {"a": 1, "b": 4}, 4: {"a": 2, "b": 7}}
    assert losses("abac", rows, "mse") == {"a": 1, "b": 5, "mean": 3}


def test_a_frozen_node_keeps_its_score(tmp_path):
    sequence = toy_tasks.write_sequence(tmp_path, 28)
    (record,) = toy_tasks.run(sequence, "degm-2", tmp_path, {"epochs": 20})
    first, *later = (row["left"] for row in record.matrix.rows.values())
    # All that it loses is its share of the mixture.
    assert later == pytest.approx([first - 0.693147, first - 1.098612], abs=1e-3)
